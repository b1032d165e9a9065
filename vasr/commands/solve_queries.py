"""`vasr solve --queries`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from embeddings.runtime.errors import UserError
from vasr.core.results import Hidden, Result
from vasr.engine.solving.answer_table import ANSWER_TABLE, name_new_columns, write_answers
from vasr.engine.solving.query_table import QueryTable
from vasr.engine.solving.solver import Solver

MAX_SHOWN_ERRORS = 5


@dataclass(frozen=True)
class QueriesResult(Result):
    queries: int
    answered: int
    failed: int
    first_errors: dict[int, str]  # by the query's number, from 1
    out: str | None
    notes: list[str]
    table: Hidden[pd.DataFrame]

    def to_frame(self) -> pd.DataFrame:
        """Return the table of queries, with the answer columns and `error`."""
        return self.table.copy()


def solve_queries(
    queries: Any, gallery: Any, out: str | Path | None, solver_options: dict[str, Any], **search_options: Any
) -> QueriesResult:
    """Check the table and `out` before the gallery is embedded, then solve every row."""
    table = QueryTable(queries)
    if gallery is None and not table.has_candidates:
        raise UserError(f"--queries {table.title} has no column candidates. Add one, or pass --gallery DIR.")
    ANSWER_TABLE.check_destination(out, [queries, gallery, solver_options.get("feedback")])
    frame = Solver(gallery, **solver_options).solve_table(table, **search_options)
    if out:
        write_answers(out, frame)
    errors = frame.iloc[:, -1].reset_index(drop=True).dropna()
    first_errors = {index + 1: message for index, message in errors.head(MAX_SHOWN_ERRORS).items()}
    notes = [
        f"The table has a column {name}, so the new one is {new_name}."
        for name, new_name in name_new_columns(table.frame, ["answer", "score", "error"]).items()
        if name != new_name
    ]
    return QueriesResult(
        len(frame), len(frame) - len(errors), len(errors), first_errors, str(out) if out else None, notes, frame
    )
