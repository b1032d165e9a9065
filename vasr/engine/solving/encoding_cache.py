"""A reasoner's encodings of gallery images, in memory. Their keys are digests, so a gallery can change freely."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from embeddings.runtime.hashing import Digest
from reasoners import Reasoner

MAX_BYTES = 512 << 20  # 140,000 images of `adaptive` on clip-b32
SCALE = 127  # of the int8 values; the error of a cosine has a standard deviation of 0.002


class EncodingCache:
    """Holds encodings with values from −1 to 1 as int8, and evicts the oldest first. It is thread-safe."""

    def __init__(self) -> None:
        self._encodings: dict[Digest, bytes] = {}
        self._eviction_queue: deque[Digest] = deque()
        self._byte_count = 0
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._byte_count >= MAX_BYTES

    def __contains__(self, digest: Digest) -> bool:
        return digest in self._encodings

    def read_encodings(self, digests: Sequence[Digest], encode_images: Callable[[list[int]], Tensor]) -> Tensor:
        """Return [len(digests), width]. `encode_images` takes the indices of the uncached `digests`.

        New encodings are quantised too, so that no score depends on the state of the cache.
        """
        blobs = [self._encodings.get(digest, b"") for digest in digests]
        if missing := [index for index, blob in enumerate(blobs) if not blob]:
            quantised = (encode_images(missing) * SCALE).round_().to("cpu", torch.int8).numpy()
            for index, values in zip(missing, quantised, strict=True):
                blobs[index] = values.tobytes()
                self._store_blob(digests[index], blobs[index])
        values = np.frombuffer(b"".join(blobs), np.int8).reshape(len(blobs), -1)
        return torch.from_numpy(np.multiply(values, 1 / SCALE, dtype=np.float32))

    def _store_blob(self, digest: Digest, blob: bytes) -> None:
        with self._lock:
            if digest in self._encodings:
                return
            if self.is_full:
                self._byte_count -= len(self._encodings.pop(self._eviction_queue.popleft()))
            self._encodings[digest] = blob
            self._eviction_queue.append(digest)
            self._byte_count += len(blob)


_CACHES: WeakKeyDictionary[Reasoner, EncodingCache] = WeakKeyDictionary()


def get_encoding_cache(reasoner: Reasoner) -> EncodingCache:
    """Return the cache that all solvers with this `reasoner` share. It is freed with the reasoner."""
    return _CACHES.setdefault(reasoner, EncodingCache())
