"""Attributes that compare panels pixel by pixel, for overlaid figures and for mirrored or rotated ones."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reasoners.objects.foreground import MIN_CONTRAST, SQUARE_3, SQUARE_5, Foreground, mask_above
from reasoners.objects.inference import Attributes
from reasoners.objects.sets import Bounds, Transform, compare_layers, compare_sets

MAP_SIDE = 80
MIN_RELATIVE_CONTRAST = 0.4  # of a panel's darkest ink; a lighter fill is not compared
MAX_GREY, MIN_GREY_FRACTION = 0.8, 0.05  # with more grey fills, only outlines are compared: shade is another attribute
MIN_PIXEL_COUNT = 40  # added to the size of two sets, so that a few stray pixels are a small mismatch
MISMATCH_ERROR = 0.07  # of the square root of the fraction of mismatched pixels
MAX_SHIFT = 2  # in map pixels
SHIFT_PENALTY = 0.05  # the fraction of overlap that a shift must gain for each pixel
HALVES = ("the top half", "the bottom half", "the left half", "the right half")
WHOLE, CHANGING = "the whole figure", "the parts that change"


def measure_ink(foreground: Foreground, context_count: int) -> list[Attributes]:
    """Return the attributes of the ink maps: as drawn, centred, without the constant ink, and in each half."""
    is_shaded = _has_grey_fills(foreground.contrast[:context_count])
    maps = np.stack(
        [_make_ink_map(*panel, is_shaded) for panel in zip(foreground.contrast, foreground.margin, strict=True)]
    )
    maps = _register_maps(maps, context_count)
    variants = np.stack([maps, np.stack([_centre_map(ink_map) for ink_map in maps])])
    figures, transforms = _pack_maps(variants), _transform_maps(variants[:, :context_count])
    ink = Bounds(figures.lower[:1], figures.upper[:1])
    areas = np.zeros((1 + len(HALVES), 1, MAP_SIDE, MAP_SIDE), np.uint8)
    before, after = np.s_[: MAP_SIDE // 2 - 1], np.s_[MAP_SIDE // 2 + 1 :]
    areas[1, :, before] = areas[2, :, after] = areas[3, ..., before] = areas[4, ..., after] = 1
    masks = _pack_bits(areas)
    masks[0] = ~np.bitwise_and.reduce(ink.upper[0, :context_count])
    parts = Bounds(ink.lower & masks, ink.upper.repeat(len(masks), axis=0))
    attributes = [
        compare_sets([("ink", WHOLE), ("pattern", WHOLE)], figures, transforms, context_count, _compute_distance),
        compare_sets([("ink", name) for name in (CHANGING, *HALVES)], parts, [], context_count, _compute_distance),
    ]
    if context_count == 8:
        attributes.append(compare_layers(("overlay", WHOLE), ink, _compute_distance))
    return attributes


def _compute_distance(mismatch: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.sqrt(mismatch / (total + MIN_PIXEL_COUNT)) / MISMATCH_ERROR


def _has_grey_fills(contrast: np.ndarray) -> bool:
    """Return whether much of the ink in the panels `contrast` is a fill that is lighter than the strongest ink."""
    sample = contrast.reshape(-1, contrast.shape[-1])
    lowest, highest = cv2.erode(sample, SQUARE_5), cv2.dilate(sample, SQUARE_5)
    is_grey = (lowest > MIN_CONTRAST) & (highest < MAX_GREY * int(sample.max()))
    return bool(np.count_nonzero(is_grey) > MIN_GREY_FRACTION * np.count_nonzero(sample > MIN_CONTRAST))


def _make_ink_map(contrast: np.ndarray, margin: np.ndarray, outlines_only: bool) -> np.ndarray:
    threshold = MIN_RELATIVE_CONTRAST * int(contrast.max())
    is_dark = mask_above(contrast - cv2.erode(contrast, SQUARE_5) if outlines_only else contrast, threshold)
    mask = cv2.resize(is_dark & mask_above(margin, 128), (MAP_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return (mask > 100).view(np.uint8)


def _register_maps(maps: np.ndarray, context_count: int) -> np.ndarray:
    """Shift each map by up to MAX_SHIFT onto the context maps before it, to undo errors of drawing and cropping."""
    offsets = np.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    preference = 1 - SHIFT_PENALTY * np.hypot(*np.meshgrid(offsets, offsets))
    reference = np.zeros((MAP_SIDE + 2 * MAX_SHIFT,) * 2, np.float32)
    windows = sliding_window_view(reference, maps.shape[1:])
    registered = []
    for index, ink_map in enumerate(maps):
        edges = cv2.morphologyEx(ink_map, cv2.MORPH_GRADIENT, SQUARE_3)
        y, x = np.nonzero(edges)
        overlaps = (windows[:, :, y[::3], x[::3]].sum(-1) + MIN_PIXEL_COUNT) * preference
        row, column = divmod(int(overlaps.argmax()), len(offsets))
        registered.append(np.roll(ink_map, (offsets[row], offsets[column]), axis=(0, 1)))
        if index < context_count:
            window = reference[row : row + MAP_SIDE, column : column + MAP_SIDE]
            np.maximum(window, edges, out=window)
    return np.stack(registered)


def _centre_map(ink_map: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(ink_map)
    return np.roll(ink_map, ((MAP_SIDE - height) // 2 - y, (MAP_SIDE - width) // 2 - x), axis=(0, 1))


def _pack_bits(maps: np.ndarray) -> np.ndarray:
    return np.packbits(maps.reshape(*maps.shape[:2], -1), axis=-1).view(np.uint64)


def _pack_maps(maps: np.ndarray) -> Bounds:
    """Return the pixels of `maps` [attributes, n, side, side] as sets with a tolerance of one pixel."""
    padded = np.zeros((*maps.shape[:2], MAP_SIDE + 1, MAP_SIDE), np.uint8)  # a blank row separates the maps
    padded[:, :, :-1] = maps
    dilated = cv2.dilate(padded.reshape(-1, MAP_SIDE), SQUARE_3).reshape(padded.shape)
    return Bounds(_pack_bits(padded[:, :, :-1]), _pack_bits(dilated[:, :, :-1]))


def _transform_maps(maps: np.ndarray) -> list[Transform]:
    """Return the mirrors and rotations of `maps` [attributes, n, side, side]."""

    def transform(function: Callable[..., np.ndarray], *arguments: object) -> Bounds:
        return _pack_maps(np.array([[function(ink_map, *arguments) for ink_map in variant] for variant in maps]))

    transforms = [
        Transform("mirrored left to right", 0.15, transform(cv2.flip, 1)),
        Transform("mirrored top to bottom", 0.15, transform(cv2.flip, 0)),
        Transform("rotated by 180°", 0.04, transform(cv2.flip, -1)),
        Transform("rotated by 90° anticlockwise", 0.04, transform(cv2.rotate, cv2.ROTATE_90_COUNTERCLOCKWISE)),
        Transform("rotated by 90° clockwise", 0.04, transform(cv2.rotate, cv2.ROTATE_90_CLOCKWISE)),
    ]
    for degrees, word in (45, "anticlockwise"), (-45, "clockwise"):
        matrix = cv2.getRotationMatrix2D(((MAP_SIDE - 1) / 2,) * 2, degrees, 1)
        transforms.append(Transform(f"rotated by 45° {word}", 0.02, transform(cv2.warpAffine, matrix, maps.shape[2:])))
    return transforms
