"""Rendering of an analogy and its best answers as one image."""

import textwrap
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from embeddings.images.decode import decode_image
from embeddings.images.preview import resize_longer_side
from embeddings.images.source import ImageSource
from vasr.core.fonts import load_font

SIDE, GAP, MARGIN, LINE_HEIGHT = 200, 44, 20, 18  # pixels
COLUMNS = 4
LINE_LENGTH = 30  # characters that fit under an image
MAX_ANSWERS = 400  # that are drawn; a JPEG is at most 65,500 pixels high
TEXT_COLOUR, GREY, GREEN, RED, TILE_COLOUR = "#1f2933", "#5f6b76", "#1a7f4b", "#c22b2b", "#eef1f4"
FRAME_COLOURS = {True: GREEN, False: RED, None: GREY}  # of the best answer, by `has_match`

Box = tuple[tuple[int, int], tuple[int, int]]  # the corner and the size of an image


class Tile(NamedTuple):
    """The image `name` in `source`, or else a `text`, with its caption."""

    source: ImageSource | None
    name: str
    text: str
    title: str = ""
    score_text: str = ""
    explanation: str = ""
    warning: str = ""

    def list_caption_lines(self) -> list[tuple[str, str]]:
        """Return the caption's lines, each with its colour."""
        explanation_lines = [
            line for part in self.explanation.split("; ") for line in textwrap.wrap(part, LINE_LENGTH, max_lines=3)
        ]
        lines = [
            (self.warning, RED),
            (self.title, TEXT_COLOUR),
            (self.score_text, GREY),
            *((line, TEXT_COLOUR) for line in explanation_lines),
        ]
        return [(line, colour) for line, colour in lines if line]


def draw_solution(
    examples: Sequence[Tile], answers: Sequence[Tile], matches: np.ndarray | None = None, has_match: bool | None = None
) -> Image.Image:
    """Return A : B :: C : the best answer, then any further pairs, then the other answers.

    `examples` are A, B, A2, B2, … and C; or, for a change in words, those words and C. `matches`, from
    `Reasoner.find_correspondences`, are drawn as lines.
    """
    *pairs, c = examples
    pairs = [tile._replace(title="AB"[i % 2] + (str(i // 2 + 1) if i > 1 else "")) for i, tile in enumerate(pairs)]
    best, *others = (
        tile._replace(title=f"{rank}. {_shorten_name(tile.title)}")
        for rank, tile in enumerate(answers[:MAX_ANSWERS], 1)
    )
    if has_match is False:
        best = best._replace(warning="No good match. The closest:")
    c = c._replace(title="C")
    if len(pairs) == 1:
        rows = [([c, pairs[0]._replace(title="Change"), best], ["+", "="])]
    else:
        rows = [([*pairs[:2], c, best], [":", "::", ":"])]
    rows += [(row, [":", "::", ":"][: len(row) - 1]) for row in map(list, batched(pairs[2:], COLUMNS))]
    rows += [(row, []) for row in map(list, batched(others, COLUMNS))]
    heights = [
        SIDE + LINE_HEIGHT * max(len(tile.list_caption_lines()) for tile in tiles) + MARGIN + LINE_HEIGHT // 2
        for tiles, _ in rows
    ]
    sheet = Image.new("RGB", (COLUMNS * (SIDE + GAP) - GAP + 2 * MARGIN, sum(heights) + MARGIN), "white")
    draw = ImageDraw.Draw(sheet)

    boxes = []
    y = MARGIN
    for (tiles, signs), height in zip(rows, heights, strict=True):
        boxes += [_draw_tile(sheet, tile, _get_column_x(column), y) for column, tile in enumerate(tiles)]
        for column, sign in enumerate(signs):
            draw.text(
                (_get_column_x(column) + SIDE + GAP / 2, y + SIDE / 2), sign, TEXT_COLOUR, load_font(32), anchor="mm"
            )
        y += height
    left = _get_column_x(len(rows[0][0]) - 1)
    draw.rectangle(
        (left - 4, MARGIN - 4, left + SIDE + 3, MARGIN + SIDE + 3), outline=FRAME_COLOURS[has_match], width=4
    )
    if matches is not None:
        for pair, pair_boxes in zip(matches, np.array(boxes[:COLUMNS]).reshape(2, 2, 2, 2), strict=True):
            _draw_matches(draw, pair_boxes[:, 0] + pair * pair_boxes[:, 1])
    return sheet


def _get_column_x(column: int) -> int:
    return MARGIN + column * (SIDE + GAP)


def _shorten_name(name: str) -> str:
    """Return `name` on one line, truncated from the left, since its end is the most specific part."""
    name = " ".join(name.encode(errors="replace").decode().split())
    max_length = LINE_LENGTH - 4  # beside its rank
    return name if len(name) <= max_length else "…" + name[1 - max_length :]


def _draw_tile(sheet: Image.Image, tile: Tile, x: int, y: int) -> Box:
    draw = ImageDraw.Draw(sheet)
    box: Box = (x, y), (SIDE, SIDE)
    if tile.source:
        image = resize_longer_side(decode_image(tile.source.read_file(tile.name), SIDE), SIDE)
        box = (x + (SIDE - image.width) // 2, y + (SIDE - image.height) // 2), image.size
        sheet.paste(image, box[0])
    else:
        draw.rounded_rectangle((x, y, x + SIDE, y + SIDE), 8, TILE_COLOUR)
        words = textwrap.fill(f"“{tile.text}”", LINE_LENGTH // 2, max_lines=6, placeholder="…")
        draw.text((x + SIDE / 2, y + SIDE / 2), words, TEXT_COLOUR, load_font(20), anchor="mm", align="center")
    for number, (line, colour) in enumerate(tile.list_caption_lines()):
        draw.text((x + SIDE / 2, y + SIDE + LINE_HEIGHT * (number + 0.5)), line, colour, load_font(13), anchor="ma")
    return box


def _draw_matches(draw: ImageDraw.ImageDraw, lines: np.ndarray) -> None:
    """Draw lines [n, 2, 2] in pixels, each in its own colour, with a dot at both ends."""
    for number, ends in enumerate(lines.tolist()):
        colour = f"hsl({360 * number // len(lines)}, 90%, 45%)"
        draw.line([tuple(end) for end in ends], colour, 1)
        for end in ends:
            draw.circle(end, 4, colour, "white")
