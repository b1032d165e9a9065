"""Progress bars. They appear on stderr after a delay, only on a terminal, in the main process and without --quiet."""

import logging
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from embeddings.runtime.process import is_main_process

DELAY_SECONDS = 0.5
INFINITE_DELAY_SECONDS = 1e9


class ProgressMonitor:
    """Exposes the current progress bar of a task to other threads."""

    bar: tqdm | None = None

    def run_task[T](self, work: Callable[[], T]) -> T:
        token = _current_monitor.set(self)
        try:
            return work()
        finally:
            _current_monitor.reset(token)

    def get_progress(self) -> dict[str, Any]:
        if (bar := self.bar) is None or bar.disable:  # tqdm sets `disable` on close
            return {"task": "Getting ready", "done": 0, "total": None, "unit": ""}
        return {"task": bar.desc, "done": bar.n, "total": bar.total, "unit": bar.unit.strip()}


_current_monitor: ContextVar[ProgressMonitor | None] = ContextVar("current_monitor", default=None)
is_background_task = ContextVar("is_background_task", default=False)  # if so, its bars are hidden


def should_show_progress() -> bool:
    is_quiet = not logging.getLogger("vasr").isEnabledFor(logging.WARNING)
    return not is_quiet and is_main_process() and sys.stderr is not None and sys.stderr.isatty()


def create_progress_bar(
    description: str, total: int | None, unit: str, items: Iterable[Any] | None = None, done: int = 0
) -> tqdm:
    is_shown = should_show_progress() and not is_background_task.get()
    monitor = _current_monitor.get()
    # A disabled bar does not count, so one that is monitored but not shown gets an infinite delay instead.
    delay = DELAY_SECONDS if is_shown else INFINITE_DELAY_SECONDS
    bar = tqdm(
        items,
        description,
        total,
        leave=False,
        unit=f" {unit}",
        initial=done,
        delay=delay,
        disable=not (is_shown or monitor),
    )
    if monitor:
        monitor.bar = bar
    return bar
