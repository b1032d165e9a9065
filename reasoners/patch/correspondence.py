"""`correspondence`: a training-free reasoner on patch features.

It estimates affine maps from A to B, then scores a candidate by how well one of them maps C onto it, and by whether its
colours and object count change as they do from A to B. If B is not an edit of A, it falls back to the semantic score of
`direction`.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import IncompatibleReasonerError, Reasoner, Task
from reasoners.patch import evidence
from reasoners.patch.alignment import compute_symmetric_maps, match_outlines, refine_maps
from reasoners.patch.evidence import ImageFeatures
from reasoners.patch.maps import make_grid_points, select_map
from reasoners.patch.matching import Matches, compute_agreement, match_patches, propose_maps
from reasoners.vector.direction import Direction, compute_direction_scores

# Tuned on KiVA's dev trials and on edited images.
COLOUR_WEIGHT, NUMBER_WEIGHT, PATCH_FIT_WEIGHT = 14.0, 4.0, 4.0  # relative to the outline score
MISFIT_FLOOR = 0.15  # bounds the log score of a perfect fit
EDIT_THRESHOLD = 0.7  # a problem is treated as an edit if the mean of four similarities exceeds it
# Weights in the semantic score, relative to the pooled vector's; tuned on the dev splits of three photo data sets.
MEAN_PATCH_WEIGHT, PALETTE_WEIGHT = 0.35, 0.12
MAX_CORRESPONDENCES = 10


class Edit(NamedTuple):
    """The estimated transformation from A to B."""

    maps: Tensor  # [b, m, 3, 2], all evaluated maps
    fit: Tensor  # [b, 1, m], the outline fit of each map
    best: Tensor  # [b, 1, 3, 2]
    patch_similarity: Tensor  # [b], the mean cosine of B's salient patches to their nearest patch in A


class Correspondence(Reasoner):
    """Scores geometric, colour and count edits from patch matches; other problems get `Direction`'s score."""

    reads = ("patches",)
    grid = (2, 2)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        assert task.patches
        if min(task.patches.rows, task.patches.columns) < 2:
            raise IncompatibleReasonerError(
                f"it needs a grid of at least 2×2 patches, got {task.patches.rows}×{task.patches.columns}"
            )
        self.layout = task.patches
        self.fallback = Direction(replace(task, cell="vectors", shape=(task.patches.vector,), patches=None))

    def observe(self, vectors: Tensor) -> None:
        self.fallback.observe(vectors)

    def _extract_features(self, context: Tensor, candidates: Tensor) -> list[ImageFeatures]:
        """Return the features of A, B, C and the candidates."""
        terms = (*context.split(1, dim=1), candidates)
        return [ImageFeatures.from_patches(self.layout.unpack(cells)) for cells in terms]

    def _make_patch_centres(self, like: Tensor) -> Tensor:
        return make_grid_points(self.layout.rows, self.layout.columns, like)

    def find_edit(self, a: ImageFeatures, b: ImageFeatures) -> Edit:
        """Propose maps from patch matches and salience ellipses, refine them on pixels, and select the best."""
        matches = _match_images(a, b)
        identity = torch.eye(3, 2, device=a.grey.device).expand(len(a.grey), 1, 3, 2)
        proposed = propose_maps(matches, self._make_patch_centres(identity))
        outlined = match_outlines(torch.cat([identity, proposed], dim=1), a.salience[:, 0], b.salience[:, 0])
        maps = torch.cat(
            [identity, refine_maps(torch.cat([identity, outlined, proposed], dim=1), a.grey, b.grey)], dim=1
        )
        best = select_map(maps, evidence.compute_outline_fit(a, b, maps)[:, 0].argmax(1))
        maps = torch.cat([maps, refine_maps(compute_symmetric_maps(best, a.salience[:, 0]), a.grey, b.grey)], dim=1)
        fit = evidence.compute_outline_fit(a, b, maps)
        weights = b.patch_salience[:, 0] + 1e-6
        return Edit(
            maps, fit, select_map(maps, fit[:, 0].argmax(1)), (matches.cosine * weights).sum(1) / weights.sum(1)
        )

    def score_as_edit(
        self, a: ImageFeatures, b: ImageFeatures, c: ImageFeatures, d: ImageFeatures, edit: Edit
    ) -> tuple[Tensor, Tensor]:
        """Score the candidates `d` on the assumption that B is an edit of A.

        Returns:
            Scores [b, k], and a mask [b, 1] of the problems for which the assumption holds.
        """
        fit = evidence.compute_outline_fit(c, d, edit.maps)  # [b, k, m]
        example, candidate = (-(1 - x + MISFIT_FLOOR).log() for x in (edit.fit, fit))
        # One map must fit both pairs. A candidate's fit is capped at the best fit of A to B.
        outline = (example + torch.minimum(candidate, example.amax(2, keepdim=True))).amax(2)
        example_patch_fit, patch_fit = (
            evidence.compute_patch_fit(*pair, edit.best, self.layout) for pair in ((a, b), (c, d))
        )
        scores = (
            outline
            + PATCH_FIT_WEIGHT * torch.minimum(patch_fit, example_patch_fit)
            - COLOUR_WEIGHT * evidence.compute_colour_error(a, b, c, d, edit.best)
            - NUMBER_WEIGHT * evidence.compute_number_error(a, b, c, d)
        )
        similarity = (edit.fit.amax((1, 2)) + edit.patch_similarity + fit.amax((1, 2)) + patch_fit.amax(1)) / 4
        return scores, similarity[:, None] > EDIT_THRESHOLD

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        by_vector = self.fallback(*(self.layout.unpack(cells).vector for cells in (context, candidates)))
        with torch.autocast(context.device.type, enabled=False):  # the small linear systems need fp32
            terms = a, b, c, d = self._extract_features(context, candidates)
            edit_scores, is_edit = self.score_as_edit(a, b, c, d, self.find_edit(a, b))
            by_patches = _score_by_direction(*(F.normalize(term.patches.mean(2), dim=-1) for term in terms))
            by_palette = _score_by_direction(*map(evidence.compute_palette, terms))
        return torch.where(
            is_edit, edit_scores, by_vector + MEAN_PATCH_WEIGHT * by_patches + PALETTE_WEIGHT * by_palette
        )

    def find_correspondences(self, context: Tensor, answer: Tensor) -> Tensor | None:
        a, b, c, d = self._extract_features(context[None], answer[None, None])
        edit = self.find_edit(a, b)
        if not self.score_as_edit(a, b, c, d, edit)[1]:
            return None
        points, pairs = self._make_patch_centres(context), []
        for matches in (_match_images(a, b), _match_images(c, d)):
            top_indices = (
                compute_agreement(edit.best, matches, points)
                .flatten()
                .topk(min(MAX_CORRESPONDENCES, len(points)))
                .indices
            )
            pairs.append(torch.stack([points[matches.source[0, top_indices], :2], points[top_indices, :2]], dim=1))
        return (torch.stack(pairs) + 1) / 2


def _score_by_direction(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return compute_direction_scores(torch.cat([a, b, c], dim=1), d)


def _match_images(original: ImageFeatures, edited: ImageFeatures) -> Matches:
    return match_patches(
        original.patches[:, 0], edited.patches[:, 0], original.patch_salience[:, 0], edited.patch_salience[:, 0]
    )
