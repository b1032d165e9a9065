"""Strided convolutions fused with ReLU, batch norm and pooling. Images are channels-last [n, c, h, w], in chunks."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.ops.chunks import map_chunks, split_rows
from reasoners.ops.norm import BatchNorm, compute_moments

KERNEL, STRIDE, PADDING = 7, 2, 3  # of all convolutions here except the skip path's
CHUNK_SIZE = 32  # images per chunk; the first layer's output for them takes 6.5 MB
STEM_CHUNK_SIZE = 16  # its output has twice the channels


class LazyNormChunks(NamedTuple):
    """A `LazyNorm` of images in chunks."""

    raw: list[Tensor]
    scale: Tensor
    shift: Tensor


def deduplicate_images(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct images of uint8 [n, h, w], and `inverse` [n] such that `distinct[inverse] == images`.

    On a GPU all images are returned, because synchronising for the distinct count costs more than it saves.
    """
    if images.device.type != "cpu":
        return images, torch.arange(len(images), device=images.device)
    first_indices: dict[bytes, int] = {}
    originals = torch.tensor([first_indices.setdefault(image.tobytes(), i) for i, image in enumerate(images.numpy())])
    distinct_indices, inverse = originals.unique(return_inverse=True)
    return images[distinct_indices], inverse


def _to_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _apply_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.shape[1] > 1:
        return F.conv2d(_to_channels_last(x), weight, bias, STRIDE, PADDING)
    # Single-channel input has no fast kernel. Fold each 2×2 patch into four channels, and use a 4×4 kernel at stride 1.
    x = F.pixel_unshuffle(F.pad(x, (4, 2, 4, 2)), STRIDE)
    weight = F.pixel_unshuffle(F.pad(weight, (1, 0, 1, 0)), STRIDE)
    return F.conv2d(_to_channels_last(x), weight, bias)


def _apply_max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x, kernel_size=3, stride=2, padding=1)


def _compute_image_moments(x: Tensor) -> Tensor:
    return compute_moments(x.flatten(2).transpose(1, 2))


def _normalise_chunks(chunks: list[Tensor], stats: list[Tensor], bn: BatchNorm, inverse: Tensor) -> LazyNormChunks:
    """Return `bn(chunks)`. The batch statistics weight each image by its number of occurrences in `inverse`."""
    return LazyNormChunks(chunks, *bn.compute_affine(torch.cat(stats)[inverse], chunks[0].shape[2:].numel()))


def _run_first_layer(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    y = _apply_conv(x, weight, bias).relu()
    return y, _compute_image_moments(y), _apply_max_pool(_apply_max_pool(x))


def apply_conv_relu_bn_and_pool(
    x: list[Tensor], conv: nn.Conv2d, bn: BatchNorm, inverse: Tensor
) -> tuple[LazyNormChunks, list[Tensor]]:
    """Return `bn(relu(conv(x)))` and `max_pool(max_pool(x))`, from one pass over x."""
    y, stats, pooled = map_chunks(_run_first_layer, CHUNK_SIZE, [x], conv.weight, conv.bias, recompute=False)
    return _normalise_chunks(y, stats, bn, inverse), pooled


def _run_second_layer(x: Tensor, weight: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    y = (_apply_conv(x, weight) + offset).relu()
    return y, _compute_image_moments(y)


def apply_conv_relu_bn(x: LazyNormChunks, conv: nn.Conv2d, bn: BatchNorm, inverse: Tensor) -> LazyNormChunks:
    """Return `bn(relu(conv(x)))`. `x.scale` is folded into the weights, and `x.shift` is convolved once per batch."""
    # Zero padding is applied after batch norm, so the shift's contribution is smaller near the edges.
    offset = F.conv2d(x.shift[:, None, None].expand_as(x.raw[0][:1]), conv.weight, conv.bias, STRIDE, PADDING)
    weight = _to_channels_last(conv.weight * x.scale[:, None, None])
    y, stats = map_chunks(_run_second_layer, CHUNK_SIZE, [x.raw], weight, _to_channels_last(offset), recompute=False)
    return _normalise_chunks(y, stats, bn, inverse)


def _run_skip(x: Tensor, pooled: Tensor, scale: Tensor, shift: Tensor, weight: Tensor) -> tuple[Tensor]:
    skip = pooled * weight.view(-1, 1, 1) if pooled.shape[1] == 1 else F.conv2d(pooled, weight)
    return (x * scale[:, None, None] + shift[:, None, None] + skip,)


def add_skip(x: LazyNormChunks, pooled: list[Tensor], skip: nn.Conv2d) -> list[Tensor]:
    """Return `x + skip(pooled)`, for a 1×1 convolution."""
    return map_chunks(_run_skip, CHUNK_SIZE, [x.raw, pooled], x.scale, x.shift, skip.weight, recompute=False)[0]


def _run_stem(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    y = _apply_conv(x, weight)
    return _apply_max_pool(y), _compute_image_moments(y)


def apply_conv_bn_relu_pool(x: Tensor, conv: nn.Conv2d, bn: BatchNorm) -> Tensor:
    """Return `max_pool(relu(bn(conv(x))))`, with the pooling done first.

    Max-pooling commutes with any increasing function, and batch norm is increasing once the sign of its weight is
    folded into the convolution. So only the pooling and the statistics read the full-size feature map.
    """
    sign = torch.where(bn.weight < 0, -1.0, 1.0)
    weight = conv.weight * sign.view(-1, 1, 1, 1)
    results = map_chunks(_run_stem, STEM_CHUNK_SIZE, [split_rows(x, STEM_CHUNK_SIZE)], weight, recompute=False)
    pooled, stats = map(torch.cat, results)
    stats = stats * torch.stack([sign, sign.abs()])  # the sign flipped the means, but not the mean squares
    scale, shift = bn.compute_affine(stats, positions=4 * pooled.shape[2:].numel())  # pooling halved each side
    return torch.addcmul(shift[:, None, None].to(pooled), pooled, (scale * sign)[:, None, None].to(pooled)).relu_()
