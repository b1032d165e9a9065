"""Separate a drawing without frames from the rest of its page: toolbars, titles and labels."""

import cv2
import numpy as np

from vasr.data.matrices.ink import STRONG_CONTRAST, Box, compute_edges, compute_ink, find_background, find_runs

MAX_TEXT_HEIGHT = 0.08  # of the image's longer side
MAX_BORDER_INK = 0.2  # the fraction of the outermost pixels
MIN_STROKE_DENSITY = 1.4  # strokes of text in a width equal to its height


def isolate_drawing(image: np.ndarray) -> np.ndarray:
    """Return a copy of the plain region that holds the drawing, without the lines of text above and below it."""
    edges = compute_edges(image) > STRONG_CONTRAST
    _, _, stats, _ = cv2.connectedComponentsWithStats((~edges).view(np.uint8), connectivity=4)
    regions = [Box(*row[:4].tolist()) for row in stats[1:][stats[1:, cv2.CC_STAT_AREA] > edges.size / 6]]
    enclosing = [region for region in regions if region.crop_image(edges).sum() >= 0.4 * edges.sum()]
    whole = Box(0, 0, image.shape[1], len(image))
    drawing = min(enclosing, key=lambda region: region.width * region.height, default=whole).crop_image(image).copy()
    background = find_background(drawing)
    mask = compute_ink(drawing, background) > STRONG_CONTRAST
    bands = find_runs(mask.any(1), max_gap=2).tolist()
    for end in (0, -1):
        while len(bands) > 1 and _is_text(mask[slice(*bands[end])], MAX_TEXT_HEIGHT * max(mask.shape)):
            start, stop = bands.pop(end)
            drawing[max(start - 2, 0) : stop + 2] = background
    return drawing


def has_plain_border(drawing: np.ndarray) -> bool:
    """Return whether the most common colour surrounds the drawing. If not, it is the colour of one large object."""
    is_ink = compute_ink(drawing, find_background(drawing)) > STRONG_CONTRAST
    return bool(np.concatenate([is_ink[0], is_ink[-1], is_ink[:, 0], is_ink[:, -1]]).mean() < MAX_BORDER_INK)


def _is_text(band: np.ndarray, max_height: float) -> bool:
    """Return whether a band of rows has many narrow marks that nearly touch."""
    marks, height = find_runs(band.any(0)), len(band)
    if len(marks) < 5 or height > max_height:
        return False
    if len(find_runs(band[height // 2])) < MIN_STROKE_DENSITY * np.ptp(marks) / height:
        return False
    starts, ends = marks.T
    gap, width = np.median(starts[1:] - ends[:-1]), np.median(ends - starts)
    return bool(gap < 0.3 * height and width < 1.5 * height)


def erase_labels(drawing: np.ndarray) -> np.ndarray | None:
    """Return a copy of a strip without the rows that could be labels such as 1, 2, 3; None if there are none."""
    background = find_background(drawing)
    mask = compute_ink(drawing, background) > STRONG_CONTRAST
    bands = [slice(*band) for band in find_runs(mask.any(1)).tolist()]
    labels = [band for band in bands if _is_label_row(mask[band])]
    if not 0 < len(labels) < len(bands):
        return None
    erased = drawing.copy()
    for band in labels:
        erased[max(band.start - 2, 0) : band.stop + 2] = background
    return erased


def _is_label_row(band: np.ndarray) -> bool:
    """Return whether a band of rows has only narrow marks that are evenly spaced and far apart."""
    height = len(band)
    marks = find_runs(band.any(0), max_gap=height / 2)
    steps = np.diff(marks.mean(1))
    if not len(steps) or np.diff(marks).max() > 2 * height:
        return False
    return bool(steps.min() > 4 * height and np.ptp(steps) < height)
