"""The set of positions that a group of objects occupies. Positions are clusters of the context's objects."""

from collections.abc import Iterable

import numpy as np

from reasoners.objects.inference import Attributes
from reasoners.objects.scene import Scene, compute_distances
from reasoners.objects.sets import Bounds, Transform, compare_sets

MAX_OFFSET = 8  # in pixels, of an object from its position
MAX_POSITION_COUNT = 16
MISMATCH_DISTANCE = 8.0  # of sets that differ in one position


def measure_positions(scene: Scene, groups: dict[str, np.ndarray]) -> list[Attributes]:
    """Return an attribute for each group whose objects move among a few recurring positions."""
    occupancies = {}
    for name, mask in groups.items():
        positions = _cluster_points(scene.centre[mask & scene.in_context])
        if not 1 < len(positions) <= min(MAX_POSITION_COUNT, (mask & scene.in_context).sum() / 1.5):
            continue
        distances = compute_distances(scene.centre[mask], positions)
        indices = np.where(distances.min(1) < MAX_OFFSET, distances.argmin(1), len(positions))
        occupied = np.zeros((scene.panel_count, len(positions) + 1), bool)  # the last is any other position
        occupied[scene.panel[mask], indices] = True
        occupancies[name] = occupied
    if not occupancies:
        return []
    context = [occupied[: scene.context_count, :-1] for occupied in occupancies.values()]
    transforms = [
        Transform(
            f"moved {word} by {step} in reading order", 0.1, _pack_sets(np.roll(x, sign * step, 1) for x in context)
        )
        for step in (1, 2)
        for sign, word in ((1, "on"), (-1, "back"))
    ]
    names = [("arrangement", name) for name in occupancies]
    return [compare_sets(names, _pack_sets(occupancies.values()), transforms, scene.context_count, _compute_distance)]


def _compute_distance(mismatch: np.ndarray, _: np.ndarray) -> np.ndarray:
    return MISMATCH_DISTANCE * np.sqrt(mismatch)


def _pack_sets(occupancies: Iterable[np.ndarray]) -> Bounds:
    masks = np.array([occupied @ (1 << np.arange(occupied.shape[1])) for occupied in occupancies], np.uint64)
    return Bounds(masks[..., None], masks[..., None])


def _cluster_points(points: np.ndarray) -> np.ndarray:
    """Return the centres of the clusters of `points` [n, 2] in reading order, or more than MAX_POSITION_COUNT."""
    centres: list[np.ndarray] = []
    while len(points) and len(centres) <= MAX_POSITION_COUNT:
        is_near = np.hypot(*(points - points[0]).T) < 1.5 * MAX_OFFSET
        centres.append(points[is_near].mean(0))
        points = points[~is_near]
    ordered = np.array(sorted(centres, key=lambda centre: centre[1])).reshape(-1, 2)
    rows = np.cumsum(np.diff(ordered[:, 1], prepend=0) > MAX_OFFSET)
    return ordered[np.lexsort((ordered[:, 0], rows))]
