"""`direction`: a training-free reasoner that compares offsets between image descriptors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import Reasoner, Task, get_analogy_terms
from reasoners.ops.kernels import linear
from reasoners.vector.basis import Basis

RANK = 256
MAX_REFERENCES = 2048
MIN_REFERENCES = 32  # fewer give unreliable statistics
TEMPERATURE = 0.07  # of an image's attention over the references
# Tuned on dev splits with difficult distractors, with random distractors, and for gallery search.
NEAR_WEIGHT, FAR_WEIGHT, ANCHOR_WEIGHT = 3.0, 2.5, 1.0
SHARPNESS = 10.0  # slope of the sigmoid that selects B or C as the anchor
SELF_SIMILARITY = 0.9999  # descriptors with a higher cosine are treated as the same image
MIN_DISTANCE = 3e-3  # smaller values are rounding error: a distance is the square root of a cosine difference
CHUNK_SIZE = 2048  # images per call of `compute_descriptors`; their attention matrix takes 16 MB


def _compute_offset_cosine(product: Tensor, first_cosine: Tensor, second_cosine: Tensor) -> Tensor:
    """Return the cosine between two offsets of unit vectors, or 0 if either offset is zero.

    Args:
        product: The dot product of the two offsets.
        first_cosine: The cosine between the first offset's endpoints.
        second_cosine: The cosine between the second offset's endpoints.
    """
    first_norm, second_norm = ((2 - 2 * cosine).clamp(min=0).sqrt() for cosine in (first_cosine, second_cosine))
    is_nonzero = torch.minimum(first_norm, second_norm) > MIN_DISTANCE
    return torch.where(is_nonzero, (product / (first_norm * second_norm)).clamp(-1, 1), 0)


def compute_direction_scores(context: Tensor, candidates: Tensor) -> Tensor:
    """Score each candidate D by offset alignment, similarity to B and C, and distance from A.

    Args:
        context: Unit vectors [b, 3, width] of A, B and C.
        candidates: Unit vectors [b, k, width], or [k, width] if all problems share them.

    Returns:
        Scores [b, k].
    """
    a, b, c = context.unbind(1)
    within_context = torch.stack([(x * y).sum(-1) for x, y in ((b, c), (a, b), (a, c))], dim=1)
    return score_direction_cosines(within_context, context @ candidates.mT)


def score_direction_cosines(within_context: Tensor, to_candidates: Tensor) -> Tensor:
    """Return `compute_direction_scores`'s result from the cosines BC, AB, AC [b, 3] and AD, BD, CD [b, 3, k]."""
    bc, ab, ac = within_context.split(1, dim=1)
    to_a, to_b, to_c = to_candidates.unbind(1)
    row_alignment = _compute_offset_cosine(to_b - to_a - bc + ac, to_c, ab)  # of D − C and B − A
    column_alignment = _compute_offset_cosine(to_c - to_a - bc + ab, to_b, ac)  # of D − B and C − A
    # If B is closer to A than C is, the change is small and the answer should be close to C, and vice versa.
    to_anchor = to_c + (SHARPNESS * (ac - ab)).sigmoid() * (to_b - to_c)
    to_anchor = to_anchor * (torch.maximum(to_b, to_c) < SELF_SIMILARITY)  # no bonus for a copy of B or C
    return (
        row_alignment
        + column_alignment
        + NEAR_WEIGHT * torch.minimum(to_b, to_c)
        - FAR_WEIGHT * to_a
        + ANCHOR_WEIGHT * to_anchor
    )


class Direction(Reasoner):
    """Applies the direction from A to B to C, in a space fitted to the gallery.

    It prefers the candidate D with D − C parallel to B − A and D − B parallel to C − A, near B and C, and far from A.

    If `observe` has received reference images, each vector is first centred, attenuated along the low-variance
    principal axes, and concatenated with the attention-weighted mean of the references, which retains the features that
    similar images share. The references are fixed before scoring, so a problem's scores do not depend on the other
    problems in its batch.
    """

    pool: Tensor  # [MAX_REFERENCES, rank], the projected references
    filled: Tensor  # the number of valid rows in `pool`

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.basis = Basis(task.width, RANK)
        self.register_buffer("pool", torch.zeros(MAX_REFERENCES, self.basis.rank))
        self.register_buffer("filled", torch.tensor(0))
        # `filled` as a Python int: reading a tensor's value would synchronise the GPU at every batch.
        self.reference_count = 0
        self.register_load_state_dict_post_hook(
            lambda module, _: setattr(module, "reference_count", int(module.filled))
        )

    @property
    def descriptor_width(self) -> int:
        return 2 * self.basis.rank if self.reference_count else self.task.width

    def observe(self, vectors: Tensor) -> None:
        if len(vectors) < MIN_REFERENCES:
            return
        variances = self.basis.fit_axes(vectors)
        self.basis.axes *= (variances / (variances + variances[-1]))[:, None]
        step = math.ceil(len(vectors) / MAX_REFERENCES)
        pool = F.normalize(self.basis(vectors[::step].to(self.pool)), dim=-1)
        self.pool[: len(pool)] = pool
        self.filled.fill_(len(pool))
        self.reference_count = len(pool)

    def compute_descriptors(self, vectors: Tensor) -> Tensor:
        """Return unit descriptors [..., 2 · rank] of `vectors` [..., d], or [..., d] without references."""
        if not self.reference_count:
            return F.normalize(vectors, dim=-1)
        projected = F.normalize(self.basis(vectors), dim=-1)
        pool = self.pool[: self.reference_count]
        similarity = linear(projected, pool)
        # Exclude the image itself if it is among the references.
        attention = (similarity.masked_fill(similarity > SELF_SIMILARITY, -1) / TEMPERATURE).softmax(-1)
        neighbours = F.normalize(linear(attention, pool.T), dim=-1)
        return torch.cat([projected, neighbours], dim=-1) / math.sqrt(2)

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        cells = self.compute_descriptors(torch.cat([*get_analogy_terms(context, self.task), candidates], dim=1))
        return compute_direction_scores(cells[:, :3], cells[:, 3:])

    def precompute_cells(self, cells: Tensor) -> Tensor:
        return torch.cat([self.compute_descriptors(chunk) for chunk in cells.split(CHUNK_SIZE)])

    def score_precomputed(self, context: Tensor, candidates: Tensor) -> Tensor:
        return compute_direction_scores(torch.cat(get_analogy_terms(context, self.task), dim=1), candidates)

    def score_gallery(self, context: Tensor, gallery: Tensor) -> Tensor:
        return self.score_precomputed(context, gallery)  # the matrix products broadcast
