"""Find cells that have no frames: cut through the gaps, at the pitch at which the cells' contents coincide best."""

from typing import NamedTuple

import cv2
import numpy as np

from vasr.data.matrices.frames import MIN_CELL_SIDE, AspectRange
from vasr.data.matrices.ink import (
    STRONG_CONTRAST,
    Box,
    compute_ink,
    compute_outlines,
    find_background,
)

WORKING_AREA = 150_000  # pixels
PITCH_STEP = 0.5  # pixels
MAX_CUT_INK = 0.3  # on the cuts, relative to the mean over the drawing; objects of adjacent cells may touch
CUT_PENALTY = 2.0
ASPECT_PENALTY = 0.5  # the fraction of the similarity that is lost if the aspect ratio is not the expected one


class Lattice(NamedTuple):
    boxes: list[Box]  # in reading order
    similarity: float  # the mean correlation between two cells, from 0 to 1, less the penalties
    cut_ink: float  # as for `MAX_CUT_INK`


class LatticeFitter:
    """Fits lattices of any number of rows and columns to one drawing."""

    def __init__(self, drawing: np.ndarray) -> None:
        self._scale = min(1.0, (WORKING_AREA / drawing[..., 0].size) ** 0.5)
        self._mask = self._resize(255 * (compute_ink(drawing, find_background(drawing)) > STRONG_CONTRAST)) > 20
        features = cv2.GaussianBlur(self._resize(compute_outlines(drawing)), (0, 0), 1)
        self._correlation = _autocorrelate(features) + _autocorrelate(_mark_centres(self._mask))

    def _resize(self, values: np.ndarray) -> np.ndarray:
        return cv2.resize(values.astype(np.float32), None, fx=self._scale, fy=self._scale, interpolation=cv2.INTER_AREA)

    def fit_lattice(self, rows: int, columns: int, aspect: float, aspect_range: AspectRange) -> Lattice | None:
        """Return the best lattice that covers all ink, or None. Cells should have the `aspect` (width / height)."""
        y_axis, x_axis = _Axis(self._mask.sum(1), rows), _Axis(self._mask.sum(0), columns)
        heights, y_costs = y_axis.list_pitches(MIN_CELL_SIDE * self._scale)
        widths, x_costs = x_axis.list_pitches(MIN_CELL_SIDE * self._scale)
        height, width = np.broadcast_arrays(heights[:, None], widths)
        if rows == 1:  # the pitch of an axis without cuts follows from the other
            height = np.maximum(height, width / aspect)
        if columns == 1:
            width = np.maximum(width, height * aspect)
        similarity = np.zeros(height.shape)
        size_y, size_x = self._correlation.shape
        for i, j in np.ndindex(rows, 2 * columns - 1):
            if (i, j) > (0, columns - 1):
                y, x = np.rint(i * height).astype(int), np.rint((j - columns + 1) * width).astype(int)
                similarity += self._correlation[y % size_y, x % size_x] / (rows * columns - 1)
        similarity *= 1 - ASPECT_PENALTY * np.minimum(np.abs(np.log(width / height / aspect)) / 0.04, 1)
        cut_ink = np.maximum(y_costs[:, None], x_costs)
        similarity *= 1 - CUT_PENALTY * cut_ink
        similarity[(width / height < aspect_range[0]) | (width / height > aspect_range[1])] = 0
        if not similarity.size or similarity.max() <= 0:
            return None
        best = np.unravel_index(similarity.argmax(), similarity.shape)
        tops, lefts = y_axis.place_cells(height[best]) / self._scale, x_axis.place_cells(width[best]) / self._scale
        size = round(width[best] / self._scale), round(height[best] / self._scale)
        boxes = [Box(round(left), round(top), *size) for top in tops for left in lefts]
        return Lattice(boxes, similarity[best], cut_ink[best])


class _Axis:
    """One axis of a lattice of `count` cells. `profile` is the number of ink pixels at each coordinate."""

    def __init__(self, profile: np.ndarray, count: int) -> None:
        self.profile, self.count = profile, count
        self.occupied = np.flatnonzero(profile)
        self.start, self.stop = (int(self.occupied[0]), int(self.occupied[-1]) + 1) if len(self.occupied) else (0, 0)

    def list_pitches(self, min_pitch: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the pitches at which the cuts can avoid the ink, and the relative ink on those cuts."""
        extent = self.stop - self.start
        if self.count == 1:
            return np.array([max(extent, 1.0)]), np.zeros(1)
        pitches = np.arange(max(extent / self.count, min_pitch), extent / (self.count - 1.3), PITCH_STEP)
        costs = np.array([self._compute_costs(pitch)[1].min() for pitch in pitches])
        return pitches[costs <= MAX_CUT_INK], costs[costs <= MAX_CUT_INK]

    def _compute_costs(self, pitch: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the origins at which the lattice covers all ink, and the relative ink on the cuts for each."""
        origins = np.arange(self.start, max(self.stop - self.count * pitch, self.start - pitch) - 1, -1.0)
        cuts = np.rint(origins[:, None] + pitch * np.arange(1, self.count)).astype(int)
        ink = self.profile.take(cuts, mode="clip").sum(1) / max(self.count - 1, 1)
        return origins, ink / self.profile[self.start : self.stop].mean()

    def place_cells(self, pitch: float) -> np.ndarray:
        """Return each cell's start. The lattice is centred in the image if that cuts no ink, else on the ink."""
        origins, costs = self._compute_costs(pitch)
        origins, steps = origins[costs <= costs.min()], pitch * np.arange(self.count + 1)
        origin = (len(self.profile) - steps[-1]) / 2
        if np.abs(origins - origin).min() > 1:
            clearances = np.abs((origins[:, None] + steps)[..., None] - self.occupied).min((1, 2))
            origin = origins[clearances.argmax()]
        return origin + steps[:-1]


def _mark_centres(mask: np.ndarray) -> np.ndarray:
    """Return a blurred point at each object's centre: objects of different shapes and sizes often share it."""
    _, _, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    points = np.zeros(mask.shape, np.float32)
    x, y = (stats[1:, :2] + stats[1:, 2:4] // 2).T
    np.maximum.at(points, (y, x), np.sqrt(stats[1:, 2:4].max(1)))
    return cv2.GaussianBlur(points, (0, 0), 2)


def _autocorrelate(values: np.ndarray) -> np.ndarray:
    """Return the correlation of `values` with itself at each (y, x) lag, modulo the result's shape. It is 1 at 0."""
    shape = [cv2.getOptimalDFTSize(5 * length // 2) for length in values.shape]
    correlation = np.fft.irfft2(np.abs(np.fft.rfft2(values, shape)) ** 2, shape)
    return correlation / max(correlation[0, 0], 1e-9)
