"""Line drawings for 2×2 problems. Each panel is drawn with its own small errors, as by hand."""

import cmath
import math
import random
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

SIDE, SUPERSAMPLING, STROKES = 256, 2, (2, 4, 6, 8)
CANDIDATE_COUNT = 6


def make_polygon(corner_count, radii=(1,)):
    turns = np.arange(corner_count) / corner_count + 0.5 / corner_count
    return 1j * np.resize(radii, corner_count) * np.exp(2j * np.pi * turns)


POLYGONS = {f"{count}-gon": make_polygon(count) for count in range(3, 9)}
ASYMMETRIC = {
    "wedge": np.array([-0.7 - 0.7j, 0.7 + 0.7j, -0.7 + 0.7j]),
    "sector": np.append(np.exp(1j * np.linspace(0, 1.5 * np.pi, 40)), 0),
    "hook": np.array([-5 - 8j, -1 - 8j, -1 + 4j, 6 + 4j, 6 + 8j, -5 + 8j]) / 10,
    "flag": np.array([-5 - 8j, 7 - 4j, -2 + 0j, -2 + 8j, -5 + 8j]) / 10,
    "arrow": np.array([-9 - 3j, 2 - 3j, 2 - 7j, 10, 2 + 7j, 2 + 3j, -9 + 3j]) / 10 * cmath.rect(1, -math.pi / 4),
}
SHAPES = POLYGONS | ASYMMETRIC
SHAPES["circle"], SHAPES["star"] = make_polygon(60), make_polygon(10, (1, 0.45))
SHAPES["plus"] = np.outer([1, 1j, -1, -1j], [0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j]).ravel()
SHAPES["line"] = np.array([-1, 1 + 0j])
FRAMES = ["circle", "4-gon", "5-gon", "6-gon"]
SYMBOLS = ["circle", "3-gon", "4-gon", "star", "plus"]


@dataclass(frozen=True)
class Part:
    shape: str
    radius: float = 0.36  # this and `position` are shares of the side
    position: complex = 0
    degrees: float = 0
    is_mirrored: bool = False
    fill: str = "white"  # a colour, "half", "hatched" or "none"


def draw_panel(parts, rng=None, stroke=4):
    side = SIDE * SUPERSAMPLING
    image = Image.new("RGB", (side, side), "white")
    canvas = ImageDraw.Draw(image)

    def draw_error(limit):
        return rng.uniform(-limit, limit) if rng else 0

    offset = complex(0.5 + draw_error(0.01), 0.5 + draw_error(0.01))
    for part in sorted(parts, key=lambda part: (part.shape == "line", -part.radius)):
        centre = offset + part.position + complex(draw_error(0.004), draw_error(0.004))
        factor = cmath.rect(part.radius * (1 + draw_error(0.02)), math.radians(part.degrees + draw_error(1)))
        outline = SHAPES[part.shape]
        half = outline.real.clip(min=0) + 1j * outline.imag
        points, half_points = (
            [(z.real, z.imag) for z in side * (centre + factor * (-shape.conj() if part.is_mirrored else shape))]
            for shape in (outline, half)
        )
        if part.fill == "half":
            canvas.polygon(half_points, fill="black")
        elif part.fill == "hatched":
            mask = Image.new("L", image.size)
            ImageDraw.Draw(mask).polygon(points, fill=255)
            image.paste("black", mask=Image.fromarray(np.asarray(mask) * (np.arange(side) % 28 < 8)))
        elif part.fill != "none":
            canvas.polygon(points, fill=part.fill)
        canvas.line([*points, *points[:2]], fill="black", width=stroke * SUPERSAMPLING, joint="curve")
    return np.asarray(image.reduce(SUPERSAMPLING))


def mirror_parts(parts, is_vertical=False):
    parts = [
        replace(part, position=-part.position.conjugate(), degrees=-part.degrees, is_mirrored=not part.is_mirrored)
        for part in parts
    ]
    return rotate_parts(parts, 180 * is_vertical)


def rotate_parts(parts, degrees):
    turn = cmath.rect(1, math.radians(degrees))
    return [replace(part, position=part.position * turn, degrees=part.degrees + degrees) for part in parts]


def edit_part(parts, index, **values):
    return [replace(part, **values) if i == index else part for i, part in enumerate(parts)]


def make_example(kind, rng):
    """Return A and C, and the function that changes both."""
    frames, symbols = rng.sample(FRAMES, 2), rng.sample(SYMBOLS, 4)
    singles = [[Part(name)] for name in rng.sample(FRAMES + SYMBOLS[1:2] + SYMBOLS[3:], 2)]
    oriented = [[Part(name, degrees=rng.choice([0, 90, 180]))] for name in rng.sample(list(ASYMMETRIC), 2)]
    nested = [[Part(frame, 0.42), Part(symbol, 0.16)] for frame, symbol in zip(frames, symbols, strict=False)]
    framed = [[Part(frame, 0.42), replace(part, radius=0.18)] for frame, (part,) in zip(frames, oriented, strict=True)]
    dotted = [[Part(frame, 0.44), Part("circle", 0.05, -0.14 - 0.14j, fill="black")] for frame in frames]
    pairs = [[Part(symbols[i], 0.17, -0.23), Part(symbols[i + 1], 0.17, 0.23, fill="black")] for i in (0, 2)]
    degrees, is_vertical, colour = rng.choice([45, 90, 180, 270]), rng.random() < 0.5, rng.choice(["grey", "red"])
    no_quarter_symmetry = rng.sample(["3-gon", "5-gon", "6-gon", "star"], 2)
    corner_counts = rng.sample([3, 4, 5], 2)

    def make_row(shape, count):
        return [Part(shape, 0.075, 0.19 * (index - (count - 1) / 2), fill="black") for index in range(count)]

    def make_rings(shape, count):
        return [Part(shape, 0.44 - 0.09 * index) for index in range(count)]

    return {
        "constant": (nested, list),
        "mirror": (oriented, lambda x: mirror_parts(x, is_vertical)),
        "two mirrors": ([framed[0], mirror_parts(framed[0], True)], mirror_parts),
        "rotation": (oriented, lambda x: rotate_parts(x, degrees)),
        "half fill": ([[Part(frame, fill="half")] for frame in frames], mirror_parts),
        "fill": (singles, lambda x: edit_part(x, 0, fill="black")),
        "colour": (nested, lambda x: edit_part(x, 1, fill=colour)),
        "size": (singles, lambda x: edit_part(x, 0, radius=0.2)),
        "fill and rotation": (oriented, lambda x: edit_part(rotate_parts(x, degrees), 0, fill="black")),
        "inner removed": (nested, lambda x: x[:1]),
        "outer removed": (nested, lambda x: x[1:]),
        "inner added": ([x[:1] for x in nested], lambda x: [*x, Part(symbols[0], 0.14, fill="black")]),
        "own copy added": ([x[:1] for x in nested], lambda x: [*x, replace(x[0], radius=0.2)]),
        "line added": (singles, lambda x: [*x, Part("line", 0.45, degrees=degrees)]),
        "inner filled": (nested, lambda x: edit_part(x, 1, fill="black")),
        "inner rotated": (framed, lambda x: [x[0], *rotate_parts(x[1:], degrees)]),
        "inner replaced": ([[x[0], nested[0][1]] for x in nested], lambda x: edit_part(x, 1, shape=symbols[2])),
        "fills swapped": (
            [edit_part(x, 1, fill="black") for x in nested],
            lambda x: [replace(x[0], fill="black"), replace(x[1], fill="white")],
        ),
        "shapes swapped": (
            [[Part(frames[0], 0.42), Part(frames[1], 0.16)], [Part("8-gon", 0.42), Part("3-gon", 0.16)]],
            lambda x: [replace(x[0], shape=x[1].shape), replace(x[1], shape=x[0].shape)],
        ),
        "dot moved": (dotted, lambda x: edit_part(x, 1, position=0.14 + 0.14j * (-1) ** is_vertical)),
        "positions swapped": (pairs, lambda x: [replace(part, position=-part.position) for part in x]),
        "one of two removed": (pairs, lambda x: x[:1]),
        "one more corner": (
            [[Part(f"{count}-gon")] for count in corner_counts],
            lambda x: [Part(f"{int(x[0].shape[0]) + 1}-gon")],
        ),
        "count": ([make_row(symbols[0], 2), make_row(symbols[1], 3)], lambda x: make_row(x[0].shape, len(x) + 1)),
        "ring removed": ([make_rings(frames[0], 4), make_rings(frames[1], 3)], lambda x: x[:-1]),
        "count and fill": (
            [[Part(symbols[0], 0.1, 0.24 * index - 0.36) for index in range(2)], [Part(frames[0], 0.1, -0.36)]],
            lambda x: [replace(x[0], position=0.24 * index - 0.36, fill="black") for index in range(len(x) + 1)],
        ),
        "hatching": (singles, lambda x: edit_part(x, 0, fill="hatched")),
        "fill moved": (
            [
                [Part(shape, 0.13, 0.3 * index, fill="black" if index < 0 else "white") for index in (-1, 0, 1)]
                for shape in frames
            ],
            lambda x: edit_part(edit_part(x, 0, fill="white"), 1, fill="black"),
        ),
        "overlay added": (singles, lambda x: [*x, Part(symbols[0], 0.2, 0.22 + 0.22j, fill="none")]),
        "line turned": (
            [[Part(shape), Part("line", 0.45)] for shape in no_quarter_symmetry],
            lambda x: edit_part(x, 1, degrees=90),
        ),
        "mirror and fill": (framed, lambda x: edit_part(mirror_parts(x, is_vertical), 1, fill="black")),
        "all rotated": (dotted, lambda x: rotate_parts(x, degrees)),
    }[kind]


KINDS = (
    "constant", "mirror", "two mirrors", "rotation", "half fill", "fill", "colour", "size", "fill and rotation",
    "inner removed", "outer removed", "inner added", "own copy added", "line added", "inner filled", "inner rotated",
    "inner replaced", "fills swapped", "shapes swapped", "dot moved", "positions swapped", "one of two removed",
    "one more corner", "count", "ring removed", "count and fill", "hatching", "fill moved", "overlay added",
    "line turned", "mirror and fill", "all rotated",
)  # fmt: skip


def make_distractor(answer, context, rng):
    index = rng.randrange(len(answer))
    part = answer[index]
    return rng.choice(
        [
            *context,
            edit_part(answer, index, fill="white" if part.fill == "black" else "black"),
            edit_part(answer, index, shape=rng.choice(SYMBOLS)),
            edit_part(answer, index, radius=part.radius * 0.6),
            edit_part(answer, index, degrees=part.degrees + rng.choice([45, 90, 180])),
            mirror_parts(answer, rng.random() < 0.5),
            answer[:index] + answer[index + 1 :] or [*answer, Part("circle", 0.08, fill="black")],
        ]
    )


def draw_thumbnail(parts):
    return np.asarray(Image.fromarray(draw_panel(parts)).reduce(8), int)


def draw_problem(kind, seed):
    """Return A, B, C and the candidates, the right one first. An odd `seed` runs the change down the columns."""
    rng = random.Random(f"{kind} {seed}")
    (a, c), change = make_example(kind, rng)
    context, candidates = [a, c, change(a)] if seed % 2 else [a, change(a), c], [change(c)]
    drawn = [draw_thumbnail(candidates[0])]
    while len(candidates) < CANDIDATE_COUNT:
        parts = make_distractor(candidates[0], context, rng)
        pixels = draw_thumbnail(parts)
        if all((np.abs(pixels - other).max(2) > 60).sum() > 5 for other in drawn):
            candidates.append(parts)
            drawn.append(pixels)
    stroke = rng.choice(STROKES)
    return [draw_panel(parts, rng, stroke) for parts in context + candidates]
