"""Tensors and their metadata in one safetensors file, with a checksum over both."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from embeddings.runtime.atomic import write_atomically
from embeddings.runtime.errors import UserError


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors writes metadata entries in any order, so use one entry: equal runs must have equal files.
    text = json.dumps(metadata | {"checksum": _compute_checksum(cpu_tensors, metadata)})
    with write_atomically(path) as temporary:
        temporary.write_bytes(save(cpu_tensors, {"vasr": text}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the metadata. They are copies, as some systems cannot replace a memory-mapped file."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = json.loads(file.metadata()["vasr"])
        checksum = metadata.pop("checksum", None)  # format 1 has none
        if checksum and checksum != _compute_checksum(tensors, metadata):
            raise ValueError("its checksum does not match")
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise make_damaged_file_error(path, error) from error
    return tensors, metadata


def make_damaged_file_error(path: Path, reason: object) -> UserError:
    return UserError(f"{path} is damaged ({reason}). Restore it, or train the run again.")


def _compute_checksum(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> str:
    hasher = hashlib.sha256(json.dumps(metadata).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            hasher.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:32]
