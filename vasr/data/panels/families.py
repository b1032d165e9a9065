"""The families of panel problems: their grids, and the meaning of each element of their rule vectors."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from vasr.data.raven.rules import MESH_LABELS, MESH_ROW, RULE_LABELS, RULE_NAMES

if TYPE_CHECKING:
    from reasoners.base import Cell, Task

SIZE = 80  # the side of a panel as PoNG reads it
PUBLISHED_SIZE = 160
# The columns of `relation_structure_encoded`, in this order.
OBJECTS = ("shape", "line")
ATTRIBUTES = ("color", "number", "position", "size", "type")
RELATIONS = ("progression", "XOR", "OR", "AND", "consistent_union")
VAP_DOMAINS = ("line color", "line type", *(f"shape {attribute}" for attribute in ATTRIBUTES))


@dataclass(frozen=True)
class Family:
    name: str
    rows: int
    columns: int
    candidates: int
    rules: tuple[str, ...]

    @property
    def panel_count(self) -> int:
        return self.rows * self.columns - 1 + self.candidates

    def choose_cell_kind(self, reads: "tuple[Cell, ...]") -> "Cell":
        """Return the kind of cell for a reasoner that accepts the kinds `reads`, if there is no backbone."""
        return "symbols" if self.name == "raven" and "symbols" in reads and "pixels" not in reads else "pixels"

    def make_task(self, cell: "Cell", shape: tuple[int, ...]) -> "Task":
        from reasoners import Task

        return Task(self.rows, self.columns, self.candidates, cell, shape, len(self.rules), self.name)


FAMILIES = {
    "raven": Family("raven", 3, 3, 8, RULE_LABELS),
    "raven-mesh": Family("raven", 3, 3, 8, RULE_LABELS + MESH_LABELS),
    "pgm": Family("pgm", 3, 3, 8, tuple(map(" ".join, product(OBJECTS, ATTRIBUTES, RELATIONS)))),
    "vap": Family("vap", 2, 3, 4, tuple(map(" ".join, product(VAP_DOMAINS, RELATIONS[:-1])))),
}


def detect_raven_family(meta_matrix: np.ndarray) -> str:
    """Return "raven-mesh" if the matrix states a mesh's rule, else "raven". File names do not tell them apart."""
    return "raven-mesh" if meta_matrix[MESH_ROW:].any() else "raven"


def compute_rule_vector(encoded: np.ndarray, family: str) -> np.ndarray:
    """Return uint8 [rules], from Raven's `meta_matrix` [8 or 12, 9] or `relation_structure_encoded` [n, 12]."""
    if FAMILIES[family].name == "raven":
        rules, attributes = np.hsplit(encoded, [len(RULE_NAMES)])
        pairs = (rules[:, :, None] * attributes[:, None]).astype(bool)  # [row, rule, attribute]
        parts = [rows.any(0).ravel() for rows in (pairs[: MESH_ROW // 2], pairs[MESH_ROW // 2 : MESH_ROW])]
        if family == "raven-mesh":
            parts.append(pairs[MESH_ROW, :, :2].ravel())  # a mesh has only Number and Position
        return np.concatenate(parts).astype(np.uint8)
    labels = FAMILIES[family].rules
    words = (*OBJECTS, *ATTRIBUTES, *RELATIONS)
    vector = np.zeros(len(labels), np.uint8)
    for row in encoded[encoded.any(1)]:
        vector[labels.index(" ".join(words[i] for i in np.flatnonzero(row)))] = 1
    return vector
