"""The rule that one object, or each of its copies, is mapped, recoloured, moved and repeated."""

import math

import numpy as np

from reasoners.objects.analogy import changes, costs
from reasoners.objects.analogy.alignment import Shape
from reasoners.objects.analogy.changes import Evidence
from reasoners.objects.analogy.figures import Cutout
from reasoners.objects.analogy.panel import Panel

SHAPE_NOISE, RECOLOURED_SHAPE_NOISE = 0.002, 0.006  # the expected misfit; a new colour changes which areas are faint
MAX_EXACT_NOISE_RATIO = 10
POSITION_TOLERANCE = 0.08  # as a share of the image's side
MIN_FILL_CHANGE = 0.4  # in RGB from 0 to 1; an outline's ink keeps its colour when the outline is filled
LAYOUT_WEIGHT = 0.3  # one example says little about how more copies are arranged
BLANK_COST = 60.0


class FigureRule:
    """Reads each foreground as copies of one object if `counts_copies` is set, and else as a single object."""

    def __init__(self, a: Panel, b: Panel, c: Panel, counts_copies: bool) -> None:
        assert a.figures and b.figures and c.figures
        self.panels, self.counts_copies = (a, b, c), counts_copies
        self.figures = a.figures[counts_copies], b.figures[counts_copies], c.figures[counts_copies]
        first, second = (figure.copies[0] for figure in self.figures[:2])
        tolerance = costs.compute_colour_tolerance(first.shape, second.shape)
        self.is_refilled = math.dist(second.part.colour, first.part.colour) > MIN_FILL_CHANGE + tolerance
        self.is_recoloured = math.dist(second.colour, first.colour) > tolerance
        noise = RECOLOURED_SHAPE_NOISE if self.is_recoloured else SHAPE_NOISE
        self.shape_change = costs.ShapeChange(self._get_shape(first), self._get_shape(second), noise)
        self.example_cost = float(self.shape_change.costs[0])
        # Any two images with one object in common are nearly alike, so a fit counts only if something changes.
        has_change = self.is_recoloured or self.figures[0].count != self.figures[1].count
        has_change |= bool(changes.describe_map(self.shape_change.maps.select_maps(0)))
        self.is_exact = self.shape_change.misfit < noise * (MAX_EXACT_NOISE_RATIO if has_change else 1)

    def _get_shape(self, cutout: Cutout) -> Shape:
        if self.is_refilled:
            return cutout.part.shape
        return cutout.silhouette if self.is_recoloured else cutout.shape

    def evaluate_candidate(self, candidate: Panel) -> Evidence:
        if not candidate.figures:
            return Evidence(BLANK_COST, [])
        figures = *self.figures, candidate.figures[self.counts_copies]
        a, b, c, d = (figure.copies[0] for figure in figures)
        counts = [figure.count for figure in figures]
        tolerance = costs.compute_colour_tolerance(a.shape, b.shape, c.shape, d.shape)
        cost, change = self.shape_change.match_pair(self._get_shape(c), self._get_shape(d))
        cost += costs.compute_count_cost(*counts)
        colours = [cutout.part.colour if self.is_refilled else cutout.colour for cutout in (a, b, c, d)]
        cost += costs.compute_colour_cost(colours, tolerance)
        map_changes = changes.describe_map(change)
        described = changes.describe_count(*counts) + map_changes
        described += changes.describe_colour(colours[2], colours[3], tolerance)
        layouts = [
            np.array([panel.foreground.normalise_point(copy.shape.centroid) for copy in figure.copies])
            for panel, figure in zip((*self.panels, candidate), figures, strict=True)
        ]
        if counts[0] == counts[1]:
            positions = [layout.mean() for layout in layouts]
            error = costs.compute_position_error(positions, change)
            described += [] if map_changes else changes.describe_shift(positions[3] - positions[2])
        else:
            error = LAYOUT_WEIGHT * _compute_layout_error(layouts)
        return Evidence(cost + float(costs.compute_error_cost(error, POSITION_TOLERANCE)), described)


def _compute_layout_error(layouts: list[np.ndarray]) -> float:
    """Return the position error of groups whose counts differ, at their best aligned edge or centre on each axis."""
    points = [np.stack([layout.real, layout.imag]) for layout in layouts]
    a, b, c, d = (np.stack([axes.min(1), axes.mean(1), axes.max(1)]) for axes in points)
    return float(np.hypot(*np.abs(d - c - b + a).min(0)))
