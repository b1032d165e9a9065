"""The tables of `compare` for a paper. In all of them ± is the spread over seeds, and parentheses hold an interval."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from embeddings.backbones.names import PRESETS
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.files import to_public_name, write_csv, write_text
from vasr.core.outputs import COMPARISON, PROVENANCE_MARK
from vasr.core.reasoner_names import to_reasoner_name
from vasr.core.table_format import Best, Grid, escape_markdown, format_latex_table, format_markdown_table
from vasr.engine.runs.run import Run

if TYPE_CHECKING:
    from vasr.engine.evaluation.comparison import CompareResult, ComparisonRow

SPREAD_NOTE = "± is the standard deviation over seeds."
LATEX_TEMPLATE = r"""%% %s. Needs \usepackage{booktabs}; with graphicx, a wide table shrinks to the line.
{\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%s}}
"""


class Layout(NamedTuple):
    grid: Grid
    text_column_count: int
    rules: list[int]  # the indices in `grid` of the lines that have a rule above them
    notes: list[str]


def check_table_paths(paths: Sequence[str | Path], inputs: Sequence[str | Path] = ()) -> None:
    """Raise `UserError` if a path has an unknown suffix, is repeated, or is a file that must not be replaced."""
    counts = Counter(map(os.path.realpath, paths))
    for path in paths:
        if Path(path).suffix.lower() not in COMPARISON.suffixes:
            suffixes = ", ".join(COMPARISON.suffixes)
            raise UserError(f"The table {path} has an unknown format. End its name with {suffixes}.")
        if counts[os.path.realpath(path)] > 1:
            raise UserError(f"{path} is given for two tables. Give each its own file.")
        COMPARISON.check_destination(path, inputs)


def write_table(path: str | Path, layout: Layout, records: Any) -> None:
    """Write `layout` as .md or .tex, or its unrounded `records` as .csv."""
    check_table_paths([path])
    suffix = Path(path).suffix.lower()
    if suffix == ".csv":
        write_csv(path, records, COMPARISON)
    elif suffix == ".md":
        table = format_markdown_table(layout.grid, layout.text_column_count)
        notes = escape_markdown(" ".join(layout.notes))
        write_text(path, f"<!-- {PROVENANCE_MARK}. -->\n\n{table}\n\n{notes}\n", COMPARISON)
    else:
        write_text(path, LATEX_TEMPLATE % (PROVENANCE_MARK, format_latex_table(*layout)), COMPARISON)


def resolve_names(
    names: Mapping[Any, str], known_names: Sequence[str], answer_files: Mapping[str, Path], runs: Sequence[Run]
) -> dict[str, str]:
    """Return `names` under the keys that the tables look up. Raise `UserError` for a key that names nothing."""
    known = [*known_names, *(name for run in runs for name in (run.name, run.directory.name)), "chance", *PRESETS]
    known += [_get_backbone_key(run.backbone.name) for run in runs if run.backbone]
    aliases = {name.rpartition(":")[2]: name for name in known}  # a class, without its module
    aliases |= {alias: name for name, path in answer_files.items() for alias in (path.name, str(path))}
    resolved = {}
    for key, name in names.items():
        key = to_reasoner_name(key) if isinstance(key, type) or ".py:" in str(key) else str(key)
        path = os.path.realpath(key)
        spellings = key, aliases.get(key), aliases.get(path), os.path.basename(path)
        is_label = key.endswith(")") and key.partition(" (")[0] in known
        if not (match := key if is_label else next((item for item in spellings if item in known), None)):
            raise UserError(
                f"--name {key} matches no row, backbone or data set. Choose from "
                f"{format_truncated_list(list(filter(None, dict.fromkeys(known))), 12)}."
            )
        resolved[match] = str(name)
    return resolved


def _get_backbone_key(backbone: str) -> str:
    return os.path.basename(backbone).removeprefix("module:")


def _format_backbone(backbone: str | None, names: Mapping[str, str]) -> str:
    return names.get(_get_backbone_key(backbone), to_public_name(backbone).removeprefix("module:")) if backbone else ""


def _format_percent(
    value: float, std: float | None = None, bounds: tuple[float, float] | None = None, is_best: bool = False
) -> str:
    text = f"{100 * value:z.1f}" + ("" if std is None else f" ± {100 * std:.1f}")
    text += f" ({100 * bounds[0]:z.1f}, {100 * bounds[1]:z.1f})" if bounds else ""
    return Best(text) if is_best else text


def _format_row_cells(row: "ComparisonRow", best_recall: float | None) -> list[str]:
    recall = row.recall_at_1
    return [
        _format_percent(row.accuracy, row.std, row.ci95, is_best=row.gap == 0),
        _format_percent(row.gap, bounds=row.gap_ci95) if row.gap_ci95 else "best",
        "" if recall is None else _format_percent(recall, is_best=recall == best_recall),
    ]


def lay_out_comparison(result: "CompareResult") -> Layout:
    """Return a line for each reasoner and backbone, the best first, then the controls and chance under a rule."""
    rows, names = result.results, result.names
    data_names = list(dict.fromkeys(row.data for row in rows))
    best_recalls = {
        name: max((row.recall_at_1 for row in rows if row.data == name and row.recall_at_1 is not None), default=None)
        for name in data_names
    }
    lines: dict[tuple[Any, ...], dict[str, list[str]]] = {}
    occurrences: Counter[tuple[Any, ...]] = Counter()  # rows of one data set stay apart, even with equal names
    for row in sorted(rows, key=lambda row: (row.control, data_names.index(row.data), -row.accuracy)):
        seed_count = "" if row.answers else str(len(row.accuracies))
        key = row.label, _format_backbone(row.backbone, names), seed_count, row.control
        occurrences[key, row.data] += 1
        lines.setdefault((*key, occurrences[key, row.data]), {})[row.data] = _format_row_cells(
            row, best_recalls[row.data]
        )
    chance = {row.data: [_format_percent(row.chance), "", ""] for row in rows}
    lines[names.get("chance", "chance"), "", "", True] = chance

    widths = {name: 2 if best_recalls[name] is None else 3 for name in data_names}
    titles = (
        title for name in data_names for title in [names.get(name, name), "Gap to best", "Recall@1"][: widths[name]]
    )
    grid = [["Reasoner", "Backbone", "Seeds", *titles]]
    for line_key, line in lines.items():
        grid.append(
            [*line_key[:3], *(cell for name in data_names for cell in line.get(name, [""] * 3)[: widths[name]])]
        )
    notes = ["Accuracy in percent, with 95% intervals in parentheses."]
    notes += [SPREAD_NOTE] if any(row.std is not None for row in rows) else []
    notes += ["Swept settings were selected on dev."] if result.sweep else []
    first_control = 1 + [line_key[3] for line_key in lines].index(True)
    return _omit_constant_backbone(
        Layout(grid, 2, [first_control], notes), {row.backbone for row in rows if not row.answers}
    )


def lay_out_sweep(result: "CompareResult") -> Layout:
    """Return a line for each setting, with each reasoner's selected one in bold."""
    rows, names = result.sweep, result.names
    keys = list(dict.fromkeys(key for row in rows for key in row.settings))
    grid = [["Reasoner", "Backbone", "Data", *keys, "Seeds", "Dev accuracy"]]
    for row in rows:
        labels = (
            names.get(row.reasoner, row.reasoner),
            _format_backbone(row.backbone, names),
            names.get(row.data, row.data),
        )
        values = (str(row.settings.get(key, "")) for key in keys)
        accuracy = _format_percent(row.dev_accuracy, row.std, is_best=row.selected)
        grid.append([*labels, *values, str(len(row.dev_accuracies)), accuracy])
    rules = [index for index in range(2, len(grid)) if grid[index][:3] != grid[index - 1][:3]]
    has_several_datasets = len({row.data for row in rows}) > 1
    grid = [line if has_several_datasets else [*line[:2], *line[3:]] for line in grid]
    notes = ["Percent; the selected setting is in bold."]
    notes += [SPREAD_NOTE] if any(row.std is not None for row in rows) else []
    return _omit_constant_backbone(Layout(grid, 2 + has_several_datasets, rules, notes), {row.backbone for row in rows})


def _omit_constant_backbone(layout: Layout, backbones: set[str | None]) -> Layout:
    """Replace the second column by a note, unless there are several `backbones`."""
    if len(backbones) > 1:
        return layout
    notes = [f"Backbone: {name}." for name in {line[1] for line in layout.grid[1:]} - {""}]
    grid = [[line[0], *line[2:]] for line in layout.grid]
    return Layout(grid, layout.text_column_count - 1, layout.rules, [*layout.notes, *notes])
