"""The digest of each of a gallery's files, kept up to date by reading and embedding only those that changed."""

import logging
import math
import time
from collections.abc import Collection, Iterable

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.scan import scan_files
from embeddings.embedder import Embedder
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import format_truncated_list
from embeddings.runtime.hashing import Digest
from vasr.engine.solving.listing import Listing

log = logging.getLogger("vasr")

# Between two checks of a time limit, images are embedded for about this long, and at least this many.
BATCH_SECONDS, MIN_BATCH_SIZE = 1.0, 32


class FileDigests:
    """Only `find_changed_names` may run concurrently with another method."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self.features: FeatureSpec | None = None  # None until a file could be read
        self.pending_names: Collection[str] = ()  # the files that the last update's time limit left out
        self._images_per_second = 0.0
        self._digests: dict[str, Digest | None] = {}  # of embedded files; None for one that cannot be read
        self._signatures: dict[str, str] = {}

    def find_changed_names(self, listing: Listing) -> set[str]:
        """Return the files that are new, or that may have changed since they were read. Pending ones are neither."""
        if not listing.source or listing.imported:
            return set()
        source, signatures = listing.source, self._signatures
        names = set(listing.files).difference(self.pending_names)
        return {name for name in names if _read_signature(source, name) != (signatures.get(name) or None)}

    def update_digests(
        self, listing: Listing, changed_names: Collection[str], time_limit: float = math.inf
    ) -> list[Digest | None]:
        """Embed the new files and the `changed_names`. Return each file's digest, or None if it has no vector."""
        if listing.imported:
            self.features = listing.imported.features
            return list(map(listing.imported.hash_file, listing.resolve_imported_names()))
        assert listing.source
        listed = dict.fromkeys(listing.files)
        for name in self._digests.keys() - listed.keys():
            del self._digests[name]
            self._signatures.pop(name, None)
        reported = self._drop_changed(listing.source, [name for name in changed_names if name in self._digests])

        pending = [name for name in listed if name not in self._digests]
        pending.sort(key=lambda name: name not in changed_names)  # recent changes precede a backlog
        failures = self._embed_pending(listing.source, pending, time_limit)
        self.pending_names = listed.keys() - self._digests.keys()
        if new_failures := sorted(failures.keys() - reported):
            log.warning("The gallery skips files that cannot be read: %s", format_truncated_list(new_failures))
        return list(map(self._digests.get, listing.files))

    def _embed_pending(self, source: ImageSource, names: list[str], time_limit: float) -> dict[str, str]:
        """Embed `names` in order until `time_limit` seconds have passed, and return the failures.

        The first call takes every cached file, and continues until it has an image, whatever its time limit.
        """
        failures: dict[str, str] = {}
        if time_limit < math.inf and not self.features:
            failures = self._embed_files(source, self.embedder.select_cached_names(source, names))
            names = [name for name in names if name not in self._digests]
        deadline, start = time.monotonic() + time_limit, 0
        while start < len(names):
            batch_size = max(MIN_BATCH_SIZE, int(self._images_per_second * min(BATCH_SECONDS, time_limit)))
            end = start + batch_size if time_limit < math.inf else len(names)
            previous_features = self.features
            failures |= self._embed_files(source, names[start:end])
            start = end
            if previous_features not in (None, self.features):  # all files must be cached at one precision
                failures |= self._embed_files(source, list(self._digests))
            if self.features and time.monotonic() > deadline:
                break
        return failures

    def _drop_changed(self, source: ImageSource, names: list[str]) -> set[str]:
        """Hash `names`, and drop the records that are outdated. Return the files that were unreadable before."""
        unreadable = {name for name in names if not self._digests[name]}
        scanned = scan_files(source, names, self.embedder.cache, self._signatures)
        for name, digest in zip(names, scanned.digests, strict=True):
            if name in unreadable or digest != self._digests[name]:
                del self._digests[name]
        return unreadable

    def _embed_files(self, source: ImageSource, names: list[str]) -> dict[str, str]:
        result = self.embedder.embed_missing_images(source, names)
        self.features = result.features if any(result.digests) else self.features
        if result.embedded:
            self._images_per_second = result.embedded / result.seconds
        self._digests.update(zip(names, result.digests, strict=True))
        self._signatures.update(result.signatures)
        return result.failures

    def drop_uncached(self, spaces: Iterable[FeatureSpec]) -> None:
        """Drop the records of files that lack a vector in any of `spaces`, so that the next update embeds them."""
        digests = list(filter(None, self._digests.values()))
        missing = set[Digest]().union(*(self.embedder.cache.find_missing(features, digests) for features in spaces))
        self._digests = {name: digest for name, digest in self._digests.items() if digest not in missing}


def _read_signature(source: ImageSource, name: str) -> str:
    try:
        return source.get_key_and_signature(name)[1]
    except OSError:
        return ""
