"""Lay out a study's tables as its paper does, and write them as Markdown, LaTeX and CSV."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from vasr.core.files import write_csv, write_text
from vasr.core.outputs import STUDY
from vasr.core.table_format import Grid, escape_latex, escape_markdown, format_latex_table, format_markdown_table
from vasr.papers.chart import draw_chart
from vasr.papers.results import NOT_RUN, CellResult, get_worst_status
from vasr.papers.specs import Study, Table

LATEX_HEADER = r"% Needs \usepackage{booktabs,graphicx}."


def check_outputs(stem: Path, study: Study) -> list[Path]:
    """Return the paths of a study's files. Raise `UserError` if one exists and must not be replaced."""
    paths = [Path(f"{stem}{suffix}") for suffix in (".md", ".tex", ".csv", *([".png"] if study.has_chart else []))]
    for path in paths:
        STUDY.check_destination(path)
    return paths


def write_study(
    stem: Path, study: Study, grids: dict[str, Grid], results: Sequence[CellResult], notes: Sequence[str]
) -> list[Path]:
    """Write a study's tables in all three formats and any chart, and return the paths."""
    markdown_path, latex_path, csv_path, *chart_paths = paths = check_outputs(stem, study)
    write_text(markdown_path, _format_markdown(study.paper, grids, notes), STUDY)
    write_text(latex_path, _format_latex(grids, notes), STUDY)
    write_csv(csv_path, [asdict(cell) | {"values": " ".join(map(str, cell.values))} for cell in results], STUDY)
    for path in chart_paths:
        draw_chart(path, results)
    return paths


def _format_markdown(paper: str, grids: dict[str, Grid], notes: Sequence[str]) -> str:
    parts = [f"# {paper}"]
    for title, grid in grids.items():
        parts += [f"## {title}", format_markdown_table(grid)]
    parts.append("\n".join(f"- {escape_markdown(note)}" for note in notes))
    return "\n\n".join(parts) + "\n"


def _format_latex(grids: dict[str, Grid], notes: Sequence[str]) -> str:
    parts = [LATEX_HEADER]
    for title, grid in grids.items():
        parts += [
            r"\begin{table*}\centering",
            rf"\caption{{{escape_latex(title.partition(': ')[2])}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            format_latex_table(grid) + "}",
            rf"\par\smallskip\footnotesize {escape_latex(' '.join(notes))}",
            r"\end{table*}",
        ]
    return "\n".join(parts) + "\n"


def make_grid(table: Table, results: Sequence[CellResult]) -> Grid:
    """Return for each model its published row and, under it, the measured mean and the best seed."""
    rows = {label: list(row) for label, row in groupby(results, lambda result: result.row)}
    baselines = next(iter(rows.values()))
    grid = [["Model", "Figure", *(result.column for result in baselines)]]
    for label, row in rows.items():
        lines = [["published", *table.published[label].values()]] if label in table.published else []
        seeds = max(len(result.values) for result in row)
        if seeds:
            means = (
                _format_mean(table, result, baseline, seeds) for result, baseline in zip(row, baselines, strict=True)
            )
            lines.append([get_worst_status(row), *means])
        if seeds > 1:
            lines.append([f"best of {seeds}", *(_format_number(table, result.best) for result in row)])
        grid += [[label if index == 0 else "", *line] for index, line in enumerate(lines)]
    return grid


def _format_mean(table: Table, result: CellResult, baseline: CellResult, seeds: int) -> str:
    if result.measured is None:
        return NOT_RUN if result.column in table.columns else ""
    text = _format_number(table, result.measured)
    if result.std is not None:
        text += f" ± {_format_number(table, result.std)}"
    if table.differences and result is not baseline and baseline.measured is not None:
        text += f" ({_format_number(table, result.measured - baseline.measured, '+')})"
    if len(result.values) < seeds:
        text += f" [{len(result.values)} of {seeds} seeds]"
    return text


def _format_number(table: Table, value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{100 * value:{sign}.1f}" if table.percent else f"{value:{sign}.3f}"
