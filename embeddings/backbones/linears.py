"""Frozen linear layers for x86 CPUs, on oneDNN's kernels with the weights packed ahead of time."""

import functools
import math
import platform
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from embeddings.backbones.block import make_linear

TYPICAL_ROWS = 800  # a hint for the packed layout
MIN_MKL_WEIGHTS = 100_000  # smaller layers gain nothing
MIN_MKL_ROWS = 16  # fewer use other kernels, whose rounding would make a vector depend on the batch size
MIN_SCALE = 1e-12  # avoids division by zero for a constant row
INPUT_LEVELS = 254  # one less than uint8 allows, as rounding the zero point can shift the range by one
DIFFUSION_MARGIN = 2  # the largest rounding error of a weight of `QuantisedPatchLinear`, in levels
# Adding this to a float32 rounds it to an integer, and leaves that integer in the lowest byte of the sum.
ROUNDING_OFFSET = 1.5 * 2**23


def can_use_kernel(layer_type: Callable[[nn.Linear], nn.Module]) -> bool:
    """Return whether `layer_type` can be used. It cannot under `use_reference_kernels`."""
    return bool(torch.backends.mkldnn.enabled) and is_kernel_available(layer_type)


@functools.cache
def is_kernel_available(layer_type: Callable[[nn.Linear], nn.Module]) -> bool:
    """Return whether torch has the private operators of `layer_type`, and they match `nn.Linear`."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x = torch.linspace(-1, 1, 64).view(8, 8)
    layer = make_linear(x, x[0])
    try:
        return torch.allclose(layer_type(layer)(x), layer(x), atol=0.1)
    except (AttributeError, RuntimeError, TypeError):
        return False


def prefers_mkl() -> bool:
    """Return whether this is an AMD CPU without AVX-512, where MKL's fp32 product is 15% faster than oneDNN's."""
    capabilities = torch.cpu.get_capabilities()
    return "AMD" in capabilities.get("cpu_name", "") and not capabilities.get("avx512_f")


class PackedLinear(nn.Module):
    """A linear layer in fp32 or bf16. With AVX-512 on AMD, it is over twice as fast in fp32 as `F.linear` with MKL."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.dtype = dtype
        self.uses_mkl = dtype == torch.float32 and layer.weight.numel() >= MIN_MKL_WEIGHTS and prefers_mkl()
        weight = layer.weight.detach().to(dtype).contiguous()
        self.packed = weight if self.uses_mkl else torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        rows = x.to(self.dtype).reshape(-1, x.shape[-1])
        if self.uses_mkl:
            padded = F.pad(rows, (0, 0, 0, MIN_MKL_ROWS - len(rows))) if len(rows) < MIN_MKL_ROWS else rows
            return F.linear(padded, self.packed, self.bias)[: len(rows)].view(*x.shape[:-1], -1)
        # A single row uses another kernel, whose rounding would make a vector depend on the batch size.
        padded = rows.repeat(2, 1) if len(rows) == 1 else rows.contiguous()
        y = torch.ops.mkldnn._linear_pointwise(padded, self.packed, self.bias, "none", [], "")
        return y[: len(rows)].view(*x.shape[:-1], -1)


class QuantisedLinear(nn.Module):
    """An int8 linear layer with per-channel and per-token scales, so that no token's output depends on another."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        scales = _compute_scales(layer.weight, _detect_max_weight_level())
        weight = (layer.weight / scales[:, None]).round_()
        self.matmul = _build_int8_matmul(weight, scales)
        self.weight_sums = weight.sum(1) * scales
        self.bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias

    def forward(self, x: Tensor) -> Tensor:
        rows = x.float().reshape(-1, x.shape[-1])
        # A zero point for each row halves the error. The range includes zero, so that it is representable.
        low, high = rows.amin(1, keepdim=True).clamp_(max=0), rows.amax(1, keepdim=True).clamp_(min=0)
        step = ((high - low) / INPUT_LEVELS).clamp_(min=MIN_SCALE)
        zero_point = (low / step).neg_().round_()
        levels = _to_levels((rows * step.reciprocal()).add_(zero_point + ROUNDING_OFFSET))
        # The kernel accepts one scale and zero point for all rows, so the per-row values are applied here.
        y = self.matmul(levels).addcmul_(zero_point, self.weight_sums, value=-1)
        return torch.addcmul(self.bias, y, step, out=y).view(*x.shape[:-1], -1)


class QuantisedPatchLinear(nn.Module):
    """An int8 linear layer on normalised image patches. It recovers their bytes, so only the weights are rounded.

    Args:
        layer: Its input is a flattened patch [height, width, channels].
        patch_size: (height, width).
        mean: The normalisation's mean for each channel, for pixels from 0 to 1.
        std: Its standard deviation.
    """

    def __init__(
        self, layer: nn.Linear, patch_size: Sequence[int], mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.pixel_mean, self.pixel_std = (
            255 * torch.tensor([*values] * math.prod(patch_size)) for values in (mean, std)
        )
        weight = layer.weight / self.pixel_std
        scales = _compute_scales(weight, _detect_max_weight_level() - DIFFUSION_MARGIN)
        # Rounding the cumulative sums makes the errors cancel over every rectangle of pixels. Images are locally
        # smooth, so CLIP's error is a hundredth of that from rounding each weight.
        sums = (weight / scales[:, None]).unflatten(1, (*patch_size, -1)).double().cumsum(1).cumsum(2).round()
        weight = F.pad(sums, (0, 0, 1, 0, 1, 0)).diff(dim=1).diff(dim=2).flatten(1).float()
        self.matmul = _build_int8_matmul(weight, scales)
        self.bias = (0 if layer.bias is None else layer.bias) - weight @ self.pixel_mean * scales

    def forward(self, x: Tensor) -> Tensor:
        pixels = torch.addcmul(self.pixel_mean, x.reshape(-1, x.shape[-1]), self.pixel_std)
        return self.matmul(_to_levels(pixels.add_(ROUNDING_OFFSET))).add_(self.bias).view(*x.shape[:-1], -1)


def _compute_scales(weight: Tensor, max_level: int) -> Tensor:
    return (weight.abs().amax(1) / max_level).clamp(min=MIN_SCALE)


def _to_levels(sums: Tensor) -> Tensor:
    """Return uint8 from floats to which `ROUNDING_OFFSET` was added. Rounding and casting takes three times as long."""
    return sums.view(torch.int32).to(torch.uint8)


def _build_int8_matmul(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a matmul from uint8 [n, in] to float32 [n, out], for integer `weight` [out, in] and `scales` [out]."""
    packed = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), [TYPICAL_ROWS, weight.shape[1]])
    zero_points = torch.zeros(len(weight), dtype=torch.long)
    return lambda levels: torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, 0, packed, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


@functools.cache
def _detect_max_weight_level() -> int:
    """Return 127, or 63 where the kernel sums pairs of products in 16 bits and overflows, as it does without VNNI."""
    matmul = _build_int8_matmul(torch.full((64, 64), 127), torch.ones(64))
    exact = matmul(torch.full((64, 64), 255, dtype=torch.uint8)) == 64 * 127 * 255
    return 127 if exact.all() else 63


def replace_linears(
    network: nn.Module, convert_linear: Callable[[nn.Linear], nn.Module], keep_weights: bool = False
) -> None:
    """Replace every `nn.Linear` in place. `keep_weights` retains `.weight`, which some models read directly."""
    for name, child in network.named_children():
        if type(child) is nn.Linear:
            replacement = convert_linear(child)
            setattr(network, name, replacement)
            if keep_weights:
                replacement.weight = child.weight
        else:
            replace_linears(child, convert_linear, keep_weights)
