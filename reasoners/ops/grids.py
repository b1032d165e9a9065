"""PoNG's first block, computed for the grid that each candidate completes without materialising the grids.

A convolution is a sum over its input channels, so the context's term is computed once for all candidates. Pooling is
linear, so it is applied before batch norm, and no output is stored at full length.
"""

from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.ops.chunks import run_chunked
from reasoners.ops.group_conv import Grouping, combine_groups, compute_chunk_size, get_conv_parameters
from reasoners.ops.kernels import avg_pool1d, conv1d
from reasoners.ops.norm import BatchNorm, LazyNorm, compute_moments


def _run_conv_relu_pool(
    context: Tensor, candidates: Tensor, weight: Tensor, bias: Tensor, arity: int, tcn: bool, stride: int
) -> tuple[Tensor, Tensor]:
    """Return the pooled activations [b·k, d / stride, c], and their moments [b·k, 2, c] before pooling."""
    groups = context.split(weight.shape[1] // arity, dim=1)
    from_candidate = conv1d(candidates.unsqueeze(-1), weight[:, -1:])
    outputs = []
    for members in combinations(groups, arity):
        panels = torch.cat(members, dim=1).transpose(1, 2).contiguous()
        from_context = conv1d(panels, weight[:, : panels.shape[-1]], bias).unsqueeze(1)
        # The last group lacks one panel, which is the candidate.
        is_complete = panels.shape[-1] == weight.shape[1]
        outputs.append(from_context if is_complete else from_context + from_candidate)
    y = combine_groups(outputs, tcn).flatten(0, 1)
    return avg_pool1d(y, stride), compute_moments(y)


class PooledGrids:
    """The implicit grids [b·k, d, panels] formed by `context` [b, panels - 1, d] and `candidates` [b, k, d].

    Each method returns `avg_pool1d(layer(grids), stride)`, of shape [b·k, d / stride, channels].
    """

    def __init__(self, context: Tensor, candidates: Tensor, stride: int) -> None:
        self.context = context
        self.candidates = candidates
        self.stride = stride
        # Pooling pads with zeros, so the first and last windows receive only a fraction of batch norm's shift.
        self.coverage = avg_pool1d(candidates.new_ones(1, candidates.shape[-1], 1), stride)

    def apply_pointwise(self, conv: nn.Conv1d | None) -> Tensor:
        """Return the pooled output of the 1×1 convolution `conv`, or zero if `conv` is None."""
        if conv is None:
            return self.candidates.new_zeros(())
        k = self.candidates.shape[1]
        panels = torch.cat([self.context, self.candidates], dim=1)
        pooled = F.avg_pool1d(F.pad(panels, (1, 1)), self.stride + 2, self.stride)
        grids = torch.cat([pooled[:, None, :-k].expand(-1, k, -1, -1), pooled[:, -k:, None]], dim=2)
        return conv1d(grids.flatten(0, 1).transpose(1, 2).contiguous(), conv.weight)

    def apply_group_conv(self, conv: nn.Conv1d, bn: BatchNorm, grouping: Grouping) -> LazyNorm:
        """Return the pooled output of `group_conv.apply_group_conv` on the grids."""
        _, k, length = self.candidates.shape
        inputs = self.context.contiguous(), self.candidates.contiguous()
        shared = *get_conv_parameters(conv, grouping.tcn), grouping.arity, grouping.tcn, self.stride
        y, stats = run_chunked(_run_conv_relu_pool, compute_chunk_size(k * length), inputs, *shared)
        scale, shift = bn.compute_affine(stats, length)
        return LazyNorm(y, scale, shift * self.coverage)
