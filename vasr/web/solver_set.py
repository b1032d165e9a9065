"""The solvers that a server offers. They follow their galleries, and are refitted in the background."""

import functools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from embeddings.cache.vectors import MissingVectorsError
from embeddings.embedder import Embedder
from embeddings.joined import JoinedEmbedder
from embeddings.runtime.errors import UserError
from reasoners import TEXT_REASONER
from vasr.core.config import DataConfig
from vasr.engine.runs.run import Run
from vasr.engine.solving.gallery import Gallery
from vasr.engine.solving.search import GallerySearch
from vasr.engine.solving.shortlists import MAX_EXHAUSTIVE_SIZE
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.solver import Solver
from vasr.web.background import BackgroundThreads
from vasr.web.gallery_watcher import POLL_SECONDS, GalleryWatcher

BASELINE_REASONERS = ("direction", "arithmetic")  # always offered, beside the default reasoner
MAX_FACET_SOLVERS = 8  # for the facets of recent queries
FIRST_EMBEDDING_SECONDS = 5.0  # after which the other images are embedded in the background
QUIET_SECONDS = 2.0  # without updates, after which outdated statistics are refitted
MAX_STALE_SECONDS = 600.0  # after which they are refitted although updates continue
MAX_GROWTH_FACTOR = 2  # or once the gallery has grown this much

Facets = Mapping[str, Sequence[str]]


class SolverSet:
    def __init__(
        self,
        images: Any,
        config: DataConfig,
        runs: Sequence[Run],
        reasoners: Sequence[str],
        facets: Facets | None,
        feedback: str | Path | None,
    ) -> None:
        self._facets, self._feedback = facets or {}, feedback
        self.galleries = [gallery := _open_gallery(images, config)]
        self.default = Solver(gallery, facets=facets, feedback=feedback)
        self.by_name = {self.default.name: self.default}
        if gallery.snapshot.text_embedder:
            self.by_name[TEXT_REASONER] = Solver(gallery, reasoner=TEXT_REASONER, facets=facets, feedback=feedback)
        for name in dict.fromkeys([*BASELINE_REASONERS, *reasoners]):
            if name not in self.by_name and name not in {run.name for run in runs if ":" in run.name}:
                self.by_name[name] = Solver(gallery, reasoner=name, feedback=feedback)
        for run in runs:
            self._add_run(images, run)
        for each_gallery in self.galleries:
            _load_backbone(each_gallery.snapshot.embedder)
        self._used_solvers = {self.default}
        self._get_facet_solver = functools.lru_cache(MAX_FACET_SOLVERS)(self._create_facet_solver)
        self._watchers: list[GalleryWatcher] = []
        self._update_time = self._fit_time = 0.0
        self._refit_count, self._precomputed_count = 0, -1
        self._fitted_size = len(gallery)
        self.ready_event = threading.Event()  # set once the answers are those of the whole gallery
        if not self.pending_count:
            self.ready_event.set()

    def _add_run(self, images: Any, run: Run) -> None:
        """Add a solver for `run`. A run with another backbone gets a gallery with that backbone."""
        config = self.galleries[0].config
        gallery = next((other for other in self.galleries if other.snapshot.features.backbone == run.backbone), None)
        if gallery is None:
            shared = DataConfig(cache=config.cache, device=config.device, images=config.images)
            gallery = _open_gallery(images, run.resolve_data_config(shared, for_new_images=True))
            self.galleries.append(gallery)
        name = f"{run.name} ({Path(os.path.abspath(run.directory)).name})"
        name += f" {len(self.by_name)}" if name in self.by_name else ""
        self.by_name[name] = Solver(gallery, run=run.directory, reasoner=run.name, feedback=self._feedback)

    def get_solver(self, name: str | None, facets: Facets | None = None) -> Solver:
        """Return the solver `name`, or the default one, with `facets` added to the server's."""
        solver = self.by_name.get(name or self.default.name)
        if solver is None:
            raise UserError(f"reasoner {name!r} is not served. Choose from {', '.join(self.by_name)}.")
        if facets:
            return self._get_facet_solver(solver, json.dumps({**self._facets, **facets}))
        self._used_solvers.add(solver)
        return solver

    def _create_facet_solver(self, solver: Solver, facets_json: str) -> Solver:
        run = solver.run.directory if solver.run else None
        return Solver(
            solver.gallery, run=run, reasoner=solver.name, facets=json.loads(facets_json), feedback=self._feedback
        )

    @property
    def is_updating(self) -> bool:
        """Whether a change on disk is not yet in the answers, or in the statistics that they use."""
        return any(watcher.has_pending_changes for watcher in self._watchers) or bool(self._list_stale_galleries())

    @property
    def pending_count(self) -> int:
        return max(gallery.pending_count for gallery in self.galleries)

    def _list_stale_galleries(self) -> list[Gallery]:
        return [gallery for gallery in self.galleries if not gallery.snapshot.has_current_statistics]

    def follow_galleries(self, threads: BackgroundThreads, is_busy: Callable[[], bool]) -> None:
        """Start the threads that update the galleries. `is_busy` returns whether queries are waiting for a core."""
        is_stopped = threads.stop_event.is_set
        self._watchers = [GalleryWatcher(gallery, threads, self._handle_update) for gallery in self.galleries]
        # A busy server could not afford queries on a cold cache, so it fills a new reasoner's cache before using it.
        refit_if_due = functools.partial(self._refit_if_due, lambda: is_stopped() or not is_busy())
        threads.start_loop("vasr-fit", refit_if_due, POLL_SECONDS)
        threads.start_loop("vasr-precompute", functools.partial(self._precompute_gallery, is_stopped), POLL_SECONDS)

    def _handle_update(self) -> None:
        self._update_time = time.monotonic()
        for solver in self.by_name.values():
            solver.update_pipeline()  # frees the previous snapshot

    def _refit_if_due(self, should_stop: Callable[[], bool]) -> None:
        is_embedded = not self.pending_count  # read first: it changes after the last snapshot is published
        now, size, stale_galleries = time.monotonic(), len(self.galleries[0]), self._list_stale_galleries()
        is_quiet = is_embedded and (now > self._update_time + QUIET_SECONDS or not self.ready_event.is_set())
        is_due = is_quiet or now > self._fit_time + MAX_STALE_SECONDS or size > MAX_GROWTH_FACTOR * self._fitted_size
        if stale_galleries:
            if not is_due:
                return
            for gallery in stale_galleries:
                with _restore_pruned_vectors(gallery):
                    gallery.refit_statistics(functools.partial(self._fit_models, gallery, should_stop))
            self._handle_update()
            self._refit_count += 1
        self._fit_time, self._fitted_size = time.monotonic(), size
        if is_embedded:
            self.ready_event.set()

    def _fit_models(self, gallery: Gallery, should_stop: Callable[[], bool], snapshot: GallerySnapshot) -> None:
        for solver in list(self._used_solvers):
            if solver.gallery is gallery:
                solver.precompute_snapshot(snapshot, should_stop)

    def _precompute_gallery(self, is_stopped: Callable[[], bool]) -> None:
        """After each fit, cache what a query would compute for the images of a large gallery that it first scores."""
        refit_count, snapshot = self._refit_count, self.galleries[0].snapshot

        def should_stop() -> bool:
            return is_stopped() or refit_count != self._refit_count

        if refit_count != self._precomputed_count and len(snapshot) > MAX_EXHAUSTIVE_SIZE:
            with _restore_pruned_vectors(self.galleries[0]):
                self.default.precompute_snapshot(snapshot, should_stop)
                GallerySearch(snapshot).precompute_images(should_stop)
                self._precomputed_count = refit_count


def _open_gallery(images: Any, config: DataConfig) -> Gallery:
    return Gallery(images, config, allow_missing=True, time_limit=FIRST_EMBEDDING_SECONDS)


def _load_backbone(embedder: Embedder) -> None:
    """Load the weights now, so that the first new image does not wait for them. Cached images need none."""
    with suppress(UserError):
        for part in embedder.parts if isinstance(embedder, JoinedEmbedder) else [embedder]:
            _ = part.encoder


@contextmanager
def _restore_pruned_vectors(gallery: Gallery) -> Iterator[None]:
    """End the block without an error if another process prunes vectors that it needs, so that it can be repeated."""
    try:
        yield
    except MissingVectorsError:
        gallery.restore_vectors(gallery.snapshot)
