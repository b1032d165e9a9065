"""A directory's images: its loose files, and the members of the tar shards in it."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from embeddings.images import tar
from embeddings.images.formats import SUFFIXES, get_suffix
from embeddings.images.shards import ShardSource, is_image_shard, list_shard
from embeddings.images.source import DirectorySource, ImageSource
from embeddings.runtime.errors import UserError

TAR_WITHOUT_IMAGES = "tar without images"  # a kind of skipped file


class DirectoryListing(NamedTuple):
    loose_names: list[str]
    shards: ShardSource
    tar_errors: dict[str, str]  # by "NAME/", as for a subdirectory that cannot be listed
    imageless_tar_count: int


class ShardedDirectorySource(DirectorySource):
    """A directory with loose files and tar shards. It is listed lazily, as a loose file can be opened without that."""

    _cached_listing: DirectoryListing | None = None

    @classmethod
    def try_open(cls, path: str | Path) -> "ShardedDirectorySource | None":
        return cls(path) if os.path.isdir(path) else None

    @property
    def _listing(self) -> DirectoryListing:
        return self._cached_listing or self._list_directory()

    def _list_directory(self) -> DirectoryListing:
        names = super().list_files()
        tar_paths = {name: self._get_path(name) for name in names if tar.is_tar(name)}
        has_loose_images = any(get_suffix(name) in SUFFIXES for name in names)
        listings, tar_errors = {}, {}
        for name, path in tar_paths.items():
            try:
                if is_image_shard(path):
                    listings[path] = list_shard(path)
            except UserError as error:
                if not has_loose_images:
                    raise
                tar_errors[f"{name}/"] = str(error)  # it may be an unrelated download, so the rest is still read
        shards = ShardSource(self.root, list(listings), listings, reserved_names=names)
        self._cached_listing = DirectoryListing(
            names, shards, tar_errors, len(tar_paths) - len(listings) - len(tar_errors)
        )
        return self._cached_listing

    def _is_member(self, name: str) -> bool:
        if not self._cached_listing and super().has_file(name):
            return False
        return self._listing.shards.has_file(name)

    def is_loose_file(self, name: str) -> bool:
        return not self._is_member(name)

    def list_files(self) -> list[str]:
        return self._listing.loose_names + self._listing.shards.list_files()

    def list_candidates(self) -> tuple[list[str], Counter[str]]:
        loose_names, shards, tar_errors, imageless_tar_count = self._listing
        member_names, skipped_counts = shards.list_candidates()
        names = [name for name in loose_names if not tar.is_tar(name)] + member_names + list(tar_errors)
        return names, skipped_counts + Counter({TAR_WITHOUT_IMAGES: imageless_tar_count})

    def read_label_columns(self, names: Sequence[str]) -> dict[str, list[str]]:
        return self._listing.shards.read_label_columns(names)

    def has_file(self, name: str) -> bool:
        return super().has_file(name) or self._is_member(name)

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        if name.endswith("/") and name in self._listing.tar_errors:
            raise OSError(0, self._listing.tar_errors[name])
        return (
            self._listing.shards.get_key_and_signature(name)
            if self._is_member(name)
            else super().get_key_and_signature(name)
        )

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        return self._listing.shards.open_file(name) if self._is_member(name) else super().open_file(name)

    def get_read_order(self, names: Sequence[str]) -> Sequence[int]:
        return self._listing.shards.get_read_order(names) if any(map(self._is_member, names)) else range(len(names))

    def preload_files(self, names: Sequence[str]) -> ImageSource:
        member_names = list(filter(self._is_member, names))
        if not member_names:
            return DirectorySource(self.root)
        batch = ShardedDirectorySource(self.root)
        batch._cached_listing = self._listing._replace(shards=self._listing.shards.preload_files(member_names))
        return batch
