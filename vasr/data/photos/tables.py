"""The reader of all tables: DataFrames, Parquet files, workbooks and delimited text.

It accepts any common separator, headers in any case and spacing, title rows above the header, and empty rows.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any

from embeddings.images.formats import SUFFIXES as IMAGE_SUFFIXES
from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.formulas import unescape_formula
from vasr.data.photos.cells import is_frame, iterate_frame_rows
from vasr.data.photos.columns import IMAGE_COLUMN_KEYS, to_column_key, to_label_key
from vasr.data.photos.names import resolve_path
from vasr.data.photos.table_formats import (
    PARQUET_SIGNATURE,
    SPREADSHEET_SIGNATURES,
    TableFormatError,
    convert_sheets_to_csv,
    decode_text,
    read_parquet,
)

# ".txt" is Excel's "Unicode text".
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".txt")
NON_TABLE_SUFFIXES = frozenset((".zip", ".tar", ".tgz", ".tbz2", ".txz", ".npz", ".sqlite", *IMAGE_SUFFIXES))
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # for a table of one column, whose cells may hold any of `SEPARATORS` unquoted
TITLE_ROWS = 50  # the header is looked for among this many rows
FOOTER_CELLS = ("total", "totals", "grand total", "```")

HeaderPredicate = Callable[[set[str]], bool]  # of a row's `to_column_key`s
NumberedRows = Iterator[tuple[int, list[str]]]


@dataclass
class Table:
    name: str  # for messages
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row starts in the file
    separator: str = ""  # of delimited text

    def find_column(self, *names: str) -> str | None:
        """Return the first of these columns that the table has."""
        keys = {to_column_key(cell) for cell in self.header}
        return next((name for name in names if to_column_key(name) in keys), None)

    def get_column(self, name: str) -> list[str]:
        indices = [i for i, cell in enumerate(self.header) if to_column_key(cell) == to_column_key(name)]
        if len(indices) > 1:
            raise UserError(f"{self.name} has {len(indices)} columns named {name}. Keep one.")
        return [row[indices[0]].strip() for row in self.rows]

    def group_rows(self, column: str) -> dict[str, "Table"]:
        """Return one table for each `to_label_key` in `column`. Rows keep their line numbers."""
        groups: dict[str, Table] = defaultdict(lambda: Table(self.name, self.header, [], []))
        for key, row, line in zip(map(to_label_key, self.get_column(column)), self.rows, self.lines, strict=True):
            groups[key].rows.append(row)
            groups[key].lines.append(line)
        return dict(groups)

    def make_error(self, row: int, message: str) -> UserError:
        return UserError(f"{self.name}, row {self.lines[row]}: {message}")


def is_table(name: str) -> bool:
    """Return whether a file in a directory or an archive is named like a table."""
    # Excel keeps a "~$" file beside an open workbook.
    return name.lower().endswith(TABLE_SUFFIXES) and not PurePosixPath(name).name.startswith("~$")


def is_table_source(source: Any) -> bool:
    """Return whether an argument is a table: a DataFrame, or a file that is no archive, array or image."""
    if not is_path(source):
        return is_frame(source)
    path = resolve_path(source)
    return path.is_file() and (is_table(path.name) or NON_TABLE_SUFFIXES.isdisjoint(map(str.lower, path.suffixes)))


def read_table(
    content: Any,
    name: str,
    is_header: HeaderPredicate,
    header_description: str,
    memory_images: dict[str, Any],
    allow_empty: bool = False,
) -> Table:
    """Return the table whose header is the first row that satisfies `is_header`.

    Args:
        content: a file's bytes, or a DataFrame.
        name: of the table, for messages.
        header_description: a description of `is_header`, for messages.
        memory_images: receives the table's in-memory images, by the keys that replace them in its cells.
        allow_empty: whether a header without rows is valid.
    """
    table = _find_table(content, name, is_header, header_description, memory_images)
    if not table.rows and not allow_empty:
        raise UserError(f"{name} has a header and no rows.")
    return table


def _find_table(
    content: Any, name: str, is_header: HeaderPredicate, header_description: str, memory_images: dict[str, Any]
) -> Table:
    if isinstance(content, bytes) and content.startswith(PARQUET_SIGNATURE):
        content = read_parquet(io.BytesIO(content), name)
    if is_frame(content):
        rows = enumerate(iterate_frame_rows(content, memory_images), 1)
        _, header = next(rows)
        if not is_header(set(map(to_column_key, header))):
            raise TableFormatError(
                f"{name} needs {header_description}. Its columns are: {format_truncated_list(header, 20) or 'none'}."
            )
        return _collect_rows(name, header, rows)
    is_workbook = content.startswith(SPREADSHEET_SIGNATURES)
    texts = convert_sheets_to_csv(content, name) if is_workbook else [decode_text(content, name)]
    # A title such as "Photo" is also a valid header of one column, so wider headers take precedence.
    for min_width in (2, 1):
        tables = [table for text in texts if (table := _parse_text(text, name, is_header, min_width))]
        if len(tables) > 1:
            raise UserError(
                f"{name} has {len(tables)} sheets with {header_description}. Save one of them as a separate file."
            )
        if tables:
            return tables[0]
    first = "".join(texts).lstrip()[:100].splitlines()[:1]
    raise TableFormatError(
        f"{name} has no header row with {header_description}. "
        f"It starts with: {format_truncated_list(first) or 'nothing'}"
    )


def _split_rows(text: str, separator: str, name: str) -> NumberedRows:
    """Yield each row with the line on which it starts, with the formula escape undone."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield line, [unescape_formula(cell) if cell[:1] == "'" else cell for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, row {line}: {error}. Look for a quote that is never closed.") from error


def _parse_text(text: str, name: str, is_header: HeaderPredicate, min_width: int) -> Table | None:
    """Return the table under the first separator that gives a header of `min_width` names, or None if none does."""
    for separator in chain(SEPARATORS, NO_SEPARATOR):
        rows = _split_rows(text, separator, name)
        for _, row in islice(rows, TITLE_ROWS):
            keys = set(map(to_column_key, row)) - {""}
            if len(keys) >= min_width and is_header(keys) and (len(row) > 1 or separator == NO_SEPARATOR):
                return replace(_collect_rows(name, row, rows), separator=separator)
    return None


def _collect_rows(name: str, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> Table:
    table = Table(name, [cell.strip() for cell in header], [], [])
    width = max(i for i, cell in enumerate(table.header) if cell) + 1
    for line, row in rows:
        if row and (row[0].strip() or "".join(row).strip()) and row != header:
            table.rows.append(row if len(row) == width else _pad_row(row, width, f"{name}, row {line}"))
            table.lines.append(line)
    if table.rows and _is_footer(table.header, table.rows[-1]):
        del table.rows[-1], table.lines[-1]
    return table


def _is_footer(header: list[str], row: list[str]) -> bool:
    """Return whether a last row is a spreadsheet's totals or the end of a Markdown code block, and names no image."""
    image_cells = [
        cell for name, cell in zip(header[1:], row[1:], strict=False) if to_column_key(name) in IMAGE_COLUMN_KEYS
    ]
    return row[0].strip().casefold() in FOOTER_CELLS and not "".join(image_cells).strip()


def _pad_row(row: list[str], width: int, location: str) -> list[str]:
    if "".join(row[width:]).strip():
        raise UserError(
            f"{location}: {len(row)} cells under {width} headers. Put quotes around a cell that holds a separator."
        )
    return (row + [""] * width)[:width]
