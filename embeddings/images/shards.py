"""WebDataset shards as an image source: tar files that are read sequentially, without extraction."""

import copy
import io
import os
import tarfile
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from embeddings.images import tar, webdataset
from embeddings.images.formats import SUFFIXES, get_suffix, get_unsupported_kind
from embeddings.images.source import LINK, MAX_BYTES, REPEATED_NAME, ImageSource, get_file_signature, is_hidden_member
from embeddings.runtime.errors import UserError

EXTRA_IMAGE = "extra image of a sample"  # a kind of skipped member, such as 0.seg.png beside 0.jpg
MAX_LABEL_BYTES = 16 << 20
# A tar is classified by its first files, up to these limits.
PEEK_FILES = 64
PEEK_BYTES = 32 << 20


class Member(NamedTuple):
    shard: str  # the tar's path
    offset: int  # of the data, in the uncompressed tar
    size: int
    name: str
    signature: str  # of the shard


class ShardListing(NamedTuple):
    members: list[Member]  # visible files, without sidecars
    extra_names: set[str]  # of the members that belong to a sample and are not its image
    label_members: dict[str, list[Member]]  # by sample key
    skipped_counts: Counter[str]


class ShardSource(ImageSource):
    """An image's name is its member's, or SHARD/MEMBER where another shard or `reserved_names` has that name too."""

    def __init__(
        self,
        root: str | Path,
        paths: Sequence[str],
        listings: dict[str, ShardListing] | None = None,
        reserved_names: Collection[str] = (),
    ) -> None:
        """`listings` is the `list_shard` result of each of `paths`, if the caller already has them."""
        self.root = os.path.abspath(root)
        self.paths = sorted(set(map(os.path.abspath, paths)))
        self._reserved_names = reserved_names
        self._known_listings = listings
        self._thread_state = threading.local()
        self._preloaded: dict[str, bytes] = {}

    @classmethod
    def try_open(cls, path: str | Path) -> "ShardSource | None":
        """Return the source for a tar of images or a pattern of them, or None for any other path."""
        paths = list(webdataset.expand_pattern(str(path))) if is_shard_path(path) else []
        return cls(path, paths) if any(map(is_image_shard, paths)) else None

    @cached_property
    def _listings(self) -> dict[str, ShardListing]:
        return self._known_listings or {path: list_shard(path) for path in self.paths}

    @cached_property
    def _members(self) -> dict[str, Member]:
        """All members by image name. Computed on first use, as it reads every shard."""
        members = [member for path in self.paths for member in self._listings[path].members]
        if not members:
            return {}
        counts = Counter(member.name for member in members)
        counts.update(self._reserved_names)
        common_directory = os.path.commonpath([os.path.dirname(path) for path in self.paths])
        prefixes = {path: Path(path).relative_to(common_directory).as_posix() for path in self.paths}
        return {
            entry.name if counts[entry.name] == 1 else f"{prefixes[entry.shard]}/{entry.name}": entry
            for entry in members
        }

    def list_candidates(self) -> tuple[list[str], Counter[str]]:
        names = [
            name for name, entry in self._members.items() if entry.name not in self._listings[entry.shard].extra_names
        ]
        return names, sum((self._listings[path].skipped_counts for path in self.paths), Counter[str]())

    def read_label_columns(self, names: Sequence[str]) -> dict[str, list[str]]:
        sidecars = []
        for index, name in enumerate(names):
            if member := self._members.get(name):
                key, _ = webdataset.split_sample_name(member.name)
                sidecars += [(sidecar, index) for sidecar in self._listings[member.shard].label_members.get(key, ())]
        columns = defaultdict[str, list[str]](lambda: [""] * len(names))
        for sidecar, index in sorted(sidecars):
            for column, label in self._read_labels(sidecar).items():
                columns[column][index] = label
        return dict(columns)

    def _read_labels(self, sidecar: Member) -> dict[str, str]:
        try:
            if sidecar.size > MAX_LABEL_BYTES:
                raise ValueError(f"it is larger than {MAX_LABEL_BYTES >> 20} MB")
            return webdataset.parse_labels(sidecar.name, self._read_member(sidecar))
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"Cannot read the labels in {sidecar.name} of {sidecar.shard} ({error}). "
                "Correct that file, or give a table of labels."
            ) from error

    def list_files(self) -> list[str]:
        return list(self._members)

    def has_file(self, name: str) -> bool:
        return name in self._members

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        if not self.has_file(name):
            raise FileNotFoundError(0, "it is in none of the shards")
        member = self._members[name]
        return f"{member.shard}\0{member.name}", member.signature

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        member = self._members[name]
        if member.size > MAX_BYTES:  # `read_file` rejects it by its size
            return io.BytesIO(), member.size
        return io.BytesIO(self._preloaded[name] if name in self._preloaded else self._read_member(member)), member.size

    def get_read_order(self, names: Sequence[str]) -> Sequence[int]:
        members = self._members
        return sorted(range(len(names)), key=lambda i: members.get(names[i], ()))

    def preload_files(self, names: Sequence[str]) -> "ShardSource":
        members = {name: self._members[name] for name in names}
        batch = copy.copy(self)
        batch._preloaded = {
            name: self._read_member(member) for name, member in members.items() if member.size <= MAX_BYTES
        }
        return batch

    def _read_member(self, member: Member) -> bytes:
        # One reader per thread: a shared one would seek backwards, which restarts decompression.
        if not hasattr(self._thread_state, "reader"):
            self._thread_state.reader = tar.TarReader()
        return self._thread_state.reader.read_range(member.shard, member.offset, member.size)


def is_shard_path(path: str | Path) -> bool:
    """Return whether a path names a tar, or is a pattern of tars."""
    return tar.is_tar(str(path).rstrip("}"))


def list_shard(path: str) -> ShardListing:
    members: dict[str, Member] = {}
    skipped_counts = Counter[str]()
    shard_signature = None
    for header, _ in tar.stream_members(path):
        if (
            shard_signature is None
        ):  # not before the loop, so that `stream_members` reports a file that cannot be opened
            shard_signature = get_file_signature(path)
        name = header.name.removeprefix("./")
        if is_hidden_member(name):
            continue
        if member := _resolve_member(
            header, Member(path, header.offset_data, header.size, name, shard_signature), members
        ):
            if name in members and get_suffix(name) in SUFFIXES:
                skipped_counts[REPEATED_NAME] += 1
            members[name] = member  # the last one counts, as when the tar is extracted
        elif (header.issym() or header.islnk()) and get_suffix(name) in SUFFIXES:
            skipped_counts[LINK] += 1
    return _group_samples(list(members.values()), skipped_counts)


def _resolve_member(header: tarfile.TarInfo, member: Member, earlier: dict[str, Member]) -> Member | None:
    """Return the member that holds a header's data, or None if it has none. tar stores hard-linked files once."""
    if header.isfile():
        return member
    target = earlier.get(header.linkname.removeprefix("./")) if header.islnk() else None
    return target._replace(name=member.name) if target else None


def _group_samples(members: list[Member], skipped_counts: Counter[str]) -> ShardListing:
    """Choose one image per sample key, and separate the sidecar files."""
    listing = ShardListing([], set(), {}, skipped_counts)
    samples: dict[str, list[str]] = {}
    for member in members:
        key, _ = webdataset.split_sample_name(member.name)
        if get_suffix(member.name) in webdataset.LABEL_SUFFIXES:
            listing.label_members.setdefault(key, []).append(member)
        elif get_suffix(member.name) not in webdataset.SIDECAR_SUFFIXES:
            listing.members.append(member)
            samples.setdefault(key, []).append(member.name)
    for names in samples.values():
        images = [name for name in names if get_suffix(name) in SUFFIXES]
        if images and len(names) > 1:
            primary_image = min(images, key=webdataset.rank_sample_image)
            listing.extra_names.update(
                name for name in names if name != primary_image and not get_unsupported_kind(name)
            )
            skipped_counts[EXTRA_IMAGE] += len(images) - 1
    return listing


def is_image_shard(path: str) -> bool:
    """Return whether a tar's first files are images, and not the npz files of Raven or PGM."""
    suffixes = []
    for header, _ in tar.stream_members(path):
        if header.isfile() and not is_hidden_member(header.name):
            suffixes.append(get_suffix(header.name))
        if len(suffixes) == PEEK_FILES or header.offset_data + header.size > PEEK_BYTES:
            break
    image_count = sum(suffix in SUFFIXES for suffix in suffixes)
    # Each image may have an npz sidecar, and a tar of npz files may contain an illustration.
    return 2 * image_count > suffixes.count(".npz")
