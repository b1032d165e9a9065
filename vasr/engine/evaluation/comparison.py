"""The result of `compare`: a row for each reasoner and data set, and their table for a paper."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reasoners import CONTROLS, Reasoner
from vasr.core.answers import AnswerNames
from vasr.core.intervals import compute_accuracy_interval, compute_difference_interval
from vasr.core.metrics import Votes, compute_correctness, score_alternative_answer
from vasr.core.problems import Problems
from vasr.core.results import Hidden, Result
from vasr.core.table_format import Grid
from vasr.engine.evaluation import comparison_tables as tables
from vasr.engine.evaluation.results import AnswerCounts
from vasr.engine.evaluation.retrieval import RetrievalMetrics

RETRIEVAL_METRICS = ("recall_at_1", "recall_at_10", "mrr")


@dataclass
class ReasonerScores:
    """A reasoner's scores for a split, for each of its seeds."""

    reasoner: str
    option: dict[str, Any]
    problems: Problems
    scores: list[Tensor | Votes] = field(default_factory=list)
    dev_accuracies: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    retrieval_reasoners: list[Reasoner] = field(default_factory=list)  # empty if it cannot search
    retrievals: list[RetrievalMetrics] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    answers: AnswerCounts | None = None


@dataclass(frozen=True)
class SweepRow:
    """One setting of a sweep. It has no test accuracy, which would invite selecting on it."""

    reasoner: str
    settings: dict[str, Any]
    dev_accuracy: float  # the mean over seeds
    std: float | None  # over seeds
    dev_accuracies: list[float]
    selected: bool
    backbone: str | None
    data: str = ""


@dataclass(frozen=True)
class ComparisonRow(Result):
    reasoner: str
    control: bool
    accuracy: float  # the mean over seeds
    ci95: tuple[float, float]  # for the sample of images and problems, not for the seeds
    std: float | None  # over seeds
    accuracies: list[float]
    dev_accuracy: float | None  # None without a train split
    seconds: float  # of training, for one seed
    against_d_img: float | None  # the accuracy against `Problems.alternative_answer`
    gap: float  # to the best row of its data set, on the same problems: 0 or less
    gap_ci95: tuple[float, float] | None  # None for the best row itself
    data: str
    n: int
    chance: float
    backbone: str | None
    option: dict[str, Any]
    runs: list[str]  # the directories of the finished runs that it summarises
    precision: str | None = None  # of the backbone's vectors
    # Retrieval among all the split's images, if they have labels:
    recall_at_1: float | None = None
    recall_at_10: float | None = None
    mrr: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # the values that a sweep selected
    answers: AnswerCounts | None = None  # if the row is a table of answers
    name: str | None = None  # the label that the user set
    answer_names: Hidden[AnswerNames] = AnswerNames()  # noqa: RUF009

    @property
    def label(self) -> str:
        return self.name or self.format_label(self.reasoner)

    def format_label(self, reasoner_name: str) -> str:
        """Return `reasoner_name` with the options and the run that distinguish this row."""
        details = [f"{key}={value}" for key, value in (self.option | self.settings).items()]
        details += ["/".join(Path(run).parts[-2:]) for run in self.runs[:1]]
        return f"{reasoner_name} ({', '.join(details)})" if details else reasoner_name


@dataclass(frozen=True)
class CompareResult(Result):
    split: str
    n: int  # over all the data sets
    chance: float
    backbone: str | None  # None unless all rows have the same
    results: list[ComparisonRow]
    notes: list[str]
    sweep: list[SweepRow]
    names: dict[str, str]  # the user's names for rows, backbones and data sets

    @classmethod
    def from_rows(
        cls, split: str, rows: list[ComparisonRow], notes: list[str], sweep: list[SweepRow], names: Mapping[str, str]
    ) -> "CompareResult":
        tests = list({row.data: row for row in rows}.values())
        n = sum(test.n for test in tests)
        chance = sum(test.chance * (test.n / n) for test in tests)
        backbones = {row.backbone for row in rows if not row.answers}
        backbone = backbones.pop() if len(backbones) == 1 else None
        rows = [replace(row, name=_find_row_name(row, rows, names)) for row in rows]
        return cls(split, n, chance, backbone, rows, list(dict.fromkeys(notes)), sweep, dict(names))

    def _list_rows(self) -> list[dict[str, Any]]:
        return [asdict(row) for row in self.results]

    def make_grid(self) -> Grid:
        """Return a line for each reasoner and backbone, with columns for each data set, in percent."""
        return tables.lay_out_comparison(self).grid

    def make_sweep_grid(self) -> Grid:
        """Return a line for each setting of the sweep, with its dev accuracy in percent."""
        return tables.lay_out_sweep(self).grid

    def write(self, path: str | Path) -> None:
        """Write the table as .csv, .md or .tex."""
        tables.write_table(path, tables.lay_out_comparison(self), self.to_frame())

    def write_sweep(self, path: str | Path) -> None:
        """Write every setting of the sweep as .csv, .md or .tex."""
        records = [asdict(row) for row in self.sweep]
        tables.write_table(path, tables.lay_out_sweep(self), [record.pop("settings") | record for record in records])


def _find_row_name(row: ComparisonRow, rows: list[ComparisonRow], names: Mapping[str, str]) -> str | None:
    """Return the user's name for a row's label, one of its runs or its reasoner."""
    keys = [row.label, *(Path(run).name for run in row.runs)]
    if name := next((names[key] for key in keys if key in names and key != row.reasoner), None):
        return name
    if row.reasoner not in names:
        return None
    siblings = {other.label for other in rows if (other.reasoner, other.data) == (row.reasoner, row.data)}
    return row.format_label(names[row.reasoner]) if len(siblings) > 1 else names[row.reasoner]


def _compute_mean(values: list[float]) -> Any:
    return statistics.mean(values) if values else None


def make_rows(data: str, entries: Sequence[ReasonerScores], counted: np.ndarray) -> list[ComparisonRow]:
    """Return the rows of the data set `data`, all over the problems in the bool mask `counted` [problem_count]."""
    mask = torch.from_numpy(counted)
    test_splits = [entry.problems.select_rows(mask) for entry in entries]
    correctness = [
        np.stack([compute_correctness(scores[mask], test) for scores in entry.scores])  # [seeds, problems]
        for entry, test in zip(entries, test_splits, strict=True)
    ]
    best = max(correctness, key=np.mean)
    rows = []
    for entry, test, seed_correctness in zip(entries, test_splits, correctness, strict=True):
        accuracies = [float(seed.mean()) for seed in seed_correctness]
        alternative_accuracies = [
            score.accuracy for scores in entry.scores if (score := score_alternative_answer(scores[mask], test))
        ]
        row = ComparisonRow(
            reasoner=entry.reasoner,
            control=entry.reasoner in CONTROLS and not entry.answers,
            accuracy=statistics.mean(accuracies),
            ci95=compute_accuracy_interval(seed_correctness.mean(0), test.content_hashes),
            std=statistics.stdev(accuracies) if len(accuracies) > 1 else None,
            accuracies=accuracies,
            dev_accuracy=_compute_mean(entry.dev_accuracies),
            seconds=statistics.mean(entry.seconds or [0.0]),
            against_d_img=_compute_mean(alternative_accuracies),
            gap=float(seed_correctness.mean() - best.mean()),
            gap_ci95=None
            if seed_correctness is best
            else compute_difference_interval(seed_correctness.mean(0), best.mean(0), test.content_hashes),
            data=data,
            n=len(test),
            chance=1 / test.task.candidates,
            backbone=test.features.backbone.name if test.features and not entry.answers else None,
            precision=test.features.precision if test.features and not entry.answers else None,
            option=entry.option,
            runs=entry.runs,
            settings=entry.settings,
            answers=entry.answers,
            answer_names=test.answer_names,
            **{
                name: _compute_mean([getattr(metrics, name) for metrics in entry.retrievals])
                for name in RETRIEVAL_METRICS
            },
        )
        rows.append(row)
    return rows
