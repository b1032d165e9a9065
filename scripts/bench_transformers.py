"""Embedding with `hf:` backbones against the image-feature-extraction pipeline, in fp32. Loading is not timed."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers

import vasr
from scripts import harness
from scripts.bench_embed import write_images
from scripts.harness import print_metric

MODELS = ("facebook/dinov2-small", "google/vit-base-patch16-224")
SIZES = {"12 MP": (4000, 3000), "320×240": (320, 240)}
BATCH_SIZE = 8


def measure_model(model: str, directories: dict[str, Path]) -> None:
    extract_features = transformers.pipeline("image-feature-extraction", model, device="cpu")
    for label, directory in directories.items():
        paths = sorted(map(str, directory.iterdir()))
        extract_features(paths[0])
        start = time.perf_counter()
        outputs = extract_features(paths, batch_size=BATCH_SIZE, return_tensors=True)
        baseline = len(paths) / (time.perf_counter() - start)
        with TemporaryDirectory() as cache:
            export = Path(cache, "vectors.npz")
            result = vasr.embed(
                directory, backbone=f"hf:{model}", precision="fp32", device="cpu", cache=cache, export=export
            )
            vectors = torch.from_numpy(np.load(export)["vectors"]).float()
        cosines = torch.cosine_similarity(vectors, torch.stack([tokens[0, 0] for tokens in outputs]))
        assert result.images_per_second
        print_metric(f"{model}, {label}: pipeline", baseline, "images/s")
        print_metric("  vasr", result.images_per_second, f"images/s, {result.images_per_second / baseline:.2f}×")
        print_metric("  lowest cosine", cosines.min().item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="models whose vector is the class token")
    parser.add_argument("--count", type=int, default=32, help="images of each size")
    parser.add_argument("--directory", type=Path, help="keep the images here, and reuse them")
    arguments = parser.parse_args()
    print(harness.describe_machine())
    with TemporaryDirectory() as temporary:
        root = arguments.directory or Path(temporary)
        root.mkdir(parents=True, exist_ok=True)
        directories = {label: root / f"{size[0]}-{arguments.count}" for label, size in SIZES.items()}
        for label, directory in directories.items():
            if not directory.exists():
                write_images(directory, arguments.count, SIZES[label])
        for model in arguments.models:
            measure_model(model, directories)


if __name__ == "__main__":
    main()
