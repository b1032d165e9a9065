"""The channels of the facets' words, with classifiers that self-train on all descriptors of the reference images."""

import torch
from torch import Tensor

from reasoners.adaptive.channels import Channel, Source
from reasoners.base import Task
from reasoners.ops.kernels import linear
from reasoners.vector.facets import CENTRING, Facets
from reasoners.vector.self_training import fit_logit_correction
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import Vocabulary, compute_word_logits

WORD_VARIANT_COUNT, TRAINED_VARIANT_INDEX = 4, 2
PRIOR_WEIGHT = 0.75
TEMPERATURE = 2.5


class WordChannels(Facets):
    """`facets` with a vector for every facet, including those of weight 0.

    With references, a facet has three more channels: its centred logits, which also reflect the unlikely words, and
    two of the self-trained classifier: its centred square-root probabilities, and the probabilities themselves, whose
    dot product is the probability that two images have the same word.
    """

    adds_to_general_facets = True
    regression: Tensor  # [words, descriptor_width], added to the zero-shot logits
    bias: Tensor  # [words]
    trained_means: Tensor  # [words], the references' mean square-root probability
    reliabilities: Tensor  # [facets], see `LogitCorrection`
    channel_order: Tensor  # rearranges the concatenated variants so that a facet's are adjacent

    def __init__(self, task: Task, facets: Vocabulary | None, descriptor_width: int) -> None:
        super().__init__(task, facets)
        word_count = len(self.words)
        self.register_buffer("regression", torch.zeros(word_count, descriptor_width))
        self.register_buffer("bias", torch.zeros(word_count))
        self.register_buffer("trained_means", torch.zeros(word_count))
        self.register_buffer("reliabilities", torch.zeros(len(self.word_counts)))
        indices = torch.arange(WORD_VARIANT_COUNT * word_count).view(WORD_VARIANT_COUNT, -1)
        order = torch.cat([facet.flatten() for facet in indices.split(self.word_counts, dim=1)])
        self.register_buffer("channel_order", order, persistent=False)

    def _select_active_facets(self) -> Tensor:
        return torch.ones_like(self.weights, dtype=torch.bool)

    def list_channels(self, has_references: bool) -> list[Channel]:
        # Descriptor 0 is any facet of the user's.
        indices = {name: index for index, name in enumerate(GENERAL_FACETS, start=1)}
        return [
            Channel(Source.WORDS, indices[name] if position >= self.user_facet_count else 0, variant, len(words))
            for position, (name, words) in enumerate(self.vocabulary.items())
            for variant in (range(1, 1 + WORD_VARIANT_COUNT) if has_references else (0,))
        ]

    def fit_classifiers(self, vectors: Tensor, descriptors: Tensor) -> None:
        logits = compute_word_logits(vectors, self.words)
        correction = fit_logit_correction(logits + self.offsets, descriptors, self.facet_segments, PRIOR_WEIGHT)
        self.regression.copy_(correction.weight)
        self.bias.copy_(self.offsets + correction.bias)
        self.reliabilities.copy_(correction.reliabilities)
        self.trained_means.copy_(self._predict_probabilities(logits, descriptors).sqrt().mean(0))

    def _predict_probabilities(self, logits: Tensor, descriptors: Tensor) -> Tensor:
        corrected_logits = logits + linear(descriptors, self.regression, self.bias)
        return self.facet_segments.compute_softmax(corrected_logits / TEMPERATURE)

    def encode_channels(self, vectors: Tensor, direction_descriptors: Tensor, descriptors: Tensor) -> Tensor:
        """Return the vectors of `list_channels`, concatenated."""
        logits, segments = compute_word_logits(vectors, self.words), self.facet_segments
        facets = self.encode_facets(logits, direction_descriptors)
        if not self.direction.reference_count:
            return facets
        probabilities = self._predict_probabilities(logits, descriptors)
        logits = logits + self.offsets / CENTRING
        logits = logits - segments.repeat_segments(segments.compute_means(logits))
        centred = segments.normalise_segments(torch.stack([logits, probabilities.sqrt() - self.trained_means], dim=1))
        return torch.cat([facets, centred.flatten(1), probabilities], dim=1).index_select(1, self.channel_order)
