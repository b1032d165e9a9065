"""The lines of a square grid whose last cell is missing."""

import math

DIRECTION_NAMES = ("row", "column", "diagonal", "anti-diagonal")


def get_side(context_count: int) -> int:
    """Return the row count of the grid with `context_count` given cells."""
    return math.isqrt(context_count + 1)


def label_lines(side: int) -> dict[str, list[int]]:
    """Return, for each direction, the index of each cell's line. Diagonals wrap around, so a 2×2 grid has one kind."""
    cells = [divmod(cell, side) for cell in range(side**2)]
    labels = [
        [row for row, _ in cells],
        [column for _, column in cells],
        [(column - row) % side for row, column in cells],
        [(column + row) % side for row, column in cells],
    ]
    return dict(zip(DIRECTION_NAMES[: side + 1], labels, strict=False))


def group_cells(labels: list[int]) -> list[list[int]]:
    """Return the cells that have each label."""
    return [[cell for cell, label in enumerate(labels) if label == value] for value in sorted(set(labels))]


def list_lines(side: int, direction: str) -> list[list[int]]:
    """Return the cells of each line in `direction`, in reading order."""
    return group_cells(label_lines(side)[direction])
