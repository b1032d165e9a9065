"""Concatenate the features of several backbones. Each component is cached separately, so its vectors are reused."""

import json
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import batched, product

import numpy as np

from embeddings.backbones.precision import STORED_PRECISIONS
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache.migrations import find_stored_features
from embeddings.embedder import Embedder, EmbedResult
from embeddings.images.source import ImageSource
from embeddings.runtime.hashing import compute_fingerprint

BATCH_SIZE = 128


class JoinedEmbedder(Embedder):
    """Concatenates the L2-normalised vectors of its parts, and their patches resampled to the first part's grid."""

    @cached_property
    def parts(self) -> list[Embedder]:
        return [Embedder(part, self.cache, self.precision, self.device, self.group) for part in self.request.parts]

    @cached_property
    def backbone(self) -> BackboneSpec:
        specs = [part.backbone for part in self.parts]
        architecture: dict[str, object] = {"joined": [spec.architecture for spec in specs]}
        width = sum(spec.width for spec in specs)
        if specs[0].patches:
            _, rows, columns, _, side = specs[0].patches
            vector, channels = (sum(spec.patches[index] for spec in specs) for index in (0, 3))
            architecture["patches"] = vector, rows, columns, channels, side
            width = vector + rows * columns * channels + 3 * side**2
        weights = compute_fingerprint([spec.weights for spec in specs])
        preprocessing = json.dumps([spec.preprocessing for spec in specs])
        equivalents = tuple(map(compute_fingerprint, product(*(spec.weight_hashes for spec in specs))))
        return BackboneSpec(
            self.request.name, weights, json.dumps(architecture), preprocessing, specs[0].pooling, width, equivalents
        )

    def embed_missing_images(self, source: ImageSource, names: Sequence[str]) -> EmbedResult:
        results = [part.embed_missing_images(source, names) for part in self.parts]
        failures = {name: reason for result in results for name, reason in result.failures.items()}
        digests = [None if name in failures else digest for name, digest in zip(names, results[0].digests, strict=True)]
        embedded = max(result.embedded for result in results)
        seconds = sum(result.seconds for result in results)
        joined = EmbedResult(None, digests, failures, embedded, seconds, results[0].signatures)
        parts = [result.features for result in results if result.features]
        if not any(digests):
            return joined
        lowest_precision = max((part.precision for part in parts), key=STORED_PRECISIONS.index)
        joined.features = find_stored_features(FeatureSpec(self.backbone, lowest_precision), self.cache)
        for batch in batched(sorted(self.cache.find_missing(joined.features, filter(None, digests))), BATCH_SIZE):
            rows = _join_features(
                [self.cache.read_vectors(part, batch) for part in parts], [part.backbone for part in parts]
            )
            self.cache.write_vectors(joined.features, list(zip(batch, rows, strict=True)))
        return joined


def _join_features(parts: Sequence[np.ndarray], specs: Sequence[BackboneSpec]) -> np.ndarray:
    """Return the joined features [n, width], given each component's features [n, spec.width]."""
    import torch
    import torch.nn.functional as F

    vectors, grids, thumbnail = [], [], []
    for part, spec in zip(parts, specs, strict=True):
        vector = torch.from_numpy(part).float()
        if spec.patches:
            width, *shape, side = spec.patches
            vector, grid, *thumbnail = vector.split([width, math.prod(shape), 3 * side**2], dim=1)
            grid = F.interpolate(grid.unflatten(1, shape).permute(0, 3, 1, 2), specs[0].patches[1:3], mode="bilinear")
            grids.append(F.normalize(grid, dim=1).permute(0, 2, 3, 1))
        vectors.append(F.normalize(vector, dim=1))
    joined_grid = [torch.cat(grids, dim=-1).flatten(1)] if grids else []
    return torch.cat([*vectors, *joined_grid, *thumbnail], dim=1).numpy()
