"""Determine, for pruning, which of the recorded files were overwritten and which were only moved."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from embeddings.cache.scan import scan_files
from embeddings.cache.vectors import Cache
from embeddings.images.formats import SUFFIXES, get_suffix
from embeddings.images.source import DirectorySource, get_file_signature, open_source, walk_files
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest


class FileRecord(NamedTuple):
    """A row of the `files` table."""

    key: bytes
    path: str  # of the file, or of its archive
    in_archive: bool
    signature: str
    digest: Digest
    has_data: bool  # a vector or a thumbnail


def rescan_changed_files(cache: Cache, records: Sequence[FileRecord]) -> tuple[set[bytes], set[Digest]]:
    """Rehash the files whose signatures changed. Return the keys whose content changed, and all current digests.

    A file that cannot be read counts as unchanged.
    """
    by_path = defaultdict(list)
    for record in records:
        by_path[record.path].append(record)
    changed_keys: set[bytes] = set()
    digests: set[Digest | None] = set()
    loose_records = []
    for path, path_records in by_path.items():
        with suppress(OSError, UserError):
            signature = get_file_signature(path)
            candidates = [record for record in path_records if not signature or record.signature != signature]
            if candidates and candidates[0].in_archive:
                member_digests = _hash_archive(cache, path, {record.key for record in candidates})
                changed_keys.update(file.key for file in candidates if member_digests.get(file.key) != file.digest)
                digests.update(member_digests.values())
            else:
                loose_records += candidates
    for record, digest in zip(loose_records, _hash_files(cache, [file.path for file in loose_records]), strict=True):
        if digest not in (None, record.digest):
            changed_keys.add(record.key)
        digests.add(digest)
    return changed_keys, set(filter(None, digests))


def _hash_archive(cache: Cache, path: str, known_keys: set[bytes]) -> dict[bytes, Digest | None]:
    source = open_source(path)
    keys = {name: os.fsencode(source.get_key_and_signature(name)[0]) for name in source.list_files()}
    names = [name for name, key in keys.items() if key in known_keys or get_suffix(name) in SUFFIXES]
    return {keys[name]: digest for name, digest in zip(names, scan_files(source, names, cache).digests, strict=True)}


def _hash_files(cache: Cache, paths: Sequence[str]) -> list[Digest | None]:
    return scan_files(DirectorySource(os.sep), paths, cache).digests if paths else []


def find_moved_files(
    cache: Cache, missing: Sequence[FileRecord], remaining: Sequence[FileRecord], explicit_paths: Sequence[str]
) -> set[Digest]:
    """Return the digests of unrecorded files that may be the `missing` files after a move, and record their paths.

    The search covers the subtrees of each missing file's directory and of `explicit_paths`, each such directory's
    parent and siblings, and the directories of the `remaining` files. If sizes are known, only files with a missing
    file's name or size are read.
    """
    if not missing:
        return set()
    base_names = {os.path.basename(record.path) for record in missing}
    sizes = {record.signature.partition(":")[0] for record in missing}  # "" if too recent for a signature
    directories = set(filter(os.path.isdir, {os.path.dirname(record.path) for record in missing}))
    subtree_paths = set(_walk_directories(directories | set(filter(os.path.isdir, explicit_paths))))
    patterns = {os.path.join(glob.escape(os.path.dirname(file.path)), "*") for file in remaining}
    for parent in {glob.escape(os.path.dirname(directory)) for directory in directories}:
        patterns |= {os.path.join(parent, "*"), os.path.join(parent, "*", "*")}
    sibling_paths = {path for pattern in patterns for path in glob.iglob(pattern)}

    def is_move_candidate(path: str) -> bool:
        has_same_name = os.path.basename(path) in base_names
        if not (has_same_name or get_suffix(path) in SUFFIXES) or not os.path.isfile(path):
            return False
        return has_same_name or ("" in sizes and path in subtree_paths) or str(os.path.getsize(path)) in sizes

    unknown_paths = (subtree_paths | sibling_paths) - {record.path for record in remaining}
    return set(filter(None, _hash_files(cache, sorted(filter(is_move_candidate, unknown_paths)))))


def _walk_directories(directories: set[str]) -> Iterator[str]:
    """Yield the paths of the files below these directories, walking each subtree once."""
    walked_prefix = None
    for prefix in sorted(os.path.join(directory, "") for directory in directories):
        if not (walked_prefix and prefix.startswith(walked_prefix)):
            walked_prefix = prefix
            with suppress(OSError):
                yield from (os.path.normpath(prefix + name) for name in walk_files(prefix, strict=False))
