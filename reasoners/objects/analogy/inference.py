"""A is to B as C is to ?: weigh every rule that explains the example, and score a candidate under all of them."""

from typing import NamedTuple, Protocol

import numpy as np

from reasoners.objects.analogy.changes import Change, Evidence
from reasoners.objects.analogy.figure_rule import FigureRule
from reasoners.objects.analogy.ink_rule import InkRule
from reasoners.objects.analogy.panel import MAX_PART_COUNT, Panel
from reasoners.objects.analogy.part_rule import PartRule

MAX_EXPLAINED_COST = 8.0
# A rule that explains the example worse than the best one by more is dropped. The second applies beside an exact rule.
MAX_EXTRA_COST, MAX_INEXACT_EXTRA_COST = 6.0, 3.0
COLUMN_COST = 0.5  # of reading A : C :: B : D
MATCH_MIDPOINT = -4.0  # the score of a candidate that is as often right as wrong
MIN_FITTING_SCORE = -6.5  # a candidate with less is no change of C at all, or a wrong one


class Rule(Protocol):
    example_cost: float  # of explaining A, B and C; it is part of every candidate's cost
    is_exact: bool  # whether it explains the example too well for the fit to be chance

    def evaluate_candidate(self, candidate: Panel) -> Evidence: ...


class Reading(NamedTuple):
    rule: Rule
    is_column: bool  # whether the rule takes A to C, and so B to the answer


def _list_rules(a: Panel, b: Panel, c: Panel) -> list[Rule]:
    rules: list[Rule] = []
    if a.figures and b.figures and c.figures:
        rules.append(FigureRule(a, b, c, counts_copies=False))
        if max(a.figures[1].count, b.figures[1].count, c.figures[1].count) > 1:
            rules.append(FigureRule(a, b, c, counts_copies=True))
            if rules[-1].example_cost < MAX_EXPLAINED_COST:  # copies need no matching one by one
                return rules
    if max(len(panel.parts) for panel in (a, b, c)) <= MAX_PART_COUNT:
        rules.append(PartRule(a, b, c))
    return rules


class Analogy:
    """The rules that may take A to B, or A to C. All images are uint8 RGB [h, w, 3], of one size."""

    def __init__(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
        self._panels = first, second, third = Panel(a), Panel(b), Panel(c)
        readings = [Reading(rule, False) for rule in _list_rules(first, second, third)]
        readings += [Reading(rule, True) for rule in _list_rules(first, third, second)]
        has_exact_rule = any(rule.is_exact for rule, _ in readings)
        if not has_exact_rule:  # ink is compared too loosely to compete with them
            readings += [Reading(InkRule(first, second, third), False), Reading(InkRule(first, third, second), True)]
        self.example_cost = min(rule.example_cost for rule, _ in readings)
        self._readings = [
            Reading(rule, is_column)
            for rule, is_column in readings
            if rule.example_cost - self.example_cost
            < (MAX_INEXACT_EXTRA_COST if has_exact_rule and not rule.is_exact else MAX_EXTRA_COST)
        ]

    @property
    def is_explained(self) -> bool:
        """Whether a simple change of objects takes A to B, or A to C."""
        return self.example_cost < MAX_EXPLAINED_COST

    def _evaluate_readings(self, candidate: np.ndarray) -> list[Evidence]:
        panel = Panel(candidate)
        evidence = [(rule.evaluate_candidate(panel), is_column) for rule, is_column in self._readings]
        return [Evidence(cost + COLUMN_COST * is_column, changes) for (cost, changes), is_column in evidence]

    def score_candidate(self, candidate: np.ndarray) -> float:
        """Return the log-likelihood of `candidate` as the answer. It is about 0 if the change is repeated exactly."""
        log_likelihood = np.logaddexp.reduce([-cost for cost, _ in self._evaluate_readings(candidate)])
        return float(log_likelihood) + min(self.example_cost, MAX_EXPLAINED_COST)

    def _find_best_reading(self, answer: np.ndarray) -> tuple[Reading, Evidence]:
        return min(zip(self._readings, self._evaluate_readings(answer), strict=True), key=lambda pair: pair[1].cost)

    def list_changes(self, answer: np.ndarray) -> list[Change]:
        """Return how `answer` differs from C, or from B if `is_column_change`, under the rule that fits it best."""
        return self._find_best_reading(answer)[1].changes

    def is_column_change(self, answer: np.ndarray) -> bool:
        return self._find_best_reading(answer)[0].is_column

    def describe_change(self, answer: np.ndarray) -> list[str]:
        return [str(change) for change in self.list_changes(answer)] or ["nothing changes"]

    def list_outlines(self, answer: np.ndarray) -> list[list[np.ndarray]]:
        """Return for A, B, C and `answer` the outline [n, 2] of each object, as (x, y) in pixels."""
        has_parts = isinstance(self._find_best_reading(answer)[0].rule, PartRule)
        return [panel.list_outlines(has_parts) for panel in (*self._panels, Panel(answer))]
