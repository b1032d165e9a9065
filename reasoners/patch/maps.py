"""Affine maps between images.

A point is (x, y, 1), with x and y from −1 to 1. A map is a matrix [3, 2]: for a point of the edited image, `point @
map` is its source position in the original image.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


# The constant matrices are cached as arrays, because a tensor depends on the mode in which it was made.
@cache
def _make_grid_array(rows: int, columns: int) -> np.ndarray:
    y, x = np.meshgrid(*((np.arange(size) + 0.5) * 2 / size - 1 for size in (rows, columns)), indexing="ij")
    return np.stack([x.ravel(), y.ravel(), np.ones(x.size)], axis=1, dtype=np.float32)


@cache
def _make_blur_matrix(side: int, sigma: float) -> np.ndarray:
    kernel = np.exp(-((np.arange(side)[:, None] - np.arange(side)) ** 2) / (2 * sigma**2))
    return (kernel / kernel.sum(1, keepdims=True)).astype(np.float32)


@cache
def _make_resize_matrix(output_size: int, input_size: int) -> np.ndarray:
    edges = np.arange(input_size + 1) * output_size / input_size - np.arange(output_size)[:, None]
    return np.diff(edges.clip(0, 1)).astype(np.float32)


def make_grid_points(rows: int, columns: int, like: Tensor) -> Tensor:
    """Return the centres [rows · columns, 3] of a grid's cells in row-major order, on the device of `like`."""
    return torch.from_numpy(_make_grid_array(rows, columns)).to(like.device)


def select_map(maps: Tensor, index: Tensor) -> Tensor:
    """Return one of each problem's maps: [b, m, 3, 2], [b] -> [b, 1, 3, 2]."""
    return maps.take_along_dim(index[:, None, None, None], dim=1)


def warp_images(images: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Apply every map to its problem's image.

    Args:
        images: [b, c, h, w].
        maps: [b, m, 3, 2].

    Returns:
        The warped images [b, m, c, h · w], and a mask [b, m, h · w] of the pixels whose source is inside the image.
    """
    sources = make_grid_points(images.shape[-2], images.shape[-1], images) @ maps
    warped = F.grid_sample(images, sources, padding_mode="border", align_corners=False)
    x, y = sources.abs().unbind(-1)
    return warped.transpose(1, 2), (torch.maximum(x, y) < 1).float()


def blur_images(images: Tensor, sigma: float) -> Tensor:
    """Apply a Gaussian blur of `sigma` pixels to square `images` [..., s, s]."""
    kernel = torch.from_numpy(_make_blur_matrix(images.shape[-1], sigma)).to(images.device)
    return kernel @ images @ kernel.T


def resize_images(images: Tensor, rows: int, columns: int) -> Tensor:
    """Area-average `images` [..., h, w] to [..., rows, columns]. MPS pools adaptively only by integer factors."""

    def make_weights(output_size: int, input_size: int) -> Tensor:
        return torch.from_numpy(_make_resize_matrix(output_size, input_size)).to(images.device)

    return make_weights(rows, images.shape[-2]) @ (images @ make_weights(columns, images.shape[-1]).T)
