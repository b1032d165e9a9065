"""The slot geometry of RAVEN's seven layouts. The geometry is built in; each problem's layout is predicted."""

from itertools import product
from typing import NamedTuple

Slot = tuple[float, float, float]  # a slot's centre row, centre column and side, as fractions of the panel's side


class Component(NamedTuple):
    name: str  # used in descriptions
    slots: list[Slot]


def _make_grid(centres: tuple[float, ...], side: float) -> list[Slot]:
    return [(row, column, side) for row, column in product(centres, centres)]


CENTRE = Component("shape", _make_grid((0.5,), 1))
FOUR = Component("shapes", _make_grid((0.25, 0.75), 0.5))
NINE = Component("shapes", _make_grid((0.16, 0.5, 0.83), 0.33))
LEFT, RIGHT = Component("left shape", [(0.5, 0.25, 0.5)]), Component("right shape", [(0.5, 0.75, 0.5)])
UPPER, LOWER = Component("upper shape", [(0.25, 0.5, 0.5)]), Component("lower shape", [(0.75, 0.5, 0.5)])
OUTER = Component("outer shape", _make_grid((0.5,), 1))
INNER, INNER_FOUR = (
    Component("inner shape", _make_grid((0.5,), 0.33)),
    Component("inner shapes", _make_grid((0.42, 0.58), 0.15)),
)

COMPONENTS = [CENTRE, FOUR, NINE, LEFT, RIGHT, UPPER, LOWER, OUTER, INNER, INNER_FOUR]
LAYOUTS = [[CENTRE], [FOUR], [NINE], [LEFT, RIGHT], [UPPER, LOWER], [OUTER, INNER], [OUTER, INNER_FOUR]]
MAX_COMPONENTS, MAX_SLOTS = 2, 9  # per layout, and per component
LEVELS, FIRST_LEVELS = (5, 6, 10), (1, 0, 0)  # of Type, Size and Color: the level counts, and the lowest levels
CONTEXT = 8  # the number of context panels

LOW, MID, HIGH = 0.08, 0.5, 0.92
# The mesh's lines: (start row, start column, end row, end column).
LINES = (
    (LOW, LOW, MID, LOW), (MID, LOW, HIGH, LOW), (MID, LOW, MID, MID),
    (HIGH, LOW, HIGH, MID), (HIGH, MID, HIGH, HIGH), (MID, MID, HIGH, MID),
    (MID, HIGH, HIGH, HIGH), (LOW, HIGH, MID, HIGH), (MID, MID, MID, HIGH),
    (LOW, MID, LOW, HIGH), (LOW, LOW, LOW, MID), (LOW, MID, MID, MID),
)  # fmt: skip
