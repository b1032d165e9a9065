"""3×3 problems in the manner of Raven's own, drawn with the small errors of `draw_panel`."""

import cmath
import math
import random

import numpy as np

from tests.reasoners.drawn_analogies import (
    ASYMMETRIC,
    FRAMES,
    SYMBOLS,
    Part,
    draw_panel,
    draw_thumbnail,
    make_distractor,
    mirror_parts,
)

CANDIDATE_COUNT = 8
FILLS = ["white", "grey", "black"]


def make_row(shape, count, y=0.0, fill="black", step=0.2):
    return [Part(shape, 0.075, complex(step * (i - (count - 1) / 2), y), fill=fill) for i in range(count)]


def make_ring(shape, count, radius=0.36):
    return [Part(shape, 0.06, cmath.rect(radius, math.pi / 4 * i), fill="black") for i in range(count)]


def make_blocks(cells):
    """Return touching black squares at the (row, column) `cells` of a 4×4 grid."""
    return [Part("4-gon", 0.13, 0.18 * complex(column - 1.5, row - 1.5), fill="black") for row, column in cells]


def make_set_rule(parts, operation, rng, constant=()):
    """Return a rule whose third column is `operation` of the first two, which are random subsets of `parts`."""
    rows = []
    for _ in range(3):
        first, second, both, *others = rng.sample(range(len(parts)), len(parts))
        a, b = ({index, both, *rng.sample(others, rng.randrange(len(others)))} for index in (first, second))
        rows.append((a, b, operation(a, b)))
    return lambda row, column: [*constant, *(parts[index] for index in rows[row][column])]


def make_rules(rng):
    """Return, for each kind of problem, the function from a cell's row and column to its parts."""
    frames, symbols, figures = rng.sample(FRAMES, 3), rng.sample(SYMBOLS, 3), rng.sample(list(ASYMMETRIC), 3)
    counts = [(4, 1), (3, 2), (4, 2)] if rng.random() < 0.5 else [(3, 1), (4, 3), (4, 1)]
    sides = [Part("line", 0.3, 0.3 * 1j**i, 90 * (i + 1)) for i in range(4)]
    strokes = [*sides, Part("line", 0.42, degrees=45), Part("line", 0.42, degrees=-45), Part("circle", 0.05, 0.16)]
    dots = [Part("circle", 0.05, cmath.rect(0.22, math.pi / 3 * i), fill="black") for i in range(6)]
    tops, bottoms = ([rng.sample(SYMBOLS, 2) for _ in range(3)] for _ in range(2))
    corners = [0.25 * (1 + 1j) * 1j**i for i in range(4)]
    return {
        "nested by row": lambda r, c: [Part(frames[r], 0.42), Part(symbols[r], 0.15)],
        "row and column": lambda r, c: [Part(frames[c], 0.42), Part(symbols[r], 0.15, fill="black")],
        "two Latin squares": lambda r, c: [Part(frames[(r + c) % 3], 0.42), Part(symbols[(r - c) % 3], 0.15)],
        "white on black": lambda r, c: [
            Part(frames[(r + c) % 3], 0.45, fill="black"),
            Part(symbols[(r - c) % 3], 0.15),
        ],
        "black on grey": lambda r, c: [
            Part(frames[c], 0.45, fill="grey"),
            Part(symbols[(r + c) % 3], 0.15, fill="black"),
        ],
        "shape and fill": lambda r, c: [Part(symbols[(r + c) % 3], fill=FILLS[(r - c) % 3])],
        "shape and count": lambda r, c: make_row(symbols[(r + c) % 3], 2 + (r - c) % 3),
        "shape and rings": lambda r, c: [Part(frames[(r + c) % 3], 0.42 - 0.12 * i) for i in range(1 + (r - c) % 3)],
        "overlaid line": lambda r, c: [Part(frames[(r + c) % 3], 0.3), Part("line", 0.45, degrees=45 * ((r - c) % 3))],
        "overlaid shapes": lambda r, c: [Part(frames[(r - c) % 3], 0.3, -0.1), Part(figures[r], 0.25, 0.15)],
        "growth": lambda r, c: [Part(frames[0], 0.14 + 0.07 * (r + c))],
        "inner growth": lambda r, c: [Part(frames[r], 0.45), Part(symbols[r], 0.1 + 0.07 * c, fill="black")],
        "count product": lambda r, c: [x for i in range(r + 1) for x in make_row(symbols[0], c + 1, 0.2 * i - 0.1 * r)],
        "satellites": lambda r, c: [Part("star", 0.15), *make_ring(symbols[0], r + c)],
        "count difference": lambda r, c: make_row(symbols[r], (*counts[r], counts[r][0] - counts[r][1])[c]),
        "bar": lambda r, c: make_blocks((i, j) for i in range(r + 1) for j in range(c + 2)),
        "area difference": lambda r, c: make_blocks(
            (i, j) for i in range(r + 1) for j in range((*counts[r], counts[r][0] - counts[r][1])[c])
        ),
        "corner count": lambda r, c: [Part(f"{3 + r + c}-gon")],
        "rotation": lambda r, c: [Part(figures[r], degrees=45 * c)],
        "inner rotation": lambda r, c: [Part(frames[r], 0.45), Part(figures[0], 0.2, degrees=90 * (r + c))],
        "mirrored ends": lambda r, c: (
            [Part(symbols[r], 0.2)] if c == 1 else (mirror_parts if c else list)([Part(figures[r])])
        ),
        "orbit": lambda r, c: [Part("4-gon", 0.6), Part(symbols[r], 0.08, corners[(r + c) % 4], fill="black")],
        "separation": lambda r, c: [Part(symbols[r], 0.14, side * 0.15 * c) for side in (-1, 1)],
        "crossing": lambda r, c: [
            Part(symbols[r], 0.14, 0.3 * (c - 1), fill="black"),
            Part(frames[r], 0.18, 0.3 * (1 - c)),
        ],
        "fill spreads": lambda r, c: [
            Part("4-gon", 0.2, corner * 0.58, fill="black" if i < r + c else "white")
            for i, corner in enumerate(corners)
        ],
        "top and bottom": lambda r, c: [Part(tops[r][c == 1], 0.17, -0.22j), Part(bottoms[r][c > 0], 0.17, 0.22j)],
        "union": make_set_rule(strokes, set.union, rng),
        "intersection": make_set_rule(strokes, set.intersection, rng),
        "difference": make_set_rule(strokes, set.difference, rng),
        "exclusive or": make_set_rule(strokes, set.symmetric_difference, rng),
        "framed exclusive or": make_set_rule(dots, set.symmetric_difference, rng, [Part(frames[0], 0.46)]),
    }


KINDS = tuple(make_rules(random.Random(0)))


def draw_matrix(kind, seed):
    """Return the context and the candidates, of which the first is right. An odd `seed` transposes the grid."""
    rng = random.Random(f"{kind} {seed}")
    rule = make_rules(rng)[kind]
    *context, answer = (rule(*divmod(cell, 3)[:: -1 if seed % 2 else 1]) for cell in range(9))
    candidates, drawn = [answer], [draw_thumbnail(answer)]
    while len(candidates) < CANDIDATE_COUNT:
        parts = make_distractor(answer, context, rng)
        pixels = draw_thumbnail(parts)
        if all((np.abs(pixels - other).max(2) > 60).sum() > 5 for other in drawn):
            candidates.append(parts)
            drawn.append(pixels)
    panels = np.stack([draw_panel(parts, rng) for parts in context + candidates])
    return panels[:8], panels[8:]
