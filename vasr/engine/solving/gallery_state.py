"""The state that a gallery's snapshots share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from embeddings.embedder import Embedder
from embeddings.runtime.hashing import Digest
from embeddings.text import TextEmbedder
from vasr.core.config import DataConfig
from vasr.data.base import open_embedder, open_text_embedder
from vasr.data.photos.imported import ImportedEmbeddings
from vasr.engine.solving.copies import CopyFinder

MAX_FITTED_MODELS = 32  # each distinct set of facets adds a few


class GalleryResources:
    """Models, and values that depend only on an image's bytes. They stay valid whatever the gallery holds."""

    def __init__(self, config: DataConfig, embedder: Embedder, imported: ImportedEmbeddings | None) -> None:
        self.config, self.embedder = config, embedder
        self.pixel_counts: dict[Digest, int] = {}
        self._imported_backbone = imported.features.backbone if imported else None
        self._copy_finder = CopyFinder(embedder.cache)

    @cached_property
    def text_embedder(self) -> TextEmbedder | None:
        return open_text_embedder(self.config, self._imported_backbone)

    @cached_property
    def patch_embedder(self) -> Embedder:
        embedder = open_embedder(self.config, "patches")
        embedder.cache.memory_only = self.embedder.cache.memory_only
        return embedder

    def get_copy_finder(self) -> CopyFinder:
        if self._copy_finder.is_full:
            self._copy_finder = CopyFinder(self.embedder.cache)
        return self._copy_finder


class ReferenceStatistics:
    """The models that are fitted on a gallery's sample. Snapshots with the same sample share them. Thread-safe."""

    def __init__(self, sample_digests: Sequence[Digest]) -> None:
        self.sample_digests: Sequence[Digest] | None = sample_digests  # None once it has served another sample
        self._models: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.Lock()
        self._fit_lock = threading.RLock()  # separate, so that a fit does not block the use of other models

    def get_or_create[T](self, key: Hashable, fit_model: Callable[[], T]) -> T:
        """Return the model for `key`, calling `fit_model` once. The model must not refer to a snapshot."""
        with self._lock:
            if key in self._models:
                self._models.move_to_end(key)
                return self._models[key]
        with self._fit_lock:
            model = self._models[key] if key in self._models else fit_model()
            with self._lock:
                self._models[key] = model
                if len(self._models) > MAX_FITTED_MODELS:
                    self._models.popitem(last=False)
        return model
