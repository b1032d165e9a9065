"""Cached thumbnails for duplicate detection, so that each image is decoded once."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched

from embeddings.cache.vectors import Cache
from embeddings.images.decode import ImageDecodeError
from embeddings.images.duplicates import make_thumbnail
from embeddings.images.source import ImageSource
from embeddings.runtime.hashing import Digest
from embeddings.runtime.progress import create_progress_bar
from embeddings.runtime.threads import count_process_cores, prefetch_map

MAX_BATCH_SIZE = 256  # images per thread job


def load_thumbnails(source: ImageSource, names: Mapping[Digest, str], cache: Cache) -> dict[Digest, bytes]:
    """Return the `make_thumbnail` result of each decodable image in `names`, computing only the uncached ones."""
    thumbnails = cache.read_thumbnails(list(names))
    missing = [digest for digest in names if digest not in thumbnails]
    if missing:
        thumbnails |= _store_thumbnails(source, {digest: names[digest] for digest in missing}, cache)
    return {digest: thumbnail for digest, thumbnail in thumbnails.items() if thumbnail}


def _store_thumbnails(source: ImageSource, names: Mapping[Digest, str], cache: Cache) -> dict[Digest, bytes]:
    thumbnails: dict[Digest, bytes] = {}
    missing = list(names)
    missing = [missing[i] for i in source.get_read_order(list(names.values()))]

    def make_thumbnails(preloaded: ImageSource, digests: Sequence[Digest]) -> dict[Digest, bytes]:
        new_thumbnails = {}
        for digest in digests:
            with suppress(ImageDecodeError):
                data = preloaded.read_file(names[digest])
                if preloaded.hash_file(names[digest], data) == digest:  # the file may have been overwritten
                    new_thumbnails[digest] = make_thumbnail(data)
        return new_thumbnails

    batch_size = min(MAX_BATCH_SIZE, len(missing) // count_process_cores() + 1)
    jobs = (
        (source.preload_files([names[digest] for digest in batch]), batch) for batch in batched(missing, batch_size)
    )
    with (
        ThreadPoolExecutor(count_process_cores()) as pool,
        create_progress_bar("Making thumbnails", len(missing), "images") as bar,
    ):
        for new_thumbnails in prefetch_map(pool, lambda job: make_thumbnails(*job), jobs, 2 * count_process_cores()):
            cache.write_thumbnails(new_thumbnails)
            thumbnails |= new_thumbnails
            bar.update(len(new_thumbnails))
    return thumbnails
