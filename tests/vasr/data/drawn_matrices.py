"""Small matrices of drawn shapes, with known answers."""

import json

import pandas as pd
from PIL import Image, ImageDraw

COLOURS = ("#c62828", "#1565c0", "#2e7d32")
CORNER_COUNTS = (3, 4, 6)


def draw_panel(shape, colour, size=1.0, side=128):
    """A large polygon left of the centre, and a small disc that never changes."""
    image = Image.new("RGB", (2 * side, 2 * side), "white")
    draw = ImageDraw.Draw(image)
    draw.regular_polygon((0.85 * side, 1.1 * side, 0.55 * side * size), CORNER_COUNTS[shape], fill=COLOURS[colour])
    draw.circle((1.6 * side, 0.45 * side), 0.14 * side, "black")
    return image.reduce(2)


def draw_matrix(size=3, seed=0):
    """Return (context, candidates, the answer's index). Shape is constant in rows, and colour in columns."""
    cells = [((row + seed) % 3, (column + seed // 3) % 3) for row in range(size) for column in range(size)]
    scale = 1 - 0.05 * (seed // 9)
    shape, colour = cells[-1]
    options = [((shape + step) % 3, (colour + shift) % 3) for step in (0, -1) for shift in (0, 1, 2)]
    answer = (seed + 2) % len(options)
    options = options[-answer:] + options[:-answer]
    context, candidates = ([draw_panel(*cell, scale) for cell in part] for part in (cells[:-1], options))
    return context, candidates, answer


def save_images(directory, images, prefix):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{prefix}{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return paths


def write_table(path, seeds, size=3):
    """Write a table of matrices, with its images in `images/` beside it."""
    rows = []
    for seed in seeds:
        context, candidates, answer = draw_matrix(size, seed)
        names = [file.name for file in save_images(path.parent / "images", context + candidates, f"{size}-{seed}-")]
        lists = json.dumps(names[: len(context)]), json.dumps(names[len(context) :])
        rows.append((*lists, names[len(context) + answer], "odd" if seed % 2 else "even"))
    pd.DataFrame(rows, columns=["context", "candidates", "answer", "kind"]).to_csv(path, index=False)
    return path
