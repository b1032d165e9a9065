"""Objects that are connected to the object that encloses them, and so have no contour of their own in the ink."""

from collections.abc import Sequence

import cv2
import numpy as np

from reasoners.objects.foreground import MIN_CONTRAST, SQUARE_3, mask_above

UPSCALE = 2  # contours are traced at this multiple of the working resolution
MIN_AREA = 7  # of an object, in working pixels
MIN_DENT = 0.02  # of the inside of an outline, for attached objects to be searched
OUTLINE_DEPTH, FILL_DEPTH = 4, 7  # the fill is sampled between these distances from the contour, in working pixels
MIN_INLAY_CONTRAST = 60  # with the fill, in grey levels


def fill_contours(contours: list[np.ndarray], box: Sequence[int], scale: int) -> np.ndarray:
    """Return a mask of `box` (x, y, width, height), at 1 / `scale` of the contours' resolution."""
    mask = np.zeros((box[3], box[2]), np.uint8)
    origin = (box[0] * scale, box[1] * scale)
    cv2.fillPoly(mask, [contour - origin for contour in contours], 255, shift=scale - 1)
    return mask


def find_attached_objects(outline: np.ndarray, face: np.ndarray) -> list[np.ndarray]:
    """Return the contours of objects that touch `outline` from inside, given its largest hole `face`."""
    face_area = cv2.contourArea(face)
    if cv2.contourArea(cv2.convexHull(face)) - face_area < MIN_DENT * face_area:
        return []
    x, y, width, height = cv2.boundingRect(outline)
    box = (x - 1, y - 1, width + 2, height + 2)
    depth = cv2.distanceTransform(fill_contours([outline], box, 1), cv2.DIST_L2, 3)
    stroke = float(np.percentile(depth[face[:, 0, 1] - box[1], face[:, 0, 0] - box[0]], 30))
    rest = mask_above(depth, stroke + 1) & ~fill_contours([face], box, 1)
    rest = cv2.morphologyEx(rest, cv2.MORPH_OPEN, SQUARE_3, iterations=2)
    contours, _ = cv2.findContours(rest, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=box[:2])
    return [contour for contour in contours if cv2.contourArea(contour) > 5 * MIN_AREA * UPSCALE**2]


def find_inlays(outline: np.ndarray, contrast: np.ndarray, is_other_layer: np.ndarray) -> list[np.ndarray]:
    """Return the contours of the lighter or darker objects that lie on the fill of `outline`."""
    x, y, width, height = box = cv2.boundingRect(outline // UPSCALE)
    window = np.s_[y : y + height, x : x + width]
    depth = cv2.distanceTransform(np.pad(fill_contours([outline], box, UPSCALE), 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    is_inside = (depth > OUTLINE_DEPTH) & ~is_other_layer[window]
    band = contrast[window][is_inside & (depth < FILL_DEPTH)]
    if not len(band) or (fill := int(np.median(band))) < MIN_CONTRAST:
        return []
    differs = is_inside & (np.abs(contrast[window].astype(np.int16) - fill) > MIN_INLAY_CONTRAST)
    if np.count_nonzero(differs) < MIN_AREA:
        return []
    mask = cv2.resize(differs.view(np.uint8) * 255, None, fx=UPSCALE, fy=UPSCALE, interpolation=cv2.INTER_LINEAR)
    contours, _ = cv2.findContours((mask > 127).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return [
        contour + np.array([x, y], np.int32) * UPSCALE
        for contour in contours
        if cv2.contourArea(contour) > 3 * MIN_AREA * UPSCALE**2
        # An area that reaches the outline is a part of the fill's pattern.
        and depth[tuple((contour[:, 0] // UPSCALE).T[::-1])].min() > OUTLINE_DEPTH + 1
    ]
