"""`facets`: a training-free reasoner for backbones with a text tower.

Each image gets a distribution over the words of several facets, such as object, colour and place. A facet in which A is
similar to C is the one that changes, so there the answer should match B. In the other facets it should match C.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import Reasoner, Task
from reasoners.ops.kernels import linear
from reasoners.vector.direction import Direction, score_direction_cosines
from reasoners.vector.segments import Segments
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import (
    Vocabulary,
    check_facets,
    choose_facets,
    compute_information,
    compute_word_logits,
    compute_word_vectors,
    make_phrases,
)

# Tuned jointly on the dev splits of three data sets, for gallery search and for given candidates.
GENERAL_FACET_COUNT = 4  # selected from `GENERAL_FACETS`
CENTRING = 0.25  # fraction of a word's mean logit to subtract, because some words match every image
FULL_WEIGHT_NATS = 0.8  # information over the reference images at which a facet's weight saturates
FULL_WEIGHT_NATS_NO_REFERENCES = 0.6  # the same over A, B and C
TOTAL_WEIGHT_NO_REFERENCES = 2.0
SMOOTHING, RIDGE = 0.5, 3.0  # weight and L2 penalty of the word probabilities regressed from similar references
SHARPNESS = 10.0  # slope of the sigmoid that decides whether a facet changes
MISMATCH_WEIGHT, FAR_WEIGHT, DIRECTION_WEIGHT = 0.3, 0.5, 0.3


def score_facet_cosines(
    weights: Tensor, within_context: Tensor, to_candidates: Tensor, direction_scores: Tensor
) -> Tensor:
    """Return the scores [b, k] of `Facets`.

    Args:
        weights: [b, facets].
        within_context: [b, facets, 3], the cosines BC, AB and AC.
        to_candidates: [b, 3, facets, k], the cosines of A, B and C with each candidate.
        direction_scores: [b, k].
    """
    c_minus_b_similarity = within_context[..., 2] - within_context[..., 1]
    # Subtract the mean over the facets, because some facets must change and some must not.
    weighted_mean = (weights * c_minus_b_similarity).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)
    is_changed = (SHARPNESS * (c_minus_b_similarity - weighted_mean)).sigmoid()
    to_a, to_b, to_c = to_candidates.unbind(1)
    to_target = torch.lerp(to_c, to_b, is_changed[..., None].to(to_c))
    # The quadratic term makes a mismatch in one facet outweigh a match in another.
    facet_scores = to_target - MISMATCH_WEIGHT * (1 - to_target).square() - FAR_WEIGHT * to_a
    return DIRECTION_WEIGHT * direction_scores + (weights[..., None] * facet_scores).sum(1)


class Facets(Reasoner):
    """Describes each image in words, then matches B in the facets that change and C in the others.

    Args:
        task: A 2×2 task on vectors.
        facets: The user's facets, such as `{"colour": ["black", "red"]}`. With fewer than two, general facets are
            added.
    """

    grid = (2, 2)
    reads_text = True
    adds_to_general_facets = False  # whether the user's facets never take the place of general ones
    words: Tensor  # [words, d], unit text vectors of all facets' words
    offsets: Tensor  # [words], added to the word logits
    means: Tensor  # [words], the mean square-root probability over the references
    smoothing: Tensor  # [words, rank], ridge regression weights
    weights: Tensor  # [facets]
    active_facets: Tensor  # the indices of the facets that `precompute_cells` encodes
    active_words: Tensor  # the indices of their words

    def __init__(self, task: Task, facets: Vocabulary | None = None) -> None:
        super().__init__(task)
        user_facets = check_facets({} if facets is None else facets)
        general = {name: words for name, words in GENERAL_FACETS.items() if name not in map(str.casefold, user_facets)}
        self.vocabulary = (
            user_facets if len(user_facets) > 1 and not self.adds_to_general_facets else user_facets | general
        )
        self.user_facet_count = len(user_facets)
        self.word_counts = [len(words) for words in self.vocabulary.values()]
        self.direction = Direction(task)
        word_count = sum(self.word_counts)
        self.register_buffer("words", torch.zeros(word_count, task.width))
        self.register_buffer("offsets", torch.zeros(word_count))
        self.register_buffer("means", torch.zeros(word_count))
        self.register_buffer("smoothing", torch.zeros(word_count, self.direction.basis.rank))
        self.register_buffer("weights", torch.ones(len(self.word_counts)))
        self._update_active_facets()
        self.register_load_state_dict_post_hook(lambda module, _: module._update_active_facets())

    def _select_active_facets(self) -> Tensor:
        """Return a mask [facets]."""
        return self.weights != 0

    def _update_active_facets(self) -> None:
        """Cache the active facets' layout: reading `weights` would synchronise the GPU at every batch."""
        is_active, device = self._select_active_facets(), self.weights.device
        counts = torch.tensor(self.word_counts, device=device)
        self.register_buffer("active_facets", is_active.nonzero()[:, 0], persistent=False)
        self.register_buffer("active_words", is_active.repeat_interleave(counts).nonzero()[:, 0], persistent=False)
        self.facet_segments = Segments(counts[is_active].tolist(), device)
        self.cell_segments = Segments([*self.facet_segments.widths, self.direction.descriptor_width], device)

    def phrases(self) -> list[str]:
        return make_phrases(self.vocabulary)

    def observe_text(self, vectors: Tensor) -> None:
        self.words.copy_(compute_word_vectors(vectors))

    def observe(self, vectors: Tensor) -> None:
        """Select the facets that best separate the reference `vectors` [n, d], and fit their word statistics."""
        self.direction.observe(vectors)
        if not self.direction.reference_count:
            return
        vectors = vectors.to(self.words)
        logits = compute_word_logits(vectors, self.words)
        self.offsets.copy_(-CENTRING * logits.mean(0))
        probabilities = [facet.softmax(-1) for facet in (logits + self.offsets).split(self.word_counts, dim=-1)]
        information = torch.zeros_like(self.weights)
        counts = GENERAL_FACET_COUNT, self.user_facet_count
        facet_count = sum(counts) if self.adds_to_general_facets else max(counts)
        for facet, nats in choose_facets(probabilities, facet_count, self.user_facet_count).items():
            information[facet] = nats
        self.weights.copy_(self._compute_facet_weights(information, FULL_WEIGHT_NATS))
        self._update_active_facets()

        # Ridge regression from image vectors to word probabilities averages out each image's noise.
        self.means.copy_(torch.cat(probabilities, dim=-1).sqrt().mean(0))
        pairs = zip(probabilities, self.means.split(self.word_counts), strict=True)
        targets = torch.cat([F.normalize(facet.sqrt() - mean, dim=-1) for facet, mean in pairs], dim=-1)
        projected = F.normalize(self.direction.basis(vectors), dim=-1)
        gram = projected.T @ projected
        penalty = RIDGE * gram.diagonal().mean().clamp(min=1e-12) * torch.eye(len(gram), device=gram.device)
        self.smoothing.copy_(torch.linalg.solve(gram + penalty, projected.T @ targets).T)

    def _compute_facet_weights(self, nats: Tensor, saturation: float) -> Tensor:
        """Map information `nats` [..., facets], clamped at `saturation`, to weights up to 1. User facets get 1."""
        nats = nats.clamp(min=0, max=saturation)
        is_user_facet = torch.arange(nats.shape[-1], device=nats.device) < self.user_facet_count
        return (nats / nats.amax(-1, keepdim=True).clamp(min=1e-12)).square().masked_fill(is_user_facet, 1)

    def encode_facets(self, logits: Tensor, descriptors: Tensor) -> Tensor:
        """Return each active facet's unit vector, concatenated, from all word `logits` and `Direction` descriptors."""
        segments, active = self.facet_segments, self.active_words
        probabilities = segments.compute_softmax((logits + self.offsets).index_select(-1, active))
        regressed = linear(descriptors[..., : self.direction.basis.rank], self.smoothing).index_select(-1, active)
        direct = segments.normalise_segments(probabilities.sqrt() - self.means[active])
        return segments.normalise_segments(direct + SMOOTHING * segments.normalise_segments(regressed))

    def precompute_cells(self, cells: Tensor) -> Tensor:
        """Return each image's unit vector in each active facet, concatenated with its `Direction` descriptor."""
        descriptors = self.direction.precompute_cells(cells)
        return torch.cat([self.encode_facets(compute_word_logits(cells, self.words), descriptors), descriptors], dim=-1)

    def compute_query_weights(self, context: Tensor) -> Tensor:
        """Return each active facet's weight [b, facets]. `context` [b, 3, ·] starts with `encode_facets`'s result."""
        if self.direction.reference_count:
            return self.weights[self.active_facets].expand(len(context), -1)
        # Without references, the vectors are square roots of probabilities.
        facets = context[..., : len(self.active_words)].square().split(self.facet_segments.widths, dim=-1)
        nats = torch.stack(list(map(compute_information, facets)), dim=-1)
        weights = self._compute_facet_weights(nats, FULL_WEIGHT_NATS_NO_REFERENCES) + 1e-6
        return weights * (TOTAL_WEIGHT_NO_REFERENCES / weights.sum(-1, keepdim=True))

    def score_precomputed(self, context: Tensor, candidates: Tensor) -> Tensor:
        within_context = self.cell_segments.compare_context(context)
        to_candidates = self.cell_segments.compare_candidates(context, candidates)
        direction_scores = score_direction_cosines(within_context[:, -1], to_candidates[:, :, -1])
        weights = self.compute_query_weights(context)
        return score_facet_cosines(weights, within_context[:, :-1], to_candidates[:, :, :-1], direction_scores)

    def score_gallery(self, context: Tensor, gallery: Tensor) -> Tensor:
        return self.score_precomputed(context, gallery)  # the matrix products broadcast

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        cells = torch.cat([context, candidates], dim=1)
        precomputed = self.precompute_cells(cells.flatten(0, 1)).unflatten(0, cells.shape[:2])
        return self.score_precomputed(precomputed[:, :3], precomputed[:, 3:])
