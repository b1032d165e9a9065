"""Cut an image of a whole grid into its cells."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from vasr.data.matrices.cells import (
    MIN_SIMILARITY,
    Cells,
    FramedCells,
    are_panels,
    cut_cells,
    cut_framed_cells,
    select_complete_cells,
)
from vasr.data.matrices.frames import find_box_groups
from vasr.data.matrices.ink import (
    STRONG_CONTRAST,
    Box,
    compute_edges,
    estimate_faint_contrast,
    is_missing_cell,
)
from vasr.data.matrices.lattice import LatticeFitter
from vasr.data.matrices.page import has_plain_border, isolate_drawing

GRID_SIZES = (3, 2)  # rows and columns, in order of preference
GRID_ASPECT_RANGE = (0.55, 1.8)
MIN_FRAME_FRACTION = 0.68  # of the pitch; a smaller box is an object in its cell
MAX_CUT_INK = {4: 0.03, 9: 0.3}  # by the cell count: two cuts can easily divide a single object into similar parts
MAX_BLANK_FRACTION = 0.02  # of the edges of the fullest cell
PITCH_TOLERANCE = 0.03  # relative


def find_grid_cells(image: np.ndarray) -> Cells | None:
    """Return the given cells of a 2×2 or 3×3 grid whose last cell is missing, or None if there is no such grid."""
    edges = compute_edges(image)
    contrasts = STRONG_CONTRAST, estimate_faint_contrast(edges)
    strong_grids, faint_grids = (list(_iterate_framed_grids(image, edges > contrast)) for contrast in contrasts)
    if not strong_grids + faint_grids:
        return _find_unframed_grid(image)
    cells, boxes = select_complete_cells(strong_grids + faint_grids)
    width, height = np.add(boxes[-1][:2], boxes[-1][2:]) - boxes[0][:2]
    bounds, is_strong = Box(*boxes[0][:2], width, height), edges > STRONG_CONTRAST
    framed = Cells(cells, True, bounds)
    if strong_grids and 2 * bounds.crop_image(is_strong).sum() > is_strong.sum():
        return framed
    # Faint or small frames may be part of the drawing. They are if its contents repeat at another pitch.
    unframed, pitch = _find_unframed_grid(image), boxes[1].left - boxes[0].left
    return unframed if unframed and abs(unframed.images[0].shape[1] / pitch - 1) > PITCH_TOLERANCE else framed


def _iterate_framed_grids(image: np.ndarray, edges: np.ndarray) -> Iterator[FramedCells]:
    """Yield the given cells and all the boxes of each grid that has frames."""
    for size, group in product(GRID_SIZES, find_box_groups(edges, GRID_ASPECT_RANGE)):
        for boxes in _iterate_grids(group, size):
            *cells, last = cut_framed_cells(image, boxes)
            if is_missing_cell(last) and are_panels(cells):
                yield cells, boxes


def _find_unframed_grid(image: np.ndarray) -> Cells | None:
    drawing = isolate_drawing(image)
    if not has_plain_border(drawing):
        return None
    fitter = LatticeFitter(drawing)
    lattices = [fitter.fit_lattice(size, size, 1.0, GRID_ASPECT_RANGE) for size in GRID_SIZES]
    # More cells are less likely to be similar by chance.
    best = max(filter(None, lattices), key=lambda fit: fit.similarity * len(fit.boxes) ** 0.5, default=None)
    if best is None or best.similarity < MIN_SIMILARITY or best.cut_ink > MAX_CUT_INK[len(best.boxes)]:
        return None
    *cells, last = cut_cells(drawing, best.boxes)
    amounts = np.array([(compute_edges(cell) > STRONG_CONTRAST).sum() for cell in cells])
    blank_count = (amounts <= MAX_BLANK_FRACTION * amounts.max()).sum()
    return Cells(cells, False) if is_missing_cell(last) and blank_count <= len(cells) // 4 else None


def _iterate_grids(group: list[Box], size: int) -> Iterator[list[Box]]:
    """Yield each lattice of exactly `size` × `size` boxes in `group`. The last box need not be there."""
    corners, extent = np.array([box[:2] for box in group]), np.array(group[0][2:])

    def find_box(corner: np.ndarray) -> Box | None:
        distances = (np.abs(corners - corner) / extent).max(1)
        return group[distances.argmin()] if distances.min() <= 0.08 else None

    for first in sorted(corners.tolist(), key=lambda corner: corner[::-1]):
        offsets = (corners - first) / extent
        is_next = (offsets > 0.9) & (offsets < 1 / MIN_FRAME_FRACTION) & (np.abs(offsets[:, ::-1]) <= 0.08)
        if not is_next.any(0).all():
            continue
        pitch = (corners - first)[is_next.argmax(0), [0, 1]]
        boxes = [find_box(first + pitch * (column, row)) for row, column in np.ndindex(size, size)]
        is_part = any(find_box(first + pitch * step) for step in ((-1, 0), (0, -1), (size, 0)))
        if all(boxes[:-1]) and not is_part:
            given = list(filter(None, boxes[:-1]))
            yield [*given, given[-1]._replace(left=given[size - 1].left)]
