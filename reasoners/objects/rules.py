"""The rules that an attribute may follow over a grid, with their prior probabilities.

Each rule predicts some cells from earlier cells in reading order, and leaves the other cells free.
"""

from functools import cache
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from reasoners.objects.grid import group_cells, label_lines, list_lines

CONSTANT_TEXT = "is the same in every panel"


class Hypothesis(NamedTuple):
    text: str  # a predicate, such as "is constant along each row"
    groups: list[list[int]]  # the cells that it relates
    prior: float  # relative to 1 for "no rule"


class EqualityRules(NamedTuple):
    """h rules that each divide the c cells into classes with equal values."""

    hypotheses: list[Hypothesis]
    predecessors: np.ndarray  # [h, c, c - 1]: uniform weights on the earlier cells of a cell's class


class LinearRules(NamedTuple):
    """h rules that each confine the values of the c cells to a linear subspace."""

    hypotheses: list[Hypothesis]
    constraints: np.ndarray  # [h, c, c]: the weights that give a cell's residual, or zeros for a free cell
    is_arithmetic: np.ndarray  # [h]: whether the rule adds values, which needs a quantity with an origin


@cache
def build_equality_rules(side: int) -> EqualityRules:
    cells = [divmod(cell, side) for cell in range(side**2)]
    lines = label_lines(side)
    rules = [(CONSTANT_TEXT, [0] * side**2, 1.0)]
    for direction, labels in lines.items():
        prior = 1.0 if direction in ("row", "column") else 0.5 if side > 2 else 0.1
        rules.append((f"is constant along each {direction}", labels, prior))
    if side == 3:
        rules += [
            ("is the same at both ends of each row", [2 * row + column % 2 for row, column in cells], 0.03),
            ("is the same at both ends of each column", [2 * column + row % 2 for row, column in cells], 0.03),
            ("depends on the distance from the first panel", [row + column for row, column in cells], 0.3),
            ("is symmetric about the centre", [min(cell, 8 - cell) for cell in range(9)], 0.03),
        ]
        orders = ([0, 1, 2, *second, *third] for second, third in product(permutations(range(3)), repeat=2))
        known = [group_cells(labels) for labels in lines.values()]
        rules += [
            ("takes the same three values in each row", labels, 0.003)
            for labels in orders
            if sorted(group_cells(labels)) not in map(sorted, known)
        ]
    classes = np.array([labels for _, labels, _ in rules])
    is_earlier = np.tril(classes[:, :, None] == classes[:, None], -1)[..., :-1]
    hypotheses = [Hypothesis(text, group_cells(labels), prior) for text, labels, prior in rules]
    return EqualityRules(hypotheses, is_earlier / is_earlier.sum(-1, keepdims=True).clip(min=1))


@cache
def build_linear_rules(side: int) -> LinearRules:
    """Return the rules on numbers. Each is given by the columns of a design matrix, which span its solutions."""
    labels = {direction: np.array(values) for direction, values in label_lines(side).items()}
    levels = {direction: np.eye(side)[values] for direction, values in labels.items()}
    rows, ones = list_lines(side, "row"), np.ones(side**2)
    rules: list[tuple[str, list[list[int]], float, list[np.ndarray], bool]] = [
        (
            "changes by the same steps in each row",
            rows,
            0.3 if side > 2 else 1.5,
            [levels["row"], levels["column"]],
            False,
        )
    ]
    if side == 3:
        outward = labels["row"] + labels["column"]
        rules.append(("changes by one step to the right and downwards", rows, 0.3, [ones, outward], False))
        for first, second in combinations(labels, 2):
            if second != "column":
                text = f"depends on both the {first} and the {second}"
                rules.append((text, list_lines(side, second), 0.02, [levels[first], levels[second]], False))
        for direction in labels:
            text = f"depends on the {direction}, and changes by one step to the right and downwards"
            rules.append((text, rows, 0.02, [levels[direction], outward], False))
        for direction, across in ("row", "column"), ("column", "row"):
            lines, line, position = list_lines(side, direction), levels[direction], labels[across]
            weight = 1.0 if direction == "row" else 0.3
            suffix = f"in each {direction}"
            rules += [
                (f"changes by one constant step {suffix}", lines, 0.5 * weight, [line, position], False),
                (f"changes evenly {suffix}", lines, 0.05 * weight, [line, line * position[:, None]], False),
            ]
            for sign, word in (1, "plus"), (-1, "minus"):
                terms = [line * np.array(weights)[position, None] for weights in ([1, 0, 1], [0, 1, sign])]
                text = f"in the third panel is the first {word} the second"
                rules += [
                    (f"{text} {suffix}", lines, 0.3 * weight, terms, True),
                    (f"{text}, with one offset, {suffix}", lines, 0.3 * weight**3, [*terms, position == 2], True),
                ]
    return LinearRules(
        [Hypothesis(*rule[:3]) for rule in rules],
        np.array([_derive_constraints(np.column_stack(rule[3]).astype(float)) for rule in rules]),
        np.array([rule[4] for rule in rules]),
    )


def _derive_constraints(design: np.ndarray) -> np.ndarray:
    """Return, for each cell that earlier cells determine, the integer weights of its residual with the least norm.

    Integer weights keep a residual meaningful for angles, which are known only modulo a period.
    """
    constraints = np.zeros((len(design),) * 2)
    for cell in range(1, len(design)):
        earlier = design[:cell]
        if np.linalg.matrix_rank(design[: cell + 1]) == np.linalg.matrix_rank(earlier):
            weights = _list_small_weights(cell)
            constraints[cell, :cell] = -weights[(weights @ earlier == design[cell]).all(1).argmax()]
            constraints[cell, cell] = 1
    return constraints


@cache
def _list_small_weights(length: int) -> np.ndarray:
    """Return the vectors of integers from -1 to 2 by increasing norm, and then with the latest cells first."""
    weights = np.indices((4,) * length).reshape(length, -1).T - 1.0
    norms = (weights**2).sum(1)
    return weights[np.argsort(norms - 1e-3 * np.abs(weights) @ np.arange(length), kind="stable")][:6000]
