"""A batch of queries on an open gallery of JPEG files."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import vasr
from scripts import harness, synthetic
from scripts.bench_commands import write_labelled_images
from scripts.harness import print_metric


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--queries", type=int, default=1000)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    print(harness.describe_machine())
    with TemporaryDirectory() as scratch:
        images = write_labelled_images(Path(scratch), arguments.images) / "images"
        synthetic.write_random_backbone(Path(scratch, "backbone"), embed_dim=768, depth=1, patch_size=16)
        for label in ("A new gallery", "The same, opened again"):
            solver = vasr.Solver(images, backbone=Path(scratch, "backbone"), cache=Path(scratch, "cache"))
            for batch in ("first", "second", "third"):
                indices = rng.integers(arguments.images, size=(arguments.queries, 3))
                queries = [[images / f"{i}.jpg" for i in triple] for triple in indices]
                seconds = harness.time_call(solver.solve_batch, queries)
                print_metric(f"{label}: the {batch} batch of {arguments.queries:,}", seconds, "s")


if __name__ == "__main__":
    main()
