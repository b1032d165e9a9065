"""The parts of a scene: each separate object, and each shape that is nested in another."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from reasoners.objects.analogy.alignment import RADII, Shape, describe_shape
from reasoners.objects.analogy.foreground import OPPONENT_TO_RGB, Foreground

MIN_AREA, MAX_STROKE = 0.0006, 0.032  # shares of the image's area and side
PATTERN_WEIGHT, PATTERN_NOISE = 0.5, 0.3
MIN_CORNER_ENERGY = 3e-4  # the share of a silhouette's energy in one angular frequency; a circle has less
MIN_POLYGON_SOLIDITY = 0.93


@dataclass(frozen=True, eq=False)
class Part:
    shape: Shape  # of the silhouette, and of the pattern inside it
    colour: np.ndarray  # mean RGB from 0 to 1 of the interior, without the stroke and without nested parts
    position: complex  # relative to the image's centre, as a share of its side
    depth: int  # the number of parts that enclose it
    contour: np.ndarray  # [n, 2], as (x, y) in pixels

    @cached_property
    def log_radius(self) -> float:
        return float(np.log(np.linalg.norm(self.shape.axes)))

    @cached_property
    def corner_count(self) -> int:
        """The silhouette's strongest angular frequency, or 0 if it is round or not convex."""
        if cv2.contourArea(self.contour) < MIN_POLYGON_SOLIDITY * cv2.contourArea(cv2.convexHull(self.contour)):
            return 0
        spectrum = self.shape.spectrum[:, : len(RADII)]
        energy = (np.abs(spectrum) ** 2).sum(1)
        return int(3 + energy[3:].argmax()) if energy[3:].max() > MIN_CORNER_ENERGY * energy[0] else 0

    @property
    def has_flat_base(self) -> bool:
        x, y = self.contour.T
        return bool(np.ptp(x[y > y.max() - 0.03 * np.ptp(y)]) > 0.25 * np.ptp(x))


def describe_part(foreground: Foreground, contours: list[np.ndarray], nested: list[np.ndarray], depth: int) -> Part:
    """Describe the area inside `contours`, apart from the inside of the `nested` ones."""
    points = np.concatenate(contours).reshape(-1, 2)
    left, top, width, height = cv2.boundingRect(points)
    silhouette = np.zeros((height + 2, width + 2), np.uint8)
    cv2.drawContours(silhouette, contours, -1, 1, cv2.FILLED, offset=(1 - left, 1 - top))
    visible = silhouette.copy()
    for thickness in (cv2.FILLED, 5):
        cv2.drawContours(visible, nested, -1, 0, thickness, offset=(1 - left, 1 - top))
    distance = cv2.distanceTransform(silhouette, cv2.DIST_L2, 3) * visible
    stroke = min(MAX_STROKE * max(foreground.mask.shape), 0.6 * distance.max())
    interior = (distance >= stroke)[1:-1, 1:-1].view(np.uint8)
    window = np.s_[top : top + height, left : left + width]
    contrast = foreground.contrast[window]
    mean, deviation = (value.item() for value in cv2.meanStdDev(contrast, mask=interior))
    pattern = (contrast - mean) * interior * (PATTERN_WEIGHT / (deviation + PATTERN_NOISE))
    shape = describe_shape(cv2.merge([silhouette[1:-1, 1:-1].astype(np.float32), pattern]), np.array([left, top]))
    colour = foreground.background + OPPONENT_TO_RGB @ cv2.mean(foreground.difference[window], interior)[:3]
    return Part(shape, colour, foreground.normalise_point(shape.centroid), depth, points)


def find_parts(foreground: Foreground, max_count: int) -> list[Part]:
    """Return up to `max_count` parts, outermost first. A hole is a part unless only a stroke surrounds it."""
    ink = foreground.mask
    contours, hierarchy = cv2.findContours(ink, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
    children: dict[int, list[int]] = {}
    for index, contour in enumerate(contours):
        if cv2.contourArea(contour) + cv2.arcLength(contour, closed=True) / 2 > MIN_AREA * ink.size:
            children.setdefault(hierarchy[0, index, 3], []).append(index)

    def is_deep(hole: int, outer: int) -> bool:
        points = contours[hole][:: len(contours[hole]) // 8 + 1, 0].tolist()
        return all(cv2.pointPolygonTest(contours[outer], point, True) > stroke for point in points)

    stroke = MAX_STROKE * max(ink.shape)
    parts: list[Part] = []
    pending = [(index, 0, False) for index in children.get(-1, [])]
    for index, depth, is_hole in pending:
        if len(parts) == max_count:
            break
        nested = []
        for child in children.get(index, []):
            if is_hole or is_deep(child, index):
                nested.append((child, depth + 1, not is_hole))
            else:
                nested += [(inner, depth + 1, False) for inner in children.get(child, [])]
        parts.append(describe_part(foreground, [contours[index]], [contours[item[0]] for item in nested], depth))
        pending += nested
    return parts
