"""Replacing several outputs at once, in a directory that may also hold the user's own files.

A file system renames one entry at a time. So each output first becomes a symbolic link through `STAGING/current`,
which points to the old files. One rename points `current` to the new files, and the links become plain files again.
At every moment, any program reads either all of the old files or all of the new.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from embeddings.runtime.atomic import translate_write_errors
from vasr.core.checksums import LOCK_FILE, MANIFEST, compute_checksum, read_manifest, write_manifest
from vasr.core.locks import acquire_file_lock
from vasr.core.outputs import OutputKind

STAGING = ".vasr-staging"


@contextmanager
def replace_outputs(directory: Path, names: Sequence[str], kind: OutputKind) -> Iterator[Path]:
    """Lock `directory`, and yield an empty one in which to write the files `names`. They then replace those in it.

    Raises `UserError` if another process has the lock, or if `kind` may not replace one of the files.
    """
    new_directory = directory / STAGING / "new"
    with _lock_directory(directory), translate_write_errors(directory):
        _resolve_links(directory)  # those that a killed process left
        try:
            for name in names:
                kind.check_destination(directory / name)
            new_directory.mkdir(parents=True)
            yield new_directory
            checksums = {name: [compute_checksum(new_directory / name, kind.name)] for name in names}
            write_manifest(new_directory, read_manifest(directory) | checksums)
            for name in names:
                kind.check_destination(directory / name)  # it may have been edited in the meantime
            _commit_files(directory, [MANIFEST, *names])
        finally:
            _resolve_links(directory)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the directory's lock. If the directory was created for that and stays empty, remove it."""
    existed = os.path.exists(directory)
    with acquire_file_lock(directory / LOCK_FILE, wait=False):
        try:
            yield
        finally:
            with suppress(OSError):
                if not existed and os.listdir(directory) == [LOCK_FILE]:
                    (directory / LOCK_FILE).unlink()
                    directory.rmdir()


def _commit_files(directory: Path, names: Sequence[str]) -> None:
    staging = directory / STAGING
    (staging / "links").mkdir()
    (staging / "old").mkdir()
    try:
        for link in ("current", "next"):
            (staging / link).symlink_to("old", target_is_directory=True)
        (staging / "next").replace(staging / "current")  # fails where a link to a directory cannot be replaced
        (staging / "next").symlink_to("new", target_is_directory=True)
        for name in names:
            (staging / "links" / name).symlink_to(Path(STAGING, "current", name))
            if (directory / name).exists():
                (staging / "old" / name).hardlink_to((directory / name).resolve())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        _commit_without_links(directory, names)
        return
    for name in names:
        (staging / "links" / name).replace(directory / name)
    (staging / "next").replace(staging / "current")


def _commit_without_links(directory: Path, names: Sequence[str]) -> None:
    """Move all old files out, then all new ones in, for file systems without links. An error undoes the moves."""
    staging = directory / STAGING
    (staging / "moved").mkdir()
    moves = [(directory / name, staging / "moved" / name) for name in reversed(names) if (directory / name).exists()]
    moves += [(staging / "new" / name, directory / name) for name in names]
    completed = []
    try:
        for source, destination in moves:
            source.replace(destination)
            completed.append((source, destination))
    except BaseException:
        for source, destination in reversed(completed):
            destination.replace(source)
        raise


def _resolve_links(directory: Path) -> None:
    """Replace each link into the staging directory by the file that it points to, and delete that directory."""
    if not (directory / STAGING).exists():
        return
    for path in list(directory.iterdir()):
        if path.is_symlink() and path.readlink() == Path(STAGING, "current", path.name):
            if path.exists():
                path.resolve().replace(path)
            else:
                path.unlink()
    shutil.rmtree(directory / STAGING)
