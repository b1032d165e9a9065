"""The thread that loads the server's gallery."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from flask import abort, request

from embeddings.runtime.connection import cancel_event
from embeddings.runtime.progress import ProgressMonitor, create_progress_bar
from vasr.web.gallery_service import GalleryService

PARTIAL_HEADER = "Vasr-Partial"
POLL_SECONDS = 0.2


class Worker:
    """Loads the service while the server already answers requests for its status."""

    def __init__(self, load_service: Callable[[], GalleryService]) -> None:
        self._monitor = ProgressMonitor()
        self._stop_event = threading.Event()
        self._pool = ThreadPoolExecutor(1, "vasr-load", cancel_event.set, (self._stop_event,))
        self.loading: Future[GalleryService] = self._pool.submit(self._monitor.run_task, load_service)

    @property
    def is_ready(self) -> bool:
        """Whether the answers are those of the whole gallery."""
        return self.loading.done() and not self.loading.exception() and self.loading.result().ready_event.is_set()

    @property
    def can_answer_request(self) -> bool:
        """Whether the service is ready, or has some images and the current request accepts that."""
        accepts_partial = request.headers.get(PARTIAL_HEADER) == "true" or not request.path.startswith("/api/")
        return self.loading.done() and (accepts_partial or self.loading.result().ready_event.is_set())

    @property
    def service(self) -> GalleryService:
        if not self.can_answer_request:
            abort(
                503,
                "The gallery is still being embedded. /api/status has the progress. For answers from the images "
                f"embedded so far, send the header '{PARTIAL_HEADER}: true'.",
            )
        return self.loading.result()

    def get_progress(self) -> dict[str, Any]:
        if not self.loading.done():
            return self._monitor.get_progress()
        status = self.loading.result().get_status()
        done = status["photos"]
        return {"task": "Embedding", "done": done, "total": done + status["pending_photos"], "unit": "images"}

    def wait_until_ready(self) -> None:
        """Block until `is_ready` or `stop`. Raise the error if loading fails."""
        ready_event = self.loading.result().ready_event
        progress = self.get_progress()
        with create_progress_bar(progress["task"], progress["total"], progress["unit"], done=progress["done"]) as bar:
            while not ready_event.wait(POLL_SECONDS) and not self._stop_event.is_set():
                bar.update(self.get_progress()["done"] - bar.n)

    def stop(self) -> None:
        self._stop_event.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.loading.add_done_callback(_close_service)


def _close_service(loading: Future[GalleryService]) -> None:
    if not loading.cancelled() and not loading.exception():
        loading.result().close()
