"""The rule that each part of A has its own change, which the corresponding part of C repeats.

The context alone decides which parts the answer should have. A candidate's parts are then assigned to those.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from reasoners.objects.analogy import changes, costs
from reasoners.objects.analogy.changes import Change, Evidence
from reasoners.objects.analogy.panel import Panel
from reasoners.objects.analogy.parts import Part

SHAPE_NOISE, COLOUR_TOLERANCE, POSITION_TOLERANCE = 0.001, 0.15, 0.06
ATTRIBUTE_COST = 1.0  # of a change of colour, or of position
MAX_CHANGE_COST = 9.0  # two parts with a dearer change are different objects
ADDITION_COST, REMOVAL_COST, CORNER_COST, REPLACEMENT_COST = 2.0, 1.0, 4.0, 12.0
UNMATCHED_COST, UNSUPPORTED_COST = 0.5, 5.0  # of a part of A or C with no counterpart; of a change with none
MISSING_COST = 14.0  # of a missing or an extra part in the candidate
MAX_ALTERNATIVE_COST = 3.0  # by which another prediction for a part may be dearer than the best
MAX_EXACT_COST = 2.4  # for each matched part, and once more

Prediction = Callable[[Part], Evidence]


class PartChange:
    """How part `b` differs from part `a`."""

    def __init__(self, a: Part, b: Part) -> None:
        self.a, self.b = a, b
        self.shape_change = costs.ShapeChange(a.shape, b.shape, SHAPE_NOISE)
        differences = (
            math.dist(b.colour, a.colour) / COLOUR_TOLERANCE,
            abs(b.position - a.position) / POSITION_TOLERANCE,
        )
        self.attribute_cost = ATTRIBUTE_COST * sum(difference > 1 for difference in differences)
        self.attribute_cost += 0.3 * abs(b.log_radius - a.log_radius)
        self.cost = float(self.shape_change.costs[0]) + self.attribute_cost

    def evaluate_pair(self, c: Part, extra_cost: float, d: Part) -> Evidence:
        """Return the cost of `d` being `c` after this change."""
        a, b = self.a, self.b
        cost = extra_cost + self.attribute_cost
        cost += costs.compute_colour_cost([part.colour for part in (a, b, c, d)], COLOUR_TOLERANCE)
        size_error = d.log_radius - c.log_radius - b.log_radius + a.log_radius
        if cost + costs.compute_error_cost(size_error, costs.SCALE_TOLERANCE) > MISSING_COST:
            return Evidence(MISSING_COST, [])
        shape_cost, change = self.shape_change.match_pair(c.shape, d.shape)
        position_error = costs.compute_position_error([part.position for part in (a, b, c, d)], change)
        cost += shape_cost + float(costs.compute_error_cost(position_error, POSITION_TOLERANCE))
        described = changes.describe_map(change) + changes.describe_colour(c.colour, d.colour, COLOUR_TOLERANCE)
        return Evidence(cost, described + changes.describe_shift(d.position - c.position))


def _evaluate_addition(identity: PartChange, cost: float, d: Part) -> Evidence:
    return Evidence(identity.evaluate_pair(identity.b, cost, d).cost, [Change("part", "", "added")])


def _evaluate_corners(a: Part, b: Part, c: Part, d: Part) -> Evidence:
    """Return the cost of `d` being the polygon that has as many more corners than `c` as `b` has than `a`."""
    if d.corner_count - c.corner_count != b.corner_count - a.corner_count:
        return Evidence(MISSING_COST, [])
    cost = CORNER_COST + costs.compute_colour_cost([part.colour for part in (a, b, c, d)], COLOUR_TOLERANCE)
    cost += float(costs.compute_error_cost(d.log_radius - c.log_radius - b.log_radius + a.log_radius, 0.2))
    cost += float(costs.compute_error_cost(d.position - c.position - b.position + a.position, 2 * POSITION_TOLERANCE))
    cost += ATTRIBUTE_COST * (a.has_flat_base == b.has_flat_base == c.has_flat_base != d.has_flat_base)
    return Evidence(float(cost), [Change("corners", str(c.corner_count), str(d.corner_count))])


def _compute_role_distance(a: Part, c: Part) -> float:
    """Return how unlike the two parts are in position, size, nesting and colour."""
    distance = 8 * abs(a.position - c.position) + 2 * abs(a.log_radius - c.log_radius) + 0.5 * abs(a.depth - c.depth)
    return distance + 0.5 * math.dist(a.colour, c.colour)


def _assign_rows(cost_matrix: np.ndarray, max_cost: float = np.inf) -> dict[int, int]:
    """Return the column of each row in the cheapest assignment, without the pairs that cost `max_cost` or more."""
    from scipy.optimize import linear_sum_assignment  # takes half a second, which other queries should not pay

    rows, columns = linear_sum_assignment(np.minimum(cost_matrix, max_cost))
    return {row: column for row, column in zip(rows, columns, strict=True) if cost_matrix[row, column] < max_cost}


class ExpectedPart(NamedTuple):
    name: str
    predictions: list[Prediction]  # alternatives


class PartRule:
    def __init__(self, a: Panel, b: Panel, c: Panel) -> None:
        self.a, self.b, self.c = a.parts, b.parts, c.parts
        self.table = [[PartChange(old, new) for old in self.a] for new in self.b]
        self.change_costs = np.array([[change.cost for change in row] for row in self.table]).reshape(
            len(self.b), len(self.a)
        )
        self.sources = _assign_rows(self.change_costs, MAX_CHANGE_COST)  # from B to A
        self.removed = [index for index in range(len(self.a)) if index not in self.sources.values()]
        self.counterparts = self._match_roles()  # from A to C
        self.fixed_cost = REMOVAL_COST * len(self.removed) + UNMATCHED_COST * abs(len(self.a) - len(self.c))
        self.fixed_cost += UNSUPPORTED_COST * sum(index not in self.counterparts for index in self.removed)
        self.example_cost = 0.0
        self.expected = list(filter(None, map(self._predict_part, range(len(self.b)))))
        for index, part in enumerate(self.c):
            if index not in self.counterparts.values():
                self.expected.append(ExpectedPart("", [partial(PartChange(part, part).evaluate_pair, part, 0)]))
        self.example_cost += self.fixed_cost
        self.is_exact = self.example_cost < MAX_EXACT_COST * (1 + len(self.sources))

    def _match_roles(self) -> dict[int, int]:
        """Pair the parts of A with those of C. If A has more, those that change are paired first."""
        distances = np.array([[_compute_role_distance(a, c) for c in self.c] for a in self.a]).reshape(
            len(self.a), len(self.c)
        )
        shape_costs = np.array([[PartChange(a, c).shape_change.costs[0] for c in self.c] for a in self.a])
        distances += 0.3 * np.minimum(shape_costs.reshape(distances.shape), MAX_CHANGE_COST)
        for index in range(len(self.a)):
            costs_of_changes = [self.change_costs[new, old] for new, old in self.sources.items() if old == index]
            distances[index] -= UNSUPPORTED_COST * (min(costs_of_changes, default=np.inf) > ATTRIBUTE_COST)
        return _assign_rows(distances)

    def _predict_part(self, index: int) -> ExpectedPart | None:
        """Return what the answer should have for part `index` of B, if anything."""
        b, source = self.b[index], self.sources.get(index)
        if source is not None and source not in self.counterparts:
            self.fixed_cost += min(self.change_costs[index, source], UNSUPPORTED_COST)
            return None
        options: list[tuple[float, Prediction]] = []
        for old, counterpart in self.counterparts.items():
            change, extra_cost = self.table[index][old], 0 if old == source else ATTRIBUTE_COST
            if change.cost < MAX_CHANGE_COST:
                options.append(
                    (change.cost + extra_cost, partial(change.evaluate_pair, self.c[counterpart], extra_cost))
                )
        if source is None:
            options += self._list_new_part_options(b)
        min_cost = min(cost for cost, _ in options)
        self.example_cost += min_cost
        predictions = [prediction for cost, prediction in options if cost <= min_cost + MAX_ALTERNATIVE_COST]
        return ExpectedPart(changes.name_part(b, self.b), predictions)

    def _list_new_part_options(self, b: Part) -> list[tuple[float, Prediction]]:
        """Return the predictions for a part of B that is in no way a part of A. It may replace one."""
        cost = ADDITION_COST
        options: list[tuple[float, Prediction]] = []
        replaced = [index for index in self.removed if index in self.counterparts]
        if replaced:
            index = min(replaced, key=lambda index: _compute_role_distance(self.a[index], b))
            a, c = self.a[index], self.c[self.counterparts[index]]
            column_change = PartChange(a, c)
            options.append((column_change.cost + 1, partial(column_change.evaluate_pair, b, ATTRIBUTE_COST)))
            cost = REPLACEMENT_COST
            if a.corner_count and b.corner_count and c.corner_count and a.corner_count != b.corner_count:
                options.append((CORNER_COST, partial(_evaluate_corners, a, b, c)))
        return [*options, (cost, partial(_evaluate_addition, PartChange(b, b), cost))]

    def evaluate_candidate(self, candidate: Panel) -> Evidence:
        parts = candidate.parts
        table = [
            [min((predict(part) for predict in predictions), key=lambda evidence: evidence.cost) for part in parts]
            for _, predictions in self.expected
        ]
        cost_matrix = np.array([[evidence.cost for evidence in row] for row in table]).reshape(len(table), len(parts))
        pairs = _assign_rows(cost_matrix, MISSING_COST)
        cost = self.fixed_cost + sum(cost_matrix[pair] for pair in pairs.items())
        cost += MISSING_COST * (max(cost_matrix.shape) - len(pairs))
        described = [
            change.qualify(self.expected[row].name)
            for row, column in pairs.items()
            for change in table[row][column].changes
        ]
        if len(pairs) < max(cost_matrix.shape):
            described.append(Change("parts", "", "parts that do not follow the example"))
        elif len(parts) < len(self.c):
            removed = [self.c[self.counterparts[index]] for index in self.removed if index in self.counterparts]
            described += [Change("part", "", "removed").qualify(changes.name_part(part, self.c)) for part in removed]
        return Evidence(float(cost), described)
