"""The images that `Gallery.add` and `Gallery.remove` lay over a source's listing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, NamedTuple

from embeddings.images.memory import is_path
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest
from vasr.core.config import DataConfig
from vasr.data.photos.labels import LabelTable
from vasr.data.photos.names import resolve_path
from vasr.data.photos.tables import is_table_source
from vasr.engine.solving.listing import Listing, is_archive, read_listing

ID_PREFIX = "image-"  # before the digest of an image that has no path, such as an upload


class Addition(NamedTuple):
    source: ImageSource
    name: str  # in `source`
    labels: dict[str, str] | None  # None unless it is a row of a table


class OverlaySource(ImageSource):
    """The files of `base`, and `additions`, which replace those of the same name."""

    def __init__(self, base: ImageSource, additions: Mapping[str, Addition]) -> None:
        self.root, self._base, self._additions = base.root, base, additions

    def _locate_file(self, name: str) -> tuple[ImageSource, str]:
        return self._additions[name][:2] if name in self._additions else (self._base, name)

    def list_files(self) -> list[str]:
        return list(dict.fromkeys([*self._base.list_files(), *self._additions]))

    def has_file(self, name: str) -> bool:
        source, name = self._locate_file(name)
        return source.has_file(name)

    def is_loose_file(self, name: str) -> bool:
        return (name not in self._additions and self._base.is_loose_file(name)) or os.path.isabs(name)

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        source, name = self._locate_file(name)
        return source.get_key_and_signature(name)

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        source, name = self._locate_file(name)
        return source.open_file(name)

    def read_label_columns(self, names: Sequence[str]) -> dict[str, list[str]]:
        base_names = [name for name in names if name not in self._additions]
        columns = self._base.read_label_columns(base_names)
        by_name = {column: dict(zip(base_names, cells, strict=True)) for column, cells in columns.items()}
        return {column: [cells.get(name, "") for name in names] for column, cells in by_name.items()}


def read_additions(images: Any, config: DataConfig, base: Listing) -> dict[str, Addition]:
    """Return `images`, which is one image or any source of a gallery, by their names in the gallery of `base`."""
    if (
        is_path(images)
        and resolve_path(images).is_file()
        and not is_archive(str(images))
        and not is_table_source(images)
    ):
        images = [images]
    listing = read_listing(images, config)
    if base.imported or listing.imported or not listing.source:
        raise UserError("add takes images, for a gallery of images. For embeddings, change their source, and refresh.")
    listing.warn_of_skipped_files()
    additions = {}
    for index, name in enumerate(listing.files):
        labels = {column: cells[index] for column, cells in listing.table.columns.items()} if listing.table else None
        is_named = isinstance(images, Mapping) or bool(listing.table and not listing.root)
        additions[name if is_named else _choose_name(listing.source, name, base)] = Addition(
            listing.source, name, labels
        )
    return additions


def _choose_name(source: ImageSource, name: str, base: Listing) -> str:
    """Return a file's path, from the root of `base` if it is below that; or an id for an image in memory."""
    path = os.path.join(source.root, name)
    if not source.root:
        if not source.has_file(name):
            raise UserError(f"Cannot add {name}: it is not a file. Check its name.")
        if not (path := source.get_key_and_signature(name)[0]):
            with source.open_file(name)[0] as stream:
                return ID_PREFIX + compute_digest(stream.read()).hex()
        if not base.root:
            return name
    return os.path.normpath(path).removeprefix(os.path.join(base.root, "")).replace(os.sep, "/")


def apply_edits(listing: Listing, additions: Mapping[str, Addition], removed_names: set[str]) -> Listing:
    """Return `listing` without `removed_names`, and with `additions`. One with labels replaces a table's row."""
    if not additions and not removed_names:
        return listing
    dropped = removed_names.union(name for name, addition in additions.items() if addition.labels is not None)
    indices = [index for index, name in enumerate(listing.files) if name not in dropped]
    files = [listing.files[index] for index in indices]
    listed_names = additions.keys() & files
    added_labels = {name: addition.labels or {} for name, addition in additions.items() if name not in listed_names}
    files += added_labels
    source = OverlaySource(listing.source, additions) if listing.source and additions else listing.source

    table, base_columns = None, listing.table.columns if listing.table else {}
    column_names = dict.fromkeys([*base_columns, *(column for labels in added_labels.values() for column in labels)])
    if listing.table or column_names:
        columns = {
            column: (
                [base_columns[column][index] for index in indices] if column in base_columns else [""] * len(indices)
            )
            + [labels.get(column, "") for labels in added_labels.values()]
            for column in column_names
        }
        table_source = source or listing.imported
        assert table_source
        table = LabelTable(listing.table.title if listing.table else listing.root, table_source, files, columns)
    return replace(listing, files=files, source=source, table=table)
