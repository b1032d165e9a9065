"""A user's table of queries, with one query in each row."""

import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from embeddings.images.decode import ImageDecodeError
from embeddings.images.memory import is_path
from embeddings.images.paths import resolve_unicode_path
from embeddings.images.source import DirectorySource, ImageSource
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.data.photos.cells import is_frame, is_list, is_missing, move_index_to_columns
from vasr.data.photos.columns import to_column_key
from vasr.data.photos.labels import list_image_sources
from vasr.data.photos.lists import parse_list
from vasr.data.photos.names import clean_name, resolve_path
from vasr.data.photos.table_formats import PARQUET_SIGNATURE, read_parquet
from vasr.data.photos.tables import read_table
from vasr.engine.solving.query import Question
from vasr.engine.solving.terms import is_text

HEADER_DESCRIPTION = "the columns A_img, B_img and C_img, or C_img and change"
# The column keys of each field, in order of precedence.
FIELD_KEYS = {
    "A_img": ("aimg", "a"),
    "B_img": ("bimg", "b"),
    "C_img": ("cimg", "c"),
    "change": ("change",),
    "candidates": ("candidates",),
}

Cells = dict[str, Any]  # a row's non-blank cells, by field


def _is_header(keys: set[str]) -> bool:
    fields = {field for field, field_keys in FIELD_KEYS.items() if not keys.isdisjoint(field_keys)}
    return fields >= {"A_img", "B_img", "C_img"} or fields >= {"C_img", "change"}


class QueryTable:
    """`frame` is the user's table: a DataFrame unchanged, or a file's cells as text."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.title = str(source) if is_path(source) else "The DataFrame"
        self.frame = source if is_frame(source) else self._read_file()
        frame = move_index_to_columns(self.frame)
        keys = [to_column_key(str(name)) for name in frame.columns]
        if not _is_header(set(keys)):
            raise UserError(
                f"{self.title} needs {HEADER_DESCRIPTION}. "
                f"Its columns are: {format_truncated_list(list(frame.columns), 20) or 'none'}."
            )
        self._columns = {}
        for field, field_keys in FIELD_KEYS.items():
            if key := next((key for key in field_keys if key in keys), None):
                if keys.count(key) > 1:
                    raise UserError(f"{self.title} has {keys.count(key)} columns named {field}. Keep one.")
                self._columns[field] = frame.iloc[:, keys.index(key)]

    def _read_file(self) -> pd.DataFrame:
        if not is_path(self.source):
            raise UserError(f"queries must be a table's path or a DataFrame, got {type(self.source).__name__}.")
        if not resolve_path(self.source).is_file():
            raise UserError(f"--queries {self.source} is not a file. Pass a table with {HEADER_DESCRIPTION}.")
        content = resolve_path(self.source).read_bytes()
        if content.startswith(PARQUET_SIGNATURE):
            return read_parquet(io.BytesIO(content), self.title)
        table = read_table(content, self.title, _is_header, HEADER_DESCRIPTION, {})
        return pd.DataFrame(table.rows, columns=table.header[: len(table.rows[0])], dtype=object)

    @property
    def has_candidates(self) -> bool:
        return "candidates" in self._columns

    def iterate_rows(self) -> Iterator[Cells]:
        for row in zip(*self._columns.values(), strict=True):
            cells = (cell.strip() or None if isinstance(cell, str) else cell for cell in row)
            yield {field: cell for field, cell in zip(self._columns, cells, strict=True) if not is_missing(cell)}


class QuestionBuilder:
    """Converts a table's rows to questions.

    A relative name is looked up in `images` or else beside the table, then in the gallery, then in the working
    directory. A name that `embeddings` has is left as it is.
    """

    def __init__(
        self, table: QueryTable, images: Any, gallery_source: ImageSource | None, embeddings: ImageSource | None
    ) -> None:
        sources = [*list_image_sources(table.source, images), gallery_source, DirectorySource(".")]
        self._sources = list(filter(None, sources))
        self._embeddings = embeddings

    def build_question(self, cells: Cells) -> Question:
        has_change = "change" in cells
        if has_change and cells.keys() & {"A_img", "B_img"}:
            raise UserError("change replaces A_img and B_img. Clear it, or clear them.")
        fields = ["C_img"] if has_change else ["A_img", "B_img", "C_img"]
        if blank_fields := [field for field in fields if field not in cells]:
            raise UserError(f"{', '.join(blank_fields)}: the cell is blank. A row needs {HEADER_DESCRIPTION}.")
        *pair, c = (self._resolve_term(field, cells[field]) for field in fields)
        candidates = [self._resolve_term("candidates", cell) for cell in list_candidates(cells)]
        if has_change:
            return Question.from_change(c, cells["change"], candidates)
        return Question.from_terms(pair[0], pair[1], c, candidates)

    def _resolve_term(self, field: str, cell: Any) -> Any:
        """Return a path or a text term, or the content of an image that is not a loose file."""
        if isinstance(cell, int):  # a name such as 1001, in a column that pandas read as numbers
            cell = str(cell)
        if not is_path(cell) or is_text(cell):
            return cell
        name = os.path.expanduser(clean_name(os.fspath(cell)))
        if self._embeddings and self._embeddings.has_file(name):
            return name
        for source in self._sources:
            if source.has_file(name) and not source.is_loose_file(name):
                try:
                    return source.read_file(name)
                except ImageDecodeError as error:
                    raise UserError(f"{field}: cannot use {cell}: {error}.") from error
            if isinstance(source, DirectorySource):
                path = resolve_unicode_path(os.path.join(source.root, name))
                if os.path.isfile(path):
                    return path
        if self._embeddings:
            return name
        raise UserError(
            f"{field}: {cell} is not a file beside the table or in the gallery. Check its name, or --images."
        )


def list_candidates(cells: Cells) -> Sequence[Any]:
    cell = cells.get("candidates", ())
    candidates = parse_list(cell) if isinstance(cell, str) else list(cell) if is_list(cell) else None
    if candidates is None:
        raise UserError(f'candidates must be a list such as ["a.jpg", "b.jpg"], got {cell!r:.80}.')
    return candidates
