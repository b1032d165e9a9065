import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import vasr
from scripts.synthetic import write_random_backbone, write_random_clip
from vasr.cli import main
from vasr.data.photos import samples

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
SUBJECTS = ("astronaut", "cat", "coffee", "rocket", "galaxies", "tissue", "coins", "photographer")


def pytest_configure():
    # A shell ignores SIGINT in background jobs, and subprocesses would inherit that and never stop on Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def skip_unless_ci(reason):
    """Skip a test whose prerequisite is missing. CI must provide every prerequisite, so there the test fails."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def get_shared_path(name):
    if not (SHARED / name).exists():
        skip_unless_ci(f"needs ../shared/data/{name}")
    return SHARED / name


def build_command(*arguments, launcher=()):
    """Without the `--`, torchrun takes `--run` for an option of its own."""
    return [sys.executable, *launcher, "-m", *["--"] * bool(launcher), "vasr", *map(str, arguments)]


def spawn_command(*arguments, launcher=(), **options):
    """The command in a process of its own; its JSON."""
    done = subprocess.run(
        build_command(*arguments, "--json", launcher=launcher), capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Where runs' local paths are noted."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("VASR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A local backbone: a real, small ViT with random weights."""
    return write_random_backbone(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_clip_backbone(tmp_path_factory):
    """A local backbone with a text tower, and random weights."""
    return write_random_clip(tmp_path_factory.mktemp("tiny_clip"))


@pytest.fixture(scope="session")
def photo_dataset(tmp_path_factory):
    """A data set in VASR's layout, with its images in `images/`. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("photos")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(samples, "PHOTOS", {name: samples.PHOTOS[name] for name in SUBJECTS})
        labels = samples.write_labelled_crops(directory / "images", crop_count=10)
    pd.read_csv(labels).drop(columns="split").to_csv(labels, index=False)  # every subject is in every split
    vasr.build(labels, out=directory, count=600, cache=tmp_path_factory.mktemp("digests"))
    (directory / "dataset.json").unlink()
    return directory


@pytest.fixture(scope="session")
def warm_cache_options(photo_dataset, tiny_backbone, tmp_path_factory):
    """Options under which the vectors of `photos` are cached."""
    options = {"backbone": tiny_backbone, "cache": tmp_path_factory.mktemp("warm")}
    vasr.embed(photo_dataset, **options)
    return options


@pytest.fixture
def dataset_copy(photo_dataset, tmp_path):
    return Path(shutil.copytree(photo_dataset, tmp_path / "copy"))


def format_flags(options):
    return [part for key, value in options.items() for part in (f"--{key.replace('_', '-')}", value)]


@pytest.fixture
def run_cli(capsys):
    """Run a command in this process: (exit status, stdout, stderr)."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
