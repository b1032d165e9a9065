"""Reduce torch's thread count while other processes use some of the cores.

Torch's threads spin-wait at a barrier after every kernel. If one of them shares its core, all stall, and two threads
are four times as slow as one. Sleeping instead (OMP_WAIT_POLICY=PASSIVE) can halve the speed on an idle machine, so
this module uses fewer threads.
"""

import logging
import os
import time
from collections import deque
from contextlib import AbstractContextManager

import psutil
import torch

log = logging.getLogger("vasr")

WINDOW_SECONDS = 1.0  # the interval over which the load is measured
MIN_CONSECUTIVE_WINDOWS = 3  # that must agree before the thread count changes
MAX_THREAD_LEVELS = 8  # distinct thread counts, as each one recompiles the compiled kernels


def measure_available_cpu_seconds() -> float:
    """Return the cumulative idle time of the cores in the affinity mask, plus this process's CPU time."""
    times = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    idle = sum(cpu.idle + getattr(cpu, "iowait", 0) for index, cpu in enumerate(times) if index in allowed)
    return idle + time.process_time()


class AdaptiveThreadCount(AbstractContextManager["AdaptiveThreadCount", None]):
    """A context that adapts torch's thread count to the available cores. Disabled if OMP_NUM_THREADS is set."""

    def __init__(self, enabled: bool = True) -> None:
        self.max_threads = torch.get_num_threads()
        self.enabled = enabled and self.max_threads > 1 and "OMP_NUM_THREADS" not in os.environ
        self.recent_targets = deque([self.max_threads] * MIN_CONSECUTIVE_WINDOWS, MIN_CONSECUTIVE_WINDOWS)
        self.has_logged = False
        self.start, self.available_seconds = time.monotonic(), measure_available_cpu_seconds()

    def __exit__(self, *_: object) -> None:
        if torch.get_num_threads() != self.max_threads:
            torch.set_num_threads(self.max_threads)

    def update_thread_count(self) -> None:
        """Measure the load and adjust the thread count. Call this between training steps."""
        now = time.monotonic()
        if not self.enabled or now - self.start < WINDOW_SECONDS:
            return
        available_seconds = measure_available_cpu_seconds()
        free_cores = round((available_seconds - self.available_seconds) / (now - self.start))
        self.start, self.available_seconds = now, available_seconds
        stride = max(1, self.max_threads // MAX_THREAD_LEVELS)
        target = self.max_threads if free_cores >= self.max_threads else max(1, free_cores // stride * stride)
        self.recent_targets.append(target)
        thread_count = torch.get_num_threads()
        if max(self.recent_targets) < thread_count:
            torch.set_num_threads(max(self.recent_targets))
            if not self.has_logged:
                log.info(
                    "Other processes are using the CPU: continuing with %d of %d threads",
                    max(self.recent_targets),
                    self.max_threads,
                )
                self.has_logged = True
        elif min(self.recent_targets) > thread_count:
            torch.set_num_threads(min(self.recent_targets))
