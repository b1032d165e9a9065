"""Write analogies from image edits: B is an edit of A, and the candidates are three edits of C of the same type."""

import argparse
import json
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image, ImageChops, ImageOps

from embeddings.images.decode import decode_image
from embeddings.images.source import open_source
from vasr.core.files import write_csv

SIDE = 224
Edit = Callable[[Image.Image], Image.Image]


def crop_centre(
    image: Image.Image, zoom: float = 1, right: float = 0, down: float = 0, angle: float = 0
) -> Image.Image:
    """Return the centre of an `image` of side `2 * SIDE`, so that no edit exposes an empty border."""
    half = SIDE / 1.5 / zoom
    x, y = SIDE + right * 2 * half, SIDE + down * 2 * half
    rotated = image.rotate(angle, Image.Resampling.BILINEAR)
    return rotated.resize((SIDE, SIDE), box=(x - half, y - half, x + half, y + half))


def crop_and_flip(image: Image.Image, flip: str) -> Image.Image:
    return crop_centre(image).transpose(Image.Transpose[flip])


def make_tint_edit(colour: tuple[int, int, int], blended: bool) -> Edit:
    solid = Image.new("RGB", (SIDE, SIDE), colour)
    if blended:
        return lambda image: Image.blend(crop_centre(image), solid, 0.3)
    return lambda image: ImageChops.multiply(crop_centre(image), solid.point(lambda value: 130 + value * 125 // 255))


def sample_edits(kind: str, rng: random.Random) -> list[Edit]:
    """Return three different edits of one kind."""
    if kind == "turned":
        angles = rng.sample(rng.choice([range(90, 360, 90), range(30, 360, 30), (-40, -20, 20, 40)]), 3)
        return [partial(crop_centre, angle=angle) for angle in angles]
    if kind == "mirrored":
        flips = rng.sample(["FLIP_LEFT_RIGHT", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_180"], 3)
        return [partial(crop_and_flip, flip=flip) for flip in flips]
    if kind == "shifted":
        step = rng.choice([0.1, 0.15, 0.24])
        moves = rng.sample([(x * step, y * step) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y], 3)
        return [partial(crop_centre, right=right, down=down) for right, down in moves]
    if kind == "zoomed":
        return [partial(crop_centre, zoom=zoom) for zoom in rng.sample([0.7, 0.85, 1.25, 1.55, 2], 3)]
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (0, 255, 255), (255, 0, 255), (255, 128, 0)]
    blended = rng.random() < 0.5
    return [make_tint_edit(colour, blended) for colour in rng.sample(colours, 3)]


def write_edits(source_path: Path, out: Path, count: int, seed: int) -> None:
    """Write `count` problems of each kind, as a data set with a test table."""
    rng, source = random.Random(seed), open_source(source_path)
    names, rows = source.list_image_names(), []
    (out / "images").mkdir(parents=True)
    for kind in ("turned", "mirrored", "shifted", "zoomed", "tinted"):
        for number in range(count):
            a, c = (
                ImageOps.fit(decode_image(source.read_file(name)), (2 * SIDE, 2 * SIDE))
                for name in rng.sample(names, 2)
            )
            selected_edits = sample_edits(kind, rng)
            images = [crop_centre(a), selected_edits[0](a), crop_centre(c), *(edit(c) for edit in selected_edits)]
            files = [f"{kind}-{number}-{index}.jpg" for index in range(len(images))]
            for image, file in zip(images, files, strict=True):
                image.save(out / "images" / file, quality=90)
            row = dict(zip(("A_img", "B_img", "C_img", "D_img"), files, strict=False))
            rows.append(row | {"distractors": json.dumps(files[4:]), "different_key": kind})
    write_csv(out / "test.csv", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_path", metavar="photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=50, help="problems of each kind")
    parser.add_argument("--seed", type=int, default=0)
    write_edits(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
