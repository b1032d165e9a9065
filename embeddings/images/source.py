"""`ImageSource`, and its implementations for directories and zip files, which are read without extraction."""

import hashlib
import io
import os
import pkgutil
import re
import stat
import time
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from embeddings.images.decode import ImageDecodeError
from embeddings.images.formats import (
    PILLOW_SUFFIXES,
    SKIPPED_ARCHIVE,
    SUFFIXES,
    get_suffix,
    get_unsupported_kind,
    is_image,
)
from embeddings.images.paths import resolve_unicode_path
from embeddings.images.raw import drop_paired_raw_names
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import DIGEST_BYTES, Digest, compute_digest

# `open_source` calls each one's `try_open` in order. They are strings because their modules import this one.
SOURCE_TYPES = (
    "embeddings.images.directory:ShardedDirectorySource",
    "embeddings.images.shards:ShardSource",
    "embeddings.images.source:ZipSource",
)
MAX_BYTES = 4 << 30  # a 400-megapixel 16-bit TIFF takes 2.4 GB
# Indexes, thumbnails, recycle bins and snapshots that operating systems and file servers create.
SYSTEM_NAMES = frozenset((
    "__macosx", "thumbs.db", "desktop.ini", "system volume information", "lost+found", "@eadir", "@__thumb",
    "$recycle.bin", "#recycle", "@recycle", "@sharebin", "network trash folder",
    "#snapshot", "@recently-snapshot", "~snapshot",
))  # fmt: skip
# The directories in which Lightroom, Photos, iPhoto, Aperture and Capture One keep previews.
PREVIEW_CACHE = (
    r"(?:\.lrdata|\.lrcat-data|(?<![^/])ipod photo cache|(?:(?<![^/])captureone|\.cocatalog)/cache"
    r"|\.(?:photos|photo|ap|migratedphoto|migratedap)library/(?:thumbnails|previews|private"
    r"|(?:scopes/[^/]+/)?resources/(?:derivatives|proxies|caches|cpl|media/face)))/"
)
IS_PREVIEW_CACHE = re.compile(f"{PREVIEW_CACHE}$", re.IGNORECASE)
IN_PREVIEW_CACHE = re.compile(PREVIEW_CACHE, re.IGNORECASE)
ZIP_UTF8_FLAG = 0x800
LINK, REPEATED_NAME = "link", "repeated name"  # kinds of skipped members
# The coarsest file system timestamp resolution. Within it, a file can change without changing its timestamps.
TIMESTAMP_RESOLUTION_NS = 2_000_000_000


def is_hidden(name: str) -> bool:
    """Return whether a file or directory name is a dotfile or was created by the operating system."""
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def is_hidden_member(name: str) -> bool:
    """Return whether an archive's member is hidden, or lies in a hidden directory or a preview cache."""
    return any(is_hidden(part) for part in name.split("/") if part != ".") or bool(IN_PREVIEW_CACHE.search(name))


def get_file_signature(path: str) -> str:
    """Return a string of the file's size, inode and timestamps, or "" if they cannot be trusted to detect a change."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file, or is a directory that cannot be listed")
    # The modification time can be forged and the change time cannot, but Windows has no change time.
    if os.name == "nt" or time.time_ns() - status.st_ctime_ns < TIMESTAMP_RESOLUTION_NS:
        return ""
    return f"{status.st_size}:{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def walk_files(root: str | Path, strict: bool = True) -> Iterator[str]:
    """Yield the non-hidden files under `root`, as relative paths with forward slashes. Symlinks are followed.

    Unless `strict`, a directory that cannot be listed is yielded with a trailing slash instead of raising.
    """

    def walk_directory(directory: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        real_path = os.path.realpath(directory)
        if real_path in ancestors:
            return
        with os.scandir(directory) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                # `entry.is_dir` raises for a circular symlink.
                is_directory = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                if is_directory and IS_PREVIEW_CACHE.search(f"{real_path}/{entry.name}/".replace(os.sep, "/")):
                    continue
                if is_directory and not strict and not os.access(entry.path, os.R_OK | os.X_OK):
                    yield f"{prefix}{entry.name}/"
                elif is_directory:
                    yield from walk_directory(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
                elif entry.is_symlink() or entry.is_file():
                    yield prefix + entry.name

    return walk_directory(str(root), "", frozenset())


class ImageSource(ABC):
    """A collection of image files, addressed by name."""

    root: str
    has_stored_files = True  # False if the images are rendered on demand

    @abstractmethod
    def list_files(self) -> list[str]:
        """Return the names of all visible files, images or not."""

    @abstractmethod
    def has_file(self, name: str) -> bool: ...

    @abstractmethod
    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        """Return a key for the file that is unique on this machine, and its `get_file_signature`."""

    @abstractmethod
    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        """Return the open file and its size."""

    def list_image_names(self) -> list[str]:
        """Return every image's name, sorted. A file with an image's extension counts even if it is damaged."""
        return self.list_images()[0]

    def list_images(self) -> tuple[list[str], dict[str, int]]:
        """Return the sorted image names, and the number of skipped files of each kind, such as JXL."""
        candidates, skipped_counts = self.list_candidates()
        names = []
        for name in drop_paired_raw_names(candidates):
            kind = get_unsupported_kind(name) if get_suffix(name) not in PILLOW_SUFFIXES else None
            if (get_suffix(name) in SUFFIXES and not kind) or name.endswith("/") or self.has_image_content(name):
                names.append(name)
            elif kind:
                skipped_counts[kind] += 1
        return sorted(names), dict(sorted(skipped_counts.items()))

    def list_candidates(self) -> tuple[list[str], Counter[str]]:
        """Return the files that may be images, and a new counter of those that the container format excludes."""
        return self.list_files(), Counter()

    def is_loose_file(self, name: str) -> bool:
        """Return whether `name` is a path from `root` on disk, and not an archive's member or an image in memory."""
        return False

    def read_label_columns(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Return the labels stored with the images, as columns with one value for each of `names`."""
        return {}

    def has_image_content(self, name: str) -> bool:
        """Return whether a file's content is an image, whatever its name."""
        try:
            if not self.has_file(name):  # reading a named pipe would block
                return False
            with self.open_file(name)[0] as stream:
                return is_image(stream)
        except (OSError, RuntimeError, zipfile.BadZipFile):
            return False

    def get_read_order(self, names: Sequence[str]) -> Sequence[int]:
        """Return the indices of `names` in the order in which the files are fastest to read."""
        return range(len(names))

    def preload_files(self, names: Sequence[str]) -> "ImageSource":
        """Return a source from which a worker thread can read `names`.

        A sequential source reads the files now, so call this from one thread, in `get_read_order`.
        """
        return self

    def read_file(self, name: str, max_bytes: int = MAX_BYTES) -> bytes:
        """Return a file's content. Raise `ImageDecodeError` if reading fails or it exceeds `max_bytes`."""
        try:
            stream, size = self.open_file(name)
            with stream:
                if size > max_bytes:
                    raise ValueError(f"larger than {max_bytes >> 20:,} MB")
                return stream.read()
        except Exception as error:  # each of zipfile's codecs raises different exception types
            raise ImageDecodeError(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from error

    def hash_file(self, name: str, data: bytes | None = None) -> Digest:
        """Return the digest of a file's content. Pass `data` if it has already been read."""
        return compute_digest(self.read_file(name) if data is None else data)


class DirectorySource(ImageSource):
    def __init__(self, root: str | Path) -> None:
        self.root = os.path.abspath(root)
        self._prefix = os.path.join(self.root, "")

    def _get_path(self, name: str) -> str:
        return name if os.path.isabs(name) else self._prefix + name

    def list_files(self) -> list[str]:
        return list(walk_files(self.root, strict=False))

    def has_file(self, name: str) -> bool:
        return os.path.isfile(self._get_path(name))

    def is_loose_file(self, name: str) -> bool:
        return True

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        path = self._get_path(name)
        return path, get_file_signature(path)

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        path = self._get_path(name)
        return io.FileIO(path), os.path.getsize(path)


class ZipSource(ImageSource):
    def __init__(self, path: str | Path) -> None:
        self.root = os.path.abspath(path)
        self._signature = get_file_signature(self.root)
        try:
            self._archive = zipfile.ZipFile(self.root)
        except zipfile.BadZipFile as error:
            raise UserError(f"{path} is not a valid zip file ({error}). Download or create it again.") from error
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._skipped_counts = Counter[str]()
        for member in self._archive.infolist():
            name = _decode_zip_name(member)
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            if (is_link or name in self._members) and get_suffix(name) in SUFFIXES and not is_hidden_member(name):
                self._skipped_counts[LINK if is_link else REPEATED_NAME] += 1
            if not member.is_dir() and not is_link:
                self._members[name] = member

    @classmethod
    def try_open(cls, path: str | Path) -> "ZipSource | None":
        return cls(path) if get_suffix(str(path)) == ".zip" and os.path.exists(path) else None

    def list_files(self) -> list[str]:
        return [name for name in self._members if not is_hidden_member(name)]

    def list_candidates(self) -> tuple[list[str], Counter[str]]:
        return self.list_files(), self._skipped_counts.copy()

    def has_file(self, name: str) -> bool:
        return name in self._members

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        return f"{self.root}\0{name}", self._signature

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        return self._archive.open(self._members[name]), self._members[name].file_size


def _decode_zip_name(member: zipfile.ZipInfo) -> str:
    """Return a member's name. Info-ZIP and macOS write UTF-8 without setting the flag, and zipfile reads cp437."""
    name = member.filename
    if not member.flag_bits & ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


class LargeFileSource(DirectorySource):
    """Files of any size, hashed without being held in memory."""

    def hash_file(self, name: str, data: bytes | None = None) -> Digest:
        with open(self._get_path(name), "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:DIGEST_BYTES]


def open_source(path: str | Path) -> ImageSource:
    """Return the `ImageSource` for a directory, a zip, a tar or a pattern of tars."""
    path = resolve_unicode_path(str(path))
    for kind in SOURCE_TYPES:
        if source := pkgutil.resolve_name(kind).try_open(path):
            return source
    if not os.path.exists(path):
        raise UserError(f"{path} does not exist. Expected a directory, zip or tar of images.")
    if archive := SKIPPED_ARCHIVE.search(path):
        raise UserError(
            f"{path} is a {archive.group()} archive, which is not supported. Unpack it, or repack it as .tar."
        )
    raise UserError(f"{path} is not a directory, zip or tar of images. Pass the directory that contains the images.")
