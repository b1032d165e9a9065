"""Extensions of torch's batch norm: precise statistics on a CPU, and statistics over several processes."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from reasoners.ops.kernels import cast_to_min_fp32

CHUNK_VALUES = 1 << 19  # per chunk, so that the variance pass reads from cache


class AllReduce(torch.autograd.Function):
    """A differentiable sum over all processes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return AllReduce.apply(gradient)


def pool_statistics(means: Tensor, variances: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the overall mean and variance of groups of any size. Each argument is [groups, channels]."""
    weights = counts / counts.sum(0)
    mean = (means * weights).sum(0)
    return mean, ((variances + (means - mean).square()) * weights).sum(0)


def _compute_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and variance, for channels-last images."""
    pixels = x.permute(0, 2, 3, 1).flatten(0, 2)
    groups = []
    for chunk in map(cast_to_min_fp32, pixels.split(CHUNK_VALUES // x.shape[1])):
        mean = chunk.mean(0)
        groups.append(torch.stack([mean, (chunk - mean).square_().mean(0), torch.full_like(mean, len(chunk))]))
    return pool_statistics(*torch.stack(groups, dim=1))


class _Normalise(torch.autograd.Function):
    """Training-mode batch norm with precomputed batch statistics, using torch's forward and backward kernels."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, torch.rsqrt(variance + eps))
        ctx.eps = eps
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_std = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        gradients = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, None, None, mean, inverse_std, True, ctx.eps, [True] * 3
        )
        return *gradients, None, None, None


class BatchNorm2d(nn.BatchNorm2d):
    """`nn.BatchNorm2d` with precise statistics for channels-last images on a CPU.

    torch sums such pixels sequentially in fp32. On a uniform background every addition rounds in the same direction,
    and the batch mean can be wrong by 1%.
    """

    momentum: float

    def forward(self, input: Tensor) -> Tensor:
        intercepted = torch.overrides.has_torch_function([input])  # true after `synchronise_module`
        if not self.training or input.device.type != "cpu" or intercepted:
            return super().forward(input)
        mean, variance = _compute_statistics(input.detach())
        count = input.numel() // self.num_features
        self.get_buffer("running_mean").lerp_(mean, self.momentum)
        self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum)
        self.get_buffer("num_batches_tracked").add_(1)
        return _Normalise.apply(input, self.weight, self.bias, mean, variance, self.eps)


def _run_distributed_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Apply `F.batch_norm` to this process's shard of a batch. The shards may differ in size."""
    if not training:
        return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    x = cast_to_min_fp32(input).movedim(1, -1)
    variance, mean = torch.var_mean(x, dim=tuple(range(x.ndim - 1)), correction=0)
    gathered = mean.new_zeros(3, dist.get_world_size(), len(mean))
    gathered[:, dist.get_rank()] = torch.stack([mean, variance, torch.full_like(mean, x.numel() // len(mean))])
    means, variances, counts = AllReduce.apply(gathered)
    mean, variance = pool_statistics(means, variances, counts)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            count = counts.sum(0)
            running_mean.lerp_(mean.to(running_mean), momentum)
            running_var.lerp_((variance * count / (count - 1)).to(running_var), momentum)
    scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift, x, scale).movedim(-1, 1).to(input.dtype)


class _DistributedBatchNormMode(TorchFunctionMode):
    """Makes `F.batch_norm` compute its statistics over all processes."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_run_distributed_batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))


def _run_synchronised_forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    # Evaluation must not communicate, because the processes may have different batch counts.
    with _DistributedBatchNormMode() if module.training else nullcontext():
        return type(module).forward(module, *args, **kwargs)


def synchronise_module(module: nn.Module) -> None:
    """Make a torch batch norm compute its training statistics over all processes.

    `nn.SyncBatchNorm` needs a GPU, and replacing the module would lose what a subclass adds to `forward`.
    """
    module.forward = functools.partial(_run_synchronised_forward, module)
