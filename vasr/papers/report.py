"""The result of `vasr reproduce`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vasr.core.results import Result
from vasr.core.table_format import Grid
from vasr.papers.render import make_grid, write_study
from vasr.papers.results import SCALED_DOWN, CellResult, TableMeasurements, iterate_cell_results
from vasr.papers.specs import Study


@dataclass
class ReproduceResult(Result):
    budget: float
    pending: int  # the number of unfinished runs at the start
    estimate: float  # seconds for those, if none stops early
    rows: list[CellResult] = field(default_factory=list)
    tables: dict[str, Grid] = field(default_factory=dict)  # `rows` as formatted text, by title
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)

    def _list_rows(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.rows))


def get_output_stem(out: Path, name: str, budget: float) -> Path:
    """Return the path of a study's files, without a suffix. A scaled-down table never replaces the full one."""
    return out / (f"{name}-budget-{budget:g}" if budget < 1 else name)


def add_study(
    result: ReproduceResult,
    study: Study,
    measurements: list[TableMeasurements],
    provenance: Sequence[str],
    stem: Path | None,
) -> None:
    """Add a study's cells, tables and notes to `result`.

    Args:
        measurements: one for each of `study.tables`.
        provenance: notes on what the measurements ran on.
        stem: the path of the files to write, without a suffix; None writes nothing.
    """
    rows: list[CellResult] = []
    grids = {}
    for table, table_measurements in zip(study.tables, measurements, strict=True):
        cells = list(iterate_cell_results(table, table_measurements))
        title = f"{table.title} (SCALED DOWN)" if _has_scaled_down_cell(cells) else table.title
        grids[title] = make_grid(table, cells)
        rows += cells
    notes = [*provenance, *study.notes]
    if _has_scaled_down_cell(rows):
        extent = f"to {result.budget:g} of the data and the epochs" if result.budget < 1 else "in data or in seeds"
        notes.insert(0, f"SCALED DOWN {extent}: the rows marked so do not reproduce the paper.")
    if stem:
        result.files += map(str, write_study(stem, study, grids, rows, notes))
    result.rows += rows
    result.tables |= grids
    result.notes += notes


def _has_scaled_down_cell(results: list[CellResult]) -> bool:
    return any(result.status == SCALED_DOWN for result in results)
