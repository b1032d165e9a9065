"""Read an answers table in any format, and recognise its columns by their names."""

import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError
from vasr.data.photos.cells import format_cell, is_frame, move_index_to_columns
from vasr.data.photos.columns import to_column_key
from vasr.data.photos.names import resolve_path
from vasr.data.photos.table_formats import (
    PARQUET_SIGNATURE,
    SPREADSHEET_SIGNATURES,
    TableFormatError,
    decode_text,
    read_parquet,
)
from vasr.data.photos.tables import Table, read_table
from vasr.engine.evaluation.answers.export_ids import EXPORT_ID, EXPORT_ID_PATTERN, LETTERS

# All of these are `to_column_key`s.
ID_KEYS = ("problemid", "questionid", "itemid", "customid", "id", "problem", "item", "question")
RATER_KEY = re.compile(r"(rater|annotator|worker|participant|subject|person|user|sample|seed|run|trial|source)(id)?")
SYSTEM_KEYS = ("model", "modelname", "system", "method", "reasoner")
BASE_BY_KEY = {"choicefrom0": 0, "choicefrom1": 1}
CHOICE_KEY = re.compile(
    r"(model|predicted|pred|parsed|extracted|final|raw|selected|chosen)?"
    r"(choice|prediction|predicted|pred|response|output|reply|completion|guess|selection|selected|chosen|answer|"
    r"letter|label|option|candidate)(index|idx|number|letter|text|file|name|from0|from1)?"
)
SHARED_WITH_KEY = re.compile(r"(answer|label|letter)\w*")  # a table's copy of the answer key has these names too
TRUTH_KEY = re.compile(r"\w*(correct|gold|truth|true|expected|target|solution|key)\w*|gt")
NUMBERED_KEY = re.compile(
    r"(rater|annotator|worker|participant|subject|person|sample|run|trial|seed|choice|response|answer|prediction)"
    r"(\d+|[a-h])"
)
LIST_KEYS = ("choices", "answers", "responses", "samples", "predictions", "votes")
SCORE_WORDS = r"score|probability|prob|p|logit|logprob|logp|similarity"
SCORE_KEY = re.compile(rf"({SCORE_WORDS}|)(\d+|[a-z])")
SCORE_LIST_KEY = re.compile(rf"({SCORE_WORDS})s?|probabilities")
HEADER_DESCRIPTION = "a column `id`, and a column `choice` or one `score_…` for each candidate"


@dataclass(frozen=True)
class Column:
    name: str
    key: str
    cells: list[str]


def read_answers_table(source: Any) -> Table:
    """Return the table in a DataFrame, or in a file of JSON, JSON Lines or any format of `read_table`."""
    if not (is_path(source) or is_frame(source)):
        raise UserError(f"answers must be a path or a DataFrame, got {type(source).__name__}.")
    name, content = ("The answers", source) if is_frame(source) else (str(source), _load_content(source))
    if is_frame(content):  # as text, or eight columns of scores would be taken for an embedding and dropped
        content = move_index_to_columns(content).astype(object).map(format_cell)

    def is_header(keys: set[str]) -> bool:
        has_ids = len(set(re.findall(EXPORT_ID, " ".join(keys)))) > 1  # a row of answers has only one
        return has_ids or any(
            key in (*ID_KEYS, *LIST_KEYS, "score0", "scorea") or CHOICE_KEY.fullmatch(key) for key in keys
        )

    table = read_table(content, name, is_header, HEADER_DESCRIPTION, {})
    if re.fullmatch(r"[-: ]+", "".join(table.rows[0])) and len(table.rows) > 1:  # the rule of a Markdown table
        del table.rows[0], table.lines[0]
    return _unpivot_survey(table)


def _unpivot_survey(table: Table) -> Table:
    """Return a row for each cell of a table that has a column for each problem, as a survey's export does."""
    indices = [index for index, name in enumerate(table.header) if EXPORT_ID_PATTERN.search(name)]
    if not indices:
        return table
    numbered_rows = list(zip(table.lines, table.rows, strict=True))
    rows = [[table.header[index], str(line), row[index]] for line, row in numbered_rows for index in indices]
    return Table(table.name, ["id", "rater", "choice"], rows, [int(line) for _, line, _ in rows])


def _load_content(path: Any) -> Any:
    try:
        data = resolve_path(path).read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read the answers {path}: {error.strerror}. Give the path of a table.") from error
    if data.startswith(PARQUET_SIGNATURE):
        return read_parquet(io.BytesIO(data), str(path))
    if data.startswith(SPREADSHEET_SIGNATURES) or not re.match(rb"[\xef\xbb\xbf\xff\xfe\s\0]*[\[{]", data):
        return data
    return _parse_json(decode_text(data, str(path)).removeprefix("\ufeff"), str(path))


def _parse_json(text: str, name: str) -> Any:
    """Return a DataFrame of JSON Lines, a list of records, an object by id, or the output of `DataFrame.to_json`."""
    import pandas as pd

    values, decoder, whitespace, end = [], json.JSONDecoder(), re.compile(r"\s*"), 0
    try:
        while (start := whitespace.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, start)
            values.append(value)
    except json.JSONDecodeError as error:
        raise TableFormatError(
            f"{name}, line {error.lineno} is not valid JSON ({error.msg}). Correct or delete that line."
        ) from error
    content = values[0] if len(values) == 1 else values
    if isinstance(content, Mapping):
        has_id = any(to_column_key(key) in ID_KEYS for key in content)
        if {"columns", "data"} <= content.keys():
            return pd.DataFrame(content["data"], columns=content["columns"], dtype=object)
        if has_id and all(isinstance(value, list | Mapping) for value in content.values()):
            return pd.DataFrame({key: pd.Series(value, dtype=object) for key, value in content.items()})
        if has_id:
            content = [content]
        else:
            content = [
                {"id": key, **(value if isinstance(value, Mapping) else {"choice": value})}
                for key, value in content.items()
            ]
    if not all(isinstance(record, Mapping) for record in content):
        raise TableFormatError(f'{name} must hold JSON objects such as {{"id": …, "choice": …}}, one for each answer.')
    return pd.DataFrame(content, dtype=object)


def list_columns(table: Table) -> list[Column]:
    return [
        Column(name, to_column_key(name), [cell.strip() for cell in cells])
        for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=False)
    ]


def find_score_columns(columns: list[Column], candidate_count: int, name: str) -> list[Column]:
    """Return the columns such as score_0, score_1, … or prob_A, prob_B, …, in the order of the candidates."""
    groups: dict[str, dict[str, Column]] = {}
    for column in columns:
        if match := SCORE_KEY.fullmatch(column.key):
            groups.setdefault(match[1], {})[match[2]] = column
    sequences = (
        list(LETTERS[:candidate_count].lower()),
        *([str(base + index) for index in range(candidate_count)] for base in (0, 1)),
    )
    for group in groups.values():
        for labels in sequences:
            if group.keys() == set(labels):
                return [group[label] for label in labels]
    if named := next((group for prefix, group in groups.items() if prefix and len(group) > 1), None):
        raise UserError(
            f"{name} has the scores {', '.join(column.name for column in named.values())}, expected one for each of "
            f"the {candidate_count} candidates. Check the data set and the column names."
        )
    return []
