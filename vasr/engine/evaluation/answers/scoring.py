"""Score a table of another system's answers on a split."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.metrics import Votes, compute_correctness
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.evaluation.answers.layouts import read_responses
from vasr.engine.evaluation.answers.responses import Response, match_table
from vasr.engine.evaluation.answers.table import list_columns, read_answers_table
from vasr.engine.evaluation.results import AnswerCounts, EvalResult, summarize_scores
from vasr.engine.scoring.predictions import OVERLAP_COLUMN

log = logging.getLogger("vasr")


@dataclass(frozen=True)
class AnswerScores:
    """An answers table's counterpart of `SplitScores`."""

    name: str
    split: str
    problems: Problems
    scores: Votes
    excluded: np.ndarray  # bool [problem_count]: marked in `--predictions` as overlapping the run's training data
    counts: AnswerCounts
    notes: list[str]

    def summarize(self) -> EvalResult:
        return summarize_scores(
            self.problems,
            self.scores,
            self.excluded,
            temperature=None,
            reasoner=self.name,
            split=self.split,
            notes=list(self.notes),
            answers=self.counts,
        )


def _load_problems(dataset: Dataset, split: str) -> Problems:
    """Return a split's problems without a backbone, unless one is named: its cached vectors need no images."""
    reads_vectors = dataset.config.backbone or dataset.config.embeddings is not None
    return dataset.load_problems(
        split, ("vectors",) if reads_vectors else ("images" if dataset.has_photos else "pixels",)
    )


def score_answers(
    source: Any, dataset: Dataset, split: str, include_seen: bool = False, name: str | None = None
) -> AnswerScores:
    """Read and score the answers table `source`, a path or a DataFrame.

    Args:
        include_seen: also count the problems that a predictions file marks as overlapping its run's training data.
        name: of the system; by default the file's stem.
    """
    table = read_answers_table(source)
    problems = _load_problems(dataset, split)
    columns = list_columns(table)
    matched = match_table(table, columns, problems, f"the {split} split of {dataset.source}")
    responses, column_names = read_responses(matched, columns)
    log.info("Reading the answers in %s from %s", table.name, column_names)
    unparsable = [response for response in responses if response.text and not response.candidates]
    examples = format_truncated_list(
        [f"{item.text[:40]!r} (row {table.lines[item.table_row]})" for item in unparsable], 3
    )
    if unparsable and not any(response.candidates for response in responses):
        raise UserError(
            f"{table.name} has no answer in {column_names} that names one of the {problems.task.candidates} "
            f"candidates: {examples}. Write letters, numbers or file names."
        )

    votes, response_counts = _count_votes(responses, matched.rows, problems)
    excluded = np.zeros(len(problems), bool)
    if table.find_column(OVERLAP_COLUMN) and not include_seen:
        excluded[matched.rows] = [cell.lower() in ("1", "1.0", "true") for cell in table.get_column(OVERLAP_COLUMN)]
    counted = (problems.answer.numpy() >= 0) & ~excluded
    has_raters = response_counts.max() > 1 and counted.any()
    counts = AnswerCounts(
        responses=len(responses),
        missing=int((response_counts == 0).sum()) + sum(not response.text for response in responses),
        unparsable=len(unparsable),
        majority_accuracy=_compute_majority_accuracy(votes, problems, counted) if has_raters else None,
    )
    name = name or (Path(source).stem if is_path(source) else "answers")
    notes = [*dataset.notes, *(f"{name}: {note}" for note in _list_notes(counts, response_counts, examples, excluded))]
    return AnswerScores(name, split, problems, votes, excluded, counts, notes)


def _count_votes(responses: list[Response], rows: list[int], problems: Problems) -> tuple[Votes, np.ndarray]:
    """Return the votes, and each problem's number of responses."""
    totals, response_counts = np.zeros(problems.candidates.shape), np.zeros(len(problems), int)
    for response in responses:
        response_counts[rows[response.table_row]] += 1
        for index in response.candidates:
            totals[rows[response.table_row], index] += 1 / len(response.candidates)
    return Votes(torch.from_numpy(totals / response_counts.clip(1)[:, None])), response_counts


def _compute_majority_accuracy(votes: Votes, problems: Problems, counted: np.ndarray) -> float:
    correctness = compute_correctness(votes.fractions, problems) * votes.fractions.any(1).numpy()
    return float(correctness[counted].mean())


def _list_notes(counts: AnswerCounts, response_counts: np.ndarray, examples: str, excluded: np.ndarray) -> list[str]:
    notes = []
    if absent_count := int((response_counts == 0).sum()):
        notes.append(f"{absent_count:,} of the {len(response_counts):,} problems are missing, and count as wrong.")
    if blank_count := counts.missing - absent_count:
        notes.append(f"{blank_count:,} of the {counts.responses:,} answers are missing (blank), and count as wrong.")
    if counts.unparsable:
        notes.append(
            f"{counts.unparsable:,} of the {counts.responses:,} answers are unparsable, and count as wrong: {examples}."
        )
    if counts.majority_accuracy is not None:
        notes.append(
            f"a problem has up to {response_counts.max()} answers, and its credit is their mean. Their majority vote "
            f"scores {counts.majority_accuracy:.1%}."
        )
    if excluded.any():
        notes.append(f"{excluded.sum():,} problems overlap its training data ({OVERLAP_COLUMN}), and are excluded.")
    return notes
