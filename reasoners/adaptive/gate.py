"""Whether B is an edit of A, from their thumbnails alone, so that patches are computed only for such queries."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from reasoners.adaptive.pixels import compute_histograms
from reasoners.base import Patches
from reasoners.patch.alignment import match_outlines, refine_maps
from reasoners.patch.evidence import ImageFeatures, compute_outline_fit

ROTATION_COUNT, REFINED_COUNT = 12, 3
# Refinement takes most of the time, so it needs a fair initial fit, or a poor one with similar colours or no map.
FAIR_FIT, POOR_FIT, SIMILAR_COLOURS = 0.7, 0.35, 0.8
ZOOMS, SHIFT = (0.5, 0.65, 0.8, 1.2, 1.45), 0.35
# Chosen on KiVA's dev trials, against the dev pairs of four photo sets and rendered heads.
EXACT_FIT, CLOSE_FIT, LOOSE_FIT = 0.995, 0.93, 0.75
EXACT_COLOURS, CLOSE_COLOURS = 0.98, 0.9
MAX_MOVED_FIT, MAX_RECOLOURED_SIMILARITY = 0.5, 0.3
MAX_SUBJECT_AREA, MAX_AREA_RATIO = 0.4, 0.85


class EditMeasures(NamedTuple):
    """How A and B relate, each [b]."""

    best_fit: Tensor  # the correlation of their detail under the best affine map
    identity_fit: Tensor  # and with no map
    colour_similarity: Tensor  # the cosine of their salient pixels' histograms
    area_ratio: Tensor  # of the smaller salient area to the larger
    max_area: Tensor  # the larger salient area, as a share of the image


@cache
def _list_initial_maps(device: torch.device) -> Tensor:
    """Return [m, 3, 2]: rotations, starting with the identity, then mirrored rotations, zooms and shifts."""
    angles = [2 * math.pi * step / ROTATION_COUNT for step in range(ROTATION_COUNT)]
    rotations = [
        [[sign * math.cos(angle), sign * math.sin(angle)], [-math.sin(angle), math.cos(angle)], [0, 0]]
        for sign in (1, -1)
        for angle in angles
    ]
    zooms = [[[zoom, 0], [0, zoom], [0, 0]] for zoom in ZOOMS]
    shifts = [[[1, 0], [0, 1], [SHIFT * x, SHIFT * y]] for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
    return torch.tensor([*rotations, *zooms, *shifts], device=device)


def measure_edit(thumbnails_a: Tensor, thumbnails_b: Tensor) -> EditMeasures:
    """Compare pairs of thumbnails, each [b, 3, side, side]."""
    no_patches = thumbnails_a.new_zeros(len(thumbnails_a), 1, 1, 1, 1)
    a, b = (
        ImageFeatures.from_patches(Patches(no_patches, no_patches, images[:, None]))
        for images in (thumbnails_a, thumbnails_b)
    )
    maps = _list_initial_maps(thumbnails_a.device).expand(len(thumbnails_a), -1, -1, -1)
    maps = torch.cat([maps, match_outlines(maps[:, : 2 * ROTATION_COUNT], a.salience[:, 0], b.salience[:, 0])], dim=1)
    fits = compute_outline_fit(a, b, maps)[:, 0]
    best_fits = fits.amax(1)
    histogram_a, histogram_b = (compute_histograms(images.colours[:, 0], images.salience)[:, 0] for images in (a, b))
    colour_similarity = (histogram_a * histogram_b).sum(-1)
    is_plausible = (colour_similarity > SIMILAR_COLOURS) | (fits[:, 0] > POOR_FIT)
    is_refined = best_fits > torch.where(is_plausible, POOR_FIT, FAIR_FIT)
    if is_refined.any():
        best_maps = maps.take_along_dim(fits.topk(REFINED_COUNT).indices[..., None, None], dim=1)
        refined_fits = compute_outline_fit(a, b, refine_maps(best_maps, a.grey, b.grey))[:, 0]
        best_fits = best_fits.maximum(refined_fits.amax(1) * is_refined)
    areas = torch.cat([a.salience, b.salience], dim=1).mean((2, 3))
    return EditMeasures(
        best_fits,
        fits[:, 0],
        colour_similarity,
        areas.amin(1) / (areas.amax(1) + 1e-6),
        areas.amax(1),
    )


def detect_edits(thumbnails_a: Tensor, thumbnails_b: Tensor) -> Tensor:
    """Return whether each B is its A rotated, mirrored, scaled, shifted, recoloured or repeated: bool [b].

    Two exposures of one scene, such as a face with two expressions, are aligned and equally coloured, and are no edit.
    """
    measures = measure_edit(thumbnails_a, thumbnails_b)
    is_changed = (measures.identity_fit < MAX_MOVED_FIT) | (measures.colour_similarity < MAX_RECOLOURED_SIMILARITY)
    is_mapped = (measures.best_fit > EXACT_FIT) | ((measures.best_fit > CLOSE_FIT) & is_changed)
    # A small subject has too few pixels for a close fit, and no affine map changes a count, so the colours decide.
    is_same_subject = (measures.colour_similarity > EXACT_COLOURS) | (
        (measures.colour_similarity > CLOSE_COLOURS) & (measures.best_fit > LOOSE_FIT)
    )
    return is_mapped | (
        is_same_subject & (measures.max_area < MAX_SUBJECT_AREA) & (measures.area_ratio < MAX_AREA_RATIO)
    )
