"""Measurements of a drawing: its edges, its background, and whether it is a drawing at all."""

from typing import NamedTuple

import cv2
import numpy as np

# Differences of 8-bit values. JPEG ringing stays below the strong one, and a light grey line exceeds the faint one.
STRONG_CONTRAST, FAINT_CONTRAST = 44, 12
MAX_FLAT_CONTRAST = 2
MIN_BACKGROUND_FRACTION, MIN_FLAT_FRACTION = 0.4, 0.5  # a drawing reaches at least one of them
MAX_SAMPLE_SIDE = 128
SQUARE = np.ones((3, 3), np.uint8)


class Box(NamedTuple):
    """A rectangle in pixels."""

    left: int
    top: int
    width: int
    height: int

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the part of `image` that lies in the box."""
        return image[max(self.top, 0) : self.top + self.height, max(self.left, 0) : self.left + self.width]


def compute_edges(image: np.ndarray) -> np.ndarray:
    """Return uint8 [height, width]: the largest range of any channel in each pixel's 3×3 neighbourhood."""
    return _reduce_channels(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, SQUARE))


def estimate_faint_contrast(edges: np.ndarray) -> float:
    """Return the contrast above which an edge is a line. In a scan it is above the noise, which most pixels show."""
    return float(np.clip(2.2 * np.median(edges[::3, ::3]), FAINT_CONTRAST, STRONG_CONTRAST))


def compute_outlines(image: np.ndarray) -> np.ndarray:
    """Return float32 [height, width]: the edges without noise, compressed so that faint lines count too."""
    return np.sqrt(np.maximum(compute_edges(image).astype(np.float32) - FAINT_CONTRAST / 2, 0))


def compute_ink(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return uint8 [height, width]: the largest difference of any channel from `background`."""
    return _reduce_channels(cv2.absdiff(image, np.array([*background, 0], float)))


def _reduce_channels(image: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(image)
    return cv2.max(cv2.max(red, green), blue)


def find_background(image: np.ndarray) -> np.ndarray:
    """Return the most common colour of an RGB image."""
    step = max(1, max(image.shape[:2]) // MAX_SAMPLE_SIDE)
    pixels = image[::step, ::step].reshape(-1, 3)
    bins = (pixels >> 4) @ np.array([256, 16, 1])
    return np.median(pixels[bins == np.bincount(bins).argmax()], axis=0).astype(np.uint8)


def find_runs(mask: np.ndarray, max_gap: float = 0) -> np.ndarray:
    """Return [run_count, 2]: the start and end of each run of True, joining runs at most `max_gap` apart."""
    bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    if not len(bounds):
        return bounds
    is_break = bounds[1:, 0] - bounds[:-1, 1] > max_gap
    return np.stack([bounds[np.r_[True, is_break], 0], bounds[np.r_[is_break, True], 1]], axis=1)


def is_blank(image: np.ndarray) -> bool:
    """Return whether almost no pixel differs from the background, or from its neighbours."""
    ink = compute_ink(image, find_background(image))
    if (ink > STRONG_CONTRAST).any():
        return False
    edges = compute_edges(image)
    return bool((edges > estimate_faint_contrast(edges)).mean() < 0.001)


def is_photo(image: np.ndarray) -> bool:
    """Return whether an image has neither a plain background nor mostly flat colours."""
    is_background = compute_ink(image, find_background(image)) <= FAINT_CONTRAST
    return bool(is_background.mean() < MIN_BACKGROUND_FRACTION) and is_shaded(image)


def is_shaded(image: np.ndarray) -> bool:
    """Return whether most pixels differ from their neighbours, as in a photo or a scan."""
    return bool((compute_edges(image) <= MAX_FLAT_CONTRAST).mean() < MIN_FLAT_FRACTION)


def is_missing_cell(cell: np.ndarray) -> bool:
    """Return whether the centre of a cell is blank or holds one narrow mark, such as "?". A placeholder is ignored."""
    height, width = cell.shape[:2]
    mask = (compute_edges(cell) > STRONG_CONTRAST).astype(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    is_placeholder = (stats[:, cv2.CC_STAT_WIDTH] > 0.55 * width) & (stats[:, cv2.CC_STAT_HEIGHT] > 0.4 * height)
    mask[is_placeholder[labels]] = 0
    centre = Box(round(0.18 * width), round(0.18 * height), round(0.64 * width), round(0.64 * height))
    mark = Box(*cv2.boundingRect(centre.crop_image(mask)))
    return mark.width <= min(0.5 * width, 0.8 * mark.height)
