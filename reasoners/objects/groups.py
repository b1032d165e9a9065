"""Groups of objects that may each follow rules of their own. The context alone defines each group's criterion."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from reasoners.objects.analogy.changes import COLOURS
from reasoners.objects.foreground import SIDE
from reasoners.objects.grid import get_side, label_lines
from reasoners.objects.scene import Scene, compute_distances

MAX_SHAPE_DISTANCE = 0.7  # between objects of the same shape
MAX_OFFSET = 7  # in pixels, between objects at the same position
MAX_LOG_SIZE_RATIO = 0.15  # between objects of the same size
MAX_SHADE_DIFFERENCE = 60
MAX_CLASS_COUNT = 6  # of regions, and of shapes
INK_COLOURS = COLOURS | {"teal": (0.1, 0.55, 0.55), "magenta": (0.95, 0.15, 0.75), "light blue": (0.3, 0.65, 0.95)}
ALL = "all objects"
Group = tuple[str, np.ndarray]  # a name, and a mask of the scene's objects


def find_groups(scene: Scene) -> dict[str, np.ndarray]:
    """Return a mask of the objects in each distinct group that nearly all context panels have, the simplest first."""
    groups = {ALL: np.ones(len(scene.panel), bool)}
    seen = {groups[ALL][scene.in_context].tobytes()}
    min_panel_count = scene.context_count - scene.context_count // 4
    if scene.in_context.any():
        for name, mask in _propose_groups(scene):
            key = mask[scene.in_context].tobytes()
            if key not in seen and len(set(scene.panel[mask & scene.in_context].tolist())) >= min_panel_count:
                seen.add(key)
                groups[name if name not in groups else f"{name} (group {len(groups)})"] = mask
    return groups


def find_uniform_groups(scene: Scene, groups: dict[str, np.ndarray]) -> list[str]:
    """Return the names of the groups whose objects, in most context panels, are alike in shape, size and colour."""
    context = scene.in_context
    panel, layer = scene.panel[context], scene.layer[context]
    traits = np.column_stack(
        [
            scene.shape / MAX_SHAPE_DISTANCE,
            np.log(scene.radius) / MAX_LOG_SIZE_RATIO,
            scene.shade / MAX_SHADE_DIFFERENCE,
        ]
    )[context]
    differs = ((compute_distances(traits, traits) > 2) | (layer[:, None] != layer)) & (panel[:, None] == panel)
    return [
        name
        for name, mask in groups.items()
        if len(set(panel[mask[context] & differs[:, mask[context]].any(1)])) <= scene.context_count // 4
    ]


def _propose_groups(scene: Scene) -> Iterator[Group]:
    context = scene.in_context
    size = np.log(scene.radius)[:, None]
    is_alike = compute_distances(scene.shape, scene.shape[context]) < MAX_SHAPE_DISTANCE
    is_congruent = is_alike & (np.abs(size - size[context].T) < MAX_LOG_SIZE_RATIO)
    is_twin = is_congruent & (compute_distances(scene.centre, scene.centre[context]) < MAX_OFFSET)
    is_twin &= np.abs(scene.shade[:, None] - scene.shade[context]) < MAX_SHADE_DIFFERENCE
    panels = (scene.panel[context, None] == np.arange(scene.context_count)).astype(np.float32)
    has_twin = is_twin @ panels > 0  # [objects, context panels]
    varies = ~has_twin.all(1)

    yield "the outer objects", scene.depth == 0
    yield "the inner objects", scene.depth > 0
    yield "the second level of nested objects", scene.depth == 1
    yield "the deeper nested objects", scene.depth > 1
    for layer in np.unique(scene.layer[context]):
        yield f"the {_name_colour(scene, scene.layer == layer)} objects", scene.layer == layer
    yield from _propose_regions(scene, varies)
    yield "the objects that change", varies
    largest = np.zeros(scene.panel_count)
    np.maximum.at(largest, scene.panel, scene.radius)
    is_largest = scene.radius > 0.8 * largest[scene.panel]
    if (scene.radius[context & ~is_largest] < 0.6 * largest[scene.panel[context & ~is_largest]]).all():
        yield "the largest objects", is_largest
        yield "the smaller objects", ~is_largest

    yield from _propose_shapes(scene, is_congruent, panels)

    cells = np.minimum(scene.panel, scene.context_count)
    for direction, line_labels in label_lines(get_side(scene.context_count)).items():
        labels = np.array(line_labels)
        is_shared = (has_twin | (labels[cells, None] != labels[:-1])).all(1)
        counts = np.bincount(scene.panel[context & is_shared & varies], minlength=scene.context_count)
        is_regular = counts.all() and (counts[:, None] == counts)[labels[:-1, None] == labels[:-1]].all()
        if scene.context_count > 3 and is_regular:
            yield f"the objects that each {direction} shares", is_shared & varies
            yield f"the objects that vary within each {direction}", ~is_shared


def _propose_shapes(scene: Scene, is_congruent: np.ndarray, panels: np.ndarray) -> Iterator[Group]:
    """Yield the objects of each shape that all context panels have, in one colour if possible, and then the rest."""
    context = scene.in_context
    is_recurring = np.zeros(len(context), bool)
    for is_same in is_congruent & (scene.layer[:, None] == scene.layer[context]), is_congruent:
        is_everywhere = (is_same[context] @ panels > 0).all(1)
        for _ in range(MAX_CLASS_COUNT // 2):
            exemplars = np.flatnonzero(is_everywhere & ~is_recurring[context])
            if len(exemplars):
                mask = is_same[:, exemplars[0]] & ~is_recurring
                is_recurring |= mask
                colour = f" {_name_colour(scene, mask)}" * (len(set(scene.layer[mask & context])) == 1)
                yield f"the{colour} objects that keep their shape", mask
    yield "the objects that change shape", ~is_recurring


def _propose_regions(scene: Scene, varies: np.ndarray) -> Iterator[Group]:
    """Yield the objects in each area that the context's objects cover, and on each side of an empty middle line."""
    covered = np.zeros((SIDE, SIDE), np.uint8)
    for index in np.flatnonzero(scene.in_context & varies):
        cv2.fillPoly(covered, [scene.contours[index].astype(np.int32)], 1)
    count, labels, _, centres = cv2.connectedComponentsWithStats(covered, connectivity=4)
    middle = (scene.box[:, :2] + scene.box[:, 2:]) / 2
    if 2 < count <= MAX_CLASS_COUNT + 1:
        _, nearest = cv2.distanceTransformWithLabels(1 - covered, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_CCOMP)
        x, y = middle.astype(int).clip(0, SIDE - 1).T
        for label in range(1, count):
            mask = varies & (nearest[y, x] == nearest.flat[(labels == label).argmax()])
            if len(set(scene.panel[mask & scene.in_context])) == scene.context_count:
                yield f"the objects {_describe_position(centres[label])}", mask
    for axis, names in enumerate([("on the left", "on the right"), ("at the top", "at the bottom")]):
        offset = middle[:, axis] - SIDE / 2
        if (np.abs(np.abs(offset[varies & scene.in_context]) - MAX_OFFSET) < MAX_OFFSET / 2).any():
            continue  # a small shift would move an object to another group
        for name, mask in zip(names, (varies & (offset < -MAX_OFFSET), varies & (offset > MAX_OFFSET)), strict=True):
            if len(set(scene.panel[mask & scene.in_context])) == scene.context_count:
                yield f"the objects {name}", mask


def _name_colour(scene: Scene, mask: np.ndarray) -> str:
    colour = np.median(scene.rgb[mask & scene.in_context], axis=0)
    return min(INK_COLOURS, key=lambda name: math.dist(INK_COLOURS[name], colour))


def _describe_position(point: np.ndarray) -> str:
    column, row = np.digitize(point / SIDE, (0.42, 0.58))
    words = [("top", "", "bottom")[row], ("left", "", "right")[column]]
    return "at the " + (" ".join(filter(None, words)) or "centre")
