"""The cells of a grid or a strip: cutting them out of an image, and checking them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vasr.data.matrices.frames import erase_frame
from vasr.data.matrices.ink import (
    FAINT_CONTRAST,
    Box,
    find_background,
    is_blank,
)
from vasr.data.pixels import get_border_colour

MIN_RELATIVE_AREA = 0.45
MIN_SIMILARITY = 0.1  # between the cells of a lattice without frames


FramedCells = tuple[list[np.ndarray], list[Box]]


class Cells(NamedTuple):
    images: list[np.ndarray]  # RGB, in reading order, without frames
    is_framed: bool  # whether their borders are known, and not only their pitch
    bounds: Box | None = None  # of all the cells of a grid with frames


def select_complete_cells(options: list[FramedCells]) -> FramedCells:
    """Return the first option with the most cells, among those that cover a large area."""
    areas = [len(cells) * cells[0].size for cells, _ in options]
    large = [option for option, area in zip(options, areas, strict=True) if area >= MIN_RELATIVE_AREA * max(areas)]
    return max(large, key=lambda option: len(option[0]))


def are_panels(cells: Sequence[np.ndarray]) -> bool:
    """Return whether framed cells have content on one background, unlike equal rectangles with different fills."""
    backgrounds = np.array([get_border_colour(cell) for cell in cells], int)
    is_typical = np.abs(backgrounds - np.median(backgrounds, axis=0)).max(1) <= FAINT_CONTRAST
    return is_typical.mean() > 0.7 and sum(map(is_blank, cells)) <= len(cells) / 2


def cut_cells(image: np.ndarray, boxes: Sequence[Box]) -> list[np.ndarray]:
    """Return a cell of the median size around the centre of each box, padded where it leaves the image."""
    width, height = np.median([box[2:] for box in boxes], axis=0).astype(int).tolist()
    background, cells = find_background(image), []
    for box in boxes:
        left, top = box.left + (box.width - width) // 2, box.top + (box.height - height) // 2
        content = Box(left, top, width, height).crop_image(image)
        cells.append(np.full((height, width, 3), background))
        cells[-1][max(-top, 0) :, max(-left, 0) :][: len(content), : content.shape[1]] = content
    return cells


def cut_framed_cells(image: np.ndarray, boxes: Sequence[Box]) -> list[np.ndarray]:
    """Return the interior of each frame."""
    cells, depths = zip(*map(erase_frame, cut_cells(image, boxes)), strict=True)
    # The outer cells of a table may have no line on some sides, so the depth is that of the sides that have one.
    depth = max(int(np.median([depth for depth in np.ravel(depths) if depth] or [0])) - 1, 0)
    return [cell[depth : len(cell) - depth, depth : cell.shape[1] - depth] for cell in cells]
