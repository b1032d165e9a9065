"""The server's background threads."""

import logging
import threading
from collections.abc import Callable

import torch

from embeddings.runtime.connection import cancel_event
from embeddings.runtime.errors import UserError
from embeddings.runtime.progress import is_background_task

log = logging.getLogger("vasr")

RETRY_SECONDS = 3.0


class BackgroundThreads:
    def __init__(self) -> None:
        self.stop_event = threading.Event()
        self._threads: list[threading.Thread] = []

    def initialize_thread(self) -> None:
        """Give the calling thread one core and no progress bars, and let `stop` end its waits for the cache."""
        torch.set_num_threads(1)
        is_background_task.set(True)
        cancel_event.set(self.stop_event)

    def start_loop(self, name: str, run_step: Callable[[], None], interval_seconds: float) -> None:
        """Call `run_step` repeatedly on a new thread. A step that fails is retried, and its error is logged once."""

        def run_loop() -> None:
            self.initialize_thread()
            last_message = None
            while not self.stop_event.is_set():
                try:
                    run_step()
                    last_message = None
                except Exception as error:  # the server keeps answering from the current snapshot
                    if str(error) != last_message and not self.stop_event.is_set():
                        is_expected = isinstance(error, UserError | OSError)
                        log.warning("The thread %s failed, and will retry: %s", name, error, exc_info=not is_expected)
                    last_message = str(error)
                self.stop_event.wait(interval_seconds if last_message is None else RETRY_SECONDS)

        self._threads.append(threading.Thread(target=run_loop, name=name, daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        self.stop_event.set()
        for thread in self._threads:
            thread.join()
