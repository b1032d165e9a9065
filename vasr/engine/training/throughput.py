"""Measure training time and steady-state throughput."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from vasr.engine.training.checkpoint import TrainState

UNTIMED_STEPS = 2  # after a start or a resume; they compile kernels and fault in memory


class ThroughputMeter:
    """Adds elapsed time to `state.seconds`, and that of steady-state steps also to `state.timed_seconds`."""

    def __init__(self, state: TrainState, device: torch.device, clock: Callable[[], float] = time.perf_counter) -> None:
        self.state = state
        self.device = device
        self.clock = clock
        self.last_untimed_step = state.step + UNTIMED_STEPS
        self.last_time = clock()

    def record_step(self, problem_count: int) -> None:
        """Record a step of `problem_count` problems, after `state.step` was incremented."""
        is_timed = self.state.step > self.last_untimed_step
        self._record_elapsed_time(is_timed, synchronize=self.state.step == self.last_untimed_step)
        self.state.timed_problems += problem_count if is_timed else 0

    @contextmanager
    def exclude_time(self) -> Iterator[None]:
        """Exclude the block's time from the throughput. Kernels that earlier steps queued still count."""
        self._record_elapsed_time(self.state.step > self.last_untimed_step, synchronize=True)
        yield
        self._record_elapsed_time(False, synchronize=False)

    def _record_elapsed_time(self, is_timed: bool, synchronize: bool) -> None:
        if synchronize and self.device.type != "cpu":
            torch.accelerator.synchronize()
        start, self.last_time = self.last_time, self.clock()
        self.state.seconds += self.last_time - start
        self.state.timed_seconds += self.last_time - start if is_timed else 0
