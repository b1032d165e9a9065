"""Zero-shot facet classifiers that self-train on unlabelled reference images, and the facet vectors that they give."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.vector.basis import WHITENING_POWER, Basis
from reasoners.vector.direction import MIN_REFERENCES
from reasoners.vector.segments import Segments
from reasoners.vector.self_training import fit_logit_correction
from reasoners.vector.words import LOGIT_SCALE, choose_facets

RANK = 64
CENTRING = 0.5  # the fraction of a word's mean logit that is subtracted
PRIOR_WEIGHT = 1.0
TEMPERATURE, ZERO_SHOT_TEMPERATURE = 2.0, 3.0
RELIABILITY_SAMPLE_SIZE, NEIGHBOUR_TEMPERATURE = 256, 0.1
GENERAL_FACET_COUNT = 4
FULL_WEIGHT_INFORMATION = 0.8  # nats


class LinearClassifier(NamedTuple):
    weight: Tensor  # [word_count, width]
    bias: Tensor  # [word_count]

    def compute_logits(self, vectors: Tensor) -> Tensor:
        """Return logits [..., word_count] for image vectors [..., width]."""
        return F.linear(F.normalize(vectors, dim=-1), self.weight, self.bias)


def make_zero_shot_classifier(word_vectors: Tensor, references: Tensor) -> LinearClassifier:
    """Return the classifier of `word_vectors` [word_count, width], centred if there are enough `references`."""
    weight = LOGIT_SCALE * word_vectors
    if len(references) < MIN_REFERENCES:
        return LinearClassifier(weight, weight.new_zeros(len(weight)))
    return LinearClassifier(weight, -CENTRING * weight @ F.normalize(references, dim=-1).mean(0))


def self_train_classifiers(
    classifiers: Sequence[LinearClassifier], references: Tensor, prior_weight: float
) -> list[LinearClassifier]:
    """Return `classifiers` corrected by `fit_logit_correction`, on the principal axes of `references` [n, width]."""
    basis = Basis(references.shape[1], RANK)
    basis.fit_whitened_axes(references)
    facets = Segments([len(classifier.bias) for classifier in classifiers])
    logits = torch.cat([classifier.compute_logits(references) for classifier in classifiers], dim=1)
    correction = fit_logit_correction(logits, basis(references), facets, prior_weight)
    weights = correction.weight @ basis.axes
    biases = correction.bias - weights @ basis.mean
    parts = zip(classifiers, weights.split(facets.widths), biases.split(facets.widths), strict=True)
    return [LinearClassifier(start.weight + weight, start.bias + bias) for start, weight, bias in parts]


class FacetEncoder:
    """Classifies each image, independently of any query, in the facets that are informative about `references`.

    Args:
        general_facets: unit text vectors [word_count, width] by facet name. `GENERAL_FACET_COUNT` are selected.
        references: unlabelled image vectors [n, width]. With fewer than `MIN_REFERENCES`, nothing is self-trained.
        user_facets: the same for the user's facets. They follow the selected ones in `names`, with weight 1, and do not
            affect the selection.
    """

    def __init__(
        self, general_facets: Mapping[str, Tensor], references: Tensor, user_facets: Mapping[str, Tensor] | None = None
    ) -> None:
        user_facets = user_facets or {}
        names = [*general_facets, *user_facets]
        word_vectors = [*general_facets.values(), *user_facets.values()]
        zero_shot = [make_zero_shot_classifier(words, references) for words in word_vectors]
        labels = [classifier.compute_logits(references).softmax(-1) for classifier in zero_shot[: len(general_facets)]]
        information = choose_facets(labels, GENERAL_FACET_COUNT)
        limit = min(FULL_WEIGHT_INFORMATION, max(information.values()))
        weights = {index: min(nats / limit, 1.0) ** 2 for index, nats in information.items()}
        weights |= dict.fromkeys(range(len(general_facets), len(names)), 1.0)

        self.names = [names[index] for index in weights]
        self.weights = torch.tensor(list(weights.values()))
        self.general_count = len(information)
        self.references = references
        self.is_self_trained = len(references) >= MIN_REFERENCES
        self.basis = Basis(references.shape[1], RANK)
        self.classifiers = [zero_shot[index] for index in weights]
        if self.is_self_trained:
            self.axis_scales = self.basis.fit_axes(references) ** -WHITENING_POWER
            self.classifiers = self_train_classifiers(self.classifiers, references, PRIOR_WEIGHT)
        self.means = [facet.sqrt().mean(0) for facet in self.predict_probabilities(references)]
        self.reference_facets = self.encode_images(references)
        self.reliabilities = self._estimate_reliabilities() if self.is_self_trained else torch.ones(len(weights))

    def _estimate_reliabilities(self) -> Tensor:
        """Return for each facet the mean cosine between a reference's facet vector and that of its neighbours."""
        points = F.normalize(self.basis(self.references[:RELIABILITY_SAMPLE_SIZE]), dim=-1)
        attention = ((points @ points.T).fill_diagonal_(-1) / NEIGHBOUR_TEMPERATURE).softmax(1)
        facets = [facet[: len(points)] for facet in self.reference_facets]
        return torch.stack([F.cosine_similarity(facet, attention @ facet).mean() for facet in facets]).clamp(min=0)

    def predict_probabilities(self, vectors: Tensor) -> list[Tensor]:
        """Return word probabilities [..., word_count] for each of `names`, from image vectors [..., width]."""
        temperature = TEMPERATURE if self.is_self_trained else ZERO_SHOT_TEMPERATURE
        return [(classifier.compute_logits(vectors) / temperature).softmax(-1) for classifier in self.classifiers]

    def encode_images(self, vectors: Tensor) -> list[Tensor]:
        """Return a unit vector [..., word_count] for each of `names`: centred square roots of the probabilities."""
        pairs = zip(self.predict_probabilities(vectors), self.means, strict=True)
        return [F.normalize(probabilities.sqrt() - mean, dim=-1) for probabilities, mean in pairs]

    def describe_images(self, vectors: Tensor) -> Tensor:
        """Return unit vectors that depend on no words: centred and, if self-trained, partly whitened."""
        if self.is_self_trained:
            return F.normalize(self.basis(vectors) * self.axis_scales, dim=-1)
        return F.normalize(F.normalize(vectors, dim=-1) - F.normalize(self.references, dim=-1).mean(0), dim=-1)
