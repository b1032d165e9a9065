"""Text vectors that ship with the package, so that a first answer does not wait for a preset's text tower.

Each file holds phrase digests and their fp32 vectors. Its metadata names the model, its text tower, the Hub repository
and the digest of the weights file. `scripts/bundle_text_vectors.py` writes them.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from embeddings.backbones.download import find_snapshot
from embeddings.backbones.names import BackboneRequest, parse_backbone
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache import backbone_records
from embeddings.cache.scan import scan_files
from embeddings.cache.vectors import Cache
from embeddings.images.source import LargeFileSource
from embeddings.runtime.hashing import Digest

DIRECTORY = Path(__file__).parent
WEIGHTS_FILE = "open_clip_model.safetensors"


def _find_bundle(request: BackboneRequest) -> Path | None:
    for path in DIRECTORY.glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            if file.metadata()["source"] == request.source:
                return path
    return None


def _hash_weights_file(repository: str, cache: Cache) -> str | None:
    snapshot = find_snapshot(repository)
    digest = scan_files(LargeFileSource(snapshot), [WEIGHTS_FILE], cache).digests[0] if snapshot else None
    return digest.hex() if digest else None


def copy_bundled_vectors(request: BackboneRequest, cache: Cache) -> BackboneSpec | None:
    """Store any vectors that are bundled for the downloaded weights of `request`, and return their spec."""
    import torch

    path = _find_bundle(request)
    if not (path and cache.writable and torch.backends.mkldnn.enabled):  # see `use_reference_kernels`
        return None
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
        if _hash_weights_file(metadata["repository"], cache) != metadata["weights_file"]:
            return None
        spec = BackboneSpec(**json.loads(metadata["spec"]) | {"name": request.name})
        rows = list(zip(map(bytes, file.get_tensor("digests")), file.get_tensor("vectors"), strict=True))
    cache.write_vectors(FeatureSpec(spec, "fp32"), rows)
    backbone_records.save_backbone_spec(request, spec, metadata["repository"], cache)
    return spec


def write_bundle(spec: BackboneSpec, repository: str, vectors: Mapping[Digest, np.ndarray], cache: Cache) -> None:
    """Write the bundle of the preset `spec.name`, whose weights were downloaded from `repository`."""
    weights_file = _hash_weights_file(repository, cache)
    assert weights_file, f"{repository} has no {WEIGHTS_FILE}."
    tensors = {"digests": np.array(list(map(list, vectors)), np.uint8), "vectors": np.stack(list(vectors.values()))}
    metadata = {"spec": json.dumps(asdict(spec)), "repository": repository, "weights_file": weights_file}
    metadata["source"] = parse_backbone(spec.name).source
    save_file(tensors, DIRECTORY / f"{spec.name}.safetensors", metadata)
