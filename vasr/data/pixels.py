"""Images as the cells of a reasoner that reads "images" or "pixels". Importing this module does not import torch."""

import cv2
import numpy as np
from PIL.Image import Image

from vasr.data.base import PLACEHOLDER_SHAPES

IMAGE_SHAPE = PLACEHOLDER_SHAPES["images"]


def fit_image(image: np.ndarray | Image, shape: tuple[int, ...] = IMAGE_SHAPE) -> np.ndarray:
    """Scale an image to fit a square, and pad it with the median colour of its border.

    The aspect ratio, and sizes relative to the frame, are preserved.

    Args:
        image: uint8, RGB [height, width, 3] or grey [height, width].
        shape: of the result: (side, side, 3) for RGB, or (side, side) for grey.
    """
    pixels, side = np.asarray(image), shape[0]
    scale = side / max(pixels.shape[:2])
    height, width = (max(1, round(length * scale)) for length in pixels.shape[:2])
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    if resized.ndim != len(shape):
        resized = cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY if resized.ndim == 3 else cv2.COLOR_GRAY2RGB)
    if height == width:
        return resized
    cell = np.full(shape, get_border_colour(resized), np.uint8)
    top, left = (side - height) // 2, (side - width) // 2
    cell[top : top + height, left : left + width] = resized
    return cell


def get_border_colour(pixels: np.ndarray) -> np.ndarray:
    """Return the median of each channel over the outermost rows and columns."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return np.median(border, axis=0).astype(np.uint8)
