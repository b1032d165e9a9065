"""A reasoner's scores on a split, and the metrics that follow from them."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reasoners import Reasoner
from vasr.core import metrics
from vasr.core.answers import AnswerNames
from vasr.core.metrics import Score, Votes
from vasr.core.problems import Problems
from vasr.core.results import Hidden, Result
from vasr.engine.scoring.batches import TextMetrics


@dataclass(frozen=True)
class AnswerCounts:
    """What was read from a table of answers. Missing and unparsable ones count as wrong."""

    responses: int
    missing: int  # blank responses, and problems without a row
    unparsable: int
    majority_accuracy: float | None  # of each problem's most frequent choice, if some problem has several responses


@dataclass(frozen=True)
class EvalResult(Result):
    reasoner: str
    split: str
    n: int  # all the problems
    labelled: int  # the problems that the metrics cover: answered, and not excluded
    chance: float
    seen: int = 0  # the problems that are excluded, as the run trained on them or on one of their images
    accuracy: float | None = None
    ci95: tuple[float, float] | None = None
    against_d_img: Score | None = None  # the score against `Problems.alternative_answer`
    ece: float | None = None  # expected calibration error, for a run
    breakdown: dict[str, dict[str, Score]] = field(default_factory=dict)
    text: TextMetrics = field(default_factory=dict)  # for a reasoner that `predicts_symbols`
    notes: list[str] = field(default_factory=list)
    backbone: str | None = None
    precision: str | None = None  # of the backbone's vectors
    answers: AnswerCounts | None = None  # with --answers
    # With --gallery, as in `Retrieval`:
    gallery: int | None = None
    recall_at_1: float | None = None
    recall_ci95: tuple[float, float] | None = None
    recall_at_10: float | None = None
    mrr: float | None = None
    right_labels: dict[str, float] = field(default_factory=dict)
    answer_names: Hidden[AnswerNames] = AnswerNames()  # noqa: RUF009

    def _list_rows(self) -> list[dict[str, Any]]:
        overall = {"group": "all", "label": "all", "n": self.labelled, "accuracy": self.accuracy, "ci95": self.ci95}
        if self.gallery:
            overall |= {"recall_at_1": self.recall_at_1, "recall_at_10": self.recall_at_10, "mrr": self.mrr}
        return [overall] + [
            {"group": group, "label": label} | asdict(score)
            for group, scores in self.breakdown.items()
            for label, score in scores.items()
        ]


@dataclass(frozen=True)
class SplitScores:
    """What `SplitEvaluator` returns."""

    reasoner_name: str
    reasoner: Reasoner
    split: str
    problems: Problems
    scores: Tensor  # [problem_count, candidate_count], for every problem
    excluded: np.ndarray  # bool [problem_count]: answered problems that overlap the training data
    temperature: float | None
    text_metrics: TextMetrics
    notes: list[str]

    @property
    def counted(self) -> Tensor:
        """The mask of the problems that metrics cover: answered, and not `excluded`."""
        return _get_counted_mask(self.problems, self.excluded)

    def summarize(self) -> EvalResult:
        features = self.problems.features
        return summarize_scores(
            self.problems,
            self.scores,
            self.excluded,
            self.temperature,
            reasoner=self.reasoner_name,
            split=self.split,
            text=self.text_metrics,
            notes=list(self.notes),
            backbone=features.backbone.name if features else None,
            precision=features.precision if features else None,
        )


def _get_counted_mask(problems: Problems, excluded: np.ndarray) -> Tensor:
    return (problems.answer >= 0) & ~torch.from_numpy(excluded)


def summarize_scores(
    problems: Problems, scores: Tensor | Votes, excluded: np.ndarray, temperature: float | None, **fields: Any
) -> EvalResult:
    """Return the result for the answered `problems` that are not `excluded`. `fields` are its other fields."""
    counted = _get_counted_mask(problems, excluded)
    return EvalResult(
        n=len(problems),
        labelled=int(counted.sum()),
        chance=1 / problems.task.candidates,
        seen=int(excluded.sum()),
        answer_names=problems.answer_names,
        **compute_metrics(scores[counted], problems.select_rows(counted), temperature),
        **fields,
    )


def compute_metrics(scores: Tensor | Votes, problems: Problems, temperature: float | None) -> dict[str, Any]:
    """Return the metric fields of an `EvalResult`.

    Args:
        scores: [problem_count, candidate_count], for `problems`, which must all have answers.
        temperature: that of the calibrated softmax, if there is one.
    """
    if not len(problems):
        return {}

    correct = metrics.compute_correctness(scores, problems)
    overall = Score.from_correctness(correct, problems.content_hashes)
    probabilities = (scores / temperature).softmax(1) if temperature and isinstance(scores, Tensor) else None
    return {
        "accuracy": overall.accuracy,
        "ci95": overall.ci95,
        "against_d_img": metrics.score_alternative_answer(scores, problems),
        "ece": None if probabilities is None else metrics.compute_calibration_error(probabilities, correct),
        "breakdown": metrics.compute_breakdown(correct, problems),
    }
