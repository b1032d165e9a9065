"""Device selection, with a fallback to the CPU if the GPU cannot run a kernel."""

import functools
import logging

import torch

from embeddings.runtime.errors import UserError, get_first_line

log = logging.getLogger("vasr")

MAX_REASON_LENGTH = 200


def choose_device(name: str | None) -> torch.device:
    """Return the device `name`, or for None and "auto" the fastest one that can run a kernel."""
    if name in (None, "auto"):
        name = "cuda" if has_working_gpu() else "mps" if _has_working_mps() else "cpu"
    if reason := _get_kernel_error(name):
        raise UserError(f"This machine has no device {name!r} that works ({reason}). Use --device cpu, or omit it.")
    # The current CUDA device is thread-local, so include its index.
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


@functools.cache
def has_working_gpu(index: int | None = None) -> bool:
    return torch.cuda.is_available() and _is_usable(
        "cuda" if index is None else f"cuda:{index % torch.cuda.device_count()}"
    )


@functools.cache
def _has_working_mps() -> bool:
    return torch.backends.mps.is_available() and _is_usable("mps")


def _is_usable(name: str) -> bool:
    if reason := _get_kernel_error(name):
        log.warning("Using the CPU, as this build of torch cannot compute on the GPU (%s)", reason)
    return not reason


def _get_kernel_error(name: str) -> str:
    """Return why a kernel fails on the device `name`, or "". An old GPU may allocate memory but run no kernel."""
    try:
        (torch.ones(2, device=name) + 1).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return get_first_line(error)[:MAX_REASON_LENGTH]
    return ""


def has_bf16(device: torch.device) -> bool:
    """Return whether the device has instructions for bf16. Where it is emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.cpu.get_capabilities().get("avx512_bf16"):
        return False
    # ONEDNN_MAX_CPU_ISA can disable instructions that the CPU has. The operator is private, and absent without oneDNN.
    return getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)()
