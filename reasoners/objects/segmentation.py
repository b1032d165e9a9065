"""Segmentation of a panel into objects: connected ink of one hue, with what it encloses."""

from typing import NamedTuple

import cv2
import numpy as np

from reasoners.objects.enclosures import MIN_AREA, UPSCALE, fill_contours, find_attached_objects, find_inlays
from reasoners.objects.foreground import SIDE, SQUARE_3, Foreground, mask_above

MAX_OBJECT_COUNT = 48  # in each layer of a panel; the largest are kept
MIN_RELATIVE_CONTRAST = 0.3  # a fainter component is noise, or the fill of its parent
MIN_STRONG_EDGE = 0.85  # the fraction of a nested contour that must reach that contrast
MAX_NOISE_THICKNESS = 3.5  # the inradius of a compression artefact; a larger object may be fainter
MIN_INLAID_AREA = 900  # in working pixels, of a filled object in which others are searched
MIN_MAIN_FACE = 0.45  # of a silhouette's area, for a hole to be the inside of an outline


class Segment(NamedTuple):
    """One object. Lengths are in working pixels."""

    contour: np.ndarray  # float32 [n, 2] of (x, y)
    layer: int
    depth: int  # the number of objects that enclose it
    hole_count: int  # at least 1, so that fills do not change it; 0 for an object that is attached to its parent
    ink_area: float
    shade: float  # the contrast of its interior, from 0 to 255
    colour: tuple[float, ...]  # the mean RGB difference of its ink from the background


def segment_panel(foreground: Foreground, index: int) -> list[Segment]:
    """Return the objects of panel `index`."""
    size = (UPSCALE * SIDE,) * 2
    ink = mask_above(cv2.resize(foreground.margin[index], size, interpolation=cv2.INTER_LINEAR), 128)
    tracer = _Tracer(foreground, index)
    if foreground.layer_count == 1:
        return tracer.trace_layer(ink, 0)
    layers = cv2.resize(foreground.layers[index], size, interpolation=cv2.INTER_NEAREST)
    return [
        segment
        for layer in range(foreground.layer_count)
        for segment in tracer.trace_layer(ink & (layers == layer), layer)
    ]


class _Tracer:
    """Traces and measures the objects of one panel."""

    def __init__(self, foreground: Foreground, index: int) -> None:
        self.contrast = foreground.contrast[index]
        self.peaks = cv2.dilate(self.contrast, SQUARE_3)
        self.layers = foreground.layers[index]
        self.difference = foreground.difference[index]
        self.ink = mask_above(foreground.margin[index], 128)
        self.min_peak = MIN_RELATIVE_CONTRAST * int(self.contrast.max())

    def trace_layer(self, mask: np.ndarray, layer: int) -> list[Segment]:
        contours, hierarchy = cv2.findContours(mask, cv2.RETR_TREE, cv2.CHAIN_APPROX_NONE)
        if not contours:
            return []
        areas = [cv2.contourArea(contour) + len(contour) / 2 for contour in contours]
        children: dict[int, list[int]] = {}
        for i in sorted(range(len(contours)), key=lambda i: -areas[i])[: 2 * MAX_OBJECT_COUNT]:
            if areas[i] >= MIN_AREA * UPSCALE**2:
                children.setdefault(int(hierarchy[0, i, 3]), []).append(i)
        segments: list[Segment] = []
        pending = [(i, 0) for i in children.get(-1, [])]
        for i, depth in pending:
            holes = children.get(i, [])
            nested = [j for hole in holes for j in children.get(hole, []) if self._is_distinct(contours[j])]
            pending += [(j, depth + 1) for j in nested]
            attached = []
            if holes and areas[holes[0]] > MIN_MAIN_FACE * areas[i]:
                attached = list(filter(self._is_distinct, find_attached_objects(contours[i], contours[holes[0]])))
            elif areas[i] > MIN_INLAID_AREA * UPSCALE**2:
                attached = find_inlays(contours[i], self.contrast, (self.layers != layer) & (self.ink > 0))
            segment = self._measure(contours[i], [contours[j] for j in nested] + attached, layer, depth)
            if segment:
                segments.append(segment._replace(hole_count=1 if attached else max(len(holes), 1)))
            segments += filter(None, (self._measure(contour, [], layer, depth + 1) for contour in attached))
        return segments[:MAX_OBJECT_COUNT]

    def _is_distinct(self, contour: np.ndarray) -> bool:
        """Return whether most of `contour` follows strong ink, unlike the border of a light fill."""
        x, y = (contour[::3, 0] // UPSCALE).T
        return (self.peaks[y, x] > self.min_peak).mean() > MIN_STRONG_EDGE

    def _measure(self, contour: np.ndarray, nested: list[np.ndarray], layer: int, depth: int) -> Segment | None:
        """Return the object inside `contour` without its `nested` objects, or None if it is too faint."""
        x, y, width, height = box = cv2.boundingRect(contour // UPSCALE)
        window = np.s_[y : y + height, x : x + width]
        mask = fill_contours([contour, *nested], box, UPSCALE)
        contrast, ink = self.contrast[window], mask & self.ink[window]
        distance = cv2.distanceTransform(cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT), cv2.DIST_L2, 3)
        is_thin = distance.max() < MAX_NOISE_THICKNESS
        if cv2.minMaxLoc(contrast, mask)[1] < self.min_peak * (1.2 if is_thin else 0.4):
            return None
        interior = mask_above(distance[1:-1, 1:-1], 0.65 * float(distance.max()))
        points = (contour[:, 0].astype(np.float32) + 0.5) / UPSCALE
        colour = cv2.mean(self.difference[window], ink)[:3]
        return Segment(points, layer, depth, 0, cv2.countNonZero(ink), cv2.mean(contrast, interior)[0], colour)
