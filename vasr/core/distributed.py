"""Distributed jobs under `torchrun` or `accelerate launch`, initialised through Accelerate."""

import atexit
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from embeddings.embedder import ProcessGroup
from embeddings.runtime.errors import UserError
from embeddings.runtime.process import get_world_size
from embeddings.runtime.threads import count_machine_cores, count_process_cores

if TYPE_CHECKING:
    import torch

TIMEOUT = timedelta(hours=12)  # a process may wait while another packs a data set; NCCL's default is ten minutes


def get_process_group(device: str | None = None) -> ProcessGroup:
    """Return the process group, initialising it on first use. A single process imports no torch or Accelerate."""
    return ProcessGroup() if get_world_size() == 1 else _init_process_group(device == "cpu")


@functools.cache
def _init_process_group(cpu: bool) -> ProcessGroup:
    import torch
    from accelerate import PartialState

    from embeddings.runtime.device import has_working_gpu

    # By default torchrun gives a process one thread, and Accelerate gives it all cores, ignoring any CPU quota.
    threads = os.environ.get("OMP_NUM_THREADS")
    if threads is None or (threads == "1" and count_process_cores() < count_machine_cores()):
        os.environ["OMP_NUM_THREADS"] = str(count_process_cores())
        torch.set_num_threads(count_process_cores())
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    state = PartialState(cpu=cpu or not has_working_gpu(local_rank), timeout=TIMEOUT)

    @atexit.register
    def destroy_process_group() -> None:
        # After an error the others are still waiting for this process, and NCCL would wait for them in turn.
        if not hasattr(sys, "last_value"):
            state.destroy_process_group()

    return ProcessGroup(state.process_index, state.num_processes, lambda n: int(sum_across_processes(torch.tensor(n))))


def get_device(name: str | None) -> "torch.device":
    """Return this process's device. The process group is initialised first, since that assigns each rank its GPU."""
    from embeddings.runtime.device import choose_device

    if get_process_group(name).world_size == 1:
        return choose_device(name)
    if ":" in (name or ""):
        raise UserError(f"Several processes cannot share --device {name}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    from accelerate import PartialState

    return choose_device(PartialState().device.type if name in (None, "auto") else name)


def sum_across_processes(tensor: "torch.Tensor") -> "torch.Tensor":
    """Return the sum of `tensor` over all processes. The process group must be initialised."""
    if get_world_size() == 1:
        return tensor
    from accelerate import PartialState
    from accelerate.utils import reduce

    return reduce(tensor.to(PartialState().device), "sum").to(tensor.device)


def wait_for_processes() -> None:
    """Block until every process has called this function."""
    require_same_on_all_processes(None, "")


def require_same_on_all_processes(value: object, description: str) -> None:
    """Raise unless all processes pass an equal `value`. A path can name different files on different machines."""
    if get_world_size() == 1:
        return
    from accelerate.utils import gather_object

    first, *others = gather_object([value])
    if any(other != first for other in others):
        raise UserError(
            f"The processes do not see the same {description}. Put it on a file system that they all share."
        )


@contextmanager
def open_workspace(out: str | Path | None) -> Iterator[Path]:
    """Yield the directory `out`, or a temporary directory if it is None."""
    if out is None and get_world_size() > 1:
        raise UserError("Several processes need a shared directory for the runs. Give --out.")
    with TemporaryDirectory() as temporary_directory:
        yield Path(out or temporary_directory)
