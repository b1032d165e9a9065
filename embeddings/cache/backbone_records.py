"""Record which weights a backbone name resolved to, so that cached vectors can be found without loading the model."""

from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from embeddings.backbones.download import find_snapshot
from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.spec import BackboneSpec
from embeddings.cache import migrations
from embeddings.cache.scan import scan_files
from embeddings.cache.vectors import Cache
from embeddings.images import decode
from embeddings.images.source import LargeFileSource

MODEL_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".npz", ".json")


def load_backbone_spec(request: BackboneRequest, cache: Cache) -> BackboneSpec | None:
    """Return the recorded spec for `request`, or None if there is none or its files or library version changed."""
    record = cache.read_backbone_record(request.key)
    if not record or request.custom:  # a module's weights can change in memory
        return None
    snapshot = _resolve_snapshot(record["repository"], record.get("snapshot"))
    load_inputs = _collect_load_inputs(request, record["repository"], snapshot, cache)
    if load_inputs not in (None, record["evidence"]):
        return None
    if snapshot != record.get("snapshot"):
        cache.write_backbone_record(request.key, record | {"snapshot": snapshot})
    spec = BackboneSpec(**record["model"] | {"name": request.name}, equivalent_weights=tuple(record.get("hashes", ())))
    must_reload = load_inputs and cache.writable and migrations.lacks_portable_hash(request, record, spec)
    return None if must_reload else spec


def save_backbone_spec(request: BackboneRequest, backbone: BackboneSpec, repository: str | None, cache: Cache) -> None:
    snapshot = _resolve_snapshot(repository)
    record = {
        "model": asdict(backbone),
        "hashes": sorted(backbone.weight_hashes),
        "repository": repository,
        "snapshot": snapshot,
        "evidence": _collect_load_inputs(request, repository, snapshot, cache),
    }
    cache.write_backbone_record(request.key, record)


def _resolve_snapshot(repository: str | None, recorded: str | None = None) -> str | None:
    """Return the directory of a repository's downloaded files, or None.

    Importing the Hub client would double the time of a cached command, so the `recorded` directory is reused while
    it has no sibling, which could be a newer revision.
    """
    if not repository:
        return None
    from huggingface_hub.constants import HF_HUB_CACHE

    if recorded and (path := Path(recorded)).is_relative_to(HF_HUB_CACHE) and list(path.parent.glob("*")) == [path]:
        return recorded
    snapshot = find_snapshot(repository)
    return str(snapshot) if snapshot else None


def _collect_load_inputs(
    request: BackboneRequest, repository: str | None, snapshot: str | None, cache: Cache
) -> dict[str, Any] | None:
    """Return the file digests and versions that determine a load, or None if the weights are not on this machine."""
    if not request.is_local and not snapshot:
        return None if repository else _get_versions(request.library)
    directory = Path(snapshot or request.source)
    names = sorted(path.name for path in directory.glob("*") if path.suffix in MODEL_FILE_SUFFIXES)
    if not names:
        return None
    digests = [
        digest.hex() if digest else None for digest in scan_files(LargeFileSource(directory), names, cache).digests
    ]
    return {"files": digests} | _get_versions(request.library)


def _get_versions(library: str) -> dict[str, Any]:
    try:
        version = metadata.version("open_clip_torch" if library == "open_clip" else library)
    except metadata.PackageNotFoundError:
        version = None
    return {"version": version, "decoder": decode.VERSION}
