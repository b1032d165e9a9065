import numpy as np
import pytest

import vasr
from scripts.synthetic import write_noise_images


@pytest.fixture
def image_directory(tmp_path):
    """Six images, `0/0.jpg` to `0/5.jpg`."""
    return write_noise_images(tmp_path / "images", 6)


def embed_and_export(path, tmp_path, **options):
    """Embed a path, and return the result and each name's vector."""
    result = vasr.embed(path, export=tmp_path / "out.npz", **options)
    with np.load(tmp_path / "out.npz") as file:
        return result, dict(zip(file["names"], file["vectors"], strict=True))


def get_counts(result):
    return result.embedded, result.cached, result.failed
