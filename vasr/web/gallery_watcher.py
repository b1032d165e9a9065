"""Keep a gallery equal to its directory or table, from background threads."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import watchfiles

from embeddings.cache.vectors import MissingVectorsError
from vasr.engine.solving.gallery import Gallery
from vasr.engine.solving.listing import Listing
from vasr.web.background import BackgroundThreads

POLL_SECONDS = 0.1
SETTLE_SECONDS = 0.3  # without events, after which a file is read. A partial one fails, and is read at its next event
MAX_DELAY_SECONDS = 2.0  # for a file that keeps changing
# An update embeds only briefly, so that a large copy does not delay deletions. Its other work grows with the gallery.
MIN_EMBEDDING_SECONDS, EMBEDDING_SECONDS_PER_FILE = 1.0, 5e-5
MAX_UPDATE_INTERVAL_SECONDS = 0.5
# A rescan finds the changes that cause no event, as on a network file system or behind a symbolic link.
MIN_RESCAN_INTERVAL_SECONDS, RESCAN_INTERVAL_FACTOR = 3.0, 30
MAX_WATCHED_DIRECTORIES = 100  # more are replaced by their common ancestor


class GalleryWatcher:
    """Calls `on_update` after each update of `gallery`."""

    def __init__(self, gallery: Gallery, threads: BackgroundThreads, on_update: Callable[[], None]) -> None:
        self.gallery, self._stop_event, self._on_update = gallery, threads.stop_event, on_update
        self._lock = threading.Lock()
        self._event_times: dict[str, tuple[float, float]] = {}  # by path: the first and the last unapplied event
        self._rescan_time = time.monotonic() + MIN_RESCAN_INTERVAL_SECONDS
        self._file_states = self._read_file_states()
        threads.start_loop("vasr-watch", self._watch_directories, POLL_SECONDS)
        threads.start_loop("vasr-update", self._apply_events, POLL_SECONDS)
        threads.start_loop("vasr-rescan", self._rescan_if_due, POLL_SECONDS)

    @property
    def has_pending_changes(self) -> bool:
        return bool(self._event_times) or bool(self.gallery.pending_count)

    def _record_events(self, paths: Iterable[str]) -> None:
        now = time.monotonic()
        with self._lock:
            self._event_times |= {path: (self._event_times.get(path, (now,))[0], now) for path in paths}

    def _watch_directories(self) -> None:
        """Record events until the directories to watch have changed, or one of them has been replaced."""
        listing = self.gallery.snapshot.listing
        directories = _list_directories(listing)
        if not (inodes := _read_inodes(directories)):
            self._stop_event.wait(1)
            return
        # Some systems report resolved paths.
        prefixes = {os.path.join(os.path.realpath(path), ""): os.path.join(path, "") for path in inodes}
        batches = watchfiles.watch(
            *map(os.path.dirname, prefixes),
            watch_filter=None,
            debounce=int(1000 * POLL_SECONDS),
            rust_timeout=500,
            yield_on_timeout=True,
            stop_event=self._stop_event,
            ignore_permission_denied=True,
        )
        for index, changes in enumerate(batches):
            if index == 0:
                self._rescan_time = 0  # for the changes before the watch began
            self._record_events(
                prefix + path.removeprefix(real_prefix)
                for _, path in changes
                for real_prefix, prefix in prefixes.items()
                if path.startswith(real_prefix)
            )
            if (current := self.gallery.snapshot.listing).table is not listing.table or current.root != listing.root:
                directories = _list_directories(current)
            listing = current
            if _read_inodes(directories) != inodes:
                self._rescan_time = 0
                return

    def _read_file_states(self) -> set[tuple[str, int, int, int]]:
        """Return the status of the table and of an archive. They are polled: a watch ends when its file is replaced."""
        states = set()
        for path in filter(None, {self.gallery.path, self.gallery.snapshot.listing.root}):
            with suppress(OSError):
                if not os.path.isdir(path):
                    status = os.stat(path)
                    states.add((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return states

    def _apply_events(self) -> None:
        previous_states, self._file_states = self._file_states, self._read_file_states()
        self._record_events(state[0] for state in previous_states ^ self._file_states)
        start = time.monotonic()
        with self._lock:
            due = {
                path: (first, last)
                for path, (first, last) in self._event_times.items()
                if start > min(last + SETTLE_SECONDS, first + MAX_DELAY_SECONDS)
            }
        if not due and not self.gallery.pending_count:
            return
        try:
            time_limit = max(MIN_EMBEDDING_SECONDS, EMBEDDING_SECONDS_PER_FILE * len(self.gallery.snapshot.files))
            self.gallery.update_paths(due.keys(), time_limit)
        except MissingVectorsError:
            self.gallery.restore_vectors(self.gallery.snapshot)
            return
        with self._lock:
            for path, times in due.items():
                if (current := self._event_times.pop(path)) != times:  # an event arrived during the update
                    self._event_times[path] = start, current[1]
        self._on_update()
        if not self.gallery.pending_count:  # events are batched
            self._stop_event.wait(min(MAX_UPDATE_INTERVAL_SECONDS, 4 * (time.monotonic() - start)))

    def _rescan_if_due(self) -> None:
        if (start := time.monotonic()) < self._rescan_time:
            return
        self._rescan_time = start
        self._record_events(self.gallery.find_changed_paths())
        interval = max(MIN_RESCAN_INTERVAL_SECONDS, RESCAN_INTERVAL_FACTOR * (time.monotonic() - start))
        if self._rescan_time:  # it is 0 if another rescan was requested meanwhile
            self._rescan_time = start + interval


def _list_directories(listing: Listing) -> set[str]:
    """Return directories whose subtrees hold all the files of `listing`."""
    if listing.root and not listing.table:
        return {listing.root}
    outside = [name for name in listing.files if not listing.root or os.path.isabs(name) or name.startswith("../")]
    parents = {os.path.dirname(name) for name in outside if listing.root or os.path.isfile(name)}
    directories = {os.path.abspath(os.path.join(listing.root, parent)) for parent in parents}
    if len(directories) > MAX_WATCHED_DIRECTORIES:
        directories = {os.path.commonpath(list(directories))}
    return directories | {listing.root} if len(outside) < len(listing.files) else directories


def _read_inodes(directories: Iterable[str]) -> dict[str, int]:
    """Return the inode of each of `directories` that exists."""
    inodes = {}
    for directory in filter(os.path.isdir, directories):
        with suppress(OSError):
            inodes[directory] = os.stat(directory).st_ino
    return inodes
