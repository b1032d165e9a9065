"""Rendering of Raven matrices and their candidates as one image."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vasr.core.files import write_image
from vasr.core.fonts import load_font

SIDE = 80  # of a panel; all lengths are in pixels
GAP = 6
STEP = SIDE + GAP
MARGIN = 18
CAPTION_HEIGHT = 26
GRID_COLUMNS = 3
ITEMS_PER_ROW = 4  # candidates in a row, and problems in a row
CORRECT_COLOUR, INCORRECT_COLOUR, FRAME_COLOUR, TEXT_COLOUR = "#1a7f4b", "#c62f2f", "#b8c0c8", "#1f2933"


SheetEntry = tuple[np.ndarray, int, int | None, str]  # panels, the answer, a reasoner's choice if any, and a caption


def write_sheet(path: str | Path, problems: Sequence[SheetEntry]) -> None:
    write_image(path, _draw_sheet(problems))


def _draw_sheet(problems: Sequence[SheetEntry]) -> Image.Image:
    """Return Raven matrices side by side."""
    context = GRID_COLUMNS**2 - 1
    candidate_rows = (len(problems[0][0]) - context) // ITEMS_PER_ROW
    width = ITEMS_PER_ROW * STEP + MARGIN
    height = (GRID_COLUMNS + candidate_rows) * STEP + CAPTION_HEIGHT + 2 * MARGIN
    sheet_columns = min(len(problems), ITEMS_PER_ROW)
    sheet = Image.new(
        "RGB", (sheet_columns * width + MARGIN, math.ceil(len(problems) / sheet_columns) * height), "white"
    )
    draw = ImageDraw.Draw(sheet)
    small, large = load_font(16), load_font(36)

    def paste_panel(panel: np.ndarray, x: int, y: int, colour: str) -> None:
        sheet.paste(Image.fromarray(panel).resize((SIDE, SIDE), Image.Resampling.BOX), (x, y))
        line = 1 if colour == FRAME_COLOUR else 3
        draw.rectangle((x - line, y - line, x + SIDE + line - 1, y + SIDE + line - 1), outline=colour, width=line)

    for number, (panels, answer, choice, caption) in enumerate(problems):
        left = MARGIN + number % sheet_columns * width
        top = MARGIN // 2 + number // sheet_columns * height + CAPTION_HEIGHT
        bottom = top + GRID_COLUMNS * STEP
        draw.text((left + ITEMS_PER_ROW * STEP // 2, top - CAPTION_HEIGHT), caption, TEXT_COLOUR, small, anchor="ma")
        draw.text((left + GRID_COLUMNS * STEP - GAP // 2, bottom - STEP // 2), "?", FRAME_COLOUR, large, anchor="mm")
        for index, panel in enumerate(panels[:context]):
            row, column = divmod(index, GRID_COLUMNS)
            paste_panel(panel, left + column * STEP + STEP // 2, top + row * STEP, FRAME_COLOUR)
        for index, panel in enumerate(panels[context:]):
            row, column = divmod(index, ITEMS_PER_ROW)
            colour = {choice: INCORRECT_COLOUR, answer: CORRECT_COLOUR}.get(index, FRAME_COLOUR)
            paste_panel(panel, left + column * STEP, bottom + row * STEP + MARGIN // 2, colour)
    return sheet
