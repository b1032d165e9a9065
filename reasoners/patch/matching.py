"""Patch matching between two images, and RANSAC proposals of affine maps. `maps.py` defines the coordinates."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.patch.maps import select_map

TEMPERATURE = 0.05
ANCHORS = 12  # the number of most confident matches; each pair of them proposes a map
TOLERANCE = 0.15  # standard deviation of the reprojection error; an image is 2 units wide
PROPOSALS = 2  # selected per handedness
MIN_PROPOSAL_DISTANCE = 0.5  # squared distance between the linear parts of two proposals
MIN_SCALE = 0.2
REFITS = 2


class Matches(NamedTuple):
    """The best match of each of the edited image's n patches."""

    source: Tensor  # [b, n], the index of the original's patch
    confidence: Tensor  # [b, n]
    cosine: Tensor  # [b, n], to the most similar of the original's patches


def match_patches(original: Tensor, edited: Tensor, original_salience: Tensor, edited_salience: Tensor) -> Matches:
    """Match patches by a salience-weighted dual softmax.

    Args:
        original: Unit patch vectors [b, n, d].
        edited: Unit patch vectors [b, n, d].
        original_salience: [b, n].
        edited_salience: [b, n].
    """
    cosines = edited @ original.mT
    salience = edited_salience[:, :, None] * original_salience[:, None]
    weights = torch.exp((cosines - 1) / TEMPERATURE) * (salience + 1e-3)
    mutual = (weights / weights.sum(1, keepdim=True)) * (weights / weights.sum(2, keepdim=True))
    confidence, source = (mutual * salience).max(2)
    return Matches(source, confidence.sqrt(), cosines.amax(2))


def compute_agreement(maps: Tensor, matches: Matches, points: Tensor) -> Tensor:
    """Return each match's support [b, m, n] for `maps` [b, m, 3, 2], given the patch centres `points` [n, 3]."""
    errors = (maps.mT @ points.T - points[matches.source, :2].mT[:, None]).square().sum(2)
    return torch.exp((-errors / (2 * TOLERANCE**2)).clamp(min=-20)) * matches.confidence[:, None]


def propose_maps(matches: Matches, points: Tensor) -> Tensor:
    """Return the maps [b, 2 · PROPOSALS, 3, 2] with the most support, with and without reflection, by RANSAC.

    Args:
        matches: The output of `match_patches`.
        points: The patch centres [n, 3].
    """
    sources = points[matches.source, :2]  # [b, n, 2]

    anchors = matches.confidence.topk(min(ANCHORS, len(points))).indices
    proposals = []
    for handedness in (1, -1):
        maps, scale = _fit_similarity_maps(
            points[anchors, :2], sources.take_along_dim(anchors[..., None], 1), handedness
        )
        support = compute_agreement(maps, matches, points).sum(-1) * (scale > MIN_SCALE)
        for _ in range(PROPOSALS):
            best = select_map(maps, support.argmax(1))
            proposals.append(best)
            support = support * ((maps - best)[..., :2, :].square().sum((-1, -2)) > MIN_PROPOSAL_DISTANCE)
    maps = torch.cat(proposals, dim=1)
    for _ in range(REFITS):
        maps = _fit_least_squares(points, sources[:, None], compute_agreement(maps, matches, points) + 1e-9)
    return maps


def _fit_similarity_maps(points: Tensor, targets: Tensor, handedness: int) -> tuple[Tensor, Tensor]:
    """Fit a similarity transform to each pair of matches.

    Args:
        points: [b, n, 2].
        targets: [b, n, 2].
        handedness: 1, or -1 to include a reflection.

    Returns:
        Maps [b, pairs, 3, 2] and their scale factors [b, pairs].
    """
    first, second = torch.triu_indices(points.shape[1], points.shape[1], 1, device=points.device)
    dx, dy = (points[:, first] - points[:, second]).unbind(-1)
    du, dv = (targets[:, first] - targets[:, second]).unbind(-1)
    dy = dy * handedness
    length = dx**2 + dy**2
    cos, sin = (du * dx + dv * dy) / length, (dv * dx - du * dy) / length
    linear = torch.stack([cos, sin, -handedness * sin, handedness * cos], dim=-1).unflatten(-1, (2, 2))
    shift = targets[:, first, None] - (points[:, first, :, None] * linear).sum(-2, keepdim=True)
    return torch.cat([linear, shift], dim=-2), torch.hypot(cos, sin)


def _fit_least_squares(points: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted least-squares maps [b, m, 3, 2], regularised towards the identity.

    Args:
        points: [n, 3].
        targets: [b, 1, n, 2].
        weights: [b, m, n].
    """
    weighted = (points * F.normalize(weights, p=1, dim=-1)[..., None]).mT
    ridge = F.pad(1e-3 * torch.eye(2, device=points.device), (0, 1, 0, 1)) + 1e-6 * torch.eye(3, device=points.device)
    return torch.linalg.solve_ex(weighted @ points + ridge, weighted @ targets + ridge[:, :2]).result
