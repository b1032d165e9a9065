"""The cache at scale and after SIGKILL. A tiny backbone keeps the model's time out of the results."""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import vasr
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache.vectors import Cache
from embeddings.images.source import TIMESTAMP_RESOLUTION_NS
from embeddings.runtime.hashing import compute_digest
from scripts import harness, synthetic
from scripts.harness import print_metric

KILL_COUNT = 20


def benchmark_image_counts(root: Path, backbone: Path) -> None:
    images = synthetic.write_noise_images(root / "images", 100_000)
    for i in range(10):
        shutil.copytree(images / str(i), root / "tenth" / str(i))
    time.sleep(TIMESTAMP_RESOLUTION_NS / 1e9)
    for directory in (root / "tenth", images):
        first, second = (
            harness.measure_command("embed", directory, backbone=backbone, cache=f"{directory}-cache") for _ in range(2)
        )
        print_metric(
            f"{first.result['embedded']:,} files, first embed", first.seconds, f"s in {first.gigabytes:.2f} GB"
        )
        print_metric(f"  again, {second.result['cached']:,} cached", second.seconds, f"s in {second.gigabytes:.2f} GB")


def benchmark_million_vectors(root: Path) -> None:
    space, cache = FeatureSpec(BackboneSpec("random", "", "", "", "pooled", 512), "fp32"), Cache(root / "million")
    digests, vectors = (
        [compute_digest(str(i).encode()) for i in range(10**6)],
        np.random.default_rng(0).random((50_000, 512), np.float32),
    )
    for start in range(0, len(digests), len(vectors)):
        cache.write_vectors(space, list(zip(digests[start : start + len(vectors)], vectors, strict=True)))
    print_metric(
        "A million 512-d vectors: vasr cache", harness.measure_command("cache", cache=cache.directory).seconds, "s"
    )
    for count in (1000, 10**6):
        seconds = harness.time_call(
            lambda keys: Cache(cache.directory).read_vectors(space, keys), digests[:: len(digests) // count]
        )
        print_metric(f"  open, and read {count:,} of them", seconds, "s")


def check_resume_after_sigkill(root: Path, backbone: Path) -> None:
    """Kill `vasr embed` after seeded delays, then finish it and compare with an uninterrupted run."""
    images, rng, cached_counts = root / "images", random.Random(0), []
    command = [sys.executable, "-m", "vasr", "embed", str(images), f"--backbone={backbone}", f"--cache={root}/killed"]
    for _ in range(KILL_COUNT):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            time.sleep(rng.uniform(0.5, 8.0))
            process.kill()
        cached_counts.append(sum(space.vectors for space in vasr.cache(cache=root / "killed").spaces))
    for name in ("killed", "images-cache"):
        vasr.embed(images, backbone=backbone, cache=root / name, export=root / f"{name}.npz")
    is_equal = np.array_equal(*(np.load(root / f"{name}.npz")["vectors"] for name in ("killed", "images-cache")))
    print(f"Cached vectors after each of {KILL_COUNT} kills: {cached_counts}")
    print(f"The final cache equals an uninterrupted run's: {is_equal}")


def main() -> None:
    print(harness.describe_machine())
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        backbone = synthetic.write_random_backbone(root / "backbone")
        benchmark_image_counts(root, backbone)
        benchmark_million_vectors(root)
        check_resume_after_sigkill(root, backbone)


if __name__ == "__main__":
    main()
