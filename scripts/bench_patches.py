"""`correspondence` from cached patches: speed, and memory as the image count grows."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import vasr
from scripts import harness, synthetic
from scripts.bench_commands import write_labelled_images
from scripts.harness import print_metric
from vasr.core.files import write_csv

IMAGES_PER_PROBLEM = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[2000, 20_000], help="of images")
    print(harness.describe_machine())
    for count in parser.parse_args().counts:
        with TemporaryDirectory() as scratch:
            directory = write_labelled_images(Path(scratch, "data"), count)
            rows = np.random.default_rng(0).permutation(count)[: count - count % IMAGES_PER_PROBLEM]
            table = [[f"{i}.jpg" for i in row] for row in rows.reshape(-1, IMAGES_PER_PROBLEM)]
            keys = "A_img", "B_img", "C_img", "D_img", "distractors"
            write_csv(
                directory / "test.csv", [dict(zip(keys, [*row[:4], json.dumps(row[4:])], strict=True)) for row in table]
            )
            # One random layer that gives patches of DINOv2-S's shape.
            backbone = synthetic.write_random_backbone(
                Path(scratch, "backbone"), "vit_small_patch14_dinov2", img_size=224, depth=1
            )
            options = {"backbone": backbone, "cache": Path(scratch, "cache")}
            embedding = harness.measure_command("embed", directory, pooling="patches", **options)
            print_metric(f"{count:,} images: embedding", embedding.seconds, f"s in {embedding.gigabytes:.2f} GB")
            print_metric("  the cache", vasr.cache(cache=options["cache"]).bytes / count / 1000, "kB per image")
            for name, measure in (("the shell", harness.measure_command), ("Python", harness.measure_function)):
                measurement = measure("eval", directory, reasoner="correspondence", **options)
                print_metric(
                    f"  eval from {name}",
                    len(table) / measurement.seconds,
                    f"problems/s in {measurement.gigabytes:.2f} GB",
                )


if __name__ == "__main__":
    main()
