"""Irregular, textured things on a plain background."""

import numpy as np
from PIL import Image, ImageDraw

SIDE, CELL_SIDE = 256, 64


def make_thing(seed, side=96):
    """Return an RGBA image of a random polygon with smoothly varying colours."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(40, 220, (4, 4, 3), np.uint8)).resize((side, side), Image.BICUBIC)
    corners = side / 2 * (1 + 1j + rng.uniform(0.35, 0.95, 9) * np.exp(2j * np.pi * np.arange(9) / 9))
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).polygon([(corner.real, corner.imag) for corner in corners], fill=255)
    image.putalpha(mask)
    return image


def arrange_things(items, background="white"):
    """Return an RGB array of `items`, each of which is (thing, left, top)."""
    image = Image.new("RGB", (SIDE, SIDE), background)
    for thing, left, top in items:
        image.paste(thing, (left, top), thing)
    return np.asarray(image)


def draw_copies(thing, count, degrees=0, scale=(1, 1), background="white"):
    """Draw rows of copies, rotated clockwise and then scaled along x and y. A negative factor mirrors."""
    pixels = np.asarray(thing.rotate(-degrees, Image.BICUBIC))[
        :: np.sign(scale[1]).astype(int), :: np.sign(scale[0]).astype(int)
    ]
    copy = Image.fromarray(pixels).resize([round(0.8 * CELL_SIDE * abs(factor)) for factor in scale], Image.LANCZOS)
    return arrange_things([(copy, 6 + CELL_SIDE * (i % 4), 6 + CELL_SIDE * (i // 4)) for i in range(count)], background)
