"""Stores for the checksums of the output files that vasr wrote."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from embeddings.runtime.atomic import write_atomically
from vasr.core.locks import acquire_file_lock

MANIFEST, LOCK_FILE = ".vasr-outputs.json", ".vasr-outputs.lock"


def compute_checksum(path: Path, kind_name: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(f"{kind_name}\0".encode())).hexdigest()[:32]


def get_state_directory() -> Path:
    from platformdirs import user_state_path

    return user_state_path("vasr")


@dataclass(frozen=True)
class ChecksumStore:
    """A store that records nothing, so that no file is ever replaced."""

    def has_checksum(self, path: Path, checksum: str) -> bool:
        return False

    def acquire_lock(self, path: Path) -> AbstractContextManager[None]:
        return nullcontext()

    def record_checksum(self, path: Path, checksum: str) -> AbstractContextManager[None]:
        """Return a context in which to replace `path`. After a kill within it, both versions are recognised."""
        return nullcontext()


class UserChecksums(ChecksumStore):
    """One empty file for each checksum in the user's state directory: nothing is left beside the output."""

    def has_checksum(self, path: Path, checksum: str) -> bool:
        return os.path.exists(get_state_directory() / "outputs" / checksum)

    @contextmanager
    def record_checksum(self, path: Path, checksum: str) -> Iterator[None]:
        directory = get_state_directory() / "outputs"
        with suppress(OSError):  # a read-only home directory: the output is written, and never replaced
            directory.mkdir(parents=True, exist_ok=True)
            (directory / checksum).touch()
        yield


class DirectoryManifest(ChecksumStore):
    """A JSON file beside the outputs, which maps each file name to its checksums."""

    def has_checksum(self, path: Path, checksum: str) -> bool:
        return checksum in read_manifest(path.parent).get(path.name, ())

    def acquire_lock(self, path: Path) -> AbstractContextManager[None]:
        return acquire_file_lock(path.with_name(LOCK_FILE), wait=True)

    @contextmanager
    def record_checksum(self, path: Path, checksum: str) -> Iterator[None]:
        manifest = read_manifest(path.parent)
        write_manifest(path.parent, manifest | {path.name: [*manifest.get(path.name, ()), checksum]})
        yield
        write_manifest(path.parent, manifest | {path.name: [checksum]})


def read_manifest(directory: Path) -> dict[str, list[str]]:
    """Return a directory's manifest. A missing or damaged one is empty, which protects every file."""
    with suppress(OSError, ValueError, AttributeError, TypeError):
        return {name: list(checksums) for name, checksums in json.loads((directory / MANIFEST).read_bytes()).items()}
    return {}


def write_manifest(directory: Path, manifest: dict[str, list[str]]) -> None:
    with write_atomically(directory / MANIFEST) as temporary:
        temporary.write_text(json.dumps(manifest, indent=2, sort_keys=True) + "\n", encoding="utf-8")
