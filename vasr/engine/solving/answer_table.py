"""Solve a table of queries, and return it with columns of answers. A row that fails gets an error message."""

import re
from collections import UserString
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError
from embeddings.runtime.progress import create_progress_bar
from vasr.core.files import write_csv
from vasr.core.outputs import OutputKind
from vasr.data.photos.cells import format_cell, is_list, move_index_to_columns
from vasr.data.photos.columns import to_column_key
from vasr.engine.solving.query import Question
from vasr.engine.solving.query_table import Cells, QueryTable, QuestionBuilder, list_candidates
from vasr.engine.solving.solutions import Solution
from vasr.engine.solving.term_reader import TermReader

ANSWER_TABLE = OutputKind((".csv",), "answer table")
BATCH_SIZE = 256
COLLISION_PREFIX = "vasr_"  # for a new column whose name the user's table has
SIGNED_NUMBER = re.compile(r"[+-][\d.,]*\d([eE][+-]?\d+)?%?")

Row = dict[str, Any]
SolveFunction = Callable[[Sequence[Question]], list[Solution]]


def solve_table(queries: Any, reader: TermReader, solve_questions: SolveFunction) -> pd.DataFrame:
    """Return the table of `queries`, followed by the answer columns and, last, `error`."""
    table = queries if isinstance(queries, QueryTable) else QueryTable(queries)
    builder = QuestionBuilder(table, reader.config.images, reader.source, reader.imported)
    solve_questions([])  # raises for an option that would fail every row
    rows: list[Row] = []
    with create_progress_bar("Solving", len(table.frame), "queries") as bar:
        for batch in batched(table.iterate_rows(), BATCH_SIZE):
            outcomes: dict[int, Solution | UserError] = {}
            questions = {}
            for index, cells in enumerate(batch):
                try:
                    questions[index] = builder.build_question(cells)
                except UserError as error:
                    outcomes[index] = error
            outcomes |= zip(questions, _isolate_errors(solve_questions, list(questions.values())), strict=True)
            rows += (_format_row(outcomes[index], cells, questions.get(index)) for index, cells in enumerate(batch))
            bar.update(len(batch))
    names = dict.fromkeys(["answer", "score", *(name for row in rows for name in row if name != "error"), "error"])
    return _join_answers(table.frame, pd.DataFrame(rows, columns=list(names)))


def _isolate_errors(solve_questions: SolveFunction, questions: Sequence[Question]) -> list[Solution | UserError]:
    """Return each question's solution or error. A batch that fails is halved, so that the others stay batched."""
    try:
        return list(solve_questions(questions)) if questions else []
    except UserError as error:
        if len(questions) == 1:
            return [error]
    middle = len(questions) // 2
    return _isolate_errors(solve_questions, questions[:middle]) + _isolate_errors(solve_questions, questions[middle:])


def _format_row(outcome: Solution | UserError, cells: Cells, question: Question | None) -> Row:
    """Return the columns `answer`, `score`, … of the best answer, then `answer_2`, `score_2`, … of the next ones."""
    if isinstance(outcome, UserError) or question is None:
        return {"error": str(outcome)}
    candidates = enumerate(zip(question.candidates, list_candidates(cells), strict=True))
    candidate_cells = {str(term if is_path(term) else i): cell for i, (term, cell) in candidates if is_path(cell)}
    row: Row = {}
    for rank, (answer, image) in enumerate(zip(outcome.ranking, outcome.answer_images, strict=True), 1):
        suffix = f"_{rank}" if rank > 1 else ""
        # The name that the user's tables have for the image, so that the result can be joined with them.
        name = str(candidate_cells.get(answer.image, answer.image)) if question.candidates else image.name
        fields = {"answer": name, "score": answer.score, "probability": answer.probability, "match": answer.match}
        row |= {key + suffix: value for key, value in fields.items() if value is not None}
        if answer.match is not None or answer.explanation:
            row[f"explanation{suffix}"] = answer.explanation
        row |= {f"answer{suffix}_{column}": cell for column, cell in answer.labels.items()}
    return row


def name_new_columns(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """Return for each of `names` a column name that `frame` does not have, in any spelling."""
    used_keys = {to_column_key(str(name)) for name in (*frame.columns, *frame.index.names)}
    new_names = {}
    for name in names:
        new_name = name
        while to_column_key(new_name) in used_keys:
            new_name = COLLISION_PREFIX + new_name
        new_names[name] = new_name
    return new_names


def _join_answers(frame: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Return the user's `frame`, with its index and types, followed by the columns of `answers`."""
    renamed = answers.rename(columns=name_new_columns(frame, answers.columns))
    return pd.concat([frame.reset_index(drop=True), renamed], axis=1).set_axis(frame.index)


def write_answers(path: str | Path, frame: pd.DataFrame) -> None:
    def convert_cell(cell: Any) -> Any:
        if isinstance(cell, str) and SIGNED_NUMBER.fullmatch(cell):
            return UserString(cell)  # no formula, and not a `str`, so that `write_csv` leaves it unescaped
        return format_cell(cell) if is_list(cell) else cell

    frame = move_index_to_columns(frame)
    columns = [pd.Series(list(map(convert_cell, column)), dtype=object) for _, column in frame.items()]
    write_csv(path, pd.concat(columns, axis=1).set_axis(frame.columns, axis=1), ANSWER_TABLE)
