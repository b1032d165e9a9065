"""Loading a backbone and embedding do not change the calling program's global state."""

import logging
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

import vasr
from scripts.synthetic import write_noise_images


def get_global_state():
    return {
        "torch's generator": torch.get_rng_state().tolist(),
        "numpy's generator": pickle.dumps(np.random.get_state()),
        "Python's generator": random.getstate(),
        "root logger": (list(logging.root.handlers), logging.root.level),
        "threads": torch.get_num_threads(),
        "Pillow's limits": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
    }


def check_embedding_changes_nothing(directory, backbone):
    before = get_global_state()
    assert vasr.embed(directory, backbone=backbone, device="cpu").embedded == 2
    after = get_global_state()
    assert [name for name in before if before[name] != after[name]] == []


def test_custom_global_settings_are_preserved(tiny_backbone, tmp_path, monkeypatch, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(3)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setattr(logging.root, "handlers", [])  # `logging.info` adds a handler only where there is none
    check_embedding_changes_nothing(write_noise_images(tmp_path / "images", 2), tiny_backbone)


@pytest.mark.slow
def test_first_import_of_libraries_preserves_global_state(tiny_clip_backbone, tmp_path):
    """Importing open_clip also imports timm."""
    program = f"import sys, {__name__} as test; test.check_embedding_changes_nothing(*sys.argv[1:])"
    images = write_noise_images(tmp_path / "images", 2)
    subprocess.run([sys.executable, "-c", program, images, tiny_clip_backbone], check=True)
