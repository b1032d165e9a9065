"""Bring cells from two images, such as a grid and its candidates, into one frame of reference.

The padding around a cell's content is unknown, so its scale and offset are estimated from the outlines that the two
sets of cells share. All cells of a set get the same transform.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vasr.data.matrices.ink import compute_outlines
from vasr.data.pixels import IMAGE_SHAPE, get_border_colour

SIDE = 96  # of the edge maps that are compared, in pixels
MAX_SHIFT, MAX_FRAMED_SHIFT = 32, 3  # pixels
SCALE_STEP = 1.025
NATIVE_RANGE_FACTOR = 1.07  # widens the range for the scale at which both sets have the same resolution
PEAK_COUNT = 3
SHARPNESS = 3  # the power of each pair's correlation, so that a few equal outlines outweigh many similar ones
CROP_PENALTY = 6  # the power of the fraction of the outlines that stay in the frame
# Factors on the score of a transform that is likely in advance.
SAME_FRAME_PRIOR, SAME_RESOLUTION_PRIOR = 1.25, 1.25


class Transform(NamedTuple):
    """Scales a cell about its centre and then shifts it. At scale 1 its longer side equals the reference's."""

    scale: float
    x: float  # as a fraction of the reference's longer side
    y: float

    def apply(self, image: np.ndarray, shape: Sequence[int], fill: Sequence[float] = (0,)) -> np.ndarray:
        """Return the transformed `image` on a canvas of `shape` (height, width)."""
        factor = self.scale * max(shape) / max(image.shape[:2])
        if factor < 0.75:  # `warpAffine` does not average over areas
            image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
            factor = self.scale * max(shape) / max(image.shape[:2])
        x, y = (
            (target - 1) / 2 + shift * max(shape) - factor * (source - 1) / 2
            for target, source, shift in zip(shape[::-1], image.shape[1::-1], (self.x, self.y), strict=True)
        )
        matrix = np.array([[factor, 0, x], [0, factor, y]])
        return cv2.warpAffine(image, matrix, (shape[1], shape[0]), flags=cv2.INTER_CUBIC, borderValue=fill)


IDENTITY = Transform(1, 0, 0)


def find_transform(
    cells: Sequence[np.ndarray], references: Sequence[np.ndarray], scale_range: tuple[float, float], is_framed: bool
) -> tuple[Transform, float]:
    """Return the transform under which `cells` best match `references`, and a score from 0 to about 1.

    Args:
        is_framed: whether the borders of both are known, so that `IDENTITY` is likely.
    """
    maps, reference_maps = _compute_maps(cells), _compute_maps(references)
    max_shift = MAX_FRAMED_SHIFT if is_framed else MAX_SHIFT
    padded = np.pad(reference_maps.mean(0), max_shift)
    mean_map = maps.mean(0)

    def find_shift(scale: float) -> tuple[Transform, float]:
        template = Transform(scale, 0, 0).apply(mean_map, (SIDE, SIDE))
        response = cv2.matchTemplate(padded, template, cv2.TM_CCORR)
        row, column = np.unravel_index(response.argmax(), response.shape)
        x, y = _refine_peak(response[row], int(column)), _refine_peak(response[:, column], int(row))
        score = response[row, column] / (scale * np.linalg.norm(mean_map) + 1e-9)
        return Transform(scale, (x - max_shift) / SIDE, (y - max_shift) / SIDE), float(score)

    log_scales = np.arange(math.log(scale_range[0]), math.log(scale_range[1]), math.log(SCALE_STEP))
    scores = np.array([find_shift(scale)[1] for scale in np.exp(log_scales)])
    peaks = np.flatnonzero((scores >= np.r_[0, scores[:-1]]) & (scores >= np.r_[scores[1:], 0]))
    options = [
        (find_shift(scale_range[0] * SCALE_STEP ** _refine_peak(scores, int(index)))[0], 1.0)
        for index in peaks[np.argsort(-scores[peaks])[:PEAK_COUNT]]
    ]
    options.append((IDENTITY, SAME_FRAME_PRIOR if is_framed else 1.0))
    native_scale = max(cells[0].shape[:2]) / max(references[0].shape[:2])
    if scale_range[0] / NATIVE_RANGE_FACTOR <= native_scale <= scale_range[1] * NATIVE_RANGE_FACTOR:
        options.append((find_shift(native_scale)[0], SAME_RESOLUTION_PRIOR))
        options.append((Transform(native_scale, 0, 0), SAME_RESOLUTION_PRIOR * (1.1 if is_framed else 1.0)))
    rated = [(option, prior * _compare_maps(maps, reference_maps, option)) for option, prior in options]
    return max(rated, key=lambda pair: pair[1])


def transform_cells(cells: Sequence[np.ndarray], transform: Transform, shape: Sequence[int]) -> list[np.ndarray]:
    """Return RGB `cells` in the reference's frame, whose `shape` is (height, width)."""
    factor = IMAGE_SHAPE[0] / max(shape)  # so that `fit_image` does not resample them again
    canvas = [max(1, round(length * factor)) for length in shape]
    return [transform.apply(cell, canvas, get_border_colour(cell).tolist()) for cell in cells]


def _compute_maps(cells: Sequence[np.ndarray]) -> np.ndarray:
    """Return float32 [cell_count, SIDE, SIDE]: each cell's blurred edges, with unit norm unless it is blank."""
    resized = (IDENTITY.apply(cell, (SIDE, SIDE), get_border_colour(cell).tolist()) for cell in cells)
    maps = np.stack([cv2.GaussianBlur(compute_outlines(cell), (0, 0), 0.7) for cell in resized])
    return maps / (np.linalg.norm(maps, axis=(1, 2), keepdims=True) + 1)


def _compare_maps(maps: np.ndarray, reference_maps: np.ndarray, transform: Transform) -> float:
    """Return how well each map matches its best reference, and each reference its best map."""
    moved = np.stack([transform.apply(edges, (SIDE, SIDE)).ravel() for edges in maps])
    norms = np.linalg.norm(moved, axis=1, keepdims=True)
    retained = min(float(np.square(norms / transform.scale).sum() / (np.square(maps).sum() + 1e-9)), 1.0)
    moved /= np.maximum(norms, 0.5)
    correlations = np.maximum(moved @ reference_maps.reshape(len(reference_maps), -1).T, 0) ** SHARPNESS
    return retained**CROP_PENALTY * float(correlations.max(0).mean() + correlations.max(1).mean()) / 2


def _refine_peak(values: np.ndarray, index: int) -> float:
    """Return the position of the vertex of the parabola through the maximum at `index` and its neighbours."""
    if not 0 < index < len(values) - 1:
        return index
    before, peak, after = values[index - 1 : index + 2].tolist()
    return index + (before - after) / (2 * min(before - 2 * peak + after, -1e-12))
