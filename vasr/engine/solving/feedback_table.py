"""The feedback table: a user's file with one verdict in each row. Rows are only ever appended to it."""

import csv
import io
import os
from pathlib import Path
from typing import NamedTuple

from embeddings.runtime.atomic import translate_write_errors
from embeddings.runtime.errors import UserError
from vasr.core.formulas import escape_formula
from vasr.core.locks import acquire_file_lock
from vasr.data.photos.columns import to_column_key, to_label_key
from vasr.data.photos.names import resolve_path
from vasr.data.photos.table_formats import ENCODINGS, decode_text
from vasr.data.photos.tables import Table, read_table

COLUMNS = ("A_img", "B_img", "C_img", "answer", "correct")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TRUE_CELLS = ("yes", "y", "true", "t", "1", "right", "correct")
FALSE_CELLS = ("no", "n", "false", "f", "0", "wrong", "incorrect")
BYTE_ORDER_MARK = "\ufeff"
# These codecs write no byte order mark, which must not occur in the middle of a file.
APPEND_ENCODINGS = ("utf_8", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be", *ENCODINGS)


class FeedbackRow(NamedTuple):
    """The cells of one row. For a change in words, `a` is empty and `b` is "text:WORDS"."""

    a: str
    b: str
    c: str
    answer: str
    correct: bool


def parse_verdict(value: object) -> bool | None:
    """Return the truth value of a cell such as "Yes" or 0, or None if it has none."""
    key = to_label_key(str(value))
    return key in TRUE_CELLS if key in (*TRUE_CELLS, *FALSE_CELLS) else None


def _to_key(header: str) -> str:
    return to_column_key(header).removesuffix("img")


class FeedbackTable:
    """A table with `COLUMNS`, in any order and beside any others. A missing or empty file has no rows."""

    def __init__(self, path: str | Path) -> None:
        self.path = resolve_path(path).absolute()
        if self.path.is_dir():
            raise UserError(f"--feedback {path} is a directory. Pass a file, such as feedback.csv.")

    def get_signature(self) -> tuple[int, int] | None:
        """Return a value that changes whenever the file does."""
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def _read_content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _parse_content(self, content: bytes) -> Table:
        def is_header(keys: set[str]) -> bool:
            return set(map(_to_key, keys)) >= set(map(_to_key, COLUMNS))

        return read_table(content, str(self.path), is_header, f"the columns {', '.join(COLUMNS)}", {}, allow_empty=True)

    def read_rows(self) -> list[FeedbackRow]:
        """Return the rows in file order, except those whose `correct` cell is blank."""
        if not (content := self._read_content()).strip():
            return []
        table, rows = self._parse_content(content), []
        columns = [table.get_column(table.find_column(name, _to_key(name)) or name) for name in COLUMNS]
        for index, (a, b, c, answer, cell) in enumerate(zip(*columns, strict=True)):
            if not cell:
                continue
            if (correct := parse_verdict(cell)) is None:
                raise table.make_error(index, f"correct must be yes or no, got {cell!r:.40}.")
            if not (b and c and answer):
                raise table.make_error(index, "B_img, C_img or answer is blank. Fill it in, or delete the row.")
            rows.append(FeedbackRow(a, b, c, answer, correct))
        return rows

    def append_row(self, row: FeedbackRow) -> None:
        """Append `row` in the file's column order, separator, line ending and encoding. No existing byte changes."""
        if self.path.suffix.lower() not in TEXT_SUFFIXES:
            raise UserError(f"Cannot add a row to {self.path}. Save it as a .csv file, and pass that as --feedback.")
        target = self.path.resolve()
        with translate_write_errors(self.path), acquire_file_lock(target.with_name(f".{target.name}.lock"), wait=True):
            data = self._encode_row(row, self._read_content())
            with target.open("ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())

    def _encode_row(self, row: FeedbackRow, content: bytes) -> bytes:
        """Return the bytes to append to `content`, with a header if it is blank."""
        prefix = ""
        if not content.strip():
            prefix = ("\t" if self.path.suffix.lower() == ".tsv" else ",").join(COLUMNS) + "\n"
            content = prefix.encode()
        table, text = self._parse_content(content), decode_text(content, str(self.path)).lstrip(BYTE_ORDER_MARK)
        encoding = next(
            name for name in APPEND_ENCODINGS if content.decode(name, "replace").lstrip(BYTE_ORDER_MARK) == text
        )
        newline = "\r\n" if "\r\n" in text else "\n"
        cells = dict(zip(map(_to_key, COLUMNS), (*row[:4], "yes" if row.correct else "no"), strict=True))
        line = io.StringIO()
        csv.writer(line, delimiter=table.separator, lineterminator=newline).writerow(
            escape_formula(cells.get(_to_key(name), "")) for name in table.header
        )
        try:
            return (prefix + ("" if text.endswith(("\r", "\n")) else newline) + line.getvalue()).encode(encoding)
        except UnicodeEncodeError as error:
            raise UserError(
                f"Cannot write {line.getvalue().strip()!r:.200} to {self.path} as {encoding}. Save the file as UTF-8."
            ) from error
