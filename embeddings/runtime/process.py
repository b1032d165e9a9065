"""Process-wide settings, which the calling program controls: the allocator, distributed mode and kernels."""

import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4  # glibc's numbers for `mallopt`

_settings = {"tune_allocator": True, "distributed": False}


def configure(*, tune_allocator: bool | None = None, distributed: bool | None = None) -> None:
    """Set process-wide options. Call this before any other function.

    Args:
        tune_allocator: Make glibc keep freed memory for reuse, which makes training several times as fast.
            On by default.
        distributed: Split each call's work among the processes that torchrun started, all of which must make the
            call. Off by default, except on the command line, so that a call inside another distributed job runs alone.
    """
    values = {"tune_allocator": tune_allocator, "distributed": distributed}
    _settings.update({name: value for name, value in values.items() if value is not None})


@contextmanager
def use_reference_kernels() -> Iterator[None]:
    """Run backbones and reasoners on torch's plain operators, to check a result against the tuned paths.

    This disables packed and fused kernels, rewritten ViT blocks and `torch.compile`. It works by clearing
    `torch.backends.mkldnn.enabled`, so it affects all threads. A backbone reads the flag when it loads, and cached
    vectors are still reused: pass an empty `cache` directory to recompute them.
    """
    import torch

    with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None):
        yield


def get_world_size() -> int:
    """Return the number of processes that share the work, which is 1 unless distributed mode is on."""
    return int(os.environ.get("WORLD_SIZE", "1")) if _settings["distributed"] else 1


def is_main_process() -> bool:
    """Return whether this is the process that prints and writes results."""
    return get_world_size() == 1 or os.environ.get("RANK", "0") == "0"


def tune_allocator() -> None:
    """Stop glibc from returning large blocks to the kernel, which would cause page faults at every step."""
    if _settings["tune_allocator"]:
        _disable_heap_trimming()


@functools.cache
def _disable_heap_trimming() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_TOP_PAD, 64 << 20)  # a thread's heap is at most this large; with less it is unmapped
