"""Convolution with fewer multiplications, by Winograd's minimal filtering (Lavin and Gray 2016).

Along one axis, a tile of m outputs of an r-tap filter takes m + r - 1 products instead of m·r. The transforms
are matrix products too, so oneDNN does all the work and autograd gives the gradients.
"""

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.ops.kernels import can_use_fp32_kernels, linear, multiply_left

POINTS = (
    0,
    1,
    -1,
    2,
    -2,
    0.5,
    -0.5,
)  # interpolation points, besides infinity; more would lose too much precision in fp32
MAX_PRODUCTS = len(POINTS) + 1
CHUNK_VALUES = 1 << 21  # input values per chunk, so that the products stay in cache
MIN_VALUES = 1 << 19  # a smaller input does not amortise the filter transform
MIN_DEPTH = 288  # channels × taps; below it the transforms cost more than the products save


def _make_vandermonde(products: int, terms: int) -> np.ndarray:
    """Return the matrix [products, terms] that evaluates a polynomial at the first points, then at infinity."""
    finite = np.vander(POINTS[: products - 1], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


@functools.cache
def _compute_transforms(height: int, taps: int, stride: int) -> tuple[np.ndarray, ...]:
    """Return the three matrices of minimal filtering for one axis, including its padding and tiling.

    Returns:
        The input transform [products · tiles, height], the filter transform [products, taps], and the output transform
        [height / stride, products · tiles].
    """
    outputs = math.ceil(height / stride)
    tiles = math.ceil(outputs / (MAX_PRODUCTS + 1 - math.ceil(taps / stride)))
    tile = math.ceil(outputs / tiles)
    padded = np.eye(stride * tiles * tile + taps, height, -(taps // 2))  # selects an input row, or zeros for padding
    inputs, filters, results = [], [], []
    for phase in range(stride):  # a strided filter is a sum of dense filters, each over every stride-th row
        phase_taps = np.eye(taps)[phase::stride]
        products = tile + len(phase_taps) - 1
        windows = np.stack([padded[phase::stride][i * tile :][:products] for i in range(tiles)], axis=1)
        inputs.append(np.linalg.inv(_make_vandermonde(products, products)).T @ windows.reshape(products, -1))
        filters.append(_make_vandermonde(products, len(phase_taps)) @ phase_taps)
        results.append(
            np.einsum("pm,ts->tmps", _make_vandermonde(products, tile), np.eye(tiles)).reshape(tiles * tile, -1)
        )
    return np.vstack(inputs).reshape(-1, height), np.vstack(filters), np.hstack(results)[:outputs]


def should_use_winograd(x: Tensor, weight: Tensor, stride: int) -> bool:
    """Return whether `conv2d` is faster than `F.conv2d` here, by measured thresholds. It is too imprecise in bf16."""
    outputs, inputs, taps, _ = weight.shape
    long_filter = taps >= 3 * stride  # each phase of the stride is a separate filter
    products_dominate = min(inputs, outputs) * taps >= MIN_DEPTH
    is_cheaper = taps > 1 and products_dominate and (long_filter or _is_one_tile(x, weight))
    return is_cheaper and can_use_fp32_kernels(x) and x.numel() >= MIN_VALUES


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Equivalent to `F.conv2d` on channels-last images, with a padding of half the kernel size."""
    convolve = _convolve_both_axes if _is_one_tile(x, weight) else _convolve_height_axis
    y = convolve(x, weight, stride)
    return (y if bias is None else y.add_(bias)).permute(0, 3, 1, 2)


def _is_one_tile(x: Tensor, weight: Tensor) -> bool:
    return max(x.shape[2:]) + max(weight.shape[2:]) - 1 <= MAX_PRODUCTS


def _convolve_both_axes(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Transform both axes, and return [n, height, width, outputs]. Each product is a linear layer."""
    vertical, horizontal = (_compute_transforms(x.shape[axis], weight.shape[axis], stride) for axis in (2, 3))
    input_transform, filter_transform, output_transform = (
        x.new_tensor(np.kron(*pair)) for pair in zip(vertical, horizontal, strict=True)
    )
    inputs = multiply_left(input_transform, x.flatten(2).permute(2, 0, 1))
    filters = multiply_left(filter_transform, weight.flatten(2).permute(2, 0, 1))
    products = torch.stack([linear(*pair) for pair in zip(inputs.unbind(), filters.unbind(), strict=True)])
    y = multiply_left(output_transform, products).transpose(0, 1)
    return y.unflatten(1, (math.ceil(x.shape[2] / stride), -1)).contiguous()


def _convolve_height_axis(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Transform the height only, and return [n, height, width, outputs]. Each product is a convolution over width."""
    _, channels, height, width = x.shape
    input_transform, filter_transform, output_transform = map(
        x.new_tensor, _compute_transforms(height, weight.shape[2], stride)
    )
    filters = multiply_left(filter_transform, weight.permute(2, 0, 3, 1)).unbind()
    results = []
    for chunk in x.permute(0, 2, 3, 1).chunk(math.ceil(x.numel() / CHUNK_VALUES)):
        rows = multiply_left(input_transform, chunk.transpose(0, 1)).view(len(filters), -1, width, channels)
        products = torch.cat([_convolve_rows(*pair, stride) for pair in zip(rows.unbind(), filters, strict=True)])
        y = multiply_left(output_transform, products.unflatten(0, (-1, len(chunk))))
        results.append(y.transpose(0, 1).contiguous())
    return torch.cat(results)


def _convolve_rows(rows: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Return [n, width / stride, outputs], for rows [n, width, inputs] and a weight [outputs, taps, inputs]."""
    image, kernel = rows[None].permute(0, 3, 1, 2), weight[:, None].permute(0, 3, 1, 2)
    y = F.conv2d(image, kernel, None, (1, stride), (0, weight.shape[1] // 2))
    return y.permute(0, 2, 3, 1).squeeze(0)
