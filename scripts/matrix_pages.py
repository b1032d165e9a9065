"""Compose a matrix's panels into one image, as a book, a web page or a screenshot shows it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from vasr.core.fonts import load_font

RULES = ("none", "table", "inner", "boxes", "rounded", "tiles")


@dataclass(frozen=True)
class PageStyle:
    """Lengths are in pixels."""

    rules: str = "none"  # one of `RULES`: "inner" is a table without a border, "tiles" are cells on a grey page
    side: int = 120
    gap: int = 12
    margins: tuple[int, int, int, int] = (20, 20, 20, 20)  # left, top, right, bottom
    line_width: int = 2
    line_grey: int = 0
    has_mark: bool = True  # a question mark in the missing cell
    is_screenshot: bool = False  # with a toolbar and a title
    quality: int | None = None  # of JPEG; None for PNG

    @classmethod
    def sample(cls, random: np.random.Generator) -> "PageStyle":
        rules, side, line_width = str(random.choice(RULES)), int(random.integers(90, 260)), int(random.integers(1, 5))
        left, top, right, bottom = random.integers(6, side // 2, 4).tolist()
        return cls(
            rules=rules,
            side=side,
            gap=round(side * random.uniform(0.02, 0.2)) + (0 if rules == "none" else 2 * line_width),
            margins=(left, top, right, bottom) if random.random() < 0.5 else (left, left, left, left),
            line_width=line_width,
            line_grey=int(random.choice([0, 0, 100, 190])),
            has_mark=random.random() < 0.5,
            is_screenshot=random.random() < 0.3,
            quality=int(random.integers(70, 95)) if random.random() < 0.5 else None,
        )


def draw_page(cells: Sequence[Image.Image | None], columns: int, style: PageStyle) -> Image.Image:
    """Return `cells` in rows of `columns`. None is the missing cell."""
    side, gap, pitch, rows = style.side, style.gap, style.side + style.gap, -(-len(cells) // columns)
    left, top, right, bottom = (margin + gap // 2 for margin in style.margins)
    top += 80 * style.is_screenshot
    size = left + columns * pitch - gap + right, top + rows * pitch - gap + bottom
    page = Image.new("RGB", size, "#dfe3e8" if style.rules == "tiles" else "white")
    draw, colour, width = ImageDraw.Draw(page), (style.line_grey,) * 3, style.line_width
    if style.is_screenshot:
        draw.rectangle((0, 0, page.width, 36), "#33404d")
        draw.text((12, 10), "File  Edit  View", "white", load_font(14))
        draw.text((left, 48), "Which one is missing?", "black", load_font(18))
    for index, cell in enumerate(cells):
        x, y = left + index % columns * pitch, top + index // columns * pitch
        page.paste(cell.resize((side, side), Image.Resampling.LANCZOS) if cell else "white", (x, y, x + side, y + side))
        if cell is None and style.has_mark:
            draw.text((x + side / 2, y + side / 2), "?", "black", load_font(side // 2), anchor="mm")
        if style.rules in ("boxes", "rounded") and (cell or style.has_mark):
            box = x - width, y - width, x + side + width - 1, y + side + width - 1
            draw.rounded_rectangle(box, side // 10 if style.rules == "rounded" else 0, outline=colour, width=width)
    if style.rules in ("table", "inner"):
        xs = [left - gap // 2 + column * pitch for column in range(columns + 1)]
        ys = [top - gap // 2 + row * pitch for row in range(rows + 1)]
        drawn = slice(None) if style.rules == "table" else slice(1, -1)
        for line in [(x, ys[0], x, ys[-1]) for x in xs[drawn]] + [(xs[0], y, xs[-1], y) for y in ys[drawn]]:
            draw.line(line, colour, width)
    return page


def draw_grid(context: Sequence[Image.Image], style: PageStyle) -> bytes:
    """Return the file of a whole grid of 3 or 8 panels."""
    return encode_page(draw_page([*context, None], round(len(context) ** 0.5), style), style)


def encode_page(page: Image.Image, style: PageStyle) -> bytes:
    file = io.BytesIO()
    if style.quality:
        page.save(file, "JPEG", quality=style.quality)
    else:
        page.save(file, "PNG", compress_level=1)
    return file.getvalue()
