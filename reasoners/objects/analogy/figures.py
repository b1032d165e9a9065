"""An image's foreground as one object, or as several copies of one object."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from reasoners.objects.analogy.alignment import Shape, align_shapes, describe_shape
from reasoners.objects.analogy.foreground import MIN_CONTRAST, OPPONENT_TO_RGB, Foreground
from reasoners.objects.analogy.parts import Part, describe_part

MIN_MASS_SHARE, MIN_COPY_MASS_SHARE = 0.01, 0.15  # a component with less of the largest one's mass is noise
MERGE_DIAMETERS = (5, 11, 25)  # in pixels; fragments of an object merge under one of these dilations
MIN_COPY_MASS_RATIO, MAX_COPY_MISFIT, MAX_COPY_COLOUR_DIFFERENCE, MAX_COPY_COUNT = 0.6, 0.05, 0.2, 64
DETAIL_WEIGHT, SHADING_WEIGHT = 2.0, 0.15
OPAQUE_CONTRAST = 0.15


class Cutout:
    """The pixels of `foreground` that are in `box` (left, top, width, height) and in `mask`, which has its size."""

    def __init__(self, foreground: Foreground, mask: np.ndarray, box: np.ndarray) -> None:
        mask = cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8))  # for the antialiased edge
        self.box, self._foreground = box, foreground
        self._difference = cv2.copyTo(_crop_image(foreground.difference, box), mask)
        self._density = _crop_image(foreground.contrast, box) * mask
        pixels, weights = self._difference.reshape(-1, 3), self._density.ravel()
        self._direction = weights @ pixels / (weights @ weights)
        self.colour = foreground.background + OPPONENT_TO_RGB @ (weights @ pixels / weights.sum())

    @cached_property
    def shape(self) -> Shape:
        """Linear in the pixels, so that its moments are exact even for an object of a few pixels."""
        # The density, then what remains of the pixels without the object's dominant colour.
        transform = np.diag([1, *[DETAIL_WEIGHT] * 3])
        transform[1:, 0] = -DETAIL_WEIGHT * self._direction
        return describe_shape(cv2.transform(cv2.merge([self._density, self._difference]), transform), self.box[:2])

    @cached_property
    def silhouette(self) -> Shape:
        """The object's outline and its standardised shading, which a recolouring does not change."""
        density = np.minimum(np.linalg.norm(self._difference, axis=2) / OPAQUE_CONTRAST, 1)
        mean = np.average(self._density, weights=density)
        shading = (self._density - mean) * density
        shading *= SHADING_WEIGHT / (np.sqrt(np.square(shading).sum() / density.sum()) + MIN_CONTRAST)
        return describe_shape(cv2.merge([density, shading]), self.box[:2])

    @cached_property
    def part(self) -> Part:
        """The object with its holes filled, which survives a change from an outline to a solid shape."""
        ink = _crop_image(self._foreground.mask, self.box) & (self._density > 0)
        contours, _ = cv2.findContours(ink, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=self.box[:2].tolist())
        return describe_part(self._foreground, list(contours), [], 0)


@dataclass(frozen=True)
class Figure:
    """Copies of one object. The first stands for all."""

    copies: list[Cutout]

    @property
    def count(self) -> int:
        return len(self.copies)


class _Groups(NamedTuple):
    """The foreground's connected regions after a dilation. Index 0 is the background."""

    labels: np.ndarray  # [h, w]
    boxes: np.ndarray  # [n, 4]
    mass_shares: np.ndarray  # [n], of the largest region's summed contrast


def _group_pixels(foreground: Foreground, diameter: int) -> _Groups:
    dilated = cv2.dilate(foreground.mask, np.ones((diameter, diameter), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dilated)
    pixels = np.flatnonzero(foreground.mask.view(bool))
    masses = np.bincount(labels.take(pixels).astype(int), foreground.contrast.take(pixels), len(stats))
    return _Groups(labels, stats[:, :4], masses / masses.max())


def _cut_out_groups(foreground: Foreground, groups: _Groups, is_selected: np.ndarray) -> Cutout:
    box = _enclose_boxes(groups.boxes[is_selected])
    return Cutout(foreground, is_selected.take(_crop_image(groups.labels, box)), box)


def _find_copies(foreground: Foreground, groups: _Groups) -> Figure | None:
    """Return the large groups, or None unless they are copies of one object."""
    indices = np.flatnonzero(groups.mass_shares > MIN_COPY_MASS_SHARE)
    if len(indices) > MAX_COPY_COUNT or groups.mass_shares[indices].min() < MIN_COPY_MASS_RATIO:
        return None
    objects = [_cut_out_groups(foreground, groups, np.arange(len(groups.boxes)) == index) for index in indices]
    return Figure(objects) if all(_is_copy(objects[0], other) for other in objects[1:]) else None


def find_figures(foreground: Foreground) -> tuple[Figure, Figure] | None:
    """Return the whole foreground as one object, and as copies of one object; or None if the image is blank.

    The two are the same if the foreground does not divide into copies.
    """
    if not foreground.mask.any():
        return None
    groups = _group_pixels(foreground, 1)
    whole = Figure([_cut_out_groups(foreground, groups, groups.mass_shares > MIN_MASS_SHARE)])
    copies = None
    for diameter in (*MERGE_DIAMETERS, None):
        group_count = np.count_nonzero(groups.mass_shares > MIN_MASS_SHARE)
        if group_count == 1:
            break
        figure = _find_copies(foreground, groups)
        if copies and not (figure and figure.count == copies.count):  # the dilation has joined two copies
            break
        copies = figure
        if diameter is None or group_count == (copies.count if copies else 2):  # no fragment is left to merge
            break
        groups = _group_pixels(foreground, diameter)
    return whole, copies if copies and copies.count > 1 else whole


def _enclose_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the box around `boxes` [n, 4], with a margin of one pixel."""
    start, stop = np.maximum(boxes[:, :2].min(0) - 1, 0), (boxes[:, :2] + boxes[:, 2:]).max(0) + 1
    return np.concatenate([start, stop - start])


def _crop_image(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    left, top, width, height = box
    return image[top : top + height, left : left + width]


def _is_copy(first: Cutout, second: Cutout) -> bool:
    """Return whether two objects have the same shape, orientation and colour."""
    maps = align_shapes(first.shape, second.shape)
    slack = 1 + (3 / first.shape.thickness) ** 2  # few pixels show little of a shape
    is_upright = ~maps.is_mirrored & (np.abs(maps.angle) < 0.12 * slack) & (np.abs(maps.stretch) < 0.2 * slack)
    is_same_shape = (maps.misfit[is_upright] < MAX_COPY_MISFIT * slack).any()
    return bool(is_same_shape and np.abs(second.colour - first.colour).max() < MAX_COPY_COLOUR_DIFFERENCE)
