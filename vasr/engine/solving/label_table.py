"""The columns of `label`'s table that are not predicted: paths, groups, and those of an input table."""

import logging
import os
from pathlib import Path
from typing import Any

from embeddings.images.memory import is_path
from embeddings.images.source import DirectorySource
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.data.photos.columns import to_column_key
from vasr.data.photos.labels import GROUP
from vasr.engine.solving.snapshot import GallerySnapshot

log = logging.getLogger("vasr")

MIN_GROUP_COUNT = 10  # fewer cannot be split 70 : 15 : 15, and are likely classes


def list_table_paths(gallery: GallerySnapshot, out: str | Path | None) -> tuple[list[str], list[str]]:
    """Return the paths of the gallery's files relative to the directory of `out`, as `build` expects, and any notes."""
    if not gallery.source or not gallery.source.root:  # a list of images, of which some may be paths
        return [_make_relative(name, out) if os.path.isfile(name) else name for name in gallery.files], []
    if not all(map(gallery.source.is_loose_file, gallery.files)):
        return gallery.files, [f"The images are in an archive. With this table, pass --images {gallery.source.root}."]
    return _join_paths(gallery.source.root, gallery.files, out), []


def _join_paths(root: str, names: list[str], out: str | Path | None) -> list[str]:
    directory = _make_relative(root, out)
    return [name if directory == "." or os.path.isabs(name) else f"{directory}/{name}" for name in names]


def _make_relative(path: str, out: str | Path | None) -> str:
    start = Path(out).absolute().parent.resolve() if out else Path.cwd()
    return Path(os.path.relpath(Path(path).resolve(), start)).as_posix()


def is_utf8(path: str) -> bool:
    return path == path.encode(errors="replace").decode()


def describe_non_utf8_paths(paths: list[str]) -> list[str]:
    """Return a note that lists the `paths` that are not UTF-8, if any. Raise if no valid path remains."""
    skipped = [repr(os.fsencode(path)) for path in paths if not is_utf8(path)]
    note = f"Skipped, as their paths are not UTF-8: {format_truncated_list(skipped)}. Rename them to label them."
    if skipped and len(skipped) == len(paths):
        raise UserError(f"No image is left to label. {note}")
    return [note] if skipped else []


def warn_of_non_utf8_paths(images: Any, out: str | Path | None) -> None:
    """Log the files of a directory that will be skipped, before any is embedded."""
    if is_path(images) and os.path.isdir(os.path.expanduser(images)):
        source = DirectorySource(os.path.expanduser(images))
        for note in describe_non_utf8_paths(_join_paths(source.root, source.list_image_names(), out)):
            log.warning(note)


def get_input_columns(gallery: GallerySnapshot, indices: list[int]) -> dict[str, list[str]]:
    """Return the columns of the gallery's table at `indices`, and a group column if it has no group or split."""
    columns = gallery.table.columns if gallery.table else {}
    columns = {name: [cells[index] for index in indices] for name, cells in columns.items()}
    if {GROUP, "split"}.isdisjoint(map(to_column_key, columns)):
        groups = _get_top_directories([gallery.files[index] for index in indices])
        if len(set(groups) - {""}) >= MIN_GROUP_COUNT:
            columns[GROUP] = groups
    return columns


def _get_top_directories(names: list[str]) -> list[str]:
    """Return each name's first directory below the common prefix, or "" if it has none."""
    directories = [name.split("/")[:-1] for name in names]
    first, last = min(directories), max(directories)
    depth = sum(first[:length] == last[:length] for length in range(1, len(first) + 1))
    return [parts[depth] if len(parts) > depth else "" for parts in directories]
