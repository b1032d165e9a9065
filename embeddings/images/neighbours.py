"""All-pairs nearest-neighbour search."""

import math
import sys
from typing import Any

import numpy as np

# The most vectors that are searched exactly. FAISS is never used on macOS, where its OpenMP runtime and torch's abort
# a process that loads both, nor on Windows, where it is not installed.
MAX_EXACT_SEARCH_SIZE = math.inf if sys.platform in ("darwin", "win32") else 50_000
PROBES = 16  # clusters searched per vector
TRAINING_PER_CLUSTER = 40  # vectors
MAX_SCORES = 1 << 24  # cosines in memory at a time


def find_neighbours(vectors: np.ndarray, k: int) -> np.ndarray:
    """Return the indices [n, ≤ k] of each unit vector's nearest neighbours, itself included, unsorted, -1 if absent.

    Above `MAX_EXACT_SEARCH_SIZE` the search is approximate (IVF), as an exact one takes quadratic time.
    """
    count, width = vectors.shape
    k = min(k, count)
    if count <= MAX_EXACT_SEARCH_SIZE:
        parts = np.array_split(vectors, count * count // MAX_SCORES + 1)
        return np.concatenate([np.argpartition(part @ vectors.T, -k)[:, -k:].copy() for part in parts])
    import faiss

    index: Any = faiss.index_factory(width, f"IVF{2 * math.isqrt(count)},Flat")
    index.nprobe = PROBES
    index.cp.min_points_per_centroid = 1  # or FAISS prints a warning
    index.train(vectors[:: max(1, count // (TRAINING_PER_CLUSTER * index.nlist))])
    index.add(vectors)
    return index.search(vectors, k)[1]
