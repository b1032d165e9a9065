"""Embed phrases into the cache, running the text tower once for each distinct phrase."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.spec import FeatureSpec
from embeddings.cache import backbone_records
from embeddings.cache.bundled_text import copy_bundled_vectors
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import Digest, compute_digest

if TYPE_CHECKING:
    from embeddings.backbones.text import TextTower

log = logging.getLogger("vasr")


def hash_phrase(phrase: str) -> Digest:
    return compute_digest(phrase.encode(errors="replace"))


class TextEmbedder:
    """Embeds phrases with a backbone's text tower. The weights are loaded on the first cache miss."""

    def __init__(self, request: BackboneRequest, cache: Cache, device: str | None = None) -> None:
        self.request = replace(request, pooling="text")
        self.cache = cache
        self.device = device

    @cached_property
    def tower(self) -> "TextTower":
        log.info("Loading the text tower of %s", self.request.name)
        from embeddings.backbones.huggingface.text import TransformersTextTower
        from embeddings.backbones.text import TextTower

        tower_class = TransformersTextTower if self.request.library == "transformers" else TextTower
        tower = tower_class(self.request, self.device)
        self.features = tower.features  # supersedes any spec from the cache's record
        backbone_records.save_backbone_spec(self.request, tower.features.backbone, tower.repository, self.cache)
        return tower

    @cached_property
    def features(self) -> FeatureSpec:
        spec = backbone_records.load_backbone_spec(self.request, self.cache)
        spec = spec or copy_bundled_vectors(self.request, self.cache)
        return FeatureSpec(spec, "fp32") if spec else self.tower.features

    @property
    def width(self) -> int:
        return self.features.backbone.width

    def __call__(self, phrases: Sequence[str]) -> np.ndarray:
        """Return the phrases' vectors, [n, width]."""
        digests = list(map(hash_phrase, phrases))
        if self.cache.find_missing(self.features, digests):
            if not self.cache.writable:
                return self.tower(phrases)
            # Look up again after loading: the weights may differ from the recorded ones.
            missing = self.cache.find_missing(self.tower.features, digests)
            uncached = {key: phrase for key, phrase in zip(digests, phrases, strict=True) if key in missing}
            self.cache.write_vectors(
                self.features, list(zip(uncached, self.tower(list(uncached.values())), strict=True))
            )
        return self.cache.read_vectors(self.features, digests)
