"""Decide which columns of an answers table hold the answers, and refuse a table that could be read in two ways."""

import json
from collections import defaultdict

from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.engine.evaluation.answers import table as keys
from vasr.engine.evaluation.answers.choices import parse_scores
from vasr.engine.evaluation.answers.responses import MatchedTable, Response
from vasr.engine.evaluation.answers.table import Column, find_score_columns

PREDICTIONS_KEYS = {"prediction", "predictionindex", "score0"}  # the columns that identify our own file


def read_responses(matched: MatchedTable, columns: list[Column]) -> tuple[list[Response], str]:
    """Return the table's responses, and the names of the columns that they are from."""
    columns = [item for item in columns if item is not matched.id_column and item.name not in matched.problems.tags]
    _check_single_system(matched, columns)
    score_columns = find_score_columns(columns, matched.problems.task.candidates, matched.table.name)
    if {column.key for column in columns} >= PREDICTIONS_KEYS:
        return _read_predictions(matched, columns, score_columns), "score_…"
    named = [column for column in columns if keys.CHOICE_KEY.fullmatch(column.key)]
    truths = [column for column in named if keys.SHARED_WITH_KEY.fullmatch(column.key) and _is_key(matched, column)]
    if single := [column for column in named if column not in truths]:
        return _read_single_columns(matched, single, columns), ", ".join(column.name for column in single)
    numbered = [column for column in columns if keys.NUMBERED_KEY.fullmatch(column.key)]
    if numbered and _lists_options(matched, numbered):
        columns = [column for column in columns if column not in numbered]
    elif numbered:
        return _read_columns(matched, numbered), ", ".join(column.name for column in numbered)
    # A, B, C, … may also list the candidates' files.
    if score_columns and any(map(parse_scores, score_rows := _zip_cells(score_columns))):
        _check_not_choices(matched, score_columns)
        return matched.read_scores(score_rows), ", ".join(column.name for column in score_columns)
    for column in columns:
        if keys.SCORE_LIST_KEY.fullmatch(column.key) and any("[" in cell or "{" in cell for cell in column.cells):
            return matched.read_scores(list(map(matched.split_scores, column.cells))), column.name
    others = [column for column in columns if column not in truths and _may_hold_choices(matched, column)]
    if len(others) == 1 and (not truths or others[0].key in keys.LIST_KEYS):
        return _read_columns(matched, others), others[0].name
    if truths and not others:
        return _read_columns(matched, truths[:1]), truths[0].name
    raise UserError(
        f"{matched.table.name} has no single column of answers among "
        f"{format_truncated_list([column.name for column in [*truths, *others] or columns], 20) or 'its columns'}. "
        "Name it choice; or, for several raters, name them rater_1, rater_2, …; or name scores score_A, score_B, …."
    )


def _zip_cells(columns: list[Column]) -> list[list[str]]:
    return list(map(list, zip(*(column.cells for column in columns), strict=True)))


def _check_single_system(matched: MatchedTable, columns: list[Column]) -> None:
    for column in columns:
        if column.key in keys.SYSTEM_KEYS and len(systems := sorted(set(column.cells) - {""})) > 1:
            raise UserError(
                f"{matched.table.name} has answers of {format_truncated_list(systems)} in {column.name}, expected one "
                "system. Save a file for each, or rename that column to rater to pool them."
            )


def _split_samples(cell: str) -> list[str]:
    """Return the items of a list such as ["A", "B"], or else the cell itself."""
    for text in (cell, cell.replace("'", '"').replace("None", "null")) if cell.startswith("[") else ():
        try:
            return ["" if item is None else str(item) for item in json.loads(text)] or [""]
        except (ValueError, RecursionError):
            continue
    return [cell]


def _list_cells(columns: list[Column]) -> list[tuple[int, str]]:
    return [
        (table_row, sample)
        for column in columns
        for table_row, cell in enumerate(column.cells)
        for sample in _split_samples(cell)
    ]


def _read_columns(matched: MatchedTable, columns: list[Column]) -> list[Response]:
    base = keys.BASE_BY_KEY.get(columns[0].key)
    return matched.read_choices(_list_cells(columns), ", ".join(column.name for column in columns), base)


def _lists_options(matched: MatchedTable, columns: list[Column]) -> bool:
    """Return whether `columns` hold as many distinct items as there are candidates, in every row."""
    rows = ({sample for cell in cells for sample in _split_samples(cell)} for cells in _zip_cells(columns))
    is_named_options = columns[0].key.startswith(("choice", "candidates", "options", "letters"))
    return is_named_options and all(len(items) == matched.problems.task.candidates for items in rows)


def _check_not_choices(matched: MatchedTable, score_columns: list[Column]) -> None:
    """Refuse columns such as p1, p2, … or A, B, … if they could as well be the choices of several raters."""
    numbers = {"", *map(str, range(matched.problems.task.candidates + 1))}
    cells = {cell.removesuffix(".0") for column in score_columns for cell in column.cells}
    if len(score_columns[0].key) <= 2 and cells <= numbers:
        raise UserError(
            f"{matched.table.name}: {', '.join(column.name for column in score_columns)} may be each candidate's "
            "score or each rater's choice. Rename them to score_A, score_B, … or to rater_1, rater_2, …."
        )


def _may_hold_choices(matched: MatchedTable, column: Column) -> bool:
    if not column.key or column.key in keys.ID_KEYS or column.key in ("index", "confidence"):
        return False
    if any(pattern.fullmatch(column.key) for pattern in (keys.RATER_KEY, keys.TRUTH_KEY, keys.SCORE_LIST_KEY)):
        return False
    cells = [cell for cell in _list_cells([column]) if cell[1]]
    count = matched.problems.task.candidates
    if _lists_options(matched, [column]):
        return False
    choices = matched.parse_choices(cells)
    return 2 * sum(choice is not None and choice.value <= count for choice in choices) > len(cells)


def _is_key(matched: MatchedTable, column: Column) -> bool:
    """Return whether a column has the right answer in every row that has one, counted from 0 or from 1."""
    answers, candidates = matched.problems.answer.tolist(), matched.problems.candidates.tolist()

    def is_right(response: Response) -> bool:
        row = matched.rows[response.table_row]
        chosen = {candidates[row][index] for index in response.candidates}
        return answers[row] < 0 or chosen == {candidates[row][answers[row]]}

    cells = [cell for cell in enumerate(column.cells) if cell[1]]
    return any(all(map(is_right, matched.read_choices(cells, column.name, base))) for base in (0, 1))


def _read_single_columns(matched: MatchedTable, single: list[Column], columns: list[Column]) -> list[Response]:
    """Read a column of choices. Several, such as a reply and the letter that was extracted from it, must agree."""
    responses, *others = (_read_columns(matched, [column]) for column in single)
    for column, other in zip(single[1:], others, strict=True):
        pairs = list(zip(responses, other, strict=False))
        conflicts = [a for a, b in pairs if a.table_row != b.table_row or len({a.candidates, b.candidates} - {()}) > 1]
        if conflicts:
            raise matched.table.make_error(
                conflicts[0].table_row,
                f"{single[0].name} and {column.name} give different answers. Delete the column that is not to be "
                "scored, or name the columns of several raters rater_1, rater_2, ….",
            )
        responses = [a if a.candidates or not b.text else b for a, b in pairs]
    return _merge_candidate_rows(matched, responses, single[0], columns)


def _merge_candidate_rows(
    matched: MatchedTable, responses: list[Response], choice_column: Column, columns: list[Column]
) -> list[Response]:
    """Return each problem's top candidates if the table has a row for every candidate, and else `responses`."""
    groups = defaultdict(list)
    for response in responses:
        groups[matched.rows[response.table_row]].append(response)
    every_candidate = [(index,) for index in range(matched.problems.task.candidates)]
    complete_count = sum(sorted(item.candidates for item in group) == every_candidate for group in groups.values())
    scores = next((column for column in columns if keys.SCORE_LIST_KEY.fullmatch(column.key)), None)
    has_raters = any(keys.RATER_KEY.fullmatch(column.key) for column in columns)
    if has_raters or complete_count <= 0.9 * len(groups):
        return responses
    if scores is None:
        raise UserError(
            f"{matched.table.name} lists every candidate in {choice_column.name}, and has no column score. Add one, "
            "or keep only the chosen rows; if the rows are from several raters, add a column rater."
        )
    merged = []
    for group in groups.values():
        cells = [scores.cells[response.table_row] for response in group]
        values = parse_scores(cells)
        top = [item for item, value in zip(group, values or (), strict=False) if value == max(values or ())]
        indices = tuple(index for item in top for index in item.candidates)
        merged.append(Response(group[0].table_row, ", ".join(filter(None, cells)), indices))
    return merged


def _read_predictions(matched: MatchedTable, columns: list[Column], score_columns: list[Column]) -> list[Response]:
    """Read the scores of `--predictions`, which also show ties. An edited prediction is an error."""
    responses = matched.read_scores(_zip_cells(score_columns))
    for column in (column for column in columns if column.key in ("prediction", "predictionindex")):
        choices = matched.read_choices(list(enumerate(column.cells)), column.name, 0)
        for response, choice in zip(responses, choices, strict=True):
            if response.candidates and not set(choice.candidates) <= set(response.candidates):
                raise matched.table.make_error(
                    response.table_row,
                    f"{column.name} is {choice.text}, which does not have the highest score. Keep id and only the "
                    "columns that are to be scored.",
                )
    return responses
