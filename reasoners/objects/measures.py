"""The attributes of each group of objects, in units of their usual measurement error."""

from typing import NamedTuple

import numpy as np

from reasoners.objects.foreground import SIDE
from reasoners.objects.grid import get_side
from reasoners.objects.inference import MISMATCH, Attributes
from reasoners.objects.rules import build_linear_rules
from reasoners.objects.scene import Scene, compute_distances

ORIENTATION_HARMONICS = (1, 2, 3, 4)
MIN_ORIENTED_AMPLITUDE = 0.06
MIN_CLEAR_SIDE = 12  # in pixels; the shape and the shade of a smaller object are less certain
RADIUS_OFFSET = 14  # in pixels; the error of a radius is proportional to the radius plus this
ANGLE_ERROR = 0.1  # in radians


class Measure(NamedTuple):
    name: str
    values: np.ndarray  # [groups, panels]; NaN where it is undefined
    error: float
    is_quantity: bool = False  # whether sums of its values are meaningful
    period: float = 1e9
    is_detail: bool = False  # whether its error grows on small objects


def measure_groups(scene: Scene, groups: dict[str, np.ndarray]) -> list[Attributes]:
    """Return the numeric attributes of each group, and those that can only be compared for equality."""
    members = np.array(list(groups.values()))[:, None] & (scene.panel == np.arange(scene.panel_count)[:, None])
    counts = members.sum(-1)
    weights = members / np.where(counts, counts, np.nan)[..., None]

    def average(values: np.ndarray) -> np.ndarray:
        means = weights @ values
        means[counts == 0] = np.nan
        return means

    edges = np.hstack([-scene.box[:, :2], scene.box[:, 2:]]).T
    extremes = np.array([np.where(members, edge, -np.inf).max(-1, initial=-np.inf) for edge in edges])
    extremes[:, counts == 0] = np.nan
    width, height = extremes[2:] + extremes[:2]
    x, y = (extremes[2:] - extremes[:2]) / 2
    # A round object continues a series of polygons.
    round_corner_count = max(scene.corner_count[scene.in_context].max(initial=0), 2) + 1
    harmonics = average(scene.harmonics)
    measures = [
        Measure("number", counts, 0.25, True),
        Measure("number", np.log(counts.clip(min=0.5)), 0.04),
        Measure("size", _divide_by_mean(average(scene.radius), scene.context_count, RADIUS_OFFSET), 0.016, True),
        Measure("size", average(np.log(scene.area)) / 2, 0.04),
        Measure("shade", average(scene.shade), 5, True, is_detail=True),
        Measure(
            "corner count",
            average(np.where(scene.corner_count, scene.corner_count, round_corner_count)),
            0.25,
            is_detail=True,
        ),
        Measure("horizontal position", x, 3.5),
        Measure("vertical position", y, 3.5),
        Measure("width", width, 2),
        Measure("height", height, 2),
        Measure("amount of ink", _divide_by_mean(members @ scene.ink_area, scene.context_count, 1), 0.04, True),
        Measure("hole count", members @ scene.hole_count, 0.3, True),
    ]
    traits = np.column_stack([scene.shape / 0.5, np.log(scene.radius) / 0.1, scene.shade / 50])
    deviations = np.sqrt((average((traits**2).sum(1)) - (average(traits) ** 2).sum(-1)).clip(min=0))
    measures.append(Measure("variety", deviations, 0.25, is_detail=True))
    offset = x + 1j * y - SIDE / 2 * (1 + 1j)
    bearing = np.where(np.abs(offset) > SIDE / 10, np.angle(offset), np.nan)
    measures.append(Measure("direction from the centre", bearing, ANGLE_ERROR, period=2 * np.pi))
    for order in ORIENTATION_HARMONICS:
        harmonic = harmonics[..., order - 1]
        phase = np.where(np.abs(harmonic) > MIN_ORIENTED_AMPLITUDE, np.angle(harmonic), np.nan)
        measures.append(Measure("orientation", phase, ANGLE_ERROR * order**0.5, period=2 * np.pi, is_detail=True))
    vectors = {
        "shape": average(scene.shape) / 0.25,
        "shape and orientation": np.concatenate([harmonics.real, harmonics.imag], axis=-1) / 0.06,
        "colour": average(scene.colour) / 0.05,
    }
    blur = np.nan_to_num(average(np.maximum(MIN_CLEAR_SIDE**2 / scene.area, 1)), nan=1)
    return [
        _compare_numbers(measures, blur, list(groups), scene.context_count),
        _compare_vectors(vectors, blur, list(groups), scene.context_count),
    ]


def _divide_by_mean(values: np.ndarray, context_count: int, offset: float) -> np.ndarray:
    """Return `values` [groups, panels] divided by the sum of `offset` and each group's mean in the context."""
    return values / (np.nan_to_num(values[:, :context_count]).mean(1, keepdims=True) + offset)


def _pair_errors(errors: np.ndarray, context_count: int) -> np.ndarray:
    """Return the relative error [f, n, c] of each distance, given that of each value [f, n]."""
    return (errors[:, :, None] + errors[:, None, :context_count]) / 2


def _replace_missing(distances: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Return `distances` [f, n, c] in which a missing value equals only another missing value."""
    differs = is_missing[:, :, None] != is_missing[:, None, : distances.shape[-1]]
    return np.where(np.isnan(distances), MISMATCH * differs, distances)


def _compare_numbers(
    measures: list[Measure], blur: np.ndarray, group_names: list[str], context_count: int
) -> Attributes:
    values = np.concatenate([measure.values / measure.error for measure in measures])
    periods = np.repeat([measure.period / measure.error for measure in measures], len(group_names))[:, None, None]
    is_quantity = np.repeat([measure.is_quantity for measure in measures], len(group_names))
    names = [(measure.name, group) for measure in measures for group in group_names]
    selected = np.isnan(values[:, :context_count]).mean(1) < 0.5
    values, periods, is_missing = values[selected], periods[selected], np.isnan(values[selected])
    errors = np.concatenate([blur**measure.is_detail for measure in measures])[selected]

    def wrap(differences: np.ndarray) -> np.ndarray:
        return np.abs(differences - periods * np.round(differences / periods))

    rules = build_linear_rules(get_side(context_count))
    cells = np.minimum(np.arange(values.shape[1]), context_count)
    constraints = rules.constraints[:, cells]  # [e, n, cells]
    earlier = np.tril(rules.constraints, -1)[:, cells, :-1]
    filled = np.nan_to_num(values)
    residuals = wrap(np.tensordot(filled[:, :context_count], earlier, (1, 2)) + filled[:, None]) / errors[:, None]
    residuals[(np.tensordot(is_missing[:, :context_count], np.abs(earlier), (1, 2)) > 0) | is_missing[:, None]] = (
        MISMATCH
    )
    residuals[:, ~constraints.any(-1)] = np.nan
    return Attributes(
        [name for name, is_selected in zip(names, selected, strict=True) if is_selected],
        _replace_missing(
            wrap(values[:, :, None] - values[:, None, :context_count]) / _pair_errors(errors, context_count), is_missing
        ),
        rules.hypotheses,
        residuals,
        is_allowed=is_quantity[selected, None] | ~rules.is_arithmetic,
        spreads=np.sqrt((constraints**2).sum(-1) / 2).clip(min=1),
    )


def _compare_vectors(
    vectors: dict[str, np.ndarray], blur: np.ndarray, group_names: list[str], context_count: int
) -> Attributes:
    distances = np.concatenate(
        [
            _replace_missing(
                compute_distances(values, values[:, :context_count]) / _pair_errors(blur, context_count),
                np.isnan(values[..., 0]),
            )
            for values in vectors.values()
        ]
    )
    names = [(name, group) for name in vectors for group in group_names]
    return Attributes(names, distances, [], np.empty((len(names), 0, distances.shape[1])), dimension=1.5)
