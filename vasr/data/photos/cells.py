"""Conversion of DataFrames and typed values to text cells, the same for every dtype backend."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from numbers import Number
from typing import Any

import numpy as np
from PIL.Image import Image

from embeddings.images.memory import to_bytes
from embeddings.runtime.hashing import compute_digest
from vasr.data.photos.columns import IMAGE_COLUMN_KEYS, PATH_COLUMN_KEYS, VECTOR_COLUMN_KEYS, to_column_key

MIN_PREFIXED_COLUMN_COUNT = 8  # dim_0, dim_1, … are a vector; price_1 and price_2 are not


def is_frame(value: Any) -> bool:
    """Return whether `value` is a DataFrame. It cannot be one unless pandas is already imported."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_list(value: Any) -> bool:
    """Return whether `value` is a list, a tuple, or a one-dimensional array or tensor."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, `pd.NA` or `pd.NaT`."""
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def format_cell(value: Any) -> str:
    """Return the text of a cell. A list becomes a JSON list of strings, and a dict a JSON object."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if is_list(value):
        return json.dumps(list(map(format_cell, value)), ensure_ascii=False)
    if isinstance(value, Mapping):
        return json.dumps({str(key): item for key, item in value.items()}, ensure_ascii=False, default=format_cell)
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    return str(value)


def move_index_to_columns(frame: Any) -> Any:
    """Return `frame` with its named index levels as columns, unless a column has that name already."""
    keys = {to_column_key(str(name)) for name in frame.columns}
    levels = [name for name in frame.index.names if name is not None and to_column_key(str(name)) not in keys]
    return frame.reset_index(levels) if levels else frame


def find_vector_columns(frame: Any) -> list[Any]:
    """Return the columns whose names declare embeddings: `vector`, `embedding`, or numbered ones such as 0, 1, 2."""
    from pandas.api.types import is_float_dtype, is_numeric_dtype

    named, numbered = [], defaultdict(list)
    for name, column in frame.items():
        if to_column_key(str(name)) in VECTOR_COLUMN_KEYS:
            first = next((value for value in column if not is_missing(value)), None)
            if is_list(first) and all(isinstance(item, Number) for item in np.asarray(first).tolist()):
                named.append(name)
        elif (match := re.fullmatch(r"(\D*)(\d+)", str(name))) and (
            is_float_dtype(column) if match[1] else is_numeric_dtype(column)
        ):
            numbered[match[1]].append((int(match[2]), name))
    for prefix, columns in numbered.items():
        if len(columns) >= (MIN_PREFIXED_COLUMN_COUNT if prefix else 2) and min(n for n, _ in columns) <= 1:
            named += [name for _, name in columns]
    return named


def iterate_frame_rows(frame: Any, memory_images: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the header and then each row as text, without the embedding columns.

    An in-memory image in an image column is added to `memory_images`, and its cell is its key there. Other
    columns of in-memory images, such as masks, are omitted.
    """
    frame = move_index_to_columns(frame.drop(columns=find_vector_columns(frame)))
    has_path_column = any(to_column_key(str(name)) in PATH_COLUMN_KEYS for name in frame.columns)
    if not has_path_column and frame.index.inferred_type == "string":
        frame = frame.reset_index(names="path")
    columns = [
        (str(name), column)
        for name, column in frame.items()
        if to_column_key(str(name)) in IMAGE_COLUMN_KEYS or column.dtype.kind != "O" or not any(map(_is_image, column))
    ]
    yield [name for name, _ in columns]
    yield from map(list, zip(*(_format_column(column, memory_images) for _, column in columns), strict=True))


def _is_image(value: Any) -> bool:
    if isinstance(value, Mapping):  # as Hugging Face's data sets hold an image
        return "bytes" in value and value.keys() <= {"bytes", "path"}
    return isinstance(value, bytes | Image) or getattr(value, "ndim", 0) > 1


def _format_column(column: Any, memory_images: dict[str, Any]) -> list[str]:
    def register_image(value: Any) -> Any:
        if not _is_image(value):
            return value
        if isinstance(value, Mapping) and not value["bytes"]:
            return value.get("path")
        memory_images[key := f"image-{compute_digest(to_bytes(value)).hex()}"] = value
        return key

    if column.dtype.kind == "f":
        values = column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype), na_value=np.nan)
        cells = list(map(format_cell, values))
        # With the NumPy backend, one blank turns a column of integers into floats.
        is_integer = "" in cells and all(cell.endswith(".0") for cell in cells if cell)
        return [cell.removesuffix(".0") for cell in cells] if is_integer else cells
    return [
        format_cell(list(map(register_image, value)) if is_list(value) else register_image(value)) for value in column
    ]
