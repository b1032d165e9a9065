"""Rules on attributes whose values are sets, such as the inked pixels or the occupied positions of a panel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reasoners.objects.grid import DIRECTION_NAMES, get_side, list_lines
from reasoners.objects.inference import Attributes
from reasoners.objects.rules import Hypothesis

MIN_NEW_DISTANCE = 2.0  # of a rule's result from its operands
# By the number of lines with such a result: the mirror of a symmetric set, or a union with a subset, shows little.
PRIOR_FACTORS = np.array([0.03, 0.3, 1.0])
CROSSING_FRACTION = 0.03  # of the size of two operands: the elements that they share only because lines cross
Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (mismatched elements, the sum of both sizes) -> distance


class Bounds(NamedTuple):
    """Sets as bit masks [attributes, sets, words]. An equal set contains `lower` and is within `upper`."""

    lower: np.ndarray
    upper: np.ndarray

    def select(self, indices: np.ndarray) -> "Bounds":
        return Bounds(self.lower.take(indices, axis=1), self.upper.take(indices, axis=1))


class Transform(NamedTuple):
    text: str  # a participle, such as "mirrored"
    prior: float
    result: Bounds  # of each context panel


class SetRule(NamedTuple):
    hypothesis: Hypothesis
    cells: np.ndarray  # the cells that it predicts; the last is the missing cell
    predictions: Bounds
    operands: tuple[np.ndarray, np.ndarray]  # the cells from which it predicts them
    crossing_fraction: float = 0.0


def _unite(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(a.lower | b.lower, a.upper | b.upper)


def _intersect(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(a.lower & b.lower, a.upper & b.upper)


def _subtract(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(a.lower & ~b.upper, a.upper & ~(a.lower & b.lower))


def _list_operations(a: Bounds, b: Bounds) -> list[tuple[str, float, Bounds, float]]:
    """Return the text, prior, result and crossing fraction of each operation."""
    only_a, only_b = _subtract(a, b), _subtract(b, a)
    return [
        ("the first and the second together", 0.3, _unite(a, b), 0),
        ("what the first and the second share", 0.2, _intersect(a, b), CROSSING_FRACTION),
        ("the first without the second", 0.2, only_a, CROSSING_FRACTION),
        ("the second without the first", 0.05, only_b, CROSSING_FRACTION),
        ("what only one of the first and the second has", 0.2, _unite(only_a, only_b), CROSSING_FRACTION),
        ("the same as in the second", 0.5, b, 0),
    ]


def _list_rules(sets: Bounds, transforms: list[Transform], side: int) -> list[SetRule]:
    rules = []
    for direction, weight in ("row", 1.0), ("column", 0.5):
        lines = list_lines(side, direction)
        cells = np.array(lines)
        first, second, last = cells[:, 0], cells[:, 1], cells[:, -1]
        steps = [("from panel to panel", cells[:, :-1].ravel(), cells[:, 1:].ravel(), 1.0)]
        if side == 3:
            steps.append(("from the first panel to the third", first, last, 0.3))
            for text, prior, result, fraction in _list_operations(sets.select(first), sets.select(second)):
                hypothesis = Hypothesis(f"in the third panel of each {direction} is {text}", lines, prior * weight)
                rules.append(SetRule(hypothesis, last, result, (first, second), fraction))
        for transform in transforms:
            for text, sources, targets, factor in steps:
                prior = transform.prior * weight * factor
                hypothesis = Hypothesis(f"is {transform.text} {text} in each {direction}", lines, prior)
                rules.append(SetRule(hypothesis, targets, transform.result.select(sources), (sources, sources)))
    # In each block of four cells, the change from a to b is applied to c.
    last_cells = np.array([cell for cell in range(side, side**2) if cell % side])
    a, b, c = sets.select(last_cells - side - 1), sets.select(last_cells - side), sets.select(last_cells - 1)
    hypothesis = Hypothesis("gains and loses the same parts in each row", list_lines(side, "row"), 0.3)
    changed = _unite(_unite(_subtract(b, a), _subtract(c, a)), _intersect(b, c))
    return [*rules, SetRule(hypothesis, last_cells, changed, (last_cells - side, last_cells - 1))]


def _count_bits(masks: np.ndarray) -> np.ndarray:
    return np.bitwise_count(masks).sum(-1, dtype=np.uint16).astype(float)


def _compare_bounds(first: Bounds, second: Bounds, metric: Metric, allowance: np.ndarray | float = 0) -> np.ndarray:
    """Return the distances between corresponding sets, ignoring `allowance` mismatched elements."""
    mismatch = _count_bits((first.lower & ~second.upper) | (second.lower & ~first.upper))
    excess = np.maximum(mismatch - allowance, 0)
    return metric(excess, _count_bits(first.lower) + _count_bits(second.lower))


def _compare_panels(sets: Bounds, context_count: int, metric: Metric) -> np.ndarray:
    """Return the distances [attributes, panels, context panels]."""
    panels = np.arange(sets.lower.shape[1])
    return _compare_bounds(sets.select(panels[:, None]), sets.select(panels[None, :context_count]), metric)


def compare_sets(
    names: list[tuple[str, str]], sets: Bounds, transforms: list[Transform], context_count: int, metric: Metric
) -> Attributes:
    """Return the attributes whose values in each panel are `sets`, under set operations and `transforms`."""
    rules = _list_rules(sets, transforms, get_side(context_count))
    # Each of the following arrays has one entry for each prediction of each rule.
    lengths = [len(rule.cells) for rule in rules]
    owners, cells = np.repeat(np.arange(len(rules)), lengths), np.concatenate([rule.cells for rule in rules])
    predictions = Bounds(
        *(np.concatenate(masks, 1) for masks in zip(*(rule.predictions for rule in rules), strict=True))
    )
    operands = np.concatenate([rule.operands for rule in rules], axis=1)
    fractions = np.repeat([rule.crossing_fraction for rule in rules], lengths)
    allowances = np.floor(_count_bits(sets.lower)[:, operands].sum(1) * fractions)
    novelty = np.minimum(*(_compare_bounds(predictions, sets.select(operand), metric) for operand in operands))
    new_counts = (novelty > MIN_NEW_DISTANCE) @ np.eye(len(rules), dtype=int)[owners]

    panel_count = sets.lower.shape[1]
    residuals = np.full((len(names), len(rules), panel_count), np.nan)
    given, missing = np.flatnonzero(cells < context_count), np.flatnonzero(cells == context_count)[:, None]
    residuals[:, owners[given], cells[given]] = _compare_bounds(
        sets.select(cells[given]), predictions.select(given), metric, allowances[:, given]
    )
    residuals[..., context_count:] = _compare_bounds(
        sets.select(np.arange(context_count, panel_count)[None]),
        predictions.select(missing),
        metric,
        allowances[:, missing],
    )
    distances = _compare_panels(sets, context_count, metric)
    hypotheses = [rule.hypothesis for rule in rules]
    return Attributes(names, distances, hypotheses, residuals, PRIOR_FACTORS[new_counts.clip(max=2)], dimension=2)


def compare_layers(name: tuple[str, str], sets: Bounds, metric: Metric) -> Attributes:
    """Return one attribute of a 3×3 grid, with the rule that each set is a union of parts that lines share."""
    everything = np.full_like(sets.upper[0, :1], np.iinfo(np.uint64).max)
    lower, upper = np.vstack([sets.lower[0, :8], ~everything]), np.vstack([sets.upper[0, :8], everything])
    required, allowed = np.zeros_like(lower), np.zeros_like(upper)
    for direction in DIRECTION_NAMES:
        for line in list_lines(3, direction):
            elsewhere = np.bitwise_or.reduce(upper[[cell for cell in range(8) if cell not in line]])
            for cell in line:
                first, second = (other for other in line if other != cell)
                required[cell] |= lower[first] & lower[second] & ~elsewhere
                allowed[cell] |= upper[first] & upper[second]
    required[8] |= np.bitwise_and.reduce(lower[:8])
    cells = np.arange(sets.lower.shape[1]).clip(max=8)
    residuals = _compare_bounds(sets, Bounds(required[None], allowed[None]).select(cells), metric)
    residuals[:, :2] = np.nan  # the predictions are not independent, so fewer of them count as evidence
    text = "consists of parts that each repeat along a row, column or diagonal"
    hypothesis = Hypothesis(text, list_lines(3, "row"), 0.01)
    return Attributes([name], _compare_panels(sets, 8, metric), [hypothesis], residuals[None])
