"""Match the rows of an answers table to problems, and read each row's choices or scores."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.problems import Problems
from vasr.data.photos.columns import to_label_key
from vasr.data.photos.lists import parse_list
from vasr.data.photos.tables import Table
from vasr.engine.evaluation.answers.choices import (
    Choice,
    find_named_candidate,
    parse_choice,
    parse_exported_name,
    parse_scores,
)
from vasr.engine.evaluation.answers.export_ids import EXPORT_ID_PATTERN, LETTERS, ExportIds
from vasr.engine.evaluation.answers.table import HEADER_DESCRIPTION, ID_KEYS, Column

CONTEXT_INDICES = {"aimg": 0, "bimg": 1, "cimg": 2, "context": 0}  # of the image in, or first in, such a column


class ForeignAnswersError(UserError):
    """An answers table is for another data set or split."""


class Response(NamedTuple):
    """One rater's or one sample's answer."""

    table_row: int
    text: str  # empty if it is missing
    candidates: tuple[int, ...]  # indices in the data's order: one, several in a tie, or none if it is unparsable


@dataclass(frozen=True)
class MatchedTable:
    """An answers table with the problem of each row. The lists have an item for each row."""

    table: Table
    problems: Problems
    id_column: Column
    rows: list[int]  # in `problems`
    orders: list[np.ndarray]  # [k], the candidate index of each letter
    export_ids: list[str]  # empty strings if the table has the data's own ids

    def parse_choices(self, cells: list[tuple[int, str]]) -> list[Choice | None]:
        """Return the choice in each (table row, text), or None where there is none."""
        named = [self._find_file_name(table_row, text) for table_row, text in cells]
        parsed = {text: parse_choice(text) for text in {text for _, text in cells}}
        # Where images are named like choices, such as "2", the majority decides which of the two is meant.
        prefers_names = 2 * sum(name is not None for name in named) > sum(bool(text) for _, text in cells)
        return [
            (name or parsed[text]) if prefers_names else (parsed[text] or name)
            for name, (_, text) in zip(named, cells, strict=True)
        ]

    def _find_file_name(self, table_row: int, text: str) -> Choice | None:
        if (export_id := self.export_ids[table_row]) and (choice := parse_exported_name(text, export_id)):
            return choice
        if not (text and self.problems.names):
            return None
        cells = self.problems.candidates[self.rows[table_row]].tolist()
        return find_named_candidate(text, [self.problems.names[cell] for cell in cells])

    def read_choices(self, cells: list[tuple[int, str]], column_name: str, base: int | None) -> list[Response]:
        """Return a response for each (table row, text). `base` is the first candidate's number, if it is declared."""
        choices = self.parse_choices(cells)
        if base is None:
            base = self._infer_base(cells, choices, column_name)
        responses = []
        for (table_row, text), choice in zip(cells, choices, strict=True):
            candidates: tuple[int, ...] = ()
            if choice and choice.kind == "candidate":
                candidates = (choice.value,)
            elif choice and 0 <= (index := choice.value - base * (choice.kind == "number")) < len(self.orders[0]):
                candidates = (int(self.orders[table_row][index]),)
            responses.append(Response(table_row, text, candidates))
        return responses

    def _infer_base(self, cells: list[tuple[int, str]], choices: list[Choice | None], column_name: str) -> int:
        count = self.problems.task.candidates
        line_by_number = {
            choice.value: self.table.lines[table_row]
            for (table_row, _), choice in zip(cells[::-1], choices[::-1], strict=True)
            if choice and choice.kind == "number" and choice.value <= count
        }
        if not line_by_number or (0 in line_by_number) != (count in line_by_number):
            return int(count in line_by_number)
        cause = f"it has neither 0 nor {count}"
        if 0 in line_by_number:
            cause = f"it has both 0 (row {line_by_number[0]}) and {count} (row {line_by_number[count]})"
        raise UserError(
            f"{self.table.name}: the numbers in {column_name} may count the {count} candidates from 0 or from 1, as "
            f"{cause}. Rename the column to choice_from_0 or choice_from_1, or write letters."
        )

    def read_scores(self, score_rows: list[list[str]]) -> list[Response]:
        """Return the top candidates of each table row, given its scores in the order of the letters."""
        responses = []
        for table_row, cells in enumerate(score_rows):
            scores = parse_scores(cells) if len(cells) == len(self.orders[0]) else None
            top = self.orders[table_row][np.equal(scores, max(scores))].tolist() if scores else ()
            responses.append(Response(table_row, ", ".join(filter(None, cells)), tuple(top)))
        return responses

    def split_scores(self, cell: str) -> list[str]:
        """Return the items of a list of scores, or the values of an object from letters to scores."""
        try:
            value = json.loads(cell.replace("'", '"'))
        except ValueError:  # as NumPy or torch prints an array
            return re.findall(r"(?<![\w.])[-+]?(?:\d[\d.]*(?:e[-+]?\d+)?|inf|nan)", cell) or [cell]
        if isinstance(value, dict):
            labels, values = LETTERS[: len(self.orders[0])], {key.strip().upper(): item for key, item in value.items()}
            is_lettered = not values.keys().isdisjoint(labels)
            numbered = [values[key] for key in sorted(filter(str.isdecimal, values), key=int)]
            value = [values.get(label) for label in labels] if is_lettered else numbered or [cell]
        return ["" if item is None else str(item) for item in value] if isinstance(value, list) else [cell]


def match_table(table: Table, columns: list[Column], problems: Problems, description: str) -> MatchedTable:
    """Find each row's problem, by its exported id or its id in the data. `description` names the split."""
    named = [column for key in ID_KEYS for column in columns if column.key == key]
    exported = [column for column in (*named, *columns) if any(map(EXPORT_ID_PATTERN.search, column.cells[:5]))]
    if not (exported or named):
        raise UserError(f"{table.name} needs {HEADER_DESCRIPTION}. It has: {format_truncated_list(table.header, 20)}.")
    id_column = (exported or named)[0]
    if exported:
        export_ids = [match[0].lower() if (match := EXPORT_ID_PATTERN.search(cell)) else "" for cell in id_column.cells]
        resolver = ExportIds(problems)
        matches = [resolver.resolve_id(export_id) if export_id else None for export_id in export_ids]
    else:
        export_ids, order = [""] * len(table.rows), np.arange(problems.task.candidates)
        match_by_key = {_to_id_key(str(id_)): (row, order) for row, id_ in enumerate(problems.ids.tolist())}
        matches = [match_by_key.get(_to_id_key(cell)) for cell in id_column.cells]
    if unknown := [table_row for table_row, match in enumerate(matches) if match is None]:
        raise ForeignAnswersError(
            f"{table.name}, row {table.lines[unknown[0]]}: {id_column.name} {id_column.cells[unknown[0]]!r} is not a "
            f"problem of {description}; {len(unknown):,} of {len(matches):,} rows have unknown ids. Check DATA and "
            f"--split, and use the ids of `vasr export`, or those of --predictions, such as {problems.ids[0]}."
        )
    rows, orders = map(list, zip(*filter(None, matches), strict=True))
    matched = MatchedTable(table, problems, id_column, rows, orders, export_ids)
    if not exported:
        _check_context_images(matched, columns, description)
    return matched


def _to_id_key(cell: str) -> str:
    key = to_label_key(cell).replace("\\", "/").removesuffix(".npz")
    return re.sub(r"[, .'](?=\d{3}\b)|[.,]0{1,2}$", "", key) if re.fullmatch(r"[\d, .']+", key) else key


def _check_context_images(matched: MatchedTable, columns: list[Column], description: str) -> None:
    """Compare a table's context images with the data's. Line numbers alone would match any split."""
    names = matched.problems.names
    for column in (column for column in columns if column.key in CONTEXT_INDICES and names):
        cells = matched.problems.context[matched.rows, CONTEXT_INDICES[column.key]].tolist()
        for table_row, (cell, text) in enumerate(zip(cells, column.cells, strict=True)):
            name = (parse_list(text) or [text])[0] if column.key == "context" else text
            if not find_named_candidate(name, [names[cell]]):
                raise ForeignAnswersError(
                    f"{matched.table.name}, row {matched.table.lines[table_row]}: {column.name} is {text}, but that "
                    f"problem of {description} has {names[cell]}. Check DATA and --split."
                )
