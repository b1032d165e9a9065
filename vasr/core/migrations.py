"""Readers for the checksums that release 0.2.0 recorded, for three kinds of output. Its other outputs have none."""

import json
from contextlib import suppress
from pathlib import Path

from embeddings.runtime.hashing import compute_digest, compute_fingerprint
from vasr.core.checksums import get_state_directory


def matches_labels_checksum(path: Path) -> bool:
    with suppress(OSError):
        return (get_state_directory() / "tables" / compute_digest(path.read_bytes()).hex()).exists()
    return False


def matches_dataset_checksum(path: Path) -> bool:
    """Return whether `path` is a `dataset.json` with the key "tables", or a table whose digest is under that key."""
    with suppress(OSError, ValueError, AttributeError, KeyError, TypeError):
        metadata = json.loads(path.with_name("dataset.json").read_bytes())
        if metadata.keys() == {"format", "images", "distractors", "seed", "model_labelled", "tables"}:
            return (
                path.name == "dataset.json" or metadata["tables"][path.stem] == compute_digest(path.read_bytes()).hex()
            )
    return False


def matches_card_checksum(path: Path) -> bool:
    body, _, comment = path.read_text("utf-8", errors="replace").rpartition("\n<!-- ")
    return comment == f"{compute_fingerprint(body)}: once edited, this card is left as it is -->\n"
