"""The difference of an image from its plain background."""

from typing import NamedTuple

import cv2
import numpy as np

MIN_CONTRAST = 10 / 255  # of a foreground pixel to the background
NOISE_FACTOR = 4  # the threshold is at least this many times the border's median contrast
EDGE_FRACTION = 0.25  # beside strong ink, fainter pixels are antialiasing or compression noise
SQUARE = np.ones((5, 5), np.uint8)
FRAME_MARGIN, MIN_FRAME_COVERAGE = 0.04, 0.9  # shares of the side
LUMA = np.array([0.299, 0.587, 0.114])
# From RGB to luma and two chroma axes. JPEG blurs chroma, so it has little weight in an object's outline.
OPPONENT_AXES = np.stack([LUMA, np.eye(3)[0] - LUMA, np.eye(3)[2] - LUMA]).astype(np.float32)
OPPONENT_TO_RGB = np.linalg.inv(OPPONENT_AXES)
DENSITY_WEIGHTS = np.array([[1, 0.1, 0.05]])


class Foreground(NamedTuple):
    background: np.ndarray  # RGB, from 0 to 1
    difference: np.ndarray  # float32 [h, w, 3], from the background, along OPPONENT_AXES
    contrast: np.ndarray  # float32 [h, w], the weighted norm of `difference`
    mask: np.ndarray  # uint8 [h, w]

    def normalise_point(self, point: np.ndarray) -> complex:
        """Return pixel (x, y) relative to the image's centre, as a share of its longer side."""
        height, width = self.mask.shape
        return complex(point[0] - (width - 1) / 2, point[1] - (height - 1) / 2) / max(height, width)


def _erase_frame(mask: np.ndarray, margin: int) -> None:
    """Clear each side of `mask` up to any ruled line within `margin` pixels of it."""
    views = mask, mask[::-1], mask.T, mask.T[::-1]
    lines = [np.flatnonzero(view[:margin].mean(1) > MIN_FRAME_COVERAGE) for view in views]
    for view, indices in zip(views, lines, strict=True):
        if len(indices):
            view[: indices[-1] + 3] = 0


def extract_foreground(image: np.ndarray) -> Foreground:
    """Compare uint8 RGB `image` with the median colour of its border."""
    margin = int(FRAME_MARGIN * min(image.shape[:2]))
    lines = [0, margin // 2, margin, -1 - margin, -1 - margin // 2, -1]
    border = np.concatenate([image[lines, ::4].reshape(-1, 3), image[::4, lines].reshape(-1, 3)]) / np.float32(255)
    background = np.median(border, axis=0)
    noise = np.median(np.abs(border[::4] - background))
    transform = np.column_stack([OPPONENT_AXES / 255, -OPPONENT_AXES @ background])
    difference = cv2.transform(image.astype(np.float32), transform)
    contrast = cv2.sqrt(cv2.transform(difference * difference, DENSITY_WEIGHTS))
    mask = (contrast > max(MIN_CONTRAST, NOISE_FACTOR * noise)).view(np.uint8)
    is_strong = contrast > EDGE_FRACTION * cv2.dilate(contrast, SQUARE)
    mask = mask & is_strong | cv2.erode(mask, SQUARE).view(bool)
    _erase_frame(mask, margin)
    return Foreground(background, difference, contrast, mask)
