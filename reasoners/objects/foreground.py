"""Separation of ink from the background, and of inks of different hues. Only the context sets the parameters."""

from typing import NamedTuple

import cv2
import numpy as np

from reasoners.objects.layers import assign_layers

SIDE = 160  # the working resolution, in pixels
MIN_CONTRAST = 16  # grey levels from the background; less is compression noise
FRAME_WIDTH = 8  # the margin in which a frame is searched, in pixels
MAX_GUIDE_FRACTION = 0.3  # of the strongest ink; fainter marks that all context panels share are guide lines
FAINT_LINE_ALLOWANCE = 14  # grey levels off the threshold, so that the weak parts of a faint line stay connected
EDGE_FRACTION = 0.5  # an edge lies where the contrast falls to this fraction of the local maximum
SQUARE_3, SQUARE_5, SQUARE_7 = (np.ones((side, side), np.uint8) for side in (3, 5, 7))


class Foreground(NamedTuple):
    """The ink of n panels. Each array is [n, SIDE, SIDE, ...]."""

    difference: np.ndarray  # uint8 RGB: the absolute difference from the background
    contrast: np.ndarray  # uint8: about the luma of `difference`
    margin: np.ndarray  # uint8: above 128 on ink; it varies smoothly across an edge, for subpixel contours
    layers: np.ndarray  # uint8: the index of the pixel's hue layer
    layer_count: int
    background: np.ndarray  # [3], RGB


def extract_foreground(images: list[np.ndarray], context_count: int) -> Foreground:
    """Return the ink of uint8 RGB `images`, of which the first `context_count` are the context."""
    panels = np.stack([_resize_panel(image) for image in images])
    background = np.median(panels[:context_count, 2::8, 2::8].reshape(-1, 3), axis=0)
    border = np.median(panels[:context_count, [4, -5], 4:-4:4].reshape(-1, 3), axis=0)
    if np.abs(border - background).max() > MIN_CONTRAST:  # large objects cover most of the area
        background = border
    difference = cv2.absdiff(panels.reshape(-1, SIDE, 3), np.append(background, 0)).reshape(panels.shape)
    red, green, blue = cv2.split(difference.reshape(-1, SIDE, 3))
    luma = cv2.cvtColor(difference.reshape(-1, SIDE, 3), cv2.COLOR_RGB2GRAY)
    # JPEG keeps the edges of luma and blurs those of chroma, which therefore counts only for light hues.
    contrast = cv2.max(luma, cv2.max(cv2.max(red, green), blue) // 3).reshape(-1, SIDE, SIDE)
    for panel in contrast:
        _erase_frame(panel)
    guides = _find_guides(contrast[:context_count])
    floor = cv2.max(cv2.convertScaleAbs(cv2.dilate(guides, SQUARE_3), alpha=1.5), np.full_like(guides, MIN_CONTRAST))
    margin = np.stack([_compute_margin(panel, floor) for panel in contrast])
    return Foreground(difference, contrast, margin, *assign_layers(difference, margin > 128, context_count), background)


def mask_above(values: np.ndarray, threshold: float) -> np.ndarray:
    """Return uint8 that is 255 where `values` exceed `threshold`, and 0 elsewhere."""
    return (values > threshold).view(np.uint8) * np.uint8(255)


def _resize_panel(image: np.ndarray) -> np.ndarray:
    interpolation = cv2.INTER_AREA if len(image) >= 2 * SIDE else cv2.INTER_LINEAR
    return cv2.resize(image, (SIDE, SIDE), interpolation=interpolation)


def _erase_frame(contrast: np.ndarray) -> None:
    """Set to 0 each margin of `contrast` that holds a ruled line along the whole side."""
    for view in contrast, contrast[::-1], contrast.T, contrast.T[::-1]:
        is_line = (view[:FRAME_WIDTH, FRAME_WIDTH:-FRAME_WIDTH] > 3 * MIN_CONTRAST).all(1)
        if is_line.any() and not is_line[-1]:
            view[: np.flatnonzero(is_line)[-1] + 3] = 0


def _find_guides(contrast: np.ndarray) -> np.ndarray:
    """Return the contrast of the faint marks that all panels of `contrast` share, and 0 elsewhere."""
    nearby = np.stack([cv2.dilate(panel, SQUARE_5) for panel in contrast])
    is_faint = nearby < MAX_GUIDE_FRACTION * np.median(contrast.max((1, 2)))
    # Objects may cover a guide line in a few panels.
    return np.where(is_faint.sum(0, dtype=np.uint8) > 0.6 * len(contrast), nearby.min(0), 0)


def _compute_margin(contrast: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Return 128 + (contrast - threshold) / 2, where the threshold is local and at least `floor`."""
    peaks = cv2.dilate(contrast, SQUARE_7)
    threshold = cv2.max(cv2.addWeighted(peaks, EDGE_FRACTION, peaks, 0, -FAINT_LINE_ALLOWANCE), floor)
    margin = cv2.addWeighted(contrast, 0.5, threshold, -0.5, 128)
    # A light fill beside its dark outline is below the local threshold, but it is a plateau.
    return cv2.max(margin, cv2.compare(cv2.erode(contrast, SQUARE_5), floor, cv2.CMP_GT))
