"""The published npz files of a directory or an archive, streamed. Nothing is ever extracted."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from embeddings.images import tar
from embeddings.images.decode import ImageDecodeError
from embeddings.images.formats import SUFFIXES
from embeddings.images.source import DirectorySource, ZipSource, get_file_signature, is_hidden, walk_files
from embeddings.runtime.errors import UserError

STORE_FILE = "panels.sqlite"
CONFIG_FILE = "generated.json"  # the `GenerateConfig` of a directory that `vasr generate` wrote
TAR_SUFFIXES = tar.SUFFIXES
MAX_BYTES = 32 << 20  # of a file, and of an array in it; the largest published array takes 3.3 MB
PEEK_MEMBERS = 48  # of a tar, to tell panels from a shard of photos
SPLIT_PATTERN = "(?P<split>train|val|test)"
NAME_PATTERNS = {
    "raven": re.compile(r"RAVEN_\d+_(?P<split>train|val|test|same|different|only)\.(?:npz|xml)", re.IGNORECASE),
    "pgm": re.compile(rf"PGM_(?P<regime>.+)_{SPLIT_PATTERN}_\d+\.npz", re.IGNORECASE),
    "vap": re.compile(rf"analogy_(?P<regime>.+)_{SPLIT_PATTERN}_(?P<kind>lbc|normal)_\d+\.npz", re.IGNORECASE),
}


class ParsedName(NamedTuple):
    """The fields of a published file's name."""

    family: str
    regime: str
    split: str
    configuration: str


class PublishedFile(NamedTuple):
    name: str
    signature: str
    parsed_name: ParsedName
    read: Callable[[], bytes]  # for a tar member, valid only until the iterator advances


def parse_file_name(name: str, directory_name: str = "") -> ParsedName | None:
    """Parse `name`, a path relative to the directory `directory_name`. Return None if it matches no pattern."""
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    if not parts or any(map(is_hidden, parts)):
        return None
    for family, pattern in NAME_PATTERNS.items():
        if match := pattern.fullmatch(parts[-1]):
            groups = {key: value.lower() for key, value in match.groupdict().items()}
            if family == "raven":
                return ParsedName(
                    family, "/".join(parts[:-2]), groups["split"], configuration=[directory_name, *parts][-2]
                )
            # The paper uses VAP's `lbc` files, so they get the plain names.
            suffix = "_normal" if groups.get("kind") == "normal" else ""
            return ParsedName(family, groups["regime"], groups["split"] + suffix, configuration="")
    return None


def is_xml(name: str) -> bool:
    return name.lower().endswith(".xml")


def get_xml_name(name: str) -> str:
    """Return the name under which a problem's symbols are stored."""
    return re.sub(r"\.(npz|xml)$", "", name, flags=re.IGNORECASE) + ".xml"


def contains_panels(path: Path) -> bool:
    if path.is_file() and tar.is_tar(path):
        return not _is_photo_shard(path)
    if path.is_file():
        return path.suffix.lower() == ".zip" and any(map(parse_file_name, ZipSource(path).list_files()))
    return any(name.lower().endswith(".npz") and parse_file_name(name) for name in walk_files(path, strict=False))


def _is_photo_shard(path: Path) -> bool:
    """Return whether a tar starts with images and no npz file. Reading all of one can take an hour."""
    suffixes: set[str] = set()
    with suppress(UserError):  # damage is reported when the whole archive is read
        names = (header.name for header, _ in tar.stream_members(str(path)) if header.isfile())
        suffixes.update(PurePosixPath(name).suffix.lower() for name in islice(names, PEEK_MEMBERS))
    return ".npz" not in suffixes and not suffixes.isdisjoint(SUFFIXES)


def iterate_files(path: Path) -> Iterator[PublishedFile]:
    """Yield the npz and XML files of a directory or an archive."""
    if path.is_file() and tar.is_tar(path):
        yield from _iterate_tar_files(path)
        return
    source = DirectorySource(path) if path.is_dir() else ZipSource(path)
    directory_name = path.resolve().stem
    for name in walk_files(path) if path.is_dir() else source.list_files():
        if parsed_name := parse_file_name(name, directory_name):
            signature = source.get_key_and_signature(name)[1] if source.has_file(name) else ""
            yield PublishedFile(name, signature, parsed_name, partial(source.read_file, name, MAX_BYTES))


def iterate_npz_files(path: Path) -> Iterator[PublishedFile]:
    return (file for file in iterate_files(path) if not is_xml(file.name))


def _iterate_tar_files(path: Path) -> Iterator[PublishedFile]:
    def read_limited(size: int, read: Callable[[], bytes]) -> bytes:
        if size > MAX_BYTES:
            raise ImageDecodeError(f"it is larger than {MAX_BYTES >> 20} MB")
        return read()

    archive_signature = get_file_signature(str(path))
    for header, read in tar.stream_members(str(path)):
        parsed_name = parse_file_name(header.name)
        if parsed_name and header.isfile():
            name = str(PurePosixPath(header.name))
            yield PublishedFile(name, archive_signature, parsed_name, partial(read_limited, header.size, read))
