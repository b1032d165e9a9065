"""How far four values of one attribute are from "a is to b as c is to d", in nats. A simpler change costs less."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reasoners.objects.analogy.alignment import Alignments, Shape, align_shapes

TAIL_WEIGHT, MISFIT_WEIGHT = 2.5, 3.0
# The expected misfit of an object that is one pixel thick to a copy of the same size, and to a large copy.
SAMPLING_MISFIT, RESOLUTION_MISFIT = 0.03, 0.1
MAX_EXAMPLE_NOISE = 0.02  # the most misfit from A to B that C and D may repeat at no cost
ANGLE_TOLERANCE, SCALE_TOLERANCE, STRETCH_TOLERANCE, COLOUR_TOLERANCE, HUE_TOLERANCE = 0.1, 0.15, 0.12, 0.08, 0.3
MISMATCH_COST = 12.0  # of a discrete attribute that follows no rule
INVISIBLE_CHANGE_COST = 2.0  # of a rotation or a mirror that the example's symmetry hides
MISSING_CHANGE_WEIGHT = 1.6  # on the colour error, if C keeps its colour although A does not
EXAMPLE_MAP_COUNT, MAX_EXTRA_COST = 12, 8.0


class MapMatch(NamedTuple):
    cost: float
    change: Alignments  # of scalars: the map from c to d


def compute_error_cost(error: np.ndarray | complex, tolerance: float) -> np.ndarray:
    """Return a heavy-tailed cost, so that one attribute cannot outweigh all others."""
    return np.asarray(TAIL_WEIGHT * np.log1p(np.square(np.abs(error) / tolerance)))


def _tabulate_orientation_costs() -> np.ndarray:
    """Return [2, 360] by mirroring and degrees: the identity is free; then come mirrors, quarter and eighth turns."""

    def is_multiple(degrees: int) -> np.ndarray:
        return np.abs((np.arange(360) + degrees / 2) % degrees - degrees / 2) <= 4

    rotation = np.select([is_multiple(360), is_multiple(90), is_multiple(45)], [0.0, 2.0, 3.0], 4.5)
    return np.stack([rotation, np.select([is_multiple(180), is_multiple(90)], [1.2, 3.5], 5.0)])


_ORIENTATION_COSTS = _tabulate_orientation_costs()


def _compute_map_complexity(maps: Alignments) -> np.ndarray:
    orientation = _ORIENTATION_COSTS[maps.is_mirrored.view(np.uint8), np.rint(np.degrees(maps.angle)).astype(int)]
    return (
        orientation + (np.abs(maps.log_scale) > SCALE_TOLERANCE) + 2.0 * (np.abs(maps.stretch) > 2 * STRETCH_TOLERANCE)
    )


def _compute_misfit_cost(maps: Alignments, source: Shape, target: Shape, noise: float) -> np.ndarray:
    finer, coarser = sorted(max(shape.thickness, 1) ** -2 for shape in (source, target))
    noise += SAMPLING_MISFIT * finer + RESOLUTION_MISFIT * (coarser - finer)
    return MISFIT_WEIGHT * np.log1p(maps.misfit / noise)


class ShapeChange:
    """The linear maps that may take `a` to `b`: several if the shape is symmetric.

    `noise` is the misfit that is expected between two images of one shape.
    """

    def __init__(self, a: Shape, b: Shape, noise: float) -> None:
        maps = align_shapes(a, b)
        costs = _compute_misfit_cost(maps, a, b, noise) + _compute_map_complexity(maps)
        is_upright = ~maps.is_mirrored & (np.abs(maps.angle) < 2 * ANGLE_TOLERANCE)
        if is_upright[costs.argmin()]:
            costs += INVISIBLE_CHANGE_COST * ~is_upright
        indices = np.argsort(costs)[:EXAMPLE_MAP_COUNT]
        indices = indices[costs[indices] <= costs[indices[0]] + MAX_EXTRA_COST]
        self.maps, self.costs = maps.select_maps(indices), costs[indices].astype(np.float32)
        self.misfit = float(maps.misfit.min())
        self.noise = noise + min(self.misfit, MAX_EXAMPLE_NOISE)

    def match_pair(self, c: Shape, d: Shape) -> MapMatch:
        """Return the map from `c` to `d` that fits them and is most like a map from `a` to `b`."""
        maps = align_shapes(c, d)
        costs = _compute_misfit_cost(maps, c, d, self.noise).astype(np.float32)
        indices = np.flatnonzero(costs <= costs.min() + MAX_EXTRA_COST)[:, None]
        maps, example = maps.select_maps(indices), self.maps
        rotation = compute_error_cost((maps.angle - example.angle + np.pi) % (2 * np.pi) - np.pi, ANGLE_TOLERANCE)
        totals = (
            costs[indices]
            + self.costs
            + np.where(maps.is_mirrored == example.is_mirrored, np.minimum(rotation, MISMATCH_COST), MISMATCH_COST)
            + compute_error_cost(maps.log_scale - example.log_scale, SCALE_TOLERANCE)
            + compute_error_cost(maps.stretch - example.stretch, STRETCH_TOLERANCE)
        )
        row, column = np.unravel_index(totals.argmin(), totals.shape)
        return MapMatch(float(totals[row, column]), maps.select_maps((row, 0)))


def compute_count_cost(a: int, b: int, c: int, d: int) -> float:
    """Return the cost of the simplest of "add b − a" and "multiply by b / a" that gives `d`."""
    costs = [MISMATCH_COST + 0.1 * abs(d - c - b + a)]
    if d - c == b - a:
        costs.append(min(0.5 * abs(b - a), 3))
    if a * d == b * c:
        costs.append(4 if max(a, b) % min(a, b) else 0.9)
    return min(costs)


def compute_colour_tolerance(*shapes: Shape) -> float:
    """Return the RGB distance that is no change. The background's colour bleeds into a thin object."""
    return COLOUR_TOLERANCE + 0.3 / max(min(shape.thickness for shape in shapes), 1)


def _compute_hue(colour: np.ndarray) -> np.ndarray:
    """Return a vector whose length is about 1 for a saturated `colour`, and 0 for grey."""
    chroma = colour - colour.mean()
    return chroma / np.sqrt(chroma @ chroma + 0.01)


def compute_colour_cost(colours: Sequence[np.ndarray], tolerance: float) -> float:
    """Return the cost for RGB colours from 0 to 1: the same shift, or, if the colour changes, `b`'s colour or hue."""
    a, b, c, d = colours
    cost = compute_error_cost(np.linalg.norm(d - np.clip(c + b - a, 0, 1)), tolerance)
    is_change_missing = math.dist(d, c) < tolerance / 2 and math.dist(c, b) > 2 * tolerance
    if math.dist(b, a) > tolerance:
        if is_change_missing:
            return MISSING_CHANGE_WEIGHT * float(cost)
        error = np.hypot(np.linalg.norm(_compute_hue(d) - _compute_hue(b)), (d - b).mean())
        cost = min(cost, 0.5 + compute_error_cost(error, HUE_TOLERANCE))
    return float(cost)


def compute_position_error(positions: Sequence[complex], change: Alignments) -> float:
    """Return the distance of `d` from where the same shift puts `c`, with or without `change` about the origin."""
    a, b, c, d = positions
    offset = np.conj(c - a) if change.is_mirrored else c - a
    return float(min(abs(d - b - (c - a)), abs(d - b - offset * np.exp(change.log_scale + 1j * change.angle))))
