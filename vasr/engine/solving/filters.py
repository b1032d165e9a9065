"""The `where` filter: conditions on the columns of a gallery's table, and on the date on which a photo was taken."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np

from embeddings.images.dates import read_date_taken
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError, format_truncated_list
from embeddings.runtime.hashing import Digest
from embeddings.runtime.progress import create_progress_bar
from vasr.core.formulas import unescape_formula
from vasr.data.photos.cells import format_cell
from vasr.data.photos.columns import to_column_key, to_label_key
from vasr.data.photos.labels import Columns, LabelTable
from vasr.data.photos.lists import parse_list
from vasr.engine.solving import ranges

DATE_TAKEN = "date_taken"  # read from EXIF, unless the table has a column of this name
MAX_CACHED_DATES = 1_000_000

_dates_by_digest: dict[Digest, str] = {}  # a date depends only on the bytes, so it outlives a gallery's updates


class ColumnIndex:
    """One column, parsed once. A value is a cell, or an item of a cell that is a list."""

    def __init__(self, name: str, cells: Sequence[str]) -> None:
        self.name = name
        codes: dict[str, int] = {}
        self._cell_codes = np.array([codes.setdefault(cell, len(codes)) for cell in cells], int)
        self._distinct_cells = sorted(filter(None, codes))
        self._codes_by_value: dict[str, list[int]] = defaultdict(list)
        self._values_by_key: dict[str, set[str]] = defaultdict(set)
        for cell, code in codes.items():
            items = (cell.startswith("[") and parse_list(cell)) or ()
            # `pd.read_csv` keeps the formula escape of a table that we wrote.
            for value in {cell, unescape_formula(cell), *items}:
                self._codes_by_value[value].append(code)
                self._values_by_key[to_label_key(value)].add(value)

    @cached_property
    def _dates(self) -> dict[str, str]:
        return ranges.parse_dates(self._codes_by_value)

    @cached_property
    def _numbers(self) -> dict[str, float]:
        return ranges.parse_numbers(self._codes_by_value, self.name)

    @cached_property
    def _values_by_decimal(self) -> dict[Decimal | None, set[str]]:
        values = defaultdict(set)
        for value in self._codes_by_value:
            values[_parse_decimal(value)].add(value)
        return values

    def match_cells(self, conditions: Any) -> np.ndarray:
        """Return a mask of the cells that meet any of `conditions`: one label or range, or a collection of them."""
        conditions = list(_list_conditions(conditions))
        values = set().union(*map(self._select_values, conditions))
        if not values:
            expected = " or ".join(map(_format_condition, conditions))
            raise UserError(
                f"--where: no image has {self.name} {expected:.200}. "
                f"The column's values are {format_truncated_list(self._distinct_cells, 20)}."
            )
        return np.isin(self._cell_codes, [code for value in values for code in self._codes_by_value[value]])

    def _select_values(self, condition: Any) -> set[str]:
        # Text takes precedence: the codes "007" and "7" are different labels, and "<5 years" may be one.
        text = format_cell(condition)
        if values := self._values_by_key.get(to_label_key(text)):
            return values
        if (bounds := ranges.parse_bounds(condition)) is not None:
            return self._select_range(bounds)
        if self._dates and ranges.parse_period(text):
            return self._select_range({"min": text, "max": text})
        number = _parse_decimal(to_label_key(text))
        return set() if number is None else self._values_by_decimal.get(number, set())

    def _select_range(self, bounds: ranges.Bounds) -> set[str]:
        if self._dates:
            return ranges.select_dates(self._dates, bounds, self.name)
        if self._numbers:
            return ranges.select_numbers(self._numbers, bounds, self.name)
        raise UserError(
            f"--where: a range needs numbers, or dates such as 2024-05-31, and the column {self.name} has "
            f"{format_truncated_list(self._distinct_cells) or 'only blanks'}. List the labels instead."
        )


class FileFilter:
    """Filters one state of a gallery, which has a digest (None if unreadable) and a row of `table` for each file."""

    def __init__(
        self,
        source: ImageSource | None,
        files: Sequence[str],
        digests: Sequence[Digest | None],
        table: LabelTable | None,
    ) -> None:
        self._source, self._files, self._digests, self._table = source, files, digests, table
        self._indexes: dict[str, ColumnIndex] = {}

    @cached_property
    def columns(self) -> Columns:
        """The columns of the table, or else the labels stored in the gallery's shards."""
        if self._table:
            return self._table.columns
        return self._source.read_label_columns(self._files) if self._source else {}

    def match_files(self, where: Mapping[str, Any]) -> np.ndarray:
        """Return a mask of the readable files that meet every condition of `where`. Raise if there is none."""
        if not isinstance(where, Mapping):
            raise UserError(f'where must be a dict, such as {{"price": "10..50"}}; got {where!r:.80}.')
        mask = self._is_readable.copy()
        for name, conditions in where.items():
            key = to_column_key(str(name))
            if key not in self._indexes:
                self._indexes[key] = self._create_index(str(name))
            mask &= self._indexes[key].match_cells(conditions)
        if not mask.any():
            raise UserError(
                f"--where {', '.join(map(str, where))}: no image in the gallery has all of those labels. "
                "Remove a condition."
            )
        return mask

    @cached_property
    def _is_readable(self) -> np.ndarray:
        return np.fromiter((digest is not None for digest in self._digests), bool, len(self._digests))

    def _create_index(self, name: str) -> ColumnIndex:
        columns = {to_column_key(title): cells for title, cells in self.columns.items()}
        if to_column_key(name) in columns:
            return ColumnIndex(name, columns[to_column_key(name)])
        if to_column_key(name) == to_column_key(DATE_TAKEN):
            return ColumnIndex(name, self._read_dates())
        if not self._table and not columns:
            raise UserError(
                f"--where needs labels, and the gallery has none, so no column {name}. "
                f"Pass a table of labels as --gallery, or filter by {DATE_TAKEN}."
            )
        names = format_truncated_list([*self.columns, DATE_TAKEN], 20)
        raise UserError(f"--where: the gallery has no column {name}. It has {names}.")

    def _read_dates(self) -> list[str]:
        """Return each file's date taken, or "". Only the headers of files that were not seen before are read."""
        if len(_dates_by_digest) > MAX_CACHED_DATES + len(self._files):
            _dates_by_digest.clear()
        pairs = zip(self._digests, self._files, strict=True)
        missing = [(digest, name) for digest, name in pairs if digest and digest not in _dates_by_digest]
        if self._source:
            order = self._source.get_read_order([name for _, name in missing])
            for index in create_progress_bar("Reading dates", len(missing), "images", order):
                digest, name = missing[index]
                with suppress(OSError), self._source.open_file(name)[0] as stream:  # it may have been deleted
                    _dates_by_digest[digest] = read_date_taken(stream)
        dates = [_dates_by_digest.get(digest or b"", "") for digest in self._digests]
        if not any(dates):
            raise UserError(
                f"--where {DATE_TAKEN}: no image in the gallery has a date in its EXIF data. "
                f"Pass a table with a column {DATE_TAKEN} as --gallery."
            )
        return dates


def _list_conditions(conditions: Any) -> Iterable[Any]:
    if getattr(conditions, "ndim", None) == 0:  # a NumPy scalar, or an array or tensor of no dimensions
        return [np.asarray(conditions)[()]]
    is_collection = isinstance(conditions, Iterable) and not isinstance(conditions, str | Mapping)
    return conditions if is_collection else [conditions]


def _format_condition(condition: Any) -> str:
    bounds = ranges.parse_bounds(condition)
    return ranges.format_bounds(bounds) if bounds else format_cell(condition)


def _parse_decimal(text: str) -> Decimal | None:
    with suppress(InvalidOperation):
        number = Decimal(text)
        return None if number.is_nan() else number
    return None
