"""Labelled sample images, made from photos that ship with scikit-image."""

import random
from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from PIL import Image, ImageFilter, ImageOps

from embeddings.runtime.errors import UserError
from vasr.core.files import write_csv
from vasr.core.outputs import DEMO_SAMPLE

# scikit-image documents each of these as CC0, in the public domain, or free of known restrictions.
# Crops of one photo overlap, so each photo stays in one split.
PHOTOS = {
    "astronaut": ("astronaut.png", "train"),
    "galaxies": ("hubble_deep_field.jpg", "train"),
    "tissue": ("ihc.png", "train"),
    "bricks": ("brick.png", "train"),
    "retina": ("retina.jpg", "train"),
    "handwriting": ("text.png", "train"),
    "grass": ("grass.png", "train"),
    "photographer": ("camera.png", "dev"),
    "gravel": ("gravel.png", "dev"),
    "clock": ("clock_motion.png", "dev"),
    "cat": ("chelsea.png", "test"),
    "coffee": ("coffee.png", "test"),
    "rocket": ("rocket.jpg", "test"),
    "coins": ("coins.png", "test"),
}
LOOKS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "plain": lambda photo: photo,
    "negative": ImageOps.invert,
    "blurred": lambda photo: photo.filter(ImageFilter.GaussianBlur(4)),
    "outline": lambda photo: ImageOps.grayscale(photo).filter(ImageFilter.CONTOUR),
    "mosaic": lambda photo: photo.reduce(8).resize(photo.size, Image.Resampling.NEAREST),
    "blueprint": lambda photo: ImageOps.colorize(ImageOps.grayscale(photo), "navy", "cyan"),
}
CROP_COUNT = 6  # of each photo in each look
SIZE = 224
GALLERY_SUBJECTS, GALLERY_SIZE = ("astronaut", "cat", "coffee", "rocket", "photographer", "coins", "galaxies"), 288
HEADER = ("path", "subject", "look", "split")
COMMENT = "A sample of the vasr demo"


def find_sample_directory() -> Path:
    """Return the directory of scikit-image's photos, without importing it."""
    spec = find_spec("skimage")
    if spec is None or spec.origin is None:
        raise UserError(
            "The demo's photos come from scikit-image, which is not installed. Run `pip install --pre scikit-image` "
            "(only its pre-release has a wheel for Python 3.15), or install vasr on Python 3.14, which includes it. "
            "`vasr demo raven` and all other commands run without it."
        )
    return Path(spec.origin).parent / "data"


def _open_sample(subject: str) -> Image.Image:
    return Image.open(find_sample_directory() / PHOTOS[subject][0]).convert("RGB")


def _save_sample(image: Image.Image, path: Path) -> None:
    with DEMO_SAMPLE.write_atomically(path, sync=False) as temporary:
        image.save(temporary, quality=90, comment=COMMENT)


def write_gallery(directory: Path) -> Path:
    """Write some of the photos whole, in each look, as `cat-plain.jpg`."""
    for subject in GALLERY_SUBJECTS:
        photo = ImageOps.fit(_open_sample(subject), (GALLERY_SIZE, GALLERY_SIZE))
        for look, transform in LOOKS.items():
            _save_sample(transform(photo), directory / f"{subject}-{look}.jpg")
    return directory


def write_labelled_crops(directory: Path, crop_count: int = CROP_COUNT) -> Path:
    """Write crops of each photo in each look, and return the path of the table of their labels."""
    rng, rows = random.Random(0), []
    for subject, (_, split) in PHOTOS.items():
        photo = _open_sample(subject)
        for (look, transform), number in product(LOOKS.items(), range(crop_count)):
            side = round(min(photo.size) * rng.uniform(0.3, 0.7))
            x, y = (rng.randrange(extent - side) for extent in photo.size)
            name = f"{subject}/{look}/{number}.jpg"
            _save_sample(transform(photo.resize((SIZE, SIZE), box=(x, y, x + side, y + side))), directory / name)
            rows.append((name, subject, look, split))
    write_csv(directory / "labels.csv", [dict(zip(HEADER, row, strict=True)) for row in rows], DEMO_SAMPLE)
    return directory / "labels.csv"
