"""`Gallery`: embedded and indexed images to search for answers, which can change while it is searched."""

import logging
import math
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from embeddings.images.memory import is_path, to_bytes
from embeddings.runtime.errors import UserError, format_truncated_list
from embeddings.runtime.hashing import compute_digest
from vasr.core.config import DataConfig
from vasr.data.base import open_embedder
from vasr.data.photos.names import resolve_path
from vasr.engine.solving.file_digests import FileDigests
from vasr.engine.solving.gallery_state import GalleryResources
from vasr.engine.solving.listing import Listing, is_archive, read_listing
from vasr.engine.solving.listing_edits import Addition, apply_edits, read_additions
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.snapshot import Where as Where

log = logging.getLogger("vasr")


@dataclass(frozen=True)
class GalleryUpdate:
    """The names of the readable files that a call changed."""

    added: list[str]
    removed: list[str]
    replaced: list[str]


class Gallery:
    """Embedded and indexed images. Opening one checks every file, so keep it, and `refresh` it when files change.

    `source` is a directory, a zip, tar shards, a list or dict of images, a table of labels, or precomputed embeddings.
    With `allow_missing`, a table's rows whose files do not exist are skipped until they do. Uncached images that are
    not embedded within `time_limit` seconds are left out until the next update, and counted in `pending_count`.
    Solvers that hold the gallery see each update from their next query on, also in other threads.
    """

    def __init__(
        self,
        source: Any,
        config: DataConfig | None = None,
        /,
        *,
        allow_missing: bool = False,
        time_limit: float = math.inf,
        **options: Any,
    ) -> None:
        if not time_limit >= 0:
            raise UserError(f"time_limit must be at least 0 seconds, got {time_limit!r}.")
        self.config = config or DataConfig(**options)
        embedder = open_embedder(self.config, "vectors")
        self._source = list(source) if isinstance(source, Iterator) else source
        self._listing = read_listing(self._source, self.config, allow_missing)
        self._listing.warn_of_skipped_files()
        self.path = os.path.abspath(resolve_path(source)) if is_path(source) else None
        self._source = self.path or self._source  # the working directory may change
        self._additions: dict[str, Addition] = {}
        self._removed_names: set[str] = set()
        self._update_lock = threading.RLock()
        self._digests = FileDigests(embedder)
        digests = self._digests.update_digests(self._listing, (), time_limit)
        if not self._digests.features or not any(digests):
            raise UserError("The gallery holds no images that can be read. Pass a directory or a zip of images.")
        resources = GalleryResources(self.config, embedder, self._listing.imported)
        self.snapshot = GallerySnapshot(resources, self._listing, self._digests.features, digests)
        self.pending_count = len(self._digests.pending_names)

    def __len__(self) -> int:
        return len(self.snapshot)

    def __getattr__(self, name: str) -> Any:
        """Return an attribute of the current snapshot, such as `names`."""
        return getattr(object.__getattribute__(self, "snapshot"), name)

    def add(self, images: Any) -> GalleryUpdate:
        """Add one image, or any source of images, such as a list or a table of labels. No file is written.

        An image replaces one of the same name.
        """
        with self._update_lock:
            new = read_additions(images, self.config, self._listing)
            listing, additions = self._listing, self._additions | new
            if not isinstance(images, Mapping):  # a file that the source itself lists needs no addition
                paths = [os.path.join(listing.root, name) for name in new]
                listing = listing.update_paths(paths) or listing
                listed_names = {name for name in new.keys() & listing.files if new[name].labels is None}
                additions = {name: addition for name, addition in additions.items() if name not in listed_names}
            return self._publish(listing, new.keys(), additions, self._removed_names - new.keys())

    def remove(self, images: Any) -> GalleryUpdate:
        """Remove one image or a list of them, by name, path or content, until `add` restores it. No file is deleted."""
        is_one = is_path(images) or isinstance(images, bytes) or not isinstance(images, Iterable)
        with self._update_lock:
            names = self._find_names([images] if is_one or getattr(images, "ndim", 1) in (2, 3) else list(images))
            additions = {name: addition for name, addition in self._additions.items() if name not in names}
            return self._publish(self._listing, (), additions, self._removed_names | names)

    def _find_names(self, images: list[Any]) -> set[str]:
        snapshot = self.snapshot
        names = {os.fspath(image): snapshot.find_name(os.fspath(image)) for image in images if is_path(image)}
        digests = {compute_digest(to_bytes(image)): i for i, image in enumerate(images) if not is_path(image)}
        unknown = [path for path, name in names.items() if name is None]
        unknown += [f"images[{index}]" for digest, index in digests.items() if snapshot.find_row(digest) is None]
        if unknown:
            raise UserError(
                f"Cannot remove {format_truncated_list(unknown)}: not in the gallery. Pass names as answers show them."
            )
        matches = {
            name for name, digest in zip(snapshot.files, snapshot.file_digests, strict=True) if digest in digests
        }
        return matches.union(filter(None, names.values()))

    def refresh(self) -> GalleryUpdate:
        """Read the source again, and embed its new and changed files. The effects of `add` and `remove` remain."""
        with self._update_lock:
            listing = read_listing(self._source, self.config, allow_missing=True)
            changed = self._digests.find_changed_names(apply_edits(listing, self._additions, self._removed_names))
            return self._publish(listing, changed, self._additions, self._removed_names)

    def find_changed_paths(self) -> set[str]:
        """Return the paths that `update_paths` needs to match a source on disk. This does not block updates."""
        previous, source_paths = self._listing, {self.path} if self.path else set()
        try:
            listing = read_listing(self._source, self.config, allow_missing=True)
        except (UserError, OSError):  # `update_paths` reports it
            listing = previous
        names = self._digests.find_changed_names(listing) | set(previous.files).difference(listing.files)
        paths = {os.path.join(listing.root, name) for name in names}
        has_new_rows = (listing.table and listing.table[2:]) != (previous.table and previous.table[2:])
        are_loose = all(
            source and all(map(source.is_loose_file, names)) for source in (listing.source, previous.source)
        )
        return paths | source_paths if has_new_rows or not are_loose else paths

    def update_paths(self, paths: Collection[str], time_limit: float = math.inf) -> None:
        """Apply changes to the files or directories at absolute `paths`, and keep the fitted statistics.

        Images that are not embedded within `time_limit` seconds are left out until a later call.
        """
        with self._update_lock:
            previous = self._listing
            listing = None if self.path in paths else previous.update_paths(paths)
            names = set[str]()
            if listing is None:
                listing = self._read_source_or_warn(paths)
                is_table_edit = listing.table and listing.root == previous.root and os.path.isdir(listing.root)
                if not is_table_edit:
                    names = self._digests.find_changed_names(listing)
            names |= listing.find_names(paths)
            self._publish(listing, names, self._additions, self._removed_names, time_limit, keep_statistics=True)

    def _read_source_or_warn(self, paths: Collection[str]) -> Listing:
        """Read the source again. If that fails, as for a partly copied table, apply only the changes to loose files."""
        try:
            return read_listing(self._source, self.config, allow_missing=True, previous=self._listing.table)
        except (UserError, OSError) as error:
            log.warning("The gallery keeps its list of files until its source can be read. %s", error)
            return self._listing.update_paths([path for path in paths if not is_archive(path)]) or self._listing

    def restore_vectors(self, failed: GallerySnapshot) -> None:
        """Embed the images whose vectors another process deleted from the cache, or drop those whose files are gone.

        Nothing is done if the snapshot that `failed` has been superseded.
        """
        with self._update_lock:
            if self.snapshot is failed:
                self._digests.drop_uncached(filter(None, [failed.features, failed.descriptor_features]))
                keep_statistics = not failed.has_current_statistics
                self._publish(self._listing, (), self._additions, self._removed_names, math.inf, keep_statistics)

    def refit_statistics(self, fit_models: Callable[[GallerySnapshot], None]) -> None:
        """Publish the statistics that `fit_models` fits on a private snapshot. Updates continue meanwhile."""
        fitted = self.snapshot.with_statistics()
        fit_models(fitted)
        with self._update_lock:
            if self.snapshot.features == fitted.features:
                self.snapshot = self.snapshot.with_statistics(fitted.statistics)

    def _publish(
        self,
        listing: Listing,
        changed_names: Collection[str],
        additions: dict[str, Addition],
        removed_names: set[str],
        time_limit: float = math.inf,
        keep_statistics: bool = False,
    ) -> GalleryUpdate:
        """Build the next snapshot and make it current. After an error, the gallery is unchanged."""
        previous, edited = self.snapshot, apply_edits(listing, additions, removed_names)
        digests = self._digests.update_digests(edited, changed_names, time_limit)
        features = self._digests.features or previous.features
        is_changed = (edited.files, digests) != (previous.files, previous.file_digests)
        is_changed |= (edited.table and edited.table.columns) != (previous.table and previous.table.columns)
        if is_changed or edited.source is not previous.source or edited.imported or features != previous.features:
            snapshot = GallerySnapshot(previous.resources, edited, features, digests, previous.version + is_changed)
            snapshot.reuse_state(previous, keep_statistics)
            self.snapshot = snapshot
        self._listing, self._additions, self._removed_names = listing, additions, removed_names
        self.pending_count = len(self._digests.pending_names)
        return _compare_snapshots(previous, self.snapshot)


def _compare_snapshots(previous: GallerySnapshot, current: GallerySnapshot) -> GalleryUpdate:
    before, after = previous.digests_by_name, current.digests_by_name
    return GalleryUpdate(
        [name for name in after if name not in before],
        [name for name in before if name not in after],
        [name for name, digest in after.items() if before.get(name, digest) != digest],
    )
