"""Measures of how well a warped image matches another: outline, patch features, colour and object count."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import Patches, PatchLayout
from reasoners.patch.maps import blur_images, make_grid_points, resize_images, warp_images

SIDE = 32  # resolution in pixels at which images are compared
HALF_SALIENCE_DISTANCE = 0.01  # squared distance from the image's median colour at which salience is 0.5
FINE_SIGMA, COARSE_SIGMA = 0.5, 2.5  # of the difference of Gaussians that gives `detail`
MIN_OVERLAP = 0.35  # a map's fit is scaled down if a smaller fraction of the detail energy is in view
OBJECT_SIGMA = 1.5
LEVELS = 3  # histogram bins per colour channel
REPAINT_MARGIN = 0.02  # penalty on "D has B's hue", relative to "C changes colour as A does"
ADD_MARGIN = 0.02  # penalty on an additive change of count, relative to a multiplicative one


class ImageFeatures(NamedTuple):
    """Features of k images per problem. s is `SIDE`, and n is the patch count."""

    colours: Tensor  # [b, k, 3, s, s]
    salience: Tensor  # [b, k, s, s]
    grey: Tensor  # [b, k, s, s]
    detail: Tensor  # [b, k, s, s], `grey` after a band-pass filter
    patches: Tensor  # [b, k, n, d], unit vectors
    patch_salience: Tensor  # [b, k, n]

    @classmethod
    def from_patches(cls, cells: Patches) -> "ImageFeatures":
        """Compute the features of `cells` [b, k]. Salience grows with the distance from the image's median colour."""
        image, grid = cells.picture, cells.grid
        median = image[..., 1::4, 1::4].flatten(-2).median(-1).values[..., None, None]
        distance = (image - median).square().sum(2)
        salience = resize_images(distance / (distance + HALF_SALIENCE_DISTANCE), SIDE, SIDE)
        colours = resize_images(image, SIDE, SIDE)
        grey = colours.mean(2)
        detail = blur_images(grey, FINE_SIGMA) - blur_images(grey, COARSE_SIGMA)
        detail = detail / (detail.square().mean((2, 3), keepdim=True).sqrt() + 0.003)
        patch_salience = resize_images(salience, grid.shape[2], grid.shape[3]).flatten(2)
        return cls(colours, salience, grey, detail, F.normalize(grid.flatten(2, 3), dim=-1), patch_salience)


def compute_outline_fit(original: ImageFeatures, edited: ImageFeatures, maps: Tensor) -> Tensor:
    """Return the correlation [b, k, m] between each edited image's detail and the warped original's.

    Args:
        original: One image per problem.
        edited: k images per problem.
        maps: [b, m, 3, 2].
    """
    warped, in_view = warp_images(original.detail, maps)
    warped, target = warped[:, :, 0] * in_view, edited.detail.flatten(2)
    energy = target.square()
    energy_in_view = energy @ in_view.mT
    correlation = target @ warped.mT / ((warped.square().sum(-1)[:, None] * energy_in_view).sqrt() + 1e-3)
    overlap = energy_in_view / (energy.sum(-1, keepdim=True) + 1e-6)
    return correlation * (overlap / MIN_OVERLAP).clamp(max=1)


def compute_patch_fit(original: ImageFeatures, edited: ImageFeatures, best: Tensor, layout: PatchLayout) -> Tensor:
    """Return the salience-weighted mean cosine [b, k] of the patches paired by the map `best` [b, 1, 3, 2]."""
    x, y = (make_grid_points(layout.rows, layout.columns, best) @ best[:, 0]).unbind(-1)
    row = ((y + 1) * layout.rows / 2).long().clamp(0, layout.rows - 1)
    column = ((x + 1) * layout.columns / 2).long().clamp(0, layout.columns - 1)
    source = row * layout.columns + column
    in_view = torch.maximum(x.abs(), y.abs()) < 1
    salience = original.patch_salience.take_along_dim(source[:, None], dim=2)
    weights = in_view[:, None] * salience * edited.patch_salience + 1e-6
    problem = torch.arange(len(best), device=best.device)[:, None]
    cosines = torch.linalg.vecdot(original.patches[:, 0][problem, source][:, None], edited.patches)
    return (cosines * weights).sum(-1) / weights.sum(-1)


def _compute_paired_colours(
    original: ImageFeatures, edited: ImageFeatures, best: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean colours of the salient pixels before and after, and the gain in contrast, each [b, k, 3]."""
    warped, in_view = warp_images(torch.cat([original.colours[:, 0], original.salience], dim=1), best)
    before, after = warped[:, :, :3], edited.colours.flatten(3)
    weights = F.normalize(in_view * warped[:, :, 3] * edited.salience.flatten(2) + 1e-6, p=1, dim=-1)[:, :, None]
    mean_before, mean_after = (before * weights).sum(-1), (after * weights).sum(-1)
    covariance = (before * after * weights).sum(-1) - mean_before * mean_after
    variance = (before.square() * weights).sum(-1) - mean_before.square()
    return mean_before, mean_after, (covariance + 0.003) / (variance + 0.003)


def compute_colour_error(
    a: ImageFeatures, b: ImageFeatures, c: ImageFeatures, d: ImageFeatures, best: Tensor
) -> Tensor:
    """Return each candidate's colour error [b, k], under the better of two hypotheses.

    Either C's colour changes as A's does, or the answer has B's hue. The map `best` [b, 1, 3, 2] pairs the pixels.
    """
    mean_a, mean_b, gain = _compute_paired_colours(a, b, best)
    mean_c, mean_d, _ = _compute_paired_colours(c, d, best)
    transfer_error = (mean_b + gain * (mean_c - mean_a) - mean_d).norm(dim=-1)
    hue_b, hue_d = (F.normalize(mean + 0.05, p=1, dim=-1) for mean in (mean_b, mean_d))
    return torch.minimum(transfer_error, (hue_d - hue_b).norm(dim=-1) + REPAINT_MARGIN)


def _count_objects(images: ImageFeatures) -> Tensor:
    """Return the number [b, k] of local maxima of the smoothed salience."""
    smooth = blur_images(images.salience, OBJECT_SIGMA)
    peaks = (smooth == F.max_pool2d(smooth, 5, 1, 2)) & (smooth > smooth.amax((2, 3), keepdim=True) / 2)
    return peaks.sum((2, 3)).clamp(min=1)


def compute_number_error(a: ImageFeatures, b: ImageFeatures, c: ImageFeatures, d: ImageFeatures) -> Tensor:
    """Return the log error [b, k] of each candidate's salient area, under the better of two hypotheses.

    Either C's object count is multiplied by the same factor as A's, or the same number of objects is added.
    """
    area_a, area_b, area_c, area_d = (images.salience.mean((2, 3)) + 1e-4 for images in (a, b, c, d))
    multiplied = area_b / area_a
    added = (1 + (multiplied - 1) * _count_objects(a) / _count_objects(c)).clamp(min=0.02)
    actual = area_d / area_c
    return torch.minimum((actual / multiplied).log().abs(), (actual / added).log().abs() + ADD_MARGIN)


def compute_palette(images: ImageFeatures) -> Tensor:
    """Return the square root of a soft histogram of the salient pixels' colours, as unit vectors [b, k, LEVELS³]."""
    levels = torch.arange(LEVELS, device=images.colours.device)[:, None]
    bin_weights = (1 - (images.colours.flatten(3)[:, :, :, None] * (LEVELS - 1) - levels).abs()).clamp(min=0)
    red, green, blue = bin_weights.unbind(2)  # each [b, k, LEVELS, pixels]
    weights = images.salience.flatten(2)[:, :, None] + 1e-3
    counts = (red[:, :, :, None] * green[:, :, None]).flatten(2, 3) @ (blue * weights).mT
    return F.normalize(counts.flatten(2).sqrt(), dim=-1)
