"""Find cells by their frames: separate boxes, the lines of a table, or tiles on a page of another colour."""

from itertools import pairwise, product

import cv2
import numpy as np

from vasr.data.matrices.ink import FAINT_CONTRAST, STRONG_CONTRAST, Box, compute_edges, find_runs
from vasr.data.pixels import get_border_colour

MIN_CELL_SIDE = 24  # pixels
MAX_CELL_COUNT = 16  # in one table
MIN_LINE_COVERAGE = 0.85  # the fraction of a line's length that has edge pixels
SIZE_TOLERANCE = 0.06  # relative, between boxes of one lattice
MAX_FRAME_DEPTH = 0.12  # of a cell's side

AspectRange = tuple[float, float]  # of width / height


def find_box_groups(edges: np.ndarray, aspect_range: AspectRange) -> list[list[Box]]:
    """Return the groups of two or more framed cells of equal size, in order of preference.

    Args:
        edges: bool [height, width].
        aspect_range: the accepted shapes of a cell.
    """
    _, labels, stats, _ = cv2.connectedComponentsWithStats(edges.view(np.uint8))
    is_large = (stats[:, 2:4] >= MIN_CELL_SIDE).all(1)
    boxes, regions = [], []
    for label in np.flatnonzero(is_large[1:]) + 1:
        bounds = Box(*stats[label, :4].tolist())
        mask = bounds.crop_image(labels) == label
        if _is_frame(mask):
            regions.append(bounds)
            if aspect_range[0] <= bounds.width / bounds.height <= aspect_range[1]:
                boxes.append(bounds)
        if cells := _split_table(mask, bounds, aspect_range):  # one edge of a thick line may be another component
            boxes += _split_table(bounds.crop_image(edges), bounds, aspect_range) or cells
    # Lines need not be connected: separators may not touch each other, and a thick line has two edges.
    regions = [region for region in regions if region.width * region.height > edges.size / 25]
    regions += [Box(*cv2.boundingRect(edges.view(np.uint8)))] if edges.any() else []
    tables = [_split_table(region.crop_image(edges), region, aspect_range) for region in regions]

    groups: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: -box.width * box.height):
        group = next((group for group in groups if np.allclose(box[2:], group[0][2:], SIZE_TOLERANCE, 2)), None)
        if group is None:
            groups.append([box])
        elif not any(np.allclose(box[:2], other[:2], 0, box.width / 4) for other in group):
            group.append(box)
    return [group for group in groups + tables if len(group) > 1]


def _is_frame(mask: np.ndarray) -> bool:
    """Return whether `mask` has a line along each of its four sides. Corners may be rounded."""
    for side in (mask, mask[::-1], mask.T, mask.T[::-1]):
        depth, corner = 2 + len(side) // 60, side.shape[1] // 7
        if side[:depth, corner:-corner].any(0).mean() < 0.95:
            return False
    return True


def _split_table(mask: np.ndarray, bounds: Box, aspect_range: AspectRange) -> list[Box]:
    """Return the cells between the evenly spaced lines that cross all of `mask`, or none."""
    splits = [
        [Box(bounds.left + left, bounds.top + top, width, height) for top, left in product(tops, lefts)]
        for (tops, height), (lefts, width) in product(_list_axis_splits(mask), _list_axis_splits(mask.T))
        if 1 < len(tops) * len(lefts) <= MAX_CELL_COUNT and aspect_range[0] <= width / height <= aspect_range[1]
    ]
    return max(splits, key=len, default=[])


def _list_axis_splits(mask: np.ndarray) -> list[tuple[list[int], int]]:
    """Return each way to divide the rows of `mask` at lines, as (each part's first row, the parts' length)."""
    length = len(mask)
    tilt = np.ones((1 + mask.shape[1] // 200, 1), np.uint8)
    is_line = cv2.dilate(np.ascontiguousarray(mask).view(np.uint8), tilt).mean(1) >= MIN_LINE_COVERAGE
    splits = [([0], length)]
    # The centres of the outer border's lines. Without a border, the lines end one pixel inside their edges.
    first, last = (max(int(np.argmin(side[: 2 + length // 20])) / 2, 1) for side in (is_line, is_line[::-1]))
    for count in range(2, min(MAX_CELL_COUNT, length // MIN_CELL_SIDE) + 1) if is_line.any() else ():
        nominal = length / count
        lines = find_runs(is_line, max_gap=0.2 * nominal).mean(1)  # joins both sides of a thick line or a gap
        offsets = np.abs(lines - nominal * np.arange(1, count)[:, None])
        uses_all_lines = len(lines) == count - 1 > 1  # without a border, the outer cells end with their content
        cuts = lines if uses_all_lines else lines[offsets.argmin(1)]
        pitch = np.diff(cuts).mean() if count > 2 else min(max(cuts[0] - first, length - last - cuts[0]), 1.2 * nominal)
        is_even = all(abs(second - first - pitch) <= 0.04 * pitch + 1 for first, second in pairwise(cuts))
        shorter, longer = sorted((cuts[0] / max(pitch, 1), (length - cuts[-1]) / max(pitch, 1)))
        is_regular = offsets.min(1).max() <= 0.35 * nominal and shorter >= 0.55
        if is_even and (is_regular or (uses_all_lines and shorter >= 0.2 and longer <= 1.1)):
            splits.append(([round(start) for start in (cuts[0] - pitch, *cuts)], round(pitch)))
    return splits


def erase_frame(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of `cell` whose frame has the background's colour, and the (top, bottom, left, right) depths."""
    edges = compute_edges(cell) > FAINT_CONTRAST
    depths = np.array([_measure_frame(side) for side in (edges, edges[::-1], edges.T, edges.T[::-1])])
    top, bottom, left, right = depths.tolist()
    if not depths.any():
        return cell, depths
    interior = Box(left, top, cell.shape[1] - left - right, len(cell) - top - bottom)
    background = get_border_colour(interior.crop_image(cell))
    erased = np.full_like(cell, background)
    content = interior.crop_image(erased)
    content[:] = interior.crop_image(cell)
    size = max(1, min(content.shape[:2]) // 12)
    corners = [content[::y, ::x][:size, :size] for y, x in product((1, -1), repeat=2)]
    if all(np.abs(corner.astype(int) - background).max() > STRONG_CONTRAST / 2 for corner in corners):
        for corner in corners:  # the arcs of a rounded frame
            corner[:] = background
    return erased, depths


def _measure_frame(edges: np.ndarray) -> int:
    """Return the number of rows at the top of `edges` up to the innermost line. A line near the border may be short."""
    rows, width = edges[: 2 + round(MAX_FRAME_DEPTH * len(edges))], edges.shape[1]
    is_line = rows[:, width // 20 : width - width // 20].mean(1) >= 0.95
    near_count = 3 + len(edges) // 25
    is_line[:near_count] |= rows[:near_count, width // 7 : width - width // 7].mean(1) >= 0.95
    return int(np.flatnonzero(is_line)[-1]) + 1 if is_line.any() else 0
