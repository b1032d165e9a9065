"""Atomic file writes: a process killed at any point leaves either the old file or the new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from embeddings.runtime.errors import UserError

TEMPORARY_FILE_PATTERN = ".*.partial.*"  # matches the files that a killed process leaves


@contextmanager
def write_atomically(path: str | Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` unconditionally. Outputs go through `vasr.core.outputs` instead."""
    with create_temporary(Path(path)) as temporary:
        yield temporary
        commit_temporary(temporary, Path(path), sync)


@contextmanager
def create_temporary(path: Path) -> Iterator[Path]:
    """Yield an unused path beside `path`, with the same suffix, and delete the file there afterwards."""
    # A random token, as process ids are not unique among machines that share a directory.
    temporary = path.with_name(f".{secrets.token_hex(4)}.partial.{path.name}")
    try:
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


def commit_temporary(temporary: Path, path: Path, sync: bool) -> None:
    """Rename `temporary` to `path`. With `sync`, its content reaches the disk first."""
    if sync:
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
    temporary.replace(path)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Check the directory and the disk.") from error
