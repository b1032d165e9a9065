"""Cut a strip of candidates, in one row or several, into its cells."""

from collections.abc import Iterator, Sequence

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
from vasr.data.matrices.frames import AspectRange, find_box_groups
from vasr.data.matrices.ink import (
    STRONG_CONTRAST,
    Box,
    compute_edges,
    estimate_faint_contrast,
    is_blank,
)
from vasr.data.matrices.lattice import LatticeFitter
from vasr.data.matrices.page import erase_labels, isolate_drawing

STRIP_ASPECT_TOLERANCE = 1.25  # relative to the grid's cells
USUAL_CANDIDATE_COUNT, MAX_CANDIDATE_COUNT = 8, 12
MIN_STRIP_FRAME_FRACTION = 0.6  # a strip needs space for labels


def iterate_strip_cells(image: np.ndarray, aspect: float) -> Iterator[Cells]:
    """Yield the plausible ways to cut a strip whose cells have the `aspect` (width / height). A framed one is first."""
    aspect_range: AspectRange = (aspect / STRIP_ASPECT_TOLERANCE, aspect * STRIP_ASPECT_TOLERANCE)
    edges = compute_edges(image)
    contrasts = STRONG_CONTRAST, estimate_faint_contrast(edges)
    if strips := [strip for level in contrasts for strip in _iterate_framed_strips(image, edges, level, aspect_range)]:
        yield Cells(_drop_unused_cells(*select_complete_cells(strips)), True)
    drawing = isolate_drawing(image)
    for version in (drawing, erase_labels(drawing)):
        if version is not None:
            yield from _iterate_unframed_strips(version, aspect, aspect_range)


def _iterate_framed_strips(
    image: np.ndarray, edges: np.ndarray, contrast: float, aspect_range: AspectRange
) -> Iterator[FramedCells]:
    for group in find_box_groups(edges > contrast, aspect_range):
        tops = np.array([box.top for box in group])
        boxes = sorted(group, key=lambda box: (tops[np.abs(tops - box.top) < box.height / 2].min(), box.left))
        if len(boxes) > MAX_CANDIDATE_COUNT:
            continue
        if _do_boxes_fill_rows(boxes, edges > STRONG_CONTRAST) and are_panels(cells := cut_framed_cells(image, boxes)):
            yield cells, boxes


def _iterate_unframed_strips(drawing: np.ndarray, aspect: float, aspect_range: AspectRange) -> Iterator[Cells]:
    fitter = LatticeFitter(drawing)
    shapes = [
        shape for shape in np.ndindex((MAX_CANDIDATE_COUNT + 1,) * 2) if 1 < np.prod(shape) <= MAX_CANDIDATE_COUNT
    ]
    lattices = list(filter(None, (fitter.fit_lattice(rows, columns, aspect, aspect_range) for rows, columns in shapes)))
    threshold = max([MIN_SIMILARITY / 2, *(lattice.similarity / 4 for lattice in lattices)])
    for boxes in (_add_blank_end(fit.boxes, drawing.shape[1]) for fit in lattices if fit.similarity >= threshold):
        cells = _drop_unused_cells(cut_cells(drawing, boxes), boxes)
        if len(cells) > 1 and sum(map(is_blank, cells)) <= len(cells) // 4:
            yield Cells(cells, False)


def _add_blank_end(boxes: list[Box], image_width: int) -> list[Box]:
    """Return `boxes`, with one more at an end of a single row if that makes its margins equal and its length even."""
    first, last = boxes[0], boxes[-1]
    surplus = (first.left - (image_width - last.left - last.width)) / first.width
    if abs(abs(surplus) - 1) > 0.25 or len(boxes) % 2 == 0 or first.top != last.top:
        return boxes
    if surplus > 0:
        return [first._replace(left=first.left - first.width), *boxes]
    return [*boxes, last._replace(left=last.left + last.width)]


def _do_boxes_fill_rows(boxes: Sequence[Box], edges: np.ndarray) -> bool:
    """Return whether `boxes` are close together, and hold most of the edges in the rows of pixels that they span."""
    step = np.abs(np.subtract(boxes[1][:2], boxes[0][:2]) / boxes[0][2:]).max()
    inside = sum(box.crop_image(edges).sum() for box in boxes)
    rows = edges[max(boxes[0].top, 0) : boxes[-1].top + boxes[-1].height]
    return bool(step * MIN_STRIP_FRAME_FRACTION <= 1 and inside >= 0.75 * rows.sum())


def _drop_unused_cells(cells: list[np.ndarray], boxes: Sequence[Box]) -> list[np.ndarray]:
    """Return `cells` without the blank ones that complete the last of several rows."""
    has_rows = boxes[-1].top - boxes[0].top > boxes[0].height / 2
    if len(cells) == USUAL_CANDIDATE_COUNT and not is_blank(cells[-2]):  # a blank candidate is likelier than seven
        return cells
    while has_rows and len(cells) > 2 and is_blank(cells[-1]):
        cells = cells[:-1]
    return cells
