"""Map file names to content digests, reading only the files that may have changed."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

from embeddings.cache.vectors import Cache
from embeddings.images.decode import ImageDecodeError
from embeddings.images.source import ImageSource
from embeddings.runtime.hashing import Digest
from embeddings.runtime.progress import create_progress_bar
from embeddings.runtime.threads import count_process_cores, prefetch_map

LOOKUP_SIZE = 8192  # files per cache lookup
BATCH_SIZE = 32  # files per thread job
FLUSH_SECONDS = 2.0  # the most work that is lost if the process is killed

PendingFile = tuple[int, bytes, str]  # index in the list of names, cache key, signature


class ScanResult(NamedTuple):
    digests: list[Digest | None]  # None for a file that failed
    failures: dict[str, str]  # name -> reason


def scan_files(
    source: ImageSource, names: Sequence[str], cache: Cache, signatures: dict[str, str] | None = None
) -> ScanResult:
    """Return the digest of each file in `names`. It is cached until the file's signature changes.

    `signatures` receives the signature that each file had before it was read, or "" if it had none.
    """
    result = ScanResult([None] * len(names), {})
    signatures = {} if signatures is None else signatures

    def hash_files(preloaded: ImageSource, files: Sequence[PendingFile]) -> Sequence[PendingFile]:
        for index, _, _ in files:
            try:
                result.digests[index] = preloaded.hash_file(names[index])
            except ImageDecodeError as error:
                result.failures[names[index]] = str(error)
        return files

    with ThreadPoolExecutor(count_process_cores()) as pool, create_progress_bar("Reading", len(names), "files") as bar:
        for indices in batched(source.get_read_order(names), LOOKUP_SIZE):
            changed = _fill_unchanged(source, names, indices, cache, result, signatures)
            bar.update(len(indices) - len(changed))
            jobs = (
                (source.preload_files([names[index] for index, _, _ in files]), files)
                for files in batched(changed, BATCH_SIZE)
            )
            rows = []
            last_flush = time.monotonic()
            for files in prefetch_map(pool, lambda job: hash_files(*job), jobs, 2 * count_process_cores()):
                rows += [
                    (key, signature, digest) for i, key, signature in files if key and (digest := result.digests[i])
                ]
                bar.update(len(files))
                if time.monotonic() - last_flush > FLUSH_SECONDS:
                    cache.write_file_digests(rows)
                    rows = []
                    last_flush = time.monotonic()
            cache.write_file_digests(rows)
    return result


def read_known_digests(source: ImageSource, names: Sequence[str], cache: Cache) -> list[Digest | None]:
    """Return the digests that `scan_files` has cached, or None for a file that it would have to read."""
    result = ScanResult([None] * len(names), {})
    for indices in batched(range(len(names)), LOOKUP_SIZE):
        _fill_unchanged(source, names, indices, cache, result, {})
    return result.digests


def _fill_unchanged(
    source: ImageSource,
    names: Sequence[str],
    indices: Sequence[int],
    cache: Cache,
    result: ScanResult,
    signatures: dict[str, str],
) -> list[PendingFile]:
    """Store in `result` the cached digests of files with unchanged signatures, and return the other files."""
    files = []
    for index in indices:
        try:
            # Take the signature before reading, so that a concurrent write invalidates it.
            key, signature = source.get_key_and_signature(names[index])
            signatures[names[index]] = signature
            files.append((index, os.fsencode(key), signature))
        except OSError as error:
            signatures[names[index]] = ""
            result.failures[names[index]] = f"it cannot be read ({error.strerror})"
    cached = cache.read_file_digests([key for _, key, signature in files if signature])
    changed = []
    for index, encoded_key, signature in files:
        cached_signature, digest = cached.get(encoded_key, ("", None))
        if signature and signature == cached_signature:
            result.digests[index] = digest
        else:
            changed.append((index, encoded_key, signature))
    return changed
