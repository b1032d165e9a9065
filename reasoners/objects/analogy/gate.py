"""Which queries may be about objects on a plain background, from thumbnails alone, so that few files are decoded."""

import cv2
import numpy as np

from reasoners.objects.analogy.alignment import align_shapes
from reasoners.objects.analogy.figures import Cutout
from reasoners.objects.analogy.foreground import extract_foreground

MAX_BACKGROUND_DIFFERENCE = 0.04  # in any channel, from 0 to 1
MIN_PLAIN_BORDER_SHARE = 0.7  # the backbone may crop an image, so objects may reach a thumbnail's border
MAX_SPARSE_AREA = 0.09  # a share of the image; a thumbnail does not resolve such small objects
MIN_AREA_SHARE = 0.25  # of the largest region, for another to be an object
MAX_HUE_DIFFERENCE, MAX_MISFIT = 0.05, 0.012


def select_object_queries(thumbnails: np.ndarray, is_edit: np.ndarray) -> np.ndarray:
    """Return bool [b]: A, B and C have a plain background, and B is an edit of A or there are several objects.

    Args:
        thumbnails: [b, 3, channel, side, side], of A, B and C, from 0 to 1.
        is_edit: bool [b], true where B is already known to be an edit of A.
    """
    border = np.concatenate([thumbnails[..., [0, -1], :], thumbnails[..., [0, -1]].swapaxes(-1, -2)], axis=-2)
    background = np.median(border, axis=(-1, -2), keepdims=True)
    is_plain_pixel = np.abs(border - background).max(2) < MAX_BACKGROUND_DIFFERENCE
    is_selected = (is_plain_pixel.mean((2, 3)) > MIN_PLAIN_BORDER_SHARE).all(1)
    for index in np.flatnonzero(is_selected & ~is_edit):
        differences = thumbnails[index] - background[index]
        masks = np.abs(differences).max(1) > MAX_BACKGROUND_DIFFERENCE
        is_selected[index] = (
            masks[:2].mean((1, 2)).max() < MAX_SPARSE_AREA
            or sum(_count_regions(mask) > 1 for mask in masks) > 1
            or (_have_same_hue(differences[:2]) and _have_same_shape(thumbnails[index, :2]))
        )
    return is_selected


def _count_regions(mask: np.ndarray) -> int:
    """Return the number of large objects and holes in `mask`."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    areas = np.array([cv2.contourArea(contour) + len(contour) / 2 + 1 for contour in contours])
    return int(np.count_nonzero(areas > MIN_AREA_SHARE * areas.max(initial=0)))


def _have_same_hue(differences: np.ndarray) -> bool:
    first, second = (total / (np.linalg.norm(total) + 1e-6) for total in differences.sum((2, 3)))
    return bool(np.linalg.norm(first - second) < MAX_HUE_DIFFERENCE)


def _have_same_shape(thumbnails: np.ndarray) -> bool:
    shapes = []
    for thumbnail in thumbnails:
        foreground = extract_foreground(np.ascontiguousarray(255 * thumbnail.transpose(1, 2, 0)).astype(np.uint8))
        if not foreground.mask.any():
            return False
        shapes.append(Cutout(foreground, foreground.mask, np.array([0, 0, *foreground.mask.shape])).shape)
    return bool(align_shapes(*shapes).misfit.min() < MAX_MISFIT)
