"""Find an answer's possible originals: its nearest neighbours among a query's scored rows that have more pixels."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import torch

from embeddings.images.formats import read_pixel_count
from embeddings.runtime.errors import UserError
from vasr.engine.solving.snapshot import GallerySnapshot

NEIGHBOUR_COUNT = 8


class OriginalFinder:
    """Serves one query. It reads only file headers, so a gallery of equally sized images needs no extra decoding."""

    def __init__(self, gallery: GallerySnapshot, rows: list[int]) -> None:
        self.gallery, self.rows = gallery, rows
        self._larger_rows: dict[int, list[int]] = {}

    @cached_property
    def _vectors_and_norms(self) -> tuple[np.ndarray, np.ndarray]:
        vectors = self.gallery.get_vectors(self.rows)
        return vectors, np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)

    def prefetch_neighbours(self, rows: list[int]) -> list[int]:
        """Look up the uncached `rows` in one batch, and return their larger neighbours."""
        new_rows = [row for row in rows if row not in self._larger_rows]
        if not new_rows or self.gallery.source is None:
            return []
        vectors, norms = self._vectors_and_norms
        # NumPy's product would wake its BLAS threads, which then spin on the cores that torch needs.
        products = torch.from_numpy(self.gallery.get_vectors(new_rows)) @ torch.from_numpy(vectors).T
        similarities = products.numpy() / norms
        count = min(NEIGHBOUR_COUNT + 1, len(self.rows))
        nearest = np.argpartition(similarities, -count)[:, -count:].tolist()
        neighbours = [[self.rows[index] for index in indices] for indices in nearest]
        read_pixel_counts(self.gallery, list(set(new_rows).union(*neighbours)))
        for row, others in zip(new_rows, neighbours, strict=True):
            pixel_count = self.get_pixel_count(row)
            self._larger_rows[row] = [other for other in others if self.get_pixel_count(other) > pixel_count]
        return [other for row in new_rows for other in self._larger_rows[row]]

    def list_larger(self, row: int) -> list[int]:
        self.prefetch_neighbours([row])
        return self._larger_rows.get(row, [])

    def get_pixel_count(self, row: int) -> int:
        """Return the pixel count of an image that has been looked up, or 0 if its file cannot be opened."""
        return self.gallery.resources.pixel_counts.get(self.gallery.digests[row], 0)


def read_pixel_counts(gallery: GallerySnapshot, rows: list[int]) -> None:
    """Add the `rows` that it lacks to the gallery's `pixel_counts`, except those whose files cannot be opened."""
    source, pixel_counts = gallery.source, gallery.resources.pixel_counts
    unread = [row for row in rows if gallery.digests[row] not in pixel_counts]
    if not source or not unread:
        return
    for index in source.get_read_order([gallery.names[row] for row in unread]):
        if source.has_file(name := gallery.names[unread[index]]):
            with suppress(OSError, UserError), source.open_file(name)[0] as stream:
                pixel_counts[gallery.digests[unread[index]]] = read_pixel_count(stream)
