"""The cached vectors of a list of images, addressed by row."""

from collections.abc import Iterable, Sequence

import numpy as np

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import Digest

MAX_MEMORY_BYTES = 512 << 20


class RowVectors:
    """Row i is the pooled vector of `digests[i]`. Thread-safe."""

    def __init__(self, cache: Cache, features: FeatureSpec, digests: Sequence[Digest]) -> None:
        self.cache, self.features, self.digests = cache, features, digests
        self.width = features.backbone.width
        self.capacity = MAX_MEMORY_BYTES // (np.float32().itemsize * self.width)  # of the vectors in memory
        self._memory: dict[Digest, bytes] = {}

    def __len__(self) -> int:
        return len(self.digests)

    def read_rows(self, rows: Iterable[int]) -> np.ndarray:
        """Return [row_count, width] from the cache, for a caller that reads each row once."""
        return self.cache.read_vectors(self.features, [self.digests[row] for row in rows])

    def get_rows(self, rows: Iterable[int]) -> np.ndarray:
        """Return [row_count, width], and keep the vectors in memory, up to `capacity`."""
        digests = [self.digests[row] for row in rows]
        blobs = list(map(self._memory.get, digests))
        if None in blobs:
            missing = [digest for digest, blob in zip(digests, blobs, strict=True) if blob is None]
            loaded = dict(
                zip(missing, map(bytes, self.cache.read_vectors(self.features, missing).view(np.uint8)), strict=True)
            )
            if len(self._memory) + len(loaded) <= self.capacity:
                self._memory.update(loaded)
            blobs = list(map(loaded.get, digests, blobs))
        return np.frombuffer(bytearray().join(blobs), np.float32).reshape(-1, self.width)  # type: ignore[arg-type]

    def with_digests(self, digests: Sequence[Digest], removed: Iterable[Digest]) -> "RowVectors":
        """Return the vectors of `digests`, starting with those in memory here, except the `removed` ones."""
        vectors = RowVectors(self.cache, self.features, digests)
        vectors._memory = self._memory.copy()
        for digest in removed:
            vectors._memory.pop(digest, None)
        return vectors
