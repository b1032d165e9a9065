"""`GallerySnapshot`: a gallery's images at one time. A query reads one snapshot, so it needs no lock."""

import bisect
import copy
import os
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.index import ExactIndex, Index, normalize_rows, open_index, update_index
from embeddings.cache.row_vectors import RowVectors
from embeddings.runtime.hashing import Digest
from embeddings.text import TextEmbedder
from reasoners import Reasoner, Task
from reasoners.adaptive.layout import DescriptorTask
from vasr.core import distributed
from vasr.engine.registry import create_training_free
from vasr.engine.solving.copies import ImageRef, format_public_name
from vasr.engine.solving.filters import FileFilter
from vasr.engine.solving.gallery_state import GalleryResources, ReferenceStatistics
from vasr.engine.solving.listing import Listing
from vasr.engine.solving.terms import compute_mean_embedding

SAMPLE_SIZE = 4096  # vectors from which statistics of the gallery are estimated

Where = Mapping[str, Any]  # column name -> the label or list of labels to select
Selection = dict[int, int]  # gallery row -> index into `GallerySnapshot.files`; sorted by row


class GallerySnapshot:
    """Immutable once it is published. A row is a distinct image, and there may be none.

    Rows are sorted by digest, so they depend neither on the files' names nor on the order of earlier updates.
    """

    def __init__(
        self,
        resources: GalleryResources,
        listing: Listing,
        features: FeatureSpec,
        file_digests: Sequence[Digest | None],
        version: int = 0,
    ) -> None:
        self.resources, self.config, self.embedder = resources, resources.config, resources.embedder
        self.listing, self.features, self.file_digests, self.version = listing, features, file_digests, version
        self.files, self.source, self.table = listing.files, listing.source, listing.table
        self.imported = listing.imported
        first_indices = dict(zip(file_digests[::-1], range(len(self.files))[::-1], strict=True))
        self.digests = sorted(filter(None, first_indices))
        self._file_indices = list(map(first_indices.__getitem__, self.digests))
        self.names = list(map(self.files.__getitem__, self._file_indices))
        self.statistics = ReferenceStatistics(self.digests[:SAMPLE_SIZE])
        self.vectors = RowVectors(self.embedder.cache, features, self.digests)

    def reuse_state(self, previous: "GallerySnapshot", keep_statistics: bool) -> None:
        """Update the vectors, index and statistics that `previous` has loaded. Call this before publishing.

        With `keep_statistics`, the fitted models are reused even if the sample has changed.
        """
        if self.imported or self.features != previous.features:
            return
        previous_rows = dict(zip(previous.digests, range(len(previous)), strict=True))
        source_rows = np.array([previous_rows.pop(digest, -1) for digest in self.digests], int)
        self.vectors = previous.vectors.with_digests(self.digests, removed=previous_rows)
        for digest in previous_rows:
            self.resources.pixel_counts.pop(digest, None)
        if "index" in vars(previous):
            self.index = update_index(previous.index, self.vectors, source_rows) or self._open_index()
        if "descriptor_features" in vars(previous):
            added = {self.digests[row]: self.names[row] for row in np.flatnonzero(source_rows < 0)}
            features = previous.descriptor_features
            if features and self.embedder.cache.find_missing(features, added):
                self.embedder.embed_missing_descriptors(self.source, added)
                if self.embedder.cache.find_missing(features, added):
                    return
            self.descriptor_features = features
        if keep_statistics or previous.statistics.sample_digests == self.statistics.sample_digests:
            self._set_statistics(previous.statistics)

    def _set_statistics(self, statistics: ReferenceStatistics) -> None:
        if statistics.sample_digests != self.digests[:SAMPLE_SIZE]:
            statistics.sample_digests = None
        self.statistics = statistics

    def with_statistics(self, statistics: ReferenceStatistics | None = None) -> "GallerySnapshot":
        """Return a copy that has `statistics`, or else new ones, which are fitted on first use."""
        snapshot = copy.copy(self)
        snapshot._set_statistics(statistics or ReferenceStatistics(self.digests[:SAMPLE_SIZE]))
        return snapshot

    @property
    def has_current_statistics(self) -> bool:
        return self.statistics.sample_digests is not None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def text_embedder(self) -> TextEmbedder | None:
        return self.resources.text_embedder

    @cached_property
    def file_rows(self) -> np.ndarray:
        """The row of each entry of `files`, or -1 if it is unreadable."""
        rows: dict[Digest | None, int] = {digest: row for row, digest in enumerate(self.digests)}
        return np.array([rows.get(digest, -1) for digest in self.file_digests], int)

    @cached_property
    def digests_by_name(self) -> dict[str, Digest]:
        """The digest of each readable file."""
        return {name: digest for name, digest in zip(self.files, self.file_digests, strict=True) if digest}

    @cached_property
    def digests_by_public_name(self) -> dict[str, Digest]:
        """The same by `format_public_name`, in Unicode form NFC. Of files with one such name, the last is kept."""
        return {
            name if name.isascii() and name[:1].isalnum() and ":" not in name else _to_public_key(name): digest
            for name, digest in self.digests_by_name.items()
        }

    @cached_property
    def listed_rows(self) -> np.ndarray:
        """All rows, in the order of `files`."""
        return np.argsort(self._file_indices)

    def find_row(self, digest: Digest | None) -> int | None:
        row = bisect.bisect_left(self.digests, digest or b"")
        return row if self.digests[row : row + 1] == [digest] else None

    def find_name(self, name: str) -> str | None:
        """Return the readable entry of `files` that has `name`, in the source or in results, or None."""
        names = [name, *sorted(self.listing.list_spellings(name))] if name and "\0" not in name else []
        return next(filter(self.digests_by_name.__contains__, names), None)

    def find_file_row(self, name: str) -> int | None:
        """Return the row of the readable file that is listed under exactly `name`, or None."""
        return self.find_row(self.digests_by_name.get(name))

    def get_image(self, row: int, selection: Selection | None = None) -> ImageRef:
        """Return the image at `row`. If the table lists it repeatedly, `selection` decides which labels it gets."""
        file_index = selection[row] if selection else self._file_indices[row]
        name = self.files[file_index]
        label = os.path.normpath(os.path.join(self.source.root, name)) if self.source and self.source.root else name
        labels = {column: cells[file_index] for column, cells in self.table.columns.items()} if self.table else None
        return ImageRef(label, self.digests[row], self.source, name, labels=labels)

    @cached_property
    def file_filter(self) -> FileFilter:
        return FileFilter(self.source, self.files, self.file_digests, self.table)

    def select_rows(self, where: Where) -> Selection:
        """Return the rows that match every column of `where`."""
        mask = self.file_filter.match_files(where)
        file_indices = np.flatnonzero(mask)
        rows, first_indices = np.unique(self.file_rows[file_indices], return_index=True)
        return dict(zip(rows.tolist(), file_indices[first_indices].tolist(), strict=True))

    @cached_property
    def _imported_vectors(self) -> np.ndarray:
        assert self.imported
        names = self.listing.resolve_imported_names()
        return self.imported.get_vectors([names[index] for index in self._file_indices])

    def get_vectors(self, rows: Sequence[int], keep_in_memory: bool = True) -> np.ndarray:
        """Return the vectors of `rows`, [len(rows), width]."""
        if self.imported:
            return self._imported_vectors[list(rows)]
        return self.vectors.get_rows(rows) if keep_in_memory else self.vectors.read_rows(rows)

    @cached_property
    def index(self) -> Index:
        return self._open_index()

    def _open_index(self) -> Index:
        if self.imported:
            return ExactIndex(torch.from_numpy(normalize_rows(self._imported_vectors)))
        owner = self.table.title if self.table else self.listing.root
        return open_index(self.vectors, owner, distributed.get_device(self.config.device))

    @cached_property
    def sample(self) -> np.ndarray:
        """The vectors of the first rows. Rows are sorted by digest, so this is a random sample."""
        return self.get_vectors(range(min(len(self), SAMPLE_SIZE)))

    @cached_property
    def mean_embedding(self) -> tuple[np.ndarray, float]:
        return self.statistics.get_or_create("mean", lambda: compute_mean_embedding(self.sample))

    @cached_property
    def descriptor_features(self) -> FeatureSpec | None:
        """The spec of the rows' descriptors, or None if they have none. Missing ones are computed on first access."""
        if self.imported:
            return None
        return self.embedder.embed_missing_descriptors(self.source, dict(zip(self.digests, self.names, strict=True)))

    def join_descriptors(self, vectors: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
        """Return `vectors` [len(rows), width], each followed by any descriptors of its row."""
        if not self.descriptor_features:
            return vectors
        descriptors = self.embedder.cache.read_vectors(self.descriptor_features, [self.digests[row] for row in rows])
        return torch.cat([vectors, torch.from_numpy(descriptors)], dim=1)

    def _load_sample_cells(self, task: Task) -> torch.Tensor:
        sample = torch.from_numpy(self.sample)
        return self.join_descriptors(sample, range(len(sample))) if isinstance(task, DescriptorTask) else sample

    def get_training_free_reasoner(self, name: str, task: Task, option: Mapping[str, Any] | None) -> Reasoner:
        """Return a training-free reasoner that has observed `sample`. It is cached for all solvers of this gallery."""
        return self.statistics.get_or_create(
            repr((name, task, option)),
            lambda: create_training_free(name, task, option, self.text_embedder, lambda: self._load_sample_cells(task)),
        )


def _to_public_key(name: str) -> str:
    return unicodedata.normalize("NFC", format_public_name(name))
