"""The built wheel holds every file of the packages, and runs without the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from scripts.synthetic import write_noise_images

ROOT = Path(__file__).parents[1]
PACKAGES = ("vasr", "embeddings", "reasoners")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", directory, ROOT], check=True)
    (path,) = directory.glob("*.whl")
    return path


def test_wheel_holds_exactly_the_packages(wheel):
    paths = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    expected = {path.relative_to(ROOT).as_posix() for path in paths if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_installed_wheel_runs_outside_checkout(wheel, tiny_clip_backbone, tmp_path):
    target = tmp_path / "site"
    install = ["install", "-q", "--no-deps", "--no-index", "--no-compile", "--target", target, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    images = write_noise_images(tmp_path / "images", 6)
    # -S skips .pth files, so an editable install cannot supply what the wheel lacks.
    search_path = [str(target), *(entry for entry in sys.path if Path(entry).name == "site-packages")]
    arguments = ["solve", *sorted(images.rglob("*.jpg"))[:3], "--gallery", images, "--backbone", tiny_clip_backbone]
    process = subprocess.run(
        [sys.executable, "-S", target / "bin/vasr", *arguments, "--out=answer.png", "--json", "--quiet"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert json.loads(process.stdout)["reasoner"] == "adaptive"
    assert (tmp_path / "answer.png").exists()
