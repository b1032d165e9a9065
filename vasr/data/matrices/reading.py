"""Read one matrix from a user's images: panels or a whole grid, and candidates in files, in a strip or on the page."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.memory import ImageLike, MemorySource, is_path
from embeddings.runtime.errors import UserError
from vasr.data.matrices.alignment import Transform, find_transform, transform_cells
from vasr.data.matrices.cells import Cells
from vasr.data.matrices.dataset import GRIDS
from vasr.data.matrices.frames import erase_frame
from vasr.data.matrices.grids import find_grid_cells
from vasr.data.matrices.ink import Box, find_background, is_blank, is_photo, is_shaded
from vasr.data.matrices.strips import iterate_strip_cells

MAX_SIDE = 2000  # pixels; larger images are scaled down
MAX_IMAGE_COUNT = 64
MAX_SIZE_RATIO = 1.25  # between the sides of two panels
MIN_STRIP_SCORE = 0.02  # of `find_transform`, for a strip without frames
FRAMED_STRIP_PRIOR, CONCLUSIVE_STRIP_SCORE = 1.2, 0.6
# The range of a transform's scale. A cell that was cut from a page may have more padding than a file.
FILE_SCALE_RANGES = {True: (0.92, 1.3), False: (0.92, 1.55)}  # to a file, by whether the cell is framed
PAGE_SCALE_RANGES = {True: (0.88, 1.15), False: (0.8, 1.55)}  # to another page, by whether both or neither are framed
GRID_DESCRIPTION = "a 2×2 or 3×3 grid of drawings whose last cell is blank or has a question mark"


class NamedImage(NamedTuple):
    pixels: np.ndarray  # RGB
    name: str  # for messages
    path: str | None


class Matrix(NamedTuple):
    context: list[np.ndarray]  # RGB, in reading order
    candidates: list[np.ndarray]
    labels: list[str]  # each candidate's path, or its index if it has no file


def read_matrix(matrix: Sequence[ImageLike], candidates: Sequence[ImageLike]) -> Matrix:
    """Return the cells of a matrix.

    Args:
        matrix: one image of the whole grid, or 3 or 8 panels. Without `candidates`, those follow in this list, or are
            in the one image.
        candidates: two or more images, or one strip of them.
    """
    if not 0 < len(matrix) <= len(matrix) + len(candidates) <= MAX_IMAGE_COUNT:
        raise UserError(
            f"--matrix has {len(matrix)} images and {len(candidates)} candidates, expected 1 to {MAX_IMAGE_COUNT} "
            "images in all. Give one matrix."
        )
    panels = [_load_image(image, f"matrix[{index}]") for index, image in enumerate(matrix)]
    choices = [_load_image(image, f"candidates[{index}]") for index, image in enumerate(candidates)]
    if not choices:
        count = _count_matrix_images(panels)
        panels, choices = panels[:count], panels[count:]
    context = _read_grid(panels[0]) if len(panels) == 1 else _read_panels(panels)
    if len(choices) > 1:
        _reject_non_drawings(choices, "candidate")
        cells = [choice.pixels for choice in choices]
        labels = [choice.path or str(index) for index, choice in enumerate(choices)]
        if len(panels) > 1:
            return Matrix(context.images, cells, labels)
        cells = [erase_frame(cell)[0] for cell in cells]
        transform, _ = find_transform(context.images, cells, FILE_SCALE_RANGES[context.is_framed], context.is_framed)
        return Matrix(transform_cells(context.images, transform, cells[0].shape[:2]), cells, labels)
    if len(panels) > 1:
        context = context._replace(images=[erase_frame(cell)[0] for cell in context.images])
    context_cells, cells = _read_strip(
        choices[0] if choices else _erase_grid(panels[0], context.bounds), context, len(panels) > 1
    )
    return Matrix(context_cells, cells, list(map(str, range(len(cells)))))


def _load_image(image: ImageLike, parameter: str) -> NamedImage:
    path = str(image) if is_path(image) else None
    try:
        pixels = np.asarray(decode_image(MemorySource({"": image}).read_file(""), MAX_SIDE))
    except ImageDecodeError as error:
        raise UserError(f"Cannot use {path or parameter} in a matrix: {error}. Give an image file.") from error
    if (scale := MAX_SIDE / max(pixels.shape)) < 1:
        size = [max(1, round(scale * length)) for length in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return NamedImage(pixels, path or parameter, path)


def _count_matrix_images(images: list[NamedImage]) -> int:
    """Return how many of `images` show the matrix. The others show its candidates."""

    def differ_in_size(first: NamedImage, second: NamedImage) -> bool:
        return bool(np.abs(np.log(np.divide(first.pixels.shape, second.pixels.shape))).max() > np.log(MAX_SIZE_RATIO))

    def has_large_grid(image: NamedImage) -> bool:
        return bool((cells := find_grid_cells(image.pixels)) and len(cells.images) == max(GRIDS))

    count = len(images)
    if count <= min(GRIDS) or differ_in_size(*images[:2]):
        return 1
    if count - 1 in GRIDS and (count - 1 == min(GRIDS) or differ_in_size(*images[-2:])):
        return count - 1
    if has_large_grid(images[0]) and not any(map(has_large_grid, images[1:3])):
        return 1
    if count in (10, 11):
        raise UserError(
            f"--matrix has {count} images, which could be 3 panels and {count - 3} candidates, or 8 panels and "
            f"{count - 8}. Give the candidates after --candidates."
        )
    return min(GRIDS) if count < 10 else max(GRIDS)


def _read_grid(image: NamedImage) -> Cells:
    cells = None if is_blank(image.pixels) else find_grid_cells(image.pixels)
    if cells is None:
        _reject_non_drawings([image], "image")
        raise UserError(
            f"No grid was found in {image.name}{', which looks like a photo' * is_shaded(image.pixels)}; expected "
            f"{GRID_DESCRIPTION}. Crop the image to the grid, or give its 3 or 8 panels as separate files."
        )
    _reject_non_drawings([image._replace(pixels=cell) for cell in cells.images], "image")
    return cells


def _read_panels(panels: list[NamedImage]) -> Cells:
    if len(panels) not in GRIDS:
        raise UserError(
            f"--matrix has {len(panels)} images, expected one of the whole grid, 3 panels of a 2×2 grid or 8 of a 3×3 "
            "grid. Give the panels in reading order, without the missing one."
        )
    _reject_non_drawings(panels, "panel")
    return Cells([panel.pixels for panel in panels], is_framed=True)


def _reject_non_drawings(images: Sequence[NamedImage], role: str) -> None:
    """Raise `UserError` if all `images` are blank or most are photos. Some panels of a matrix may be blank."""
    if all(is_blank(image.pixels) for image in images):
        others = f", as is every other {role}" if len({image.name for image in images}) > 1 else ""
        raise UserError(f"{images[0].name} is blank{others}, expected drawings. Check the file, or export it again.")
    photos = [image for image in images if is_photo(image.pixels)]
    if 2 * len(photos) > len(images):
        raise UserError(
            f"{photos[0].name} is a photo, expected drawings or objects on a plain background. "
            "For an analogy between photos, use `vasr solve A B C CANDIDATE…` without --matrix."
        )


def _erase_grid(page: NamedImage, bounds: Box | None) -> NamedImage:
    """Return the larger of the parts of a page below its grid and to the right of it, whichever has content."""
    parts = []
    if bounds:
        margin = bounds.width // 50
        bottom, right = bounds.top + bounds.height + margin, bounds.left + bounds.width + margin
        parts = [page.pixels[bottom:], page.pixels[:, right:]]
    parts = [np.ascontiguousarray(part) for part in parts if bounds and min(part.shape[:2]) > bounds.height / 8]
    if not (parts := [part for part in parts if not is_blank(part)]):
        raise UserError(f"No candidates were found beside the grid in {page.name}. Give them as files or as one strip.")
    return page._replace(pixels=max(parts, key=lambda part: int((part != find_background(part)).sum())))


def _read_strip(strip: NamedImage, context: Cells, has_files: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the context and the candidates in one frame, from the cut of `strip` that matches the context best.

    Args:
        has_files: whether each cell of `context` is a whole file.
    """
    height, width = context.images[0].shape[:2]
    best: tuple[Cells, Cells, Transform] | None = None
    best_score = MIN_STRIP_SCORE
    for cells in () if is_blank(strip.pixels) else iterate_strip_cells(strip.pixels, width / height):
        moved, reference = (context, cells) if cells.is_framed and not context.is_framed else (cells, context)
        scale_range = (
            FILE_SCALE_RANGES[moved.is_framed]
            if has_files
            else PAGE_SCALE_RANGES[moved.is_framed == reference.is_framed]
        )
        transform, score = find_transform(moved.images, reference.images, scale_range, moved.is_framed)
        if cells.is_framed:
            score = MIN_STRIP_SCORE + FRAMED_STRIP_PRIOR * score
        if score >= best_score:
            best, best_score = (moved, reference, transform), score
        if cells.is_framed and score >= CONCLUSIVE_STRIP_SCORE:
            break
    if best is None:
        _reject_non_drawings([strip], "image")
        raise UserError(
            f"No candidates were found in {strip.name}, expected two or more evenly spaced cells like those of the "
            "matrix. Give each candidate as a separate file."
        )
    moved, reference, transform = best
    images = transform_cells(moved.images, transform, reference.images[0].shape[:2])
    return (images, reference.images) if moved is context else (reference.images, images)
