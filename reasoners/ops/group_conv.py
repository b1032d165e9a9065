"""PoNG's group convolution, ReLU and batch norm, fused. Tensors are channels-last: [n, length, channels].

These layers are bound by memory bandwidth. So batch norm's affine map is deferred to the next layer, and the
convolution of a pair of groups is computed as the sum of two single-group convolutions.
`tests/reasoners/reference_pong.py` has the unfused equivalents.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reasoners.ops.chunks import run_chunked
from reasoners.ops.kernels import avg_pool1d, cast_to_min_fp32, conv1d
from reasoners.ops.norm import BatchNorm, LazyNorm, compute_moments

TCN_EPS = 1e-12  # keeps a constant input finite; 1e-5 would move the gradients by 5%
CHUNK_POSITIONS = 1 << 16  # summed over a chunk's groups: 8 MB of activations
PATHWAYS = 4


class Grouping(NamedTuple):
    """How a convolution is shared over its input's channels. Its outputs for all groups, or pairs, are summed."""

    groups: int = 1
    arity: int = 1  # 1 convolves each group; 2 convolves each pair of groups
    tcn: bool = False  # task context normalisation: z-score each output across its channels before the sum


def compute_chunk_size(positions: int) -> int:
    """Return the rows per chunk for rows of `positions` each: a power of two, so that it divides usual batch sizes."""
    return 1 << (max(CHUNK_POSITIONS // positions, 1).bit_length() - 1)


def get_conv_parameters(conv: nn.Conv1d, tcn: bool) -> tuple[Tensor, Tensor]:
    """Return the weight and bias, centred if `tcn`. That centres the outputs, which reduces TCN to a division."""
    assert conv.bias is not None
    if tcn:
        return conv.weight - conv.weight.mean(0), conv.bias - conv.bias.mean()
    return conv.weight, conv.bias


def combine_groups(outputs: list[Tensor], tcn: bool) -> Tensor:
    """Return the ReLU of the sum of `outputs`. With `tcn`, each centred output is first scaled to unit variance."""
    if tcn:
        outputs = [
            y * torch.rsqrt(cast_to_min_fp32(y).square().sum(-1, True) / (y.shape[-1] - 1) + TCN_EPS) for y in outputs
        ]
    return sum(outputs[1:], outputs[0]).relu()


def _run_conv_relu(
    x: Tensor, scale: Tensor, shift: Tensor, weight: Tensor, bias: Tensor, arity: int, tcn: bool
) -> tuple[Tensor, Tensor]:
    group_size = weight.shape[1] // arity
    groups = (x * scale + shift).unflatten(2, (-1, group_size)).permute(2, 0, 1, 3).contiguous()
    if arity == 1:
        outputs = list(conv1d(groups, weight, bias).unbind())
    else:
        left = conv1d(groups[:-1], weight[:, :group_size], bias).unbind()
        right = conv1d(groups[1:], weight[:, group_size:]).unbind()
        outputs = [left[i] + right[j - 1] for i, j in combinations(range(len(groups)), 2)]
    y = combine_groups(outputs, tcn)
    return y, compute_moments(y)


def apply_group_conv(x: Tensor | LazyNorm, conv: nn.Conv1d, bn: BatchNorm, grouping: Grouping) -> LazyNorm:
    """Return `bn(relu(sum(tcn(conv(group)) for group in groups(x))))`.

    Args:
        x: [n, length, channels].
        conv: The convolution that all groups share.
        bn: The batch norm, whose affine map is deferred.
        grouping: How the channels of `x` are grouped.
    """
    if isinstance(x, Tensor):
        # An identity map that requires gradients lets a pathway's two layers share one compiled kernel.
        one, zero = (x.new_full(x.shape[-1:], value, requires_grad=True) for value in (1, 0))
        x = LazyNorm(x, one, zero)
    groups, arity, tcn = grouping
    length = x.raw.shape[1]
    chunk_size = compute_chunk_size(length * groups * arity)
    y, stats = run_chunked(
        _run_conv_relu, chunk_size, (x.raw,), x.scale, x.shift, *get_conv_parameters(conv, tcn), arity, tcn
    )
    return LazyNorm(y, *bn.compute_affine(stats, length))


def _run_sum_pool(x: Tensor, *rest: Any) -> tuple[Tensor]:
    *outputs, pointwise, scales, shift, stride = rest
    total = shift + sum(y * scale for y, scale in zip(outputs, scales, strict=True))
    if pointwise is not None:
        total = total + conv1d(x, pointwise)
    return (avg_pool1d(total, stride) if stride > 1 else total,)


def sum_and_pool(x: Tensor, pointwise: nn.Conv1d | None, outputs: Sequence[LazyNorm], stride: int) -> Tensor:
    """Return `avg_pool1d(pointwise(x) + sum(outputs), stride)`, [n, length / stride, c]. Stride 1 does not pool."""
    raw, scales, shifts = zip(*outputs, strict=True)
    weight = None if pointwise is None else pointwise.weight
    chunk_size = compute_chunk_size(x.shape[1] * PATHWAYS)
    return run_chunked(_run_sum_pool, chunk_size, (x, *raw), weight, scales, sum(shifts), stride)[0]
