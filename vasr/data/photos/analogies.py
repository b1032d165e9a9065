"""One table of photo analogies, in any of VASR's layouts."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np

from embeddings.runtime.errors import UserError, format_truncated_list
from embeddings.runtime.hashing import compute_digest
from vasr.core.answers import AnswerNames
from vasr.data.photos.cells import is_missing, move_index_to_columns
from vasr.data.photos.columns import to_column_key, to_label_key
from vasr.data.photos.lists import parse_list
from vasr.data.photos.names import clean_name, to_name_key
from vasr.data.photos.tables import Table, read_table

CONTEXT_COLUMNS = ("A_img", "B_img", "C_img")
KNUTH_MULTIPLIER = 2654435761  # for multiplicative hashing
WORKERS_COLUMN = "workers_most_common_answer"
ANSWER_NAMES = AnswerNames("the workers", "D_img")  # in a table that has both `WORKERS_COLUMN` and D_img
# VASR's tables carry imSitu's annotations, except for the one with hidden answers, which is known by its file name.
VASR_COLUMNS = ("A_verb", "diff_item_A")
VASR_UNLABELLED_TABLE = "test_gold_unlabeled"


@dataclass(frozen=True)
class Analogies:
    name: str  # of the table
    names: list[str]  # each image once
    cells: np.ndarray  # [n, context_count + k]: the context (A, B, C) and the candidates, as indices into `names`
    answer: np.ndarray  # [n]; -1 where it is hidden
    lines: np.ndarray
    tags: dict[str, np.ndarray]
    alternative_answer: np.ndarray | None = None  # `D_img`, where `answer` is the crowd workers'
    is_vasr: bool = False
    grid: tuple[int, int] = (2, 2)  # (rows, columns)

    @property
    def id(self) -> str:
        """A hash of the image names and cells, independent of the table's file format."""
        return compute_digest("\0".join(self.names).encode(errors="replace") + self.cells.tobytes()).hex()

    def select_rows(self, rows: np.ndarray) -> "Analogies":
        """Return some of the rows, with only the images that they use."""
        used, cells = np.unique(self.cells[rows], return_inverse=True)
        names, tags = [self.names[i] for i in used], {name: labels[rows] for name, labels in self.tags.items()}
        alternative = None if self.alternative_answer is None else self.alternative_answer[rows]
        cells = cells.reshape(len(rows), -1)
        answer, lines = self.answer[rows], self.lines[rows]
        return replace(
            self, names=names, cells=cells, answer=answer, lines=lines, tags=tags, alternative_answer=alternative
        )

    @property
    def context_count(self) -> int:
        return self.grid[0] * self.grid[1] - 1

    @property
    def candidate_count(self) -> int:
        return self.cells.shape[1] - self.context_count

    def reject_images(self, failures: dict[int, str]) -> None:
        """Raise if `failures` (image index -> reason) is not empty, naming the first row that needs such an image."""
        if not failures:
            return
        first, *others = failures
        line = self.lines[(self.cells == first).any(1).argmax()]
        other_failures = f" Also affected: {format_truncated_list([self.names[i] for i in others])}." if others else ""
        raise UserError(
            f"{self.name}, row {line} needs {self.names[first]}, but {failures[first]}.{other_failures} "
            "Restore the images (or say where they are with --images), or delete the rows that use them."
        )


def parse_queries(frame: Any) -> list[list[Any]]:
    """Return a DataFrame's rows as [a, b, c] or, if it has a column `candidates`, [a, b, c, candidates]."""
    frame = move_index_to_columns(frame)
    columns = {to_column_key(str(name)).removesuffix("img"): name for name in frame}
    if not {"a", "b", "c"} <= columns.keys():
        raise UserError(f"A DataFrame of queries needs the columns {', '.join(CONTEXT_COLUMNS)}.")
    queries = [list(row) for row in zip(*(frame[columns[key]] for key in "abc"), strict=True)]
    for query, cell in zip(queries, frame[columns["candidates"]] if "candidates" in columns else (), strict=False):
        if not is_missing(cell):
            query.append(parse_list(cell) or cell if isinstance(cell, str) else cell)
    return queries


def read_analogy_table(content: Any, name: str, memory_images: dict[str, Any]) -> Table:
    """Return the table that has the columns `CONTEXT_COLUMNS`. The arguments are as for `read_table`."""
    is_header = {"aimg", "bimg", "cimg"}.issubset
    description = "the columns A_img, B_img and C_img (for matrices: context, candidates and answer)"
    return read_table(content, name, is_header, description, memory_images)


def parse_analogies(table: Table, prefer_random: bool) -> Analogies:
    """Return a table's analogies. `prefer_random` selects the distractors of a table that has both kinds."""
    distractors = ("random_candidates", "distractors") if prefer_random else ("distractors", "random_candidates")
    column = table.find_column("candidates", *distractors)
    if column is None or (column != "candidates" and not table.find_column("D_img")):
        raise table.make_error(0, "no candidates. Add a `candidates` column, or `distractors` and `D_img`.")
    context = [_read_required_column(table, name) for name in CONTEXT_COLUMNS]
    lists = read_list_column(table, column)
    if column != "candidates":
        lists = list(map(_insert_answer, lists, _read_required_column(table, "D_img"), *context))
    if len(lists[0]) < 2:
        raise table.make_error(0, f"{column} needs at least two images to choose from.")
    answer, alternative = read_answers(table, lists, [WORKERS_COLUMN, "D_img"]), None
    if table.find_column(WORKERS_COLUMN) and table.find_column("D_img"):
        alternative = np.array(list(map(_find_candidate_index, table.get_column("D_img"), lists)))

    names, cells = index_images([[a, b, c, *items] for a, b, c, items in zip(*context, lists, strict=True)])
    tags = (
        {"different_key": normalise_labels(table.get_column("different_key"))}
        if table.find_column("different_key")
        else {}
    )
    is_vasr = bool(table.find_column(*VASR_COLUMNS)) or PurePath(table.name).stem == VASR_UNLABELLED_TABLE
    return Analogies(table.name, names, cells, answer, np.array(table.lines), tags, alternative, is_vasr)


def index_images(rows: list[list[str]]) -> tuple[list[str], np.ndarray]:
    """Return the sorted distinct image names of equally long `rows`, and each cell's index into them."""
    # Tables repeat each name many times, so clean the distinct ones only.
    raw_names = list(chain.from_iterable(rows))
    cleaned_names = {name: clean_name(name) for name in set(raw_names)}
    names = sorted(set(cleaned_names.values()))
    indices = {name: index for index, name in enumerate(names)}
    index_by_name = {name: indices[cleaned] for name, cleaned in cleaned_names.items()}
    cells = np.fromiter(map(index_by_name.__getitem__, raw_names), np.int64, len(raw_names))
    return names, cells.reshape(len(rows), -1)


def normalise_labels(cells: list[str]) -> np.ndarray:
    """Return each label in its most common spelling: "Agent" and "agent" are the same label."""
    counts = Counter(cells).most_common()
    spelling_by_key = {to_label_key(label): label for label, _ in reversed(counts)}
    spelling = {label: spelling_by_key[to_label_key(label)] for label, _ in counts}
    return np.array([spelling[cell] for cell in cells], object)


def _read_required_column(table: Table, column: str) -> list[str]:
    cells = table.get_column(column)
    if "" in cells:
        raise table.make_error(cells.index(""), f"{column} is empty. Give an image's name, or delete the row.")
    return cells


def read_list_column(table: Table, column: str) -> list[Sequence[str]]:
    lists: list[Sequence[str]] = []
    for row, cell in enumerate(table.get_column(column)):
        items = parse_list(cell)
        if not items or "" in items:
            raise table.make_error(row, f'{column} is not a list of names: {cell[:80]!r}. Write ["a.jpg", "b.jpg"].')
        if lists and len(items) != len(lists[0]):
            raise table.make_error(
                row, f"{column} lists {len(items)} images, and row {table.lines[0]} lists {len(lists[0])}. "
                "Give every row the same number.",
            )  # fmt: skip
        lists.append(items)
    return lists


def _insert_answer(distractors: Sequence[str], answer: str, *context: str) -> Sequence[str]:
    """Return the candidates, with the answer at a pseudo-random index that depends only on the row's names."""
    seed = clean_name("\0".join((*context, answer))).encode(errors="replace")
    index = (zlib.crc32(seed) * KNUTH_MULTIPLIER >> 20) % (len(distractors) + 1)
    return [*distractors[:index], answer, *distractors[index:]]


def _find_candidate_index(name: str, candidates: Sequence[str]) -> int:
    """Return the index of `name` in `candidates`, or -1."""
    if name in candidates:
        return candidates.index(name)
    keys = list(map(to_name_key, candidates))
    return keys.index(to_name_key(name)) if to_name_key(name) in keys else -1


def read_answers(table: Table, lists: list[Sequence[str]], columns: list[str]) -> np.ndarray:
    """Return each answer's index, matched by file name: in the gold tables `label` does not index `candidates`."""
    answer_columns = [table.get_column(name) for name in columns if table.find_column(name)]
    answer_names = [cells[0] or cells[-1] for cells in zip(*answer_columns, strict=True)]
    answer = np.full(len(lists), -1)
    if not any(answer_names):
        return answer
    for row, (name, candidates) in enumerate(zip(answer_names, lists, strict=True)):
        answer[row] = _find_candidate_index(name, candidates)
        if answer[row] < 0 and name.replace(" ", "").lower() not in ("?", "?(hidden)"):
            raise table.make_error(
                row, f"the answer {name!r} is not among the candidates ({format_truncated_list(candidates)}). "
                "Add it to them, or write ? for a hidden answer.",
            )  # fmt: skip
    return answer
