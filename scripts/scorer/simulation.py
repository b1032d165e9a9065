"""Small labelled image sets, each with its own kind of change: edited photos, rendered scenes and flat drawings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from scripts.scorer.rendering import build_head, perturb_object, render_scene, sample_object

SIDE = 224
PHOTOS_PER_SET = 8

Edit = Callable[[Image.Image], Image.Image]


class SimulatedSet(NamedTuple):
    name: str
    images: list[Image.Image]
    codes: np.ndarray  # [image_count, attribute_count]


def apply_gain(image: Image.Image, gain: np.ndarray) -> Image.Image:
    return Image.fromarray((np.asarray(image) * gain).clip(0, 255).astype(np.uint8))


def apply_side_light(image: Image.Image, angle: float, strength: float) -> Image.Image:
    x, y = np.meshgrid(*2 * [np.linspace(-1, 1, SIDE)])
    return apply_gain(image, (0.8 + strength * np.tanh(2 * (x * np.cos(angle) + y * np.sin(angle))))[..., None])


def apply_affine(
    image: Image.Image, angle: float = 0, scale: Sequence[float] = (1, 1), shift: Sequence[float] = (0, 0)
) -> Image.Image:
    """Rotate by `angle` degrees, scale each axis (a negative `scale` mirrors), and shift by fractions of the side."""
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    linear = np.array([[cos, -sin], [sin, cos]]) / scale
    offset = SIDE / 2 - linear @ (SIDE / 2 + SIDE * np.array(shift))
    matrix = np.column_stack([linear, offset]).flatten().tolist()
    fill = image.getpixel((2, 2))
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=fill)


def add_occluder(image: Image.Image, seed: int) -> Image.Image:
    rng, image = np.random.default_rng(seed), image.copy()
    centre, radii = rng.uniform(50, SIDE - 50, 2), rng.uniform(10, 48, 2)
    draw = ImageDraw.Draw(image)
    draw_shape = draw.ellipse if seed % 2 else draw.rectangle
    draw_shape([*(centre - radii), *(centre + radii)], tuple(rng.integers(256, size=3).tolist()))
    return image


def list_edits(rng: np.random.Generator) -> dict[str, list[Edit]]:
    """Return up to eight edits of each kind."""
    scales = [(1, 1), (-1, 1), (1, -1), (0.6, 0.6), (1.6, 1.6), (0.6, 1), (1, 0.6)]
    lights = [(0, 0), *((angle, rng.uniform(0.3, 0.75)) for angle in np.arange(6) * np.pi / 3)]
    return {
        "lighting": [partial(apply_side_light, angle=angle, strength=strength) for angle, strength in lights],
        "rotation": [partial(apply_affine, angle=angle) for angle in (0, 30, -30, 90, 180, 270)],
        "scale": [partial(apply_affine, scale=scale) for scale in scales],
        "tint": [partial(apply_gain, gain=rng.uniform(0.45, 1.25, 3)) for _ in range(6)],
        "occlusion": [partial(add_occluder, seed=seed) for seed in rng.integers(1 << 30, size=6).tolist()],
        "filter": [
            Image.Image.copy,
            lambda image: image.filter(ImageFilter.GaussianBlur(3)),
            lambda image: image.filter(ImageFilter.CONTOUR),
            lambda image: ImageEnhance.Color(image).enhance(0),
            lambda image: ImageEnhance.Contrast(image).enhance(0.4),
            lambda image: ImageOps.posterize(image, 2),
            ImageOps.invert,
        ],
    }


def add_jitter(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Move the image slightly, as between two exposures, so that no two images are aligned to the pixel."""
    return apply_affine(image, rng.normal(0, 1.5), [rng.uniform(1.04, 1.1)] * 2, rng.normal(0, 0.012, 2).tolist())


def build_grid_set(name: str, rows: list[list[Image.Image]], rng: np.random.Generator) -> SimulatedSet:
    """Return the set whose two attributes are an image's row and column."""
    images = [add_jitter(image.resize((SIDE, SIDE)), rng) for row in rows for image in row]
    return SimulatedSet(name, images, np.array(list(np.ndindex(len(rows), len(rows[0])))))


def generate_edited_sets(photos: Sequence[Image.Image], rng: np.random.Generator) -> Iterator[SimulatedSet]:
    """Yield a set for each kind of edit, of `PHOTOS_PER_SET` of the `photos`."""
    for kind, edits in list_edits(rng).items():
        indices = rng.choice(len(photos), PHOTOS_PER_SET, replace=False).tolist()
        originals = [ImageOps.fit(photos[index], (SIDE, SIDE)) for index in indices]
        yield build_grid_set(kind, [[edit(photo) for edit in edits] for photo in originals], rng)


def generate_rendered_sets(rng: np.random.Generator) -> Iterator[SimulatedSet]:
    """Yield objects by view and by lighting, and heads by lighting, expression and pose."""
    lights = [(0, 0, 1), (1, 0, 0.4), (-1, 0, 0.4), (0, 1, 0.4), (0.6, -0.6, 0.6), (-0.5, 0.4, 1)]
    for index in range(4):
        categories = [sample_object(rng) for _ in range(4)]
        objects = [perturb_object(category, rng) for category in categories for _ in range(3)]
        render = partial(render_scene, background=rng.uniform(0.2, 0.9) * rng.uniform(0.6, 1, 3))
        if index:
            azimuths, elevations = rng.permutation(8) * 45, rng.choice([0, 0, 20, 45, 80], 7)
            views = list(zip(azimuths.tolist(), elevations.tolist(), strict=False))
            rows = [[render(parts, view=view) for view in views] for parts in objects]
        else:
            rows = [[render(parts, view=(50, 20), light=light, ambient=0.1) for light in lights] for parts in objects]
        yield build_grid_set("objects-pose" if index else "objects-lighting", rows, rng)

    expressions = [(0, 0, 1), (1, 0.4, 0.8), (-1, 0, 0.8), (0, 1, 1.6), (0, 0, 0.2)]
    poses = [(0, 0), (25, 0), (-25, 0), (55, 0), (0, 22)]
    render = partial(render_scene, background=np.full(3, 0.7))
    heads = {
        "lighting": [
            [render(build_head(seed), light=light, ambient=0.08).convert("L").convert("RGB") for light in lights]
            for seed in range(10)
        ],
        "expression": [[render(build_head(seed, *values)) for values in expressions] for seed in range(10, 20)],
        "pose": [[render(build_head(seed), view=pose) for pose in poses] for seed in range(20, 30)],
    }
    for kind, rows in heads.items():
        yield build_grid_set(f"heads-{kind}", rows, rng)


def generate_drawn_set(rng: np.random.Generator) -> SimulatedSet:
    """Return polygons with every combination of shape, colour, count and background, at random positions."""
    codes = np.array(list(product(range(3), range(4), range(3), range(3))))
    colours, backgrounds = rng.integers(200, size=(4, 3)), rng.integers(170, 256, size=(3, 3))
    images = []
    for shape, colour, count, background in codes.tolist():
        image = Image.new("RGB", (SIDE, SIDE), tuple(backgrounds[background].tolist()))
        fill = tuple((colours[colour] + rng.integers(30, size=3)).tolist())
        for cell in rng.choice(9, (1, 3, 6)[count], replace=False).tolist():
            circle = (40 + 72 * (cell % 3), 40 + 72 * (cell // 3), rng.uniform(24, 34))
            ImageDraw.Draw(image).regular_polygon(circle, (3, 4, 24)[shape], rng.uniform(0, 360), fill)
        images.append(image)
    return SimulatedSet("polygons", images, codes)


def generate_product_set(rng: np.random.Generator) -> SimulatedSet:
    """Return rendered objects by category and colour. Each image has its own instance, shade and view."""
    colours = np.array([(1, 1, 1), (5, 5, 5), (8, 1, 1), (9, 5, 6), (1, 2, 7), (1, 5, 2), (4, 2.5, 1)]) / 10
    categories = [sample_object(rng) for _ in range(6)]
    codes = np.array(list(product(range(len(categories)), range(len(colours)))) * 3)
    images = []
    for category, colour in codes:
        shade = (colours[colour] * rng.uniform(0.7, 1.3) + rng.normal(0, 0.04, 3)).clip(0, 1)
        parts = [
            part._replace(colour=shade if index == 0 or rng.random() < 0.7 else rng.random(3))
            for index, part in enumerate(perturb_object(categories[category], rng))
        ]
        view = (rng.uniform(40, 90), rng.uniform(0, 30))
        images.append(apply_affine(render_scene(parts, np.full(3, 1.2), view).resize((SIDE, SIDE)), scale=(1.3, 1.3)))
    return SimulatedSet("products", images, codes)
