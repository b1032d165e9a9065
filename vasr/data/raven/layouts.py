"""The structure of a panel: the seven configurations, their slots, and the levels of each attribute."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product

Box = tuple[float, float, float, float]  # centre row, centre column, height, width; for a line, its two ends
Entity = tuple[int, int, int, int, int]  # slot (counted through all components), then Type, Size, Color, Angle
Panel = tuple[Entity, ...]

LINE = 6  # the Type of a mesh's entities
ANGLES = range(8)
SIZE_LEVELS = range(6)
COLOR_LEVELS = range(10)


@dataclass(frozen=True, eq=False)
class Component:
    name: str
    layout: str
    slots: tuple[Box, ...]
    types: range = range(1, 6)
    sizes: range = SIZE_LEVELS
    colors: range = COLOR_LEVELS

    @cached_property
    def levels(self) -> dict[str, range]:
        return {"Number": range(1, len(self.slots) + 1), "Type": self.types, "Size": self.sizes, "Color": self.colors}


@dataclass(frozen=True, eq=False)
class Configuration:
    name: str  # its directory name in the published sets
    short_name: str  # as the papers call it
    structure: str
    components: tuple[Component, ...]

    @cached_property
    def slots(self) -> tuple[Box, ...]:
        return tuple(slot for component in self.components for slot in component.slots)

    @cached_property
    def first_slots(self) -> tuple[int, ...]:
        """Where each component starts in `slots`."""
        return (0, *accumulate(len(component.slots) for component in self.components[:-1]))


def _make_grid(centres: tuple[float, ...], side: float) -> tuple[Box, ...]:
    return tuple((row, column, side, side) for row, column in product(centres, centres))


def _make_half_component(name: str, row: float, column: float) -> Component:
    return Component(name, f"{name}_Center_Single", ((row, column, 0.5, 0.5),))


LOW, MID, HIGH = 0.08, 0.5, 0.92
# In this order, three steps along the list turn the mesh by a quarter.
LINES = (
    (LOW, LOW, MID, LOW), (MID, LOW, HIGH, LOW), (MID, LOW, MID, MID),
    (HIGH, LOW, HIGH, MID), (HIGH, MID, HIGH, HIGH), (MID, MID, HIGH, MID),
    (MID, HIGH, HIGH, HIGH), (LOW, HIGH, MID, HIGH), (MID, MID, MID, HIGH),
    (LOW, MID, LOW, HIGH), (LOW, LOW, LOW, MID), (LOW, MID, MID, MID),
)  # fmt: skip
MESH = Component("Mesh", "Mesh_Layout", LINES, range(LINE, LINE + 1), range(1), range(1))

_OUT = Component("Out", "Out_Center_Single", _make_grid((0.5,), 1), sizes=range(3, 6), colors=range(1))
_IN = Component("In", "In_Center_Single", _make_grid((0.5,), 0.33))
_IN_GRID = Component("In", "In_Distribute_Four", _make_grid((0.42, 0.58), 0.15), sizes=range(2, 6))
_ALL = (
    ("center_single", "center", "Singleton", (Component("Grid", "Center_Single", _make_grid((0.5,), 1)),)),
    ("distribute_four", "2x2", "Singleton", (Component("Grid", "Distribute_Four", _make_grid((0.25, 0.75), 0.5)),)),
    (
        "distribute_nine",
        "3x3",
        "Singleton",
        (Component("Grid", "Distribute_Nine", _make_grid((0.16, 0.5, 0.83), 0.33)),),
    ),
    (
        "left_center_single_right_center_single",
        "l-r",
        "Left_Right",
        (_make_half_component("Left", 0.5, 0.25), _make_half_component("Right", 0.5, 0.75)),
    ),
    (
        "up_center_single_down_center_single",
        "u-d",
        "Up_Down",
        (_make_half_component("Up", 0.25, 0.5), _make_half_component("Down", 0.75, 0.5)),
    ),
    ("in_center_single_out_center_single", "o-ic", "Out_In", (_OUT, _IN)),
    ("in_distribute_four_out_center_single", "o-ig", "Out_In", (_OUT, _IN_GRID)),
)
CONFIGURATIONS = {name: Configuration(name, short, structure, parts) for name, short, structure, parts in _ALL}
MESH_CONFIGURATIONS = {
    name: Configuration(name, short, structure, (*parts, MESH)) for name, short, structure, parts in _ALL
}
