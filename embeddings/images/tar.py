"""Sequential reading of plain or compressed tar files."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from embeddings.runtime.errors import UserError

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
CODECS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ\0": lzma}  # by signature
CHUNK_BYTES = 1 << 20


class TarReader:
    """Keeps the last tar open, so that a forward seek decompresses only the skipped bytes. Not thread-safe."""

    path = ""
    stream: IO[bytes] | None = None

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        """Return `size` bytes from an offset in the uncompressed tar."""
        with _translate_tar_errors(path):
            if self.stream is None or path != self.path:
                self.close()
                self.stream = _open_decompressed(path)
                self.path = path
            self.stream.seek(offset)
            data = self.stream.read(size)
            if len(data) < size:
                raise EOFError("unexpected end of data")
            return data

    def close(self) -> None:
        if self.stream:
            self.stream.close()
        self.stream = None

    __del__ = close


def is_tar(path: object) -> bool:
    return str(path).lower().endswith(SUFFIXES)


def stream_members(path: str) -> Iterator[tuple[tarfile.TarInfo, Callable[[], bytes]]]:
    """Yield each member's header and a function that reads its data, then verify that the archive is complete.

    Call the function before taking the next member, or a compressed tar is rewound.
    """
    with (
        _translate_tar_errors(path),
        _open_decompressed(path) as stream,
        tarfile.open(fileobj=stream, mode="r:") as archive,
    ):
        while header := archive.next():
            # Release the headers, which tarfile accumulates. `members` and `offset` are undocumented, hence `getattr`.
            getattr(archive, "members", []).clear()
            yield header, partial(_read_member, path, archive, header)
        # tarfile treats a truncated or corrupt header as the end. A valid end is one or more blocks of zeros.
        if stream.tell() < getattr(archive, "offset", 0) + tarfile.BLOCKSIZE:
            raise EOFError("unexpected end of data")
        while padding := stream.read(CHUNK_BYTES):  # gzip verifies its checksum at the end
            if padding.strip(b"\0"):
                raise tarfile.ReadError("invalid header")


def _read_member(path: str, archive: tarfile.TarFile, header: tarfile.TarInfo) -> bytes:
    with _translate_tar_errors(path):
        stream = archive.extractfile(header)
        assert stream
        return stream.read()


def _open_decompressed(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        header = file.read(max(map(len, CODECS)))
    for signature, codec in CODECS.items():
        if header.startswith(signature):
            return codec.open(path)
    return open(path, "rb")


@contextmanager
def _translate_tar_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 report bad data as an OSError with no errno
            raise UserError(f"Cannot read {path}: {error.strerror}. Check the file and the disk.") from error
        raise UserError(f"{path} is damaged or cut short ({error}). Download it again.") from error
