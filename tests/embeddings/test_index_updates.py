"""An index that is updated finds what one that is rebuilt would."""

import numpy as np
import pytest
import torch

from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache import index
from embeddings.cache.row_vectors import RowVectors
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import compute_digest


@pytest.mark.parametrize("max_exact_size", [50_000, 100], ids=["exact", "quantised"])
def test_each_vector_is_its_own_nearest_neighbour_after_updates(max_exact_size, monkeypatch):
    monkeypatch.setattr(index, "MAX_EXACT_SEARCH_SIZE", max_exact_size)
    monkeypatch.setattr(index, "MIN_REFINED", 1)  # so that refinement cannot hide a wrong coarse code
    cache, features = Cache(), FeatureSpec(BackboneSpec("m", "", "", "", "", 64), "fp32")
    values = np.random.default_rng(0).standard_normal((1100, 64), np.float32)
    all_digests = [compute_digest(vector.tobytes()) for vector in values]
    cache.write_vectors(features, list(zip(all_digests, values, strict=True)))
    vectors = RowVectors(cache, features, sorted(all_digests[:1000]))
    first_vectors = vectors
    first = current = index.open_index(vectors, "owner", torch.device("cpu"))
    for start, stop in [(7, 1000), (7, 1005), (30, 1040), (130, 1100)]:
        rows = {digest: row for row, digest in enumerate(vectors.digests)}
        vectors = RowVectors(cache, features, sorted(all_digests[start:stop]))
        current = index.update_index(current, vectors, np.array([rows.get(digest, -1) for digest in vectors.digests]))
        assert current.search(vectors.read_rows(range(len(vectors))), 1)[:, 0].tolist() == list(range(len(vectors)))
    assert first.search(first_vectors.read_rows(range(1000)), 1)[:, 0].tolist() == list(range(1000))
