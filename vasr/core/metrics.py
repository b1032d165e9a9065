"""Accuracy with its interval, breakdowns and calibration."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vasr.core.intervals import compute_accuracy_interval
from vasr.core.problems import Problems


@dataclass(frozen=True)
class Score:
    n: int
    accuracy: float
    ci95: tuple[float, float]

    @classmethod
    def from_correctness(cls, correct: np.ndarray, content_hashes: np.ndarray) -> "Score":
        return cls(len(correct), float(correct.mean()), compute_accuracy_interval(correct, content_hashes))


@dataclass(frozen=True)
class Votes:
    """Another system's answers, in place of a reasoner's scores."""

    fractions: Tensor  # float64 [n, k], of a problem's responses; missing and unparsable ones go to no candidate

    def __getitem__(self, rows: Tensor) -> "Votes":
        return Votes(self.fractions[rows])


def compute_correctness(scores: Tensor | Votes, problems: Problems) -> np.ndarray:
    """Return [n]: 1 for a correct answer, 1/k for a tie among k that includes it, NaN where the answer is hidden."""
    # Compare cells, not indices: an answer that is listed twice is correct at both indices.
    is_answer = problems.candidates == problems.candidates.gather(1, problems.answer.clamp(min=0)[:, None])
    if isinstance(scores, Votes):
        credit = (scores.fractions * is_answer).sum(1).clamp(max=1)
    else:
        is_top = scores == scores.amax(1, keepdim=True)
        credit = (is_top & is_answer).sum(1).double() / is_top.sum(1)
    return credit.masked_fill(problems.answer < 0, math.nan).numpy()


def score_alternative_answer(scores: Tensor | Votes, problems: Problems) -> Score | None:
    """Return the score against `problems.alternative_answer`, or None unless every problem has one."""
    if problems.alternative_answer is None or (problems.alternative_answer < 0).any():
        return None
    alternative = replace(problems, answer=torch.from_numpy(problems.alternative_answer))
    return Score.from_correctness(compute_correctness(scores, alternative), problems.content_hashes)


def compute_breakdown(correct: np.ndarray, problems: Problems) -> dict[str, dict[str, Score]]:
    """Return the scores for each label of each tag, and for each rule, over problems that all have answers."""

    def score_rows(rows: np.ndarray) -> Score:
        return Score.from_correctness(correct[rows], problems.content_hashes[rows])

    result = {}
    for tag, labels in problems.tags.items():
        groups = defaultdict(list)  # pandas would take longer to import than a whole split does to score
        for row, label in enumerate(labels.tolist()):
            groups[label].append(row)
        result[tag] = {label: score_rows(np.array(rows)) for label, rows in sorted(groups.items())}
    if problems.rule_names:
        names, rules = np.array(problems.rule_names), problems.rules.numpy().astype(bool)
        masks = {name: rules[:, names == name].any(1) for name in sorted(set(problems.rule_names))}
        result["rule"] = {name: score_rows(np.flatnonzero(mask)) for name, mask in masks.items() if mask.any()}
    return result


def fit_temperature(scores: Tensor, answer: Tensor) -> float:
    """Return the temperature that minimises the cross-entropy of `scores` [n, k] against `answer` [n]."""
    from scipy.optimize import minimize_scalar

    def compute_loss(log_temperature: float) -> float:
        # Smoothing by one problem's weight keeps the temperature finite if every answer is correct.
        logits = scores.double() / math.exp(log_temperature)
        return torch.nn.functional.cross_entropy(logits, answer, label_smoothing=1 / (len(answer) + 1)).item()

    # The loss is unimodal in the logarithm of the temperature.
    return math.exp(minimize_scalar(compute_loss, bounds=(-12, 12), options={"xatol": 1e-7}).x)


def compute_calibration_error(probabilities: Tensor, correct: np.ndarray, bins: int = 15) -> float:
    """Return the expected calibration error of the top answer, over bins of equal width."""
    confidence = probabilities.amax(1).numpy()
    bin_indices = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_indices, correct - confidence)).sum() / len(correct))
