"""Runs a kernel over a batch in chunks that fit the CPU cache, compiled if the workload is large enough."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

log = logging.getLogger("vasr")

Kernel = Callable[..., tuple[Tensor, ...]]

MIN_PROBLEMS_TO_COMPILE = 30_000  # over a whole training run; fewer do not amortise a minute of compilation
RECOMPILE_LIMIT = 256  # many layers share one kernel, and each input shape is compiled separately
_compilation_enabled = ContextVar("compiling", default=True)


@contextmanager
def set_compilation(enabled: bool) -> Iterator[None]:
    """Allow or forbid the compilation of kernels within the context."""
    token = _compilation_enabled.set(enabled)
    try:
        yield
    finally:
        _compilation_enabled.reset(token)


@functools.cache
def can_compile(device_type: str) -> bool:
    """Return whether `torch.compile` works. It needs a C++ compiler and Python's headers, or Triton on a GPU."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(32, device=device_type))
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        log.warning("Running without torch.compile, which is slower (%s)", reason)
        return False
    return True


@functools.cache
def _optimise_kernel(kernel: Kernel, device_type: str, recompute: bool) -> Kernel:
    """Return `kernel` for training: compiled if possible, and with activation checkpointing on a CPU if `recompute`."""

    def run_checkpointed(*arguments: Any) -> tuple[Tensor, ...]:
        return checkpoint(kernel, *arguments, use_reentrant=False)

    # A CPU recomputes a cheap kernel about as fast as it reads stored activations, with a third of the memory.
    function = run_checkpointed if device_type == "cpu" and recompute else kernel
    if not can_compile(device_type):
        return function
    # Inductor's cache key omits the SIMD width, and a kernel compiled for AVX-512 gives NaN under AVX2.
    vector_bits = {"AVX2": 256, "AVX512": 512}.get(torch.backends.cpu.get_cpu_capability())
    compiled = torch.compile(function, dynamic=False, options={"cpp.simdlen": vector_bits} if vector_bits else None)
    return torch.compiler.config.patch(recompile_limit=RECOMPILE_LIMIT)(compiled)  # type: ignore[attr-defined]


def split_rows(x: Tensor, chunk_size: int) -> list[Tensor]:
    """Split `x` into chunks of `chunk_size` rows on a CPU, so that outputs stay in cache. A GPU gets one chunk."""
    return list(x.split(chunk_size if x.device.type == "cpu" else len(x)))


def map_chunks(
    kernel: Kernel, chunk_size: int, chunks: Sequence[Sequence[Tensor]], *shared: Any, recompute: bool = True
) -> list[list[Tensor]]:
    """Call `kernel(*chunk, *shared)` for each chunk.

    The kernel is compiled only for full chunks, with gradients enabled, in a batch of at least two chunks.

    Args:
        kernel: A function that returns a tuple of tensors.
        chunk_size: The number of rows in a full chunk.
        chunks: For each leading argument of `kernel`, its chunks.
        shared: The remaining arguments of `kernel`.
        recompute: Whether a CPU recomputes the kernel in the backward pass. Disable it for an expensive kernel.

    Returns:
        For each output of `kernel`, its chunks.
    """
    should_compile = (
        not torch.compiler.is_compiling()
        and torch.backends.mkldnn.enabled
        and torch.is_grad_enabled()
        and _compilation_enabled.get()
        and sum(map(len, chunks[0])) >= 2 * chunk_size
    )
    results = []
    for chunk in zip(*chunks, strict=True):
        function = (
            _optimise_kernel(kernel, chunk[0].device.type, recompute)
            if should_compile and len(chunk[0]) >= chunk_size
            else kernel
        )
        results.append(function(*chunk, *shared))
    return [list(result) for result in zip(*results, strict=True)]


def run_chunked(kernel: Kernel, chunk_size: int, inputs: tuple[Tensor, ...], *shared: Any) -> list[Tensor]:
    """Return `kernel(*inputs, *shared)`, computed in chunks. `kernel` must treat input rows independently."""
    results = map_chunks(kernel, chunk_size, [split_rows(x, chunk_size) for x in inputs], *shared)
    return [parts[0] if len(parts) == 1 else torch.cat(parts) for parts in results]
