"""Tuned equivalents of torch's linear layer, 1-D convolution and pooling."""

import platform
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_ONEDNN_MULTIPLICATIONS = 1 << 22  # a smaller product does not amortise oneDNN's overhead


def _run_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


def _has_onednn_linear() -> bool:
    """Return whether torch's private oneDNN linear operator exists and gives the correct result."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    try:
        return torch.equal(_run_onednn_linear(x, x), x @ x.T)
    except (AttributeError, RuntimeError, TypeError):
        return False


# With AVX-512 on AMD, oneDNN is over twice as fast as MKL. Without AVX-512, it is a tenth slower.
USES_ONEDNN_LINEAR = torch.backends.cpu.get_cpu_capability() == "AVX512" and _has_onednn_linear()


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _run_onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            _run_onednn_linear(gradient, weight.T) if needs_x else None,
            _compute_weight_gradient(gradient, x) if needs_weight else None,
            gradient.sum(0) if needs_bias else None,
        )


def _compute_weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """Return `gradient.T @ x`. oneDNN accepts only its second operand transposed, so the narrower one is copied."""
    if gradient.shape[1] <= x.shape[1]:
        return _run_onednn_linear(gradient.T, x.contiguous().T)
    return _run_onednn_linear(x.T, gradient.contiguous().T).T.contiguous()


def can_use_fp32_kernels(x: Tensor) -> bool:
    """Return whether `x` is computed in fp32 on a CPU, and the reference kernels are not selected."""
    is_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.device.type == "cpu" and is_fp32 and bool(torch.backends.mkldnn.enabled)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Equivalent to `F.linear`, which uses MKL for fp32 on a CPU, where oneDNN can be faster."""
    if not (USES_ONEDNN_LINEAR and can_use_fp32_kernels(x)) or x.numel() * len(weight) < MIN_ONEDNN_MULTIPLICATIONS:
        return F.linear(x, weight, bias)
    return _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]), weight, bias).unflatten(0, x.shape[:-1])


class _OneDnnLeftMultiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(matrix)
        return _run_onednn_linear(matrix, x.contiguous().T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (matrix,) = ctx.saved_tensors
        return None, _run_onednn_linear(matrix.T, gradient.contiguous().T)


def multiply_left(matrix: Tensor, x: Tensor) -> Tensor:
    """Return `matrix` [m, n] times `x` [n, ...], as [m, ...]. `matrix` is a constant and gets no gradient."""
    multiply = _OneDnnLeftMultiply.apply if USES_ONEDNN_LINEAR and can_use_fp32_kernels(x) else torch.mm
    return multiply(matrix, x.flatten(1)).unflatten(1, x.shape[1:])


def conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.conv1d` with "same" padding, channels-last: [..., length, inputs] -> [..., length, outputs]."""
    if x.shape[-1] == 1:
        # With one channel the memory format is ambiguous, and torch picks the slow one. Unfold the taps into channels.
        outputs, _, taps = weight.shape
        padded = F.pad(x, (0, 0, taps // 2, taps // 2))
        x = torch.cat([padded[..., tap : tap + x.shape[-2], :] for tap in range(taps)], dim=-1)
        weight = weight.reshape(outputs, taps, 1)
    image = x.flatten(0, -3).transpose(1, 2).unsqueeze(2)  # only 2-D convolutions have a channels-last path
    y = F.conv2d(image, weight.unsqueeze(2), bias, padding=(0, weight.shape[-1] // 2))
    return y.squeeze(2).transpose(1, 2).unflatten(0, x.shape[:-2])


def avg_pool1d(x: Tensor, stride: int) -> Tensor:
    """Return `AvgPool1d(stride + 2, stride, 1)`, channels-last: [n, length, c] -> [n, length / stride, c]."""
    # Pad explicitly: channels-last pooling with `padding` has a wrong gradient on CUDA in torch 2.11 to 2.13.
    image = F.pad(x, (0, 0, 1, 1)).transpose(1, 2).unsqueeze(2)
    return F.avg_pool2d(image, (1, stride + 2), (1, stride)).squeeze(2).transpose(1, 2)


def apply_adaptive_pool(x: Tensor, size: int) -> Tensor:
    """Equivalent to `F.adaptive_avg_pool1d`, which MPS supports only if `size` divides the length."""
    if x.device.type == "cpu":
        return F.adaptive_avg_pool1d(x, size)
    return x @ make_pooling_matrix(x.shape[-1], size, x.device).to(x.dtype)


def make_pooling_matrix(length: int, size: int, device: torch.device) -> Tensor:
    """Return each position's weight in each window of adaptive average pooling, [length, size]."""
    positions = torch.arange(length, device=device)[:, None]
    windows = torch.arange(size, device=device)
    inside = ((positions + 1) * size > windows * length) & (positions * size < (windows + 1) * length)
    return inside / inside.sum(0)


class Linear(nn.Linear):
    """`nn.Linear` with the tuned kernel of `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def build_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Linear(inputs, hidden), nn.ReLU(), Linear(hidden, outputs))


def cast_to_min_fp32(x: Tensor) -> Tensor:
    """Return `x` in fp32 or a wider type. Sums of squares lose too much precision in bf16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
