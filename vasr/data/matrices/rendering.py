"""Draw a solved matrix: its objects, its answer, its candidates, and a diagram of each rule."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from vasr.core.fonts import load_font
from vasr.data.panels.rendering import CORRECT_COLOUR, FRAME_COLOUR, TEXT_COLOUR

GRID_WIDTH = 480  # all lengths are in pixels
GAP, MARGIN, LINE_HEIGHT = 8, 24, 24
CANDIDATES_PER_ROW = 4
DIAGRAM_SIDE = 66
RULES_WIDTH, RULE_LINE_LENGTH = 520, 48  # the second is in characters
OUTLINE_COLOURS = ("#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#009e73")  # Okabe and Ito's


class DrawnRule(NamedTuple):
    text: str
    groups: Sequence[Sequence[int]]  # the grid cells that it relates, by index in reading order


class DrawnCell(NamedTuple):
    image: Image.Image  # square
    outlines: Sequence[np.ndarray] = ()  # each object's contour [point_count, 2], as (x, y) in `image`
    caption: str = ""


def draw_solved_matrix(
    context: Sequence[DrawnCell], candidates: Sequence[DrawnCell], answer: int, rules: Sequence[DrawnRule]
) -> Image.Image:
    """Return the grid with the candidate `answer` in its last cell, the candidates below, and the rules beside it."""
    size = math.isqrt(len(context) + 1)
    grid_pitch, candidate_pitch = (GRID_WIDTH + GAP) // size, (GRID_WIDTH + GAP) // CANDIDATES_PER_ROW
    candidates_top = 2 * MARGIN + GRID_WIDTH
    texts = [textwrap.fill(rule.text, RULE_LINE_LENGTH) for rule in rules]
    rule_tops = MARGIN + np.cumsum(
        [0, *(max(DIAGRAM_SIDE, LINE_HEIGHT * len(text.splitlines())) + 2 * GAP for text in texts)]
    )
    bottom = candidates_top + math.ceil(len(candidates) / CANDIDATES_PER_ROW) * (candidate_pitch + LINE_HEIGHT)
    width = GRID_WIDTH + 2 * MARGIN + (RULES_WIDTH + MARGIN if rules else 0)
    image = Image.new("RGB", (width, max(bottom, int(rule_tops[-1])) + GAP), "white")
    draw = ImageDraw.Draw(image)
    for index, cell in enumerate([*context, candidates[answer]]):
        row, column = divmod(index, size)
        tile = _draw_cell(cell, grid_pitch - GAP, is_answer=index == len(context))
        image.paste(tile, (MARGIN + column * grid_pitch, MARGIN + row * grid_pitch))
    for index, cell in enumerate(candidates):
        row, column = divmod(index, CANDIDATES_PER_ROW)
        x, y = MARGIN + column * candidate_pitch, candidates_top + row * (candidate_pitch + LINE_HEIGHT)
        image.paste(_draw_cell(cell._replace(outlines=()), candidate_pitch - GAP, index == answer), (x, y))
        colour = CORRECT_COLOUR if index == answer else TEXT_COLOUR
        draw.text((x + (candidate_pitch - GAP) / 2, y + candidate_pitch - 4), cell.caption, colour, load_font(13), "ma")
    left = GRID_WIDTH + 2 * MARGIN
    for rule, text, top in zip(rules, texts, rule_tops.tolist(), strict=False):
        image.paste(_draw_diagram(rule.groups, size), (left, top))
        draw.text((left + DIAGRAM_SIDE + 2 * GAP, top), text, TEXT_COLOUR, load_font(16), spacing=GAP)
    return image


def _draw_cell(cell: DrawnCell, side: int, is_answer: bool) -> Image.Image:
    image = cell.image.resize((3 * side, 3 * side), Image.Resampling.BICUBIC)  # Pillow does not antialias lines
    draw = ImageDraw.Draw(image)
    for index, outline in enumerate(cell.outlines):
        points = (np.concatenate([outline, outline[:1]]) + 0.5) * image.width / cell.image.width
        draw.line(points.ravel().tolist(), OUTLINE_COLOURS[index % len(OUTLINE_COLOURS)], 4, "curve")
    border, colour = (4, CORRECT_COLOUR) if is_answer else (1, FRAME_COLOUR)
    return ImageOps.expand(image.resize((side - 2 * border,) * 2, Image.Resampling.LANCZOS), border, colour)


def _draw_diagram(groups: Sequence[Sequence[int]], size: int) -> Image.Image:
    """Return a small grid in which the cells of each group share a colour."""
    image, pitch = Image.new("RGB", (DIAGRAM_SIDE, DIAGRAM_SIDE), "white"), DIAGRAM_SIDE // size
    colours = {
        index: OUTLINE_COLOURS[number % len(OUTLINE_COLOURS)] for number, group in enumerate(groups) for index in group
    }
    for index in range(size**2):
        y, x = (pitch * coordinate for coordinate in divmod(index, size))
        ImageDraw.Draw(image).rectangle((x, y, x + pitch - 3, y + pitch - 3), colours.get(index), FRAME_COLOUR)
    return image
