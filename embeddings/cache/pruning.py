"""Delete stale or unneeded entries from the cache."""

import copy
import functools
import os
from collections.abc import Sequence

from embeddings.cache.rescan import FileRecord, find_moved_files, rescan_changed_files
from embeddings.cache.schema import FROM_ANY_SPACE, FROM_COUNTED_SPACES, FROM_SPACE
from embeddings.cache.vectors import Cache
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest


def is_under_any(path: str, directories: Sequence[str]) -> bool:
    """Return whether `path` is one of the absolute paths `directories`, or is inside one."""
    return any(path == directory or path.startswith(os.path.join(directory, "")) for directory in directories)


def prune_cache(cache: Cache, explicit_paths: Sequence[str], dry_run: bool) -> int:
    """Delete the vectors and thumbnails of deleted or overwritten files, and return the number of vectors.

    A missing file counts as deleted only if its directory exists and is not empty, or if it is under one of
    `explicit_paths`. Otherwise the directory may have been renamed, or its disk unmounted.
    """

    @functools.cache
    def is_nonempty_directory(directory: str) -> bool:
        return os.access(directory, os.R_OK | os.X_OK) and os.path.isdir(directory) and bool(os.listdir(directory))

    def is_deleted(path: str, in_archive: bool) -> bool:
        return not os.path.lexists(path) and (
            is_under_any(path, explicit_paths) or (not in_archive and is_nonempty_directory(os.path.dirname(path)))
        )

    if dry_run:
        cache = copy.copy(cache)
        cache.writable = False  # so that scanning records nothing
    records = _read_file_records(cache)
    deleted = [record for record in records if is_deleted(record.path, record.in_archive)]
    deleted_keys = {record.key for record in deleted}
    remaining = [record for record in records if record.key not in deleted_keys]
    changed_keys, used = rescan_changed_files(cache, [record for record in remaining if record.has_data])
    used.update(record.digest for record in remaining if record.key not in changed_keys)
    stale = deleted + [record for record in remaining if record.key in changed_keys]
    missing = [record for record in stale if record.has_data and record.digest not in used and not record.in_archive]
    used |= find_moved_files(cache, missing, remaining, explicit_paths)

    unused: set[Digest] = {digest for (digest,) in cache.fetch_rows("SELECT digest FROM replaced")}
    unused.update(record.digest for record in stale)
    deleted_manifests = []
    # A data set's vectors are retained after its images are deleted, so that training needs only the cache.
    for (names,) in cache.fetch_rows("SELECT DISTINCT names FROM manifests"):
        for root, digests in cache.read_manifests(names).items():
            if is_under_any(root, explicit_paths) and not os.path.exists(root):
                unused.update(digests)
                deleted_manifests.append((names, os.fsencode(root)))
            else:
                used.update(digests)

    digests = list(unused - used)
    counts = cache.lookup_rows(f"SELECT count(*) {FROM_COUNTED_SPACES} AND digest", digests)
    count = sum(n for (n,) in counts)
    if not dry_run:
        cache.delete_entries(digests)
        # A thumbnail with no file record belongs to an in-memory image.
        orphans = [row for row in cache.fetch_rows("SELECT digest FROM thumbnails") if row[0] not in used]
        cache.write_rows("DELETE FROM thumbnails WHERE digest = ?", orphans)
        cache.write_rows("DELETE FROM files WHERE key = ? AND digest = ?", [(file.key, file.digest) for file in stale])
        cache.write_rows("DELETE FROM manifests WHERE names = ? AND root = ?", deleted_manifests)
        cache.write_rows("DELETE FROM replaced", [()])
    return count


def _read_file_records(cache: Cache) -> list[FileRecord]:
    has_vector = f"EXISTS (SELECT 1 {FROM_ANY_SPACE} AND digest = files.digest)"
    has_thumbnail = "EXISTS (SELECT 1 FROM thumbnails WHERE digest = files.digest)"
    records = []
    for key, signature, digest, has_data in cache.fetch_rows(f"SELECT *, {has_vector} OR {has_thumbnail} FROM files"):
        path, separator, _ = os.fsdecode(key).partition("\0")
        records.append(FileRecord(key, path, bool(separator), signature, digest, bool(has_data)))
    return records


def remove_features(cache: Cache, names: Sequence[str], dry_run: bool) -> int:
    """Delete all vectors of the feature ids or backbones in `names`, and return their count.

    Thumbnails of images that have no remaining vector are deleted too.
    """
    stored = cache.list_spaces()
    for name in names:
        if not any(name in (features.id, features.backbone.name) for features in stored):
            raise UserError(
                f"--remove {name!r} matches no id or backbone in the cache at {cache.directory}. "
                "`vasr cache` lists them."
            )
    selected = [features for features in stored if features.id in names or features.backbone.name in names]
    count = sum(map(cache.count_vectors, selected))
    if not dry_run:
        descriptors = [
            space
            for space in cache.list_spaces(with_descriptors=True)
            if any(space.precision == other.precision and space.is_descriptors_of(other.backbone) for other in selected)
        ]
        ids = [(features.id,) for features in selected + descriptors]
        cache.write_rows(f"DELETE {FROM_SPACE}", ids)
        cache.write_rows("DELETE FROM spaces WHERE id = ?", ids)
        has_vector = f"EXISTS (SELECT 1 {FROM_ANY_SPACE} AND digest = thumbnails.digest)"
        cache.write_rows(f"DELETE FROM thumbnails WHERE NOT {has_vector}", [()])
        cache.delete_indexes()
    return count
