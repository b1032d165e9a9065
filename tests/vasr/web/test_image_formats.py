"""Every documented image format, through each command that reads or shows an image."""

import base64
import io
import re

import httpx
import numpy as np
import pandas as pd
import pillow_heif
import pytest
from PIL import Image

import vasr
from embeddings.runtime.hashing import compute_digest
from vasr.data.photos.rendering import GAP, MARGIN, SIDE

SUFFIXES = ("jpg", "png", "webp", "tiff", "gif", "bmp", "avif", "heic", "jp2", "ppm")
SIZES = {f"photo.{suffix}": (320, 240) for suffix in SUFFIXES} | {"wide.png": (1500, 1), "tall.jpg": (2, 1500)}
# Each file has a unique colour, which identifies it in every output.
COLOURS = {name: (40 + 90 * (i % 3), 40 + 90 * (i // 3 % 2), 40 + 150 * (i // 6)) for i, name in enumerate(SIZES)}


def has_colour(image, name, point=None):
    pixel = image.convert("RGB").getpixel(point or (image.width // 2, image.height // 2))
    return np.abs(np.subtract(pixel, COLOURS[name])).max() < 12


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats") / "images"
    directory.mkdir()
    pillow_heif.register_heif_opener()
    for name, size in SIZES.items():
        Image.new("RGB", size, COLOURS[name]).save(directory / name)
    return directory


@pytest.fixture(scope="module")
def embedded(images, options):
    return vasr.embed(images, **options)


@pytest.fixture(scope="module")
def labels(images, options, tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    vasr.label(images, facets={"colour": ["red", "blue"]}, min_confidence=0, out=path, **options)
    return pd.read_csv(path)


@pytest.fixture(scope="module")
def report_images(images, options, tmp_path_factory):
    names = list(SIZES)
    rows = []
    for index in range(len(names)):
        a, b, c, *candidates = (names[(index + offset) % len(names)] for offset in range(7))
        rows.append({"A_img": a, "B_img": b, "C_img": c, "D_img": candidates[0], "candidates": repr(candidates)})
    for split, split_rows in {"train": rows[:8], "dev": rows[8:], "test": rows}.items():
        pd.DataFrame(split_rows).to_csv(images.parent / f"{split}.csv", index=False)
    output_directory = tmp_path_factory.mktemp("report")
    run = vasr.train(images.parent, reasoner="concat", max_steps=1, out=output_directory / "run", **options).run
    vasr.report(run, out=output_directory / "report.html", include_seen=True, cache=options["cache"])
    encoded = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", (output_directory / "report.html").read_text())
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in encoded]


@pytest.fixture(scope="module")
def solver(options):
    return vasr.Solver(reasoner="arithmetic", **options)


@pytest.fixture(scope="module")
def client(images, options):
    with vasr.serve(images, port=0, block=False, **options) as server:
        yield httpx.Client(base_url=server.wait_until_ready().url, trust_env=False, timeout=60)


@pytest.mark.parametrize("name", SIZES)
def test_format_is_embedded_labelled_drawn_reported_and_served(
    name, images, embedded, labels, solver, report_images, client, tmp_path
):
    assert np.linalg.norm(embedded.vectors[embedded.names.index(name)]) > 0
    assert labels.colour[labels.path.str.endswith(name)].item() in ("red", "blue")

    path = images / name
    solver.solve(path, path, path, [path, path], out=tmp_path / "answer.png")
    centre = MARGIN + (SIDE - 1) // 2
    for column in range(4):
        assert has_colour(Image.open(tmp_path / "answer.png"), name, (centre + column * (SIDE + GAP), centre))

    assert sum(has_colour(image, name) for image in report_images) == 1

    for size, max_side in (("small", 256), ("large", 1200)):
        response = client.get(f"images/{compute_digest(path.read_bytes()).hex()}", params={"size": size})
        served = Image.open(io.BytesIO(response.raise_for_status().content))
        assert max(served.size) == min(max_side, max(SIZES[name]))
        assert has_colour(served, name)
