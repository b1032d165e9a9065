"""Inter-process file locks. The operating system releases a lock when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from embeddings.runtime.errors import UserError


class LockHeldError(UserError):
    """Another process has the lock."""


@contextmanager
def acquire_file_lock(path: Path, wait: bool) -> Iterator[None]:
    """Hold the lock file `path`. If it is held and `wait` is false, raise `LockHeldError`."""
    lock = FileLock(path)
    try:
        lock.acquire(blocking=wait)
    except Timeout as error:
        raise LockHeldError(
            f"Another process is working in {path.parent}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot write to {path.parent}: {error.strerror}. Choose another directory.") from error
    try:
        yield
    finally:
        lock.release()
