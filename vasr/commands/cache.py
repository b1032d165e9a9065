"""`vasr cache`."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache import pruning
from embeddings.cache.merge import merge_caches
from embeddings.cache.vectors import Cache
from vasr.core.config import to_list
from vasr.core.results import Result


@dataclass(frozen=True)
class FeatureSpaceSummary:
    id: str
    backbone: str
    pooling: str
    precision: str
    width: int
    vectors: int


@dataclass(frozen=True)
class CacheResult(Result):
    folder: str
    bytes: int
    spaces: list[FeatureSpaceSummary]
    removed: int  # vectors; with `dry_run`, those that would be removed
    merged: int  # vectors, likewise
    dry_run: bool

    def _list_rows(self) -> list[dict[str, Any]]:
        return [asdict(space) for space in self.spaces]


def cache(
    *,
    prune: bool | str | Path | Sequence[str | Path] = False,
    remove: Sequence[str] = (),
    merge: str | Path | Sequence[str | Path] = (),
    dry_run: bool = False,
    cache: str | Path | None = None,
) -> CacheResult:
    """List the cache. `remove` drops the vectors of whole backbones, and `prune` those of deleted or changed files.

    Their thumbnails are deleted too. Files that were moved nearby keep their vectors, and so do the files of a
    directory that no longer exists, unless `prune` is its path or a list with its path.
    `merge` adds the vectors of other caches, such as those that a cluster's machines filled.
    """
    store = Cache(cache)
    merged = merge_caches(store, *to_list(merge), dry_run=dry_run) if merge else 0
    thumbnail_count = store.count_thumbnails()
    removed = pruning.remove_features(store, to_list(remove), dry_run) if remove else 0
    if prune:
        paths = [] if prune is True else to_list(prune)
        explicit_paths = [
            normalize(os.path.expanduser(path)) for path in paths for normalize in (os.path.abspath, os.path.realpath)
        ]
        removed += pruning.prune_cache(store, explicit_paths, dry_run)
        if explicit_paths and not dry_run:
            _delete_orphaned_stores(store.directory, explicit_paths)
    if (removed or store.count_thumbnails() < thumbnail_count) and not dry_run:
        store.fetch_rows("VACUUM")  # deleted rows stay readable in the file until then
    spaces = [_summarize_space(store, features) for features in store.list_spaces()]
    files = store.path, *store.index_directory.glob("*"), *store.directory.glob("stores/*/*")
    return CacheResult(
        str(store.directory), sum(file.stat().st_size for file in files), spaces, removed, merged, dry_run
    )


def _summarize_space(cache: Cache, features: FeatureSpec) -> FeatureSpaceSummary:
    backbone, count = features.backbone, cache.count_vectors(features)
    return FeatureSpaceSummary(features.id, backbone.name, backbone.pooling, features.precision, backbone.width, count)


def _delete_orphaned_stores(cache: Path, explicit_paths: list[str]) -> None:
    """Delete each automatically packed store whose source is under `explicit_paths` and no longer exists."""
    from vasr.data.panels.store import STORE_FILE, Store

    for file in cache.glob(f"stores/{'[0-9a-f]' * 32}/{STORE_FILE}"):
        source = Store(file.parent).metadata.get("origin", {}).get("source", "")
        if pruning.is_under_any(source, explicit_paths) and not os.path.exists(source):
            shutil.rmtree(file.parent)
