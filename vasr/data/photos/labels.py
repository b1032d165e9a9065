"""Labelled images, from a table, a DataFrame, or directories named by label."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embeddings.images.memory import MemorySource, is_path
from embeddings.images.shards import is_shard_path
from embeddings.images.source import DirectorySource, ImageSource
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.data.photos.cells import is_frame
from vasr.data.photos.columns import PATH_COLUMN_KEYS, PATH_COLUMNS, to_column_key, to_label_key
from vasr.data.photos.layout import find_adjacent_images, open_images
from vasr.data.photos.names import clean_name, resolve_names, resolve_path, to_name_key
from vasr.data.photos.tables import Table, is_table_source, read_table

if TYPE_CHECKING:
    from vasr.core.problems import LabelCodes

SPLITS = {"train": 0, "training": 0, "dev": 1, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
# Includes the error values that a spreadsheet exports to CSV, which are blank when its workbook is read.
BLANKS = ("", "n/a", "nan", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# The columns of `vasr label` that are not labels.
LABELLED_BY, CONFIDENCE = "labelled_by", "{}_confidence"
GROUP = "group"  # images of one group, such as crops of one photo, stay in one split
BUILT_LABELS = "image-labels.csv"  # the labels that `vasr build` writes beside its analogies

Columns = dict[str, list[str]]  # attribute -> each image's label


class LabelTable(NamedTuple):
    title: str  # for messages
    source: ImageSource
    names: list[str]
    columns: Columns


@dataclass(frozen=True)
class Labels:
    title: str  # for messages
    source: ImageSource
    names: list[str]
    attributes: list[str]
    codes: np.ndarray  # [images, attributes], an integer code for each label; -1 where there is none
    splits: np.ndarray | None  # [images], 0 to 2 for train, dev and test, where the table has a `split` column
    label_names: list[list[str]]  # for each attribute, the label of each code
    model_labelled: bool
    groups: np.ndarray | None = None  # [images], an integer code for each group; -1 where there is none


def load_table_content(source: Any) -> tuple[Any, str]:
    """Return a file's bytes or a DataFrame, as `read_table` takes them, and its name for messages."""
    if is_frame(source):
        return source, "the DataFrame"
    if not is_path(source):
        raise UserError(f"labels must be a path or a DataFrame, got {type(source).__name__}.")
    if not resolve_path(source).is_file():
        raise UserError(
            f"{source} does not exist. Give a table of labels, or a directory of subdirectories named by label."
        )
    return resolve_path(source).read_bytes(), str(source)


def list_image_sources(source: Any, images: Any) -> list[ImageSource]:
    """Return where to look for the images of the table `source`: in `images`, or else beside the table."""
    if images is not None:
        return [open_images(images)]
    directory = resolve_path(source).parent.resolve() if is_path(source) else Path.cwd()
    return [
        image_source for image_source in (find_adjacent_images(directory), DirectorySource(directory)) if image_source
    ]


def read_label_table(
    source: Any,
    images: Any,
    embeddings: ImageSource | None = None,
    allow_missing: bool = False,
    previous: LabelTable | None = None,
) -> LabelTable:
    """Return the images and the other columns of a table. If the images are absent, `embeddings` may replace them.

    Args:
        allow_missing: whether a name that matches no file is returned as it is written, instead of raising.
        previous: an earlier version of the table, whose names need not be looked up in the same directory again.
    """
    memory_images: dict[str, Any] = {}
    content, title = load_table_content(source)
    table, raw_names, columns = _read_columns(content, title, memory_images)
    image_sources = list_image_sources(source, images)
    if memory_images:
        raw_names, memory_source = _resolve_memory_images(raw_names, columns, memory_images)
        image_sources = [memory_source]
    attempts = []
    for image_source in filter(None, [*image_sources, embeddings]):
        is_same_directory = previous and image_source.root and image_source.root == previous.source.root
        resolved: dict[str, str | None] = (
            {name: name for name in previous.names} if previous and is_same_directory else {}
        )
        new_names = [name for name in raw_names if name not in resolved]
        resolved.update(zip(new_names, resolve_names(image_source, new_names), strict=True))
        attempts.append((image_source, [resolved[name] for name in raw_names]))
        if all(attempts[-1][1]):
            break
    image_source, names = min(attempts, key=lambda attempt: attempt[1].count(None))
    if allow_missing:
        names = [name or raw_name or None for name, raw_name in zip(names, raw_names, strict=True)]
    if None in names:
        row = names.index(None)
        if not raw_names[row]:
            raise table.make_error(row, "the image's path is empty. Fill it in, or delete the row.")
        location = image_source.root or "the images that were given"
        raise table.make_error(row, f"{raw_names[row]!r} is not in {location}. Correct it, or give --images.")
    return LabelTable(title, image_source, list(filter(None, names)), columns)


def _resolve_memory_images(
    paths: list[str], columns: Columns, memory_images: dict[str, Any]
) -> tuple[list[str], ImageSource]:
    """Return the names and the source of a table's in-memory images, and remove their column from `columns`.

    A column of paths beside the images names them, if each of its names stands for one image.
    """
    keys = paths
    if not any(path in memory_images for path in paths):
        image_column = next(
            (name for name, cells in columns.items() if any(cell in memory_images for cell in cells)), None
        )
        keys = columns.pop(image_column) if image_column else paths
    keys = [key or path for key, path in zip(keys, paths, strict=True)]
    is_unambiguous = all(paths) and len(set(zip(paths, keys, strict=True))) == len(set(paths))
    names = paths if is_unambiguous else keys
    return names, MemorySource({name: memory_images.get(key, key) for name, key in zip(names, keys, strict=True)})


def read_labels(source: Any, images: Any, requested_attributes: list[str], group_by: str | None = None) -> Labels:
    """Return the labels of `requested_attributes` (all if it is empty), and the groups of the column `group_by`."""
    path = resolve_path(source) if is_path(source) else None
    if path and (path.exists() or is_shard_path(path)) and not is_table_source(path):
        title, image_source, names, columns = _read_directory_labels(path)
    else:
        title, image_source, names, columns = read_label_table(source, images)
    for name in names:
        if name != name.encode(errors="replace").decode():
            raise UserError(f"The name {os.fsencode(name)!r} is not UTF-8, so no table can hold it. Rename the file.")

    groups = _extract_groups(columns, group_by, requested_attributes, title)
    model_labelled = _drop_model_columns(columns)
    splits = _extract_splits(columns, title)
    if not columns:
        raise UserError(f"{title} has no column of labels. Add at least one.")
    by_key = {to_column_key(attribute): attribute for attribute in columns}
    if unknown := [attribute for attribute in requested_attributes if to_column_key(attribute) not in by_key]:
        raise UserError(
            f"{title} has no labels named {format_truncated_list(unknown)}. "
            f"It has {format_truncated_list(list(columns), 20)}."
        )
    # Sorted, so that the result does not depend on the order of the columns.
    attributes = [by_key[key] for key in sorted(set(map(to_column_key, requested_attributes)) or by_key)]
    label_names, codes = zip(*(_encode_labels(columns[attribute]) for attribute in attributes), strict=True)
    stacked = np.stack(codes, axis=1)
    return Labels(title, image_source, names, attributes, stacked, splits, list(label_names), model_labelled, groups)


def read_label_codes(names: Sequence[str], content: Any, title: str) -> "LabelCodes":
    """Return the label codes of the images `names`. `content` and `title` are as `load_table_content` returns them."""
    from vasr.core.problems import LabelCodes

    _, raw_names, columns = _read_columns(content, title, {})
    _extract_groups(columns, None, [], title)
    _drop_model_columns(columns)
    columns = {name: labels for name, labels in columns.items() if to_column_key(name) != "split"}
    rows = {to_name_key(name): row for row, name in enumerate(raw_names)} | {
        name: row for row, name in enumerate(raw_names)
    }
    row_indices = np.array([rows.get(name, rows.get(to_name_key(name), -1)) for name in names])
    if not columns or (row_indices < 0).all():
        raise UserError(
            f"{title} has no labels for {format_truncated_list(names)}. Name the images as the analogies do."
        )
    codes = np.stack([_encode_labels(labels)[1] for labels in columns.values()], axis=1)
    return LabelCodes(list(columns), np.where(row_indices[:, None] >= 0, codes[row_indices], -1))


def _drop_model_columns(columns: Columns) -> bool:
    """Remove the confidence and `LABELLED_BY` columns, and return whether the table is model-labelled."""
    keys = set(map(to_column_key, columns))
    suffix = to_column_key(CONFIDENCE)
    by_model = to_column_key(LABELLED_BY) in keys
    for name in list(columns):
        key = to_column_key(name)
        if key.endswith(suffix) and (by_model or key.removesuffix(suffix) in keys):
            del columns[name]
    for name in [name for name in columns if to_column_key(name) == to_column_key(LABELLED_BY)]:
        return any(to_label_key(cell).startswith("model") for cell in columns.pop(name))
    return False


def _extract_groups(columns: Columns, group_by: str | None, attributes: list[str], title: str) -> np.ndarray | None:
    """Return the groups of the column `group_by`, or by default of the `GROUP` column that `vasr label` writes.

    Those columns are removed from `columns`, unless they are among the requested `attributes`.
    """
    names = {to_column_key(name): name for name in columns}
    label_keys = set(map(to_column_key, attributes))
    default_key = GROUP if {GROUP, to_column_key(LABELLED_BY)} <= names.keys() - label_keys else None
    key = default_key if group_by is None else to_column_key(group_by)
    if key is None:
        return None
    if key not in names:
        raise UserError(
            f"--group-by {group_by!r} is not a column of {title}. It has {format_truncated_list(list(columns), 20)}."
        )
    groups = _encode_labels(columns[names[key]])[1]
    for removed_key in {key, default_key or key} - label_keys:
        del columns[names[removed_key]]
    return groups


def _extract_splits(columns: Columns, title: str) -> np.ndarray | None:
    """Remove a column `split` of train, dev and test from the labels, and return it."""
    name = next((name for name in columns if to_column_key(name) == "split"), None)
    values = set(map(to_label_key, columns[name])) if name else set()
    if name is None or values.isdisjoint(SPLITS):
        return None
    if unknown := sorted(values - SPLITS.keys()):  # read as a label, the column would put test images in train
        raise UserError(
            f"The split column of {title} has the values {format_truncated_list(list(map(repr, unknown)))}; "
            "expected train, dev or test in every row. Correct those rows, or delete the column."
        )
    splits = np.array([SPLITS[to_label_key(value)] for value in columns.pop(name)])
    if len(np.unique(splits)) < 3:
        raise UserError(f"The split column of {title} lacks train, dev or test. Complete it, or delete the column.")
    return splits


def _encode_labels(labels: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct labels, and each image's index into them, or -1 for a blank."""
    keys = {label: to_label_key(label) for label in set(labels)}
    codes = {key: index for index, key in enumerate(sorted(set(keys.values()) - set(BLANKS)))}
    return list(codes), np.array([codes.get(keys[label], -1) for label in labels])


def _read_directory_labels(root: Path) -> LabelTable:
    image_source = open_images(root)
    names = image_source.list_image_names()
    if columns := image_source.read_label_columns(names):
        return LabelTable(str(root), image_source, names, columns)
    directories = [name.split("/")[:-1] for name in names]
    depth = max(map(len, directories), default=0)
    levels = [[path[level] if level < len(path) else "" for path in directories] for level in range(depth)]
    varied = [labels for labels in levels if len(set(labels) - {""}) > 1]
    if not varied:
        raise UserError(f"{root} has no images in directories named by label, such as sketch/dog/1.jpg.")
    return LabelTable(
        str(root), image_source, names, {f"folder{index}": labels for index, labels in enumerate(varied, 1)}
    )


def _read_columns(content: Any, title: str, memory_images: dict[str, Any]) -> tuple[Table, list[str], Columns]:
    """Return the table, its images' names as they are written, and its other columns."""

    def is_header(keys: set[str]) -> bool:
        return not keys.isdisjoint(PATH_COLUMN_KEYS)

    table = read_table(content, title, is_header, "a column named path (or image, or file)", memory_images)
    path_column = table.find_column(*PATH_COLUMNS) or ""
    raw_names = [clean_name(name) for name in table.get_column(path_column)]
    attributes = [name for name in table.header if name and to_column_key(name) != to_column_key(path_column)]
    return table, raw_names, {name: table.get_column(name) for name in attributes}
