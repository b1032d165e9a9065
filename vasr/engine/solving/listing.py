"""The files that a gallery's source lists, and which of them a change on disk affects."""

import bisect
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from embeddings.images.formats import describe_unsupported, get_suffix
from embeddings.images.source import DirectorySource, ImageSource, is_hidden_member, walk_files
from embeddings.images.tar import is_tar
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.config import DataConfig
from vasr.data.photos.imported import ImportedEmbeddings, contains_embeddings, has_existing_images, import_embeddings
from vasr.data.photos.labels import LabelTable, read_label_table
from vasr.data.photos.layout import open_images
from vasr.data.photos.names import resolve_names
from vasr.data.photos.table_formats import TableFormatError
from vasr.data.photos.tables import is_table_source

log = logging.getLogger("vasr")


@dataclass(frozen=True)
class Listing:
    files: list[str]
    source: ImageSource | None  # None if there are only vectors
    table: LabelTable | None = None
    imported: ImportedEmbeddings | None = None
    skipped_counts: dict[str, int] = field(default_factory=dict)  # of unsupported files, by kind
    loose_files: list[str] | None = None  # of a directory, images or not, sorted; None until it is first updated

    @property
    def root(self) -> str:
        return self.source.root if self.source else ""

    def warn_of_skipped_files(self) -> None:
        if self.skipped_counts:
            log.warning(describe_unsupported(self.skipped_counts).strip())

    def resolve_imported_names(self) -> list[str]:
        """Return the name of each of `files` in the imported embeddings."""
        assert self.imported
        names = resolve_names(self.imported, self.files)
        if missing := [file for file, name in zip(self.files, names, strict=True) if not name]:
            raise UserError(
                f"{self.imported.root} has no vector for {format_truncated_list(missing)}. Add it, or move the file."
            )
        return list(filter(None, names))

    def list_spellings(self, path: str) -> set[str]:
        """Return the names under which the file at `path` may be listed."""
        names = {path, os.path.abspath(path)}
        if self.root:
            names |= {path.removeprefix(os.path.join(self.root, "")), os.path.relpath(path, self.root)}
        return {name.replace(os.sep, "/") for name in names}

    def find_names(self, paths: Collection[str]) -> set[str]:
        """Return those of `files` that are at one of `paths`, or below one."""
        spellings = set[str]().union(*map(self.list_spellings, paths))
        names = spellings.intersection(self.files)
        directories = {name for path in paths if names.isdisjoint(own := self.list_spellings(path)) for name in own}
        if directories:
            names.update(name for name in self.files if not directories.isdisjoint(_iter_parents(name)))
        return names

    def update_paths(self, paths: Collection[str]) -> "Listing | None":
        """Return the listing after changes to `paths`, reading only those; None if the source must be read again."""
        if self.imported or any(path == self.root or is_archive(path) for path in paths):
            return None
        if self.table or not isinstance(self.source, DirectorySource):
            return self
        loose_files = self.loose_files
        if loose_files is None:
            loose_files = sorted(filter(self.source.is_loose_file, self.source.list_files()))
        deleted, siblings, current = set[str](), set[str](), set[str]()
        for path in paths:
            name = os.path.relpath(path, self.root).replace(os.sep, "/")
            if not is_hidden_member(name):  # which includes a path outside the root
                deleted.update([name, *_select_prefix(loose_files, f"{name}/")])
                # Files of one stem can be one photo, as a RAW file and its JPEG are.
                siblings.update(_select_prefix(loose_files, f"{os.path.splitext(name)[0]}."))
                current.update(_list_path(path, name))
        if any(map(is_tar, deleted | current)):
            return None
        relisted = [name for name in current | (siblings - deleted) if not is_tar(name)]
        images = _DirectorySubset(self.root, relisted).list_image_names()
        outdated = deleted.union(relisted)
        return replace(
            self,
            files=sorted([name for name in self.files if name not in outdated] + images),
            loose_files=sorted([name for name in loose_files if name not in outdated] + relisted),
        )


class _DirectorySubset(DirectorySource):
    def __init__(self, root: str, names: list[str]) -> None:
        super().__init__(root)
        self._names = names

    def list_files(self) -> list[str]:
        return self._names


def is_archive(path: str) -> bool:
    return is_tar(path) or get_suffix(path) == ".zip"


def _iter_parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _select_prefix(sorted_names: list[str], prefix: str) -> list[str]:
    successor = prefix[:-1] + chr(ord(prefix[-1]) + 1)
    return sorted_names[bisect.bisect_left(sorted_names, prefix) : bisect.bisect_left(sorted_names, successor)]


def _list_path(path: str, name: str) -> list[str]:
    """Return the names of the files that are now at `path`, whose name is `name`, or below it."""
    if not os.path.isdir(path):
        return [name] if os.path.isfile(path) or os.path.islink(path) else []
    with suppress(OSError):  # it may be deleted during the walk, which is then reported as another change
        return [file for below in walk_files(path, strict=False) if not is_hidden_member(file := f"{name}/{below}")]
    return []


def read_listing(
    source: Any, config: DataConfig, allow_missing: bool = False, previous: LabelTable | None = None
) -> Listing:
    """List a gallery's `source`. `allow_missing` and `previous` are as for `read_label_table`."""
    is_embeddings = _is_embeddings_source(source, config)
    embeddings, images = (source, config.images) if is_embeddings else (config.embeddings, source)
    imported = None if embeddings is None else import_embeddings(embeddings)
    if imported and is_embeddings:
        return Listing(imported.list_files(), None if images is None else open_images(images), imported=imported)
    if not is_table_source(images):
        image_source = open_images(images)
        files, skipped_counts = image_source.list_images()
        return Listing(files, image_source, None, imported, skipped_counts)
    try:
        table = read_label_table(images, config.images, imported, allow_missing, previous)
    except TableFormatError as error:
        raise UserError(
            f"{error}\nA gallery of embeddings is a DataFrame or a Parquet file with a column named vector, or "
            "with columns numbered from 0."
        ) from error
    return Listing(table.names, None if table.source is imported else table.source, table, imported)


def _is_embeddings_source(source: Any, config: DataConfig) -> bool:
    """Return whether `source` is embeddings, and not images. A table that is both is resolved by `config`."""
    if not contains_embeddings(source) or (config.embeddings is not None and is_table_source(source)):
        return False
    if not has_existing_images(source, config.images):
        return True
    if not config.backbone:
        raise UserError(
            "gallery is ambiguous: the table has paths of existing images, and also columns of embeddings. To search "
            "with those vectors, pass the table as --embeddings too; to embed the images, pass --backbone."
        )
    return False
