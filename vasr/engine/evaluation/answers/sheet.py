"""One problem as a labelled image, and its prompt."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from embeddings.images.preview import resize_longer_side
from reasoners import Task
from vasr.core.fonts import load_font
from vasr.engine.evaluation.answers.export_ids import LETTERS

GAP, LABEL_HEIGHT = 24, 44  # pixels
MIN_SIDE, MAX_SIDE = 160, 320  # of a tile
MAX_ROW_LENGTH = 5  # candidates
BORDER_COLOUR = "#808080"


def make_prompt(task: Task) -> str:
    if (task.rows, task.columns) == (2, 2):
        rule = "The bottom left image is to the missing one as the top left image is to the top right one."
    else:
        rule = "The grid follows a pattern."
    return (
        f"The picture shows a grid of {task.rows} rows and {task.columns} columns, in which a question mark replaces "
        f"the last image. {rule} Below the line are {task.candidates} candidates, labelled A to "
        f"{LETTERS[task.candidates - 1]}. Which one completes the grid best? Reply with its letter only."
    )


def draw_sheet(context: Sequence[Image.Image], candidates: Sequence[Image.Image], task: Task) -> Image.Image:
    """Return the grid with a question mark in its last cell, above a line and the lettered candidates."""
    side = min(max(MIN_SIDE, *(max(image.size) for image in (*context, *candidates))), MAX_SIDE)
    step = side + GAP
    row_count = math.ceil(len(candidates) / MAX_ROW_LENGTH)
    row_length = math.ceil(len(candidates) / row_count)
    width, line_y = max(row_length, task.columns) * step + GAP, task.rows * step + GAP
    sheet = Image.new("RGB", (width, line_y + row_count * (step + LABEL_HEIGHT)), "white")
    draw = ImageDraw.Draw(sheet)

    def draw_tile(image: Image.Image | None, column: int, column_count: int, y: int) -> int:
        """Draw a tile in a centred row, and return the x of its centre."""
        x = (width - column_count * step + GAP) // 2 + column * step
        draw.rectangle((x - 1, y - 1, x + side, y + side), outline=BORDER_COLOUR)
        if image is None:
            draw.text((x + side / 2, y + side / 2), "?", "black", load_font(side // 2), anchor="mm")
        else:
            resized = resize_longer_side(image, side)
            sheet.paste(resized, (x + (side - resized.width) // 2, y + (side - resized.height) // 2))
        return x + side // 2

    for index, cell in enumerate([*context, None]):
        row, column = divmod(index, task.columns)
        draw_tile(cell, column, task.columns, GAP + row * step)
    draw.line((GAP, line_y, width - GAP, line_y), "black", 2)
    for index, candidate in enumerate(candidates):
        row, column = divmod(index, row_length)
        y = line_y + LABEL_HEIGHT + row * (step + LABEL_HEIGHT)
        centre = draw_tile(candidate, column, row_length, y)
        draw.text((centre, y - 6), LETTERS[index], "black", load_font(30), anchor="ms")
    return sheet
