"""An interrupted or distributed job ends with exactly the vectors of an uninterrupted one."""

import resource
import subprocess
import sys
import time

import numpy as np
import pytest

import vasr
from scripts.synthetic import write_noise_images
from tests.conftest import TORCHRUN, build_command, spawn_command
from tests.embeddings.conftest import embed_and_export

pytestmark = pytest.mark.slow

IMAGE_COUNT = 1500
# The command with a flush after every batch, so that a short job can be interrupted between writes.
EAGER_FLUSH_PROGRAM = "import sys, embeddings.embedder as p, vasr.cli; p.FLUSH_SECONDS = 0; sys.exit(vasr.cli.main())"


@pytest.fixture(scope="module")
def reference_job(tiny_backbone, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_job")
    images = write_noise_images(directory / "images", IMAGE_COUNT)
    return images, embed_and_export(images, directory, backbone=tiny_backbone, cache=directory / "cache")[1]


@pytest.fixture
def arguments(reference_job, tiny_backbone):
    return ["embed", str(reference_job[0]), "--backbone", str(tiny_backbone)]


@pytest.fixture
def resume_and_verify(reference_job, tiny_backbone, tmp_path):
    def count_cached():
        result, vectors = embed_and_export(reference_job[0], tmp_path, backbone=tiny_backbone)
        np.testing.assert_equal(vectors, reference_job[1])
        return result.cached

    return count_cached


def test_resume_after_sigkill(arguments, resume_and_verify):
    with subprocess.Popen([sys.executable, "-c", EAGER_FLUSH_PROGRAM, *arguments]) as process:
        saved_count = 0
        while not saved_count:
            assert process.poll() is None
            time.sleep(0.005)
            saved_count = sum(features.vectors for features in vasr.cache().spaces)
        process.kill()
    assert resume_and_verify() >= saved_count


def test_resume_after_full_disk(arguments, resume_and_verify):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000))

    process = subprocess.run(
        [sys.executable, "-c", EAGER_FLUSH_PROGRAM, *arguments],
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert "If the disk is full" in process.stderr
    assert 0 < resume_and_verify() < IMAGE_COUNT


def test_concurrent_writers(arguments, resume_and_verify):
    writers = [subprocess.Popen(build_command(*arguments)) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert resume_and_verify() == IMAGE_COUNT


def test_torchrun_splits_job(arguments, resume_and_verify):
    assert spawn_command(*arguments, "--device", "cpu", launcher=TORCHRUN)["embedded"] == IMAGE_COUNT
    assert resume_and_verify() == IMAGE_COUNT
