"""Descriptors of a thumbnail: two colour histograms, the colour layout, the grey image and its edge orientations."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.patch.maps import resize_images

LUMA_BINS, CHROMA_BINS, ORIENTATION_BINS = 4, 5, 6
HISTOGRAM_STRIDE = 2  # in pixels
MAX_CHROMA = 0.7  # after the square root
HALF_SALIENT_DISTANCE = 0.01  # the squared RGB distance from the background at which salience is 0.5
SUBJECT_SIGMA, CENTRE_SIGMA = 0.5, 0.25  # of the histograms' Gaussian windows, in half sides
LAYOUT_SIDE, GREY_SIDE = 4, 16
HISTOGRAM_WIDTH = LUMA_BINS * CHROMA_BINS**2
PIXEL_WIDTHS = (
    HISTOGRAM_WIDTH,
    HISTOGRAM_WIDTH,
    3 * LAYOUT_SIDE**2 + 1,
    GREY_SIDE**2,
    ORIENTATION_BINS * LAYOUT_SIDE**2,
)


def compute_salience(thumbnails: Tensor) -> Tensor:
    """Return [n, side, side], from 0 to 1: each pixel's distance from the median colour of the image's border."""
    border = torch.cat([thumbnails[:, :, [0, -1]].flatten(2), thumbnails[..., [0, -1]].flatten(2)], dim=2)
    distance = (thumbnails - border.median(2).values[..., None, None]).square().sum(1)
    return distance / (distance + HALF_SALIENT_DISTANCE)


def _assign_bins(values: Tensor, bin_count: int) -> Tensor:
    """Return linear interpolation weights [n, bin_count, pixels] for `values` [n, pixels] from 0 to 1."""
    bins = torch.arange(bin_count, device=values.device)[:, None]
    return (values[:, None].clamp(0, 1) * (bin_count - 1) - bins).abs_().neg_().add_(1).relu_()


def compute_histograms(thumbnails: Tensor, weights: Tensor) -> Tensor:
    """Return the square roots of colour histograms [n, m, HISTOGRAM_WIDTH], for pixel `weights` [n, m, side, side]."""
    red, green, blue = thumbnails.flatten(2).unbind(1)
    chroma = torch.stack([red - green, (red + green) / 2 - blue])
    chroma = chroma * (chroma.square().sum(0) + 1e-3).sqrt_().rsqrt_()  # separates dull hues from grey
    first, second = (_assign_bins(0.5 + axis / (2 * MAX_CHROMA), CHROMA_BINS) for axis in chroma)
    luma = _assign_bins((red + green + blue) / 3, LUMA_BINS)
    weighted_luma = (weights.flatten(2)[:, :, None] * luma[:, None]).flatten(1, 2)
    counts = weighted_luma @ (first[:, :, None] * second[:, None]).flatten(1, 2).mT
    return F.normalize(counts.unflatten(1, (-1, LUMA_BINS)).flatten(2).sqrt(), dim=-1)


def _compute_orientations(grey: Tensor) -> Tensor:
    """Return the square root of the edge strength for each orientation and region, from `grey` [n, side, side]."""
    dy, dx = torch.gradient(grey[:, None], dim=(2, 3))
    angles = torch.arange(ORIENTATION_BINS, device=grey.device)[:, None, None] * math.pi / ORIENTATION_BINS
    inverse_norm = (dx.square() + dy.square() + 1e-6).rsqrt_()
    strength = (dx * angles.cos()).addcmul_(dy, angles.sin()).square_().square_().mul_(inverse_norm**3)
    return resize_images(strength, LAYOUT_SIDE, LAYOUT_SIDE).flatten(1).sqrt()


def compute_pixel_descriptors(thumbnails: Tensor) -> list[Tensor]:
    """Return [n, width] for each of `PIXEL_WIDTHS`, from `thumbnails` [n, 3, side, side]."""
    coordinates = torch.linspace(-1, 1, thumbnails.shape[-1], device=thumbnails.device)
    squared_radius = coordinates.square() + coordinates[:, None].square()
    subject, centre = ((-squared_radius / (2 * sigma**2)).exp() for sigma in (SUBJECT_SIGMA, CENTRE_SIGMA))
    weights = torch.stack(torch.broadcast_tensors(subject * (compute_salience(thumbnails) + 0.05), centre), dim=1)
    weights = weights[..., ::HISTOGRAM_STRIDE, ::HISTOGRAM_STRIDE]
    # The constant keeps the brightness, which normalising to unit length would remove.
    colour_layout = F.pad(
        resize_images(thumbnails, LAYOUT_SIDE, LAYOUT_SIDE).flatten(1) - 0.5, (0, 1), value=LAYOUT_SIDE
    )
    grey = thumbnails.mean(1)
    small_grey = resize_images(grey, GREY_SIDE, GREY_SIDE).flatten(1)
    return [
        *compute_histograms(thumbnails[..., ::HISTOGRAM_STRIDE, ::HISTOGRAM_STRIDE], weights).unbind(1),
        colour_layout,
        small_grey - small_grey.mean(1, keepdim=True),
        _compute_orientations(grey),
    ]
