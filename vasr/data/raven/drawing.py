"""Rasterisation of symbols. Each distinct shape is drawn once, and a panel is a few masked copies."""

import math
from functools import cache

import cv2
import numpy as np

from vasr.data.raven.layouts import LINE, Box, Configuration, Panel
from vasr.data.raven.matrix import Matrix

SIDE = 160
SIZES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
GREYS = (255, 224, 196, 168, 140, 112, 84, 56, 28, 0)
DEGREES = (-135, -90, -45, 0, 45, 90, 135, 180)
SQUARE, CIRCLE = 2, 5  # levels of Type; a polygon has two corners more than its level
OUTLINE = 2  # pixels

Sprite = tuple[int, int, np.ndarray, np.ndarray]  # top, left, grey levels, mask


def _crop_sprite(darkness: np.ndarray, origin: int) -> Sprite:
    left, top, width, height = cv2.boundingRect(darkness)
    darkness = darkness[top : top + height, left : left + width].copy()
    return top - origin, left - origin, 255 - darkness, darkness


@cache
def _draw_shape(kind: int, radius: float, color: int, angle: int) -> Sprite:
    """Return a shape, placed relative to its centre. The truncations to `int` reproduce the published images."""
    centre = int(radius) + 2 * OUTLINE
    darkness = np.zeros((2 * centre + 1,) * 2, np.uint8)
    fill = 255 - GREYS[color]
    if kind == CIRCLE:
        cv2.circle(darkness, (centre, centre), int(radius), (fill,), cv2.FILLED)
        cv2.circle(darkness, (centre, centre), int(radius), (255,), OUTLINE)
    else:
        # A vertex points up, but a square stands on its side.
        vertex_angles = np.arange(kind + 2) * math.tau / (kind + 2) + (math.tau / 8 if kind == SQUARE else 0)
        offsets = (radius if kind == SQUARE else int(radius)) * np.stack(
            [np.sin(vertex_angles), -np.cos(vertex_angles)], axis=1
        )
        corners = centre + offsets.round(6).astype(np.int32)
        cv2.fillConvexPoly(darkness, corners, (fill,))
        cv2.polylines(darkness, [corners], True, (255,), OUTLINE)
    rotation = cv2.getRotationMatrix2D((centre, centre), DEGREES[angle], 1)
    return _crop_sprite(cv2.warpAffine(darkness, rotation, darkness.shape, flags=cv2.INTER_LINEAR), centre)


@cache
def _get_entity_sprite(
    box: Box, kind: int, size: int, color: int, angle: int
) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
    """Return an entity's window on the canvas, its grey levels and its mask."""
    row, column, *end = (int(value * SIDE) for value in box)
    if kind == LINE:
        darkness = cv2.line(np.zeros((SIDE, SIDE), np.uint8), (column, row), (end[1], end[0]), (255,), OUTLINE)
        top, left, grey, mask = _crop_sprite(darkness, 0)
    else:
        top, left, grey, mask = _draw_shape(kind, min(box[2:]) * SIDE / 2 * SIZES[size], color, angle)
        top, left = top + row, left + column
    inside = np.s_[max(-top, 0) : SIDE - top, max(-left, 0) : SIDE - left]
    window = np.s_[max(top, 0) : top + grey.shape[0], max(left, 0) : left + grey.shape[1]]
    return window, grey[inside], mask[inside]


@cache
def _draw_background(structure: str) -> np.ndarray:
    canvas = np.full((SIDE, SIDE), 255, np.uint8)
    if structure == "Left_Right":
        canvas[:, SIDE // 2] = 0
    elif structure == "Up_Down":
        canvas[SIDE // 2] = 0
    return canvas


def draw_panel(configuration: Configuration, panel: Panel) -> np.ndarray:
    """Return uint8 [160, 160]."""
    canvas = _draw_background(configuration.structure).copy()
    for slot, kind, size, color, angle in panel:
        window, grey, mask = _get_entity_sprite(configuration.slots[slot], kind, size, color, angle)
        cv2.copyTo(grey, mask, canvas[window])
    return canvas


def draw_panels(matrix: Matrix) -> np.ndarray:
    """Return uint8 [16, 160, 160]."""
    return np.stack([draw_panel(matrix.configuration, panel) for panel in matrix.panels])
