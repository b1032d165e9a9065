"""Separation of touching and overlapping objects, by matching them with objects that occur alone in the context."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from reasoners.objects.foreground import SQUARE_3, SQUARE_5, Foreground
from reasoners.objects.scene import Scene, compute_distances, copy_objects

PADDING = 3  # in pixels, around a template
MAX_TEMPLATE_COUNT = 10
MAX_PIECE_COUNT = 6  # in one component
MAX_COMPONENT_COUNT = 3  # that are searched in one panel
MAX_MEAN_DENT = 0.4  # in pixels, between a convex outline and its hull
MAX_HARMONIC_DISTANCE, MAX_LOG_SIZE_RATIO = 0.13, 0.1  # between copies of one object
MIN_INSIDE = 0.97  # of a template, within the ink
MIN_NEW = 0.4  # of a template, on ink of its layer that no other piece covers
MAX_BORDER_INK = 0.5  # of the pixels just outside a template
MIN_COVERAGE = 0.96  # of a component, by its pieces


class Template(NamedTuple):
    object_index: int  # in the scene
    origin: np.ndarray  # the (x, y) of the masks in the object's panel
    mask: np.ndarray  # float32
    border: np.ndarray  # float32, with a sum of 1


def separate_objects(scene: Scene, foreground: Foreground) -> Scene:
    """Return `scene` with each unfamiliar component replaced by the copies of context objects that compose it."""
    context = np.flatnonzero(scene.in_context)
    harmonics, size = np.hstack([scene.harmonics.real, scene.harmonics.imag]), np.log(scene.radius)
    is_copy = compute_distances(harmonics, harmonics[context]) < MAX_HARMONIC_DISTANCE
    is_copy &= np.abs(size[:, None] - size[context]) < MAX_LOG_SIZE_RATIO
    is_unfamiliar = ~(is_copy & (scene.panel[:, None] != scene.panel[context])).any(1)
    is_suspect = np.array([is_new and _is_compound(scene, i) for i, is_new in enumerate(is_unfamiliar)], bool)
    if not is_suspect.any():
        return scene
    templates = [_cut_template(scene, foreground, index) for index in _select_exemplars(is_copy[context])]
    is_kept = np.ones(len(scene.panel), bool)
    copies: list[tuple[int, int, int, np.ndarray]] = []
    for panel in np.unique(scene.panel[is_suspect]):
        _, labels, boxes, _ = cv2.connectedComponentsWithStats((foreground.margin[panel] > 128).view(np.uint8))
        objects = np.flatnonzero(scene.panel == panel)
        components = np.array([labels[tuple(scene.contours[i].astype(int).T[::-1])].max() for i in objects])
        for component in list(dict.fromkeys(components[is_suspect[objects]]))[:MAX_COMPONENT_COUNT]:
            members = objects[components == component]
            x, y, width, height, _ = boxes[component]
            window = np.s_[y : y + height, x : x + width]
            layers = np.pad(np.where(labels[window] == component, foreground.layers[panel][window] + 1, 0), 2 * PADDING)
            pieces = _cover_component(layers, [t for t in templates if t.object_index not in members])
            if component and len(pieces) > 1:
                is_kept[members] = False
                copies += [(i, panel, layer, offset + np.array([x, y]) - 2 * PADDING) for i, layer, offset in pieces]
    retained = [
        (int(index), int(scene.panel[index]), int(scene.layer[index]), np.zeros(2)) for index in np.flatnonzero(is_kept)
    ]
    return copy_objects(scene, *map(np.array, zip(*retained, *copies, strict=True))) if copies else scene


def _is_compound(scene: Scene, index: int) -> bool:
    """Return whether the object is concave, has several holes, or is attached to another."""
    contour = scene.contours[index]
    hull_area, perimeter = cv2.contourArea(cv2.convexHull(contour)), cv2.arcLength(contour, closed=True)
    return scene.hole_count[index] != 1 or hull_area - cv2.contourArea(contour) > MAX_MEAN_DENT * perimeter


def _select_exemplars(is_copy: np.ndarray) -> list[int]:
    """Return one object of each of the most frequent kinds, given which context objects are copies of each other."""
    exemplars: list[int] = []
    for index in np.argsort(-is_copy.sum(1), kind="stable"):
        if len(exemplars) < MAX_TEMPLATE_COUNT and not is_copy[index, exemplars].any():
            exemplars.append(int(index))
    return exemplars


def _cut_template(scene: Scene, foreground: Foreground, index: int) -> Template:
    contour, panel = scene.contours[index].astype(np.int32), scene.panel[index]
    x, y, width, height = cv2.boundingRect(contour)
    window = np.s_[y : y + height, x : x + width]
    silhouette = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour], 1, offset=(-x, -y))
    is_ink = (foreground.margin[panel][window] > 128) & (foreground.layers[panel][window] == scene.layer[index])
    mask = np.pad(silhouette & is_ink, PADDING).astype(np.float32)
    border = cv2.dilate(mask, SQUARE_5) - cv2.dilate(mask, SQUARE_3)
    return Template(index, np.array([x, y]) - PADDING, mask, border / max(border.sum(), 1))


def _correlate(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.matchTemplate(image.astype(np.float32), kernel, cv2.TM_CCORR)


def _cover_component(layers: np.ndarray, templates: list[Template]) -> list[tuple[int, int, np.ndarray]]:
    """Cover the component `layers` (0 outside it, else 1 + the layer) greedily with translated `templates`.

    Returns:
        Each piece's object index, layer and offset into `layers`, or nothing if too much stays uncovered.
    """
    is_uncovered = layers > 0
    area, near_ink = is_uncovered.sum(), cv2.dilate(is_uncovered.view(np.uint8), SQUARE_3)
    options = []
    for layer, template in product(np.unique(layers[is_uncovered]).tolist(), templates):
        in_layer, size = layers == layer, template.mask.sum()
        if np.all(np.array(template.mask.shape) <= layers.shape) and in_layer.sum() > MIN_NEW * size > 0:
            is_inside = _correlate(near_ink, template.mask) >= MIN_INSIDE * size
            if is_inside.any():
                border_ink = _correlate(in_layer, template.border)
                options.append((template, layer, is_inside * (border_ink < MAX_BORDER_INK) * (1 - border_ink)))
    pieces, covered = [], np.zeros(layers.shape, bool)
    for _ in range(MAX_PIECE_COUNT):
        best_gain, best = 0.0, None
        for template, layer, quality in options:
            new_area = _correlate((layers == layer) & is_uncovered, template.mask)
            _, gain, _, position = cv2.minMaxLoc(new_area * quality * (new_area >= MIN_NEW * template.mask.sum()))
            if gain > best_gain:
                best_gain, best = gain, (template, layer, position)
        if best is None:
            break
        template, layer, (x, y) = best
        window = np.s_[y : y + template.mask.shape[0], x : x + template.mask.shape[1]]
        is_uncovered[window] &= ~((layers[window] == layer) & (template.mask > 0))
        covered[window] |= template.mask > 0
        pieces.append((template.object_index, layer - 1, np.array([x, y]) - template.origin))
    near_pieces = cv2.dilate(covered.view(np.uint8), SQUARE_3) > 0
    return pieces if (near_pieces & (layers > 0)).sum() >= MIN_COVERAGE * area else []
