"""The directory layout of a photo data set: the table of each split, and the location of the images."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from embeddings.images.memory import MemorySource, is_path
from embeddings.images.source import ImageSource, is_hidden, open_source
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.data.base import SplitNotFoundError
from vasr.data.photos.names import IMAGE_DIRECTORIES
from vasr.data.photos.tables import is_table

VARIANTS = ("random", "difficult", "gold")
SPLITS = {"train": "train", "dev": "dev|val", "val": "dev|val", "test": "test"}
MAX_DEPTH = 3  # directory levels that are searched for tables, as in the authors' archive
METADATA_FILE = "dataset.json"  # says where the images are, in a data set that `vasr build` wrote


def matches_word(table: str, words: str) -> bool:
    """Return whether a word of a table's name starts with one of `words`, a regular expression."""
    return bool(re.search(f"(?<![a-z])({words})", PurePosixPath(table).stem.lower()))


def is_split(table: str) -> bool:
    return matches_word(table, "|".join(SPLITS.values()))


def list_tables(directory: Path) -> list[str]:
    """Return the tables under `directory`, searching breadth first until a level has a table named like a split."""
    tables: list[str] = []
    directories = [directory]
    for _ in range(MAX_DEPTH):
        readable = [parent for parent in directories if os.access(parent, os.R_OK | os.X_OK)]
        entries = [entry for parent in readable for entry in os.scandir(parent) if not is_hidden(entry.name)]
        tables += [Path(entry).relative_to(directory).as_posix() for entry in entries if is_table(entry.name)]
        if any(map(is_split, tables)):
            break
        plain = [entry for entry in entries if "." not in entry.name and entry.name.lower() not in IMAGE_DIRECTORIES]
        directories = [Path(entry) for entry in plain if os.path.isdir(entry)]
    return tables


def _get_variant(table: str) -> str | None:
    return next((variant for variant in VARIANTS if variant in table.lower()), None)


def choose_table(
    tables: list[str], split: str, requested_variant: str | None, selected_table: str | None, root: str
) -> str:
    """Return the table named `split`, else the only one of `requested_variant` whose name contains it.

    `selected_table` is the table that the user gave instead of its directory, `root`.
    """
    if requested_variant not in (None, *VARIANTS):
        raise UserError(f"--variant must be one of {', '.join(VARIANTS)} for photos, got {requested_variant!r}.")
    if split in tables:
        return split
    split = split.lower()
    pattern = SPLITS.get(split, re.escape(split))
    matches = [table for table in tables if matches_word(table, pattern)]
    if selected_table in matches:
        return selected_table
    variant = requested_variant or _get_variant(selected_table or "")  # the other splits match the selected table
    if variant:
        # A table that names no variant has difficult distractors, and serves as the train split of any variant.
        accepts_plain = variant == "difficult" or split == "train" or not requested_variant
        plain = [table for table in matches if accepts_plain and not _get_variant(table)]
        matches = [table for table in matches if variant in table.lower()] or plain
    exact = [table for table in matches if re.fullmatch(pattern, Path(table).stem.lower())]
    matches = exact or [table for table in matches if "unlabel" not in table.lower()] or matches
    # A workbook or a list of names beside a CSV file of the same split is ignored.
    matches = [table for table in matches if table.lower().endswith((".csv", ".tsv"))] or matches
    if not matches:
        kind = f"{variant} " if variant else ""
        raise SplitNotFoundError(f"{root} has no {kind}{split} table. It has: {format_truncated_list(tables, 12)}.")
    if len(matches) > 1:
        raise UserError(
            f"{root} has several {split} tables: {format_truncated_list(matches)}. Choose with --variant "
            f"({', '.join(VARIANTS)}), or give one table's path."
        )
    return matches[0]


def open_images(source: Any) -> ImageSource:
    """Open a directory, a zip or tar shards, a dict of images by name, or a list of images (named by path or index)."""
    if is_path(source):
        return open_source(Path(source).expanduser())
    if isinstance(source, Mapping):
        return MemorySource({str(name): image for name, image in source.items()})
    if isinstance(source, bytes) or not isinstance(source, Iterable) or getattr(source, "ndim", 4) in (2, 3):
        source = [source]  # one image
    return MemorySource(
        {os.fspath(image) if is_path(image) else str(index): image for index, image in enumerate(source)}
    )


def read_metadata(directory: Path) -> dict[str, Any] | None:
    """Return the `dataset.json` that `vasr build` wrote; None if it is missing or another tool wrote it."""
    try:
        metadata = json.loads((directory / METADATA_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    has_expected_keys = isinstance(metadata, dict) and {"format", "images", "distractors", "seed"} <= metadata.keys()
    return metadata if has_expected_keys and isinstance(metadata["images"], str) else None


def find_adjacent_images(directory: Path) -> ImageSource | None:
    """Return the images for the tables in `directory`: beside them, or above VASR's split directories."""
    if metadata := read_metadata(directory):
        declared_path = (directory / metadata["images"]).resolve()
        if declared_path.exists():
            return open_source(declared_path)
    nested = directory.name.lower().startswith(("split_", "gold_"))
    for parent in (directory, directory.parent, directory.parent.parent) if nested else (directory,):
        entries = {entry.name.lower(): entry for entry in parent.iterdir()} if parent.is_dir() else {}
        for name in (*IMAGE_DIRECTORIES, *(f"{name}.zip" for name in IMAGE_DIRECTORIES)):
            if name in entries:
                return open_source(entries[name])
    return None
