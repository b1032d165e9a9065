"""Batch norm split into statistics and an affine map, for batches that span several chunks or processes."""

from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from reasoners.ops.kernels import cast_to_min_fp32
from reasoners.ops.torch_norm import AllReduce, synchronise_module


class LazyNorm(NamedTuple):
    """Batch norm's output `raw * scale + shift`. The next layer evaluates it, which saves a pass over memory."""

    raw: Tensor
    scale: Tensor
    shift: Tensor


def compute_moments(x: Tensor) -> Tensor:
    """Return each row's mean and mean square: [n, positions, channels] -> [n, 2, channels]."""
    x = cast_to_min_fp32(x)
    return torch.stack([x.mean(1), x.square().mean(1)], dim=1)


def _combine_statistics(means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """Return the overall mean and variance of equal-sized groups [groups, channels]. fp32 is precise enough."""
    mean = means.mean(0)
    return mean, (variances + (means - mean).square()).mean(0)


class BatchNorm(nn.Module):
    """Batch norm for channels-last tensors that exposes its affine map through `compute_affine`."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.eps = eps
        self.momentum = momentum
        self.synchronised = False  # whether a batch is spread over processes; see `synchronise_batch_norm`
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def compute_affine(self, stats: Tensor, positions: int) -> tuple[Tensor, Tensor]:
        """Return the scale and shift [channels] that normalise a batch. Training updates the running statistics.

        Args:
            stats: [n, 2, channels], from `compute_moments`.
            positions: The number of positions that each row of `stats` averages.
        """
        mean, variance = self.running_mean, self.running_var
        if self.training:
            means, squares = stats.unbind(1)
            mean, variance = _combine_statistics(means, (squares - means.square()).clamp(min=0))
            count = len(stats) * positions
            if self.synchronised:
                # The trainer gives every process the same number of rows.
                gathered = mean.new_zeros(2, dist.get_world_size(), len(mean))
                gathered[:, dist.get_rank()] = torch.stack([mean, variance])
                mean, variance = _combine_statistics(*AllReduce.apply(gathered))
                count *= dist.get_world_size()
            with torch.no_grad():
                self.running_mean.lerp_(mean, self.momentum)
                self.running_var.lerp_(variance * count / max(count - 1, 1), self.momentum)
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return scale, self.bias - mean * scale

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x` [n, channels]."""
        scale, shift = self.compute_affine(compute_moments(x[:, None]), positions=1)
        return torch.addcmul(shift, x, scale)


def synchronise_batch_norm(model: nn.Module) -> None:
    """Make every batch norm in `model`, ours or torch's, compute its training statistics over all processes."""
    for module in model.modules():
        if isinstance(module, BatchNorm):
            module.synchronised = True
        # torch's batch norms have no public base class. Other modules with this buffer are unaffected.
        elif hasattr(module, "running_mean") and not isinstance(module, nn.SyncBatchNorm):
            synchronise_module(module)
