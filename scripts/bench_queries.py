"""`vasr solve --queries` on tables of growing size, in which some rows name missing or damaged files."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from scripts import harness, synthetic
from scripts.bench_commands import write_labelled_images
from scripts.harness import print_metric

MISSING_FRACTION, DAMAGED_FRACTION = 0.05, 0.005


def write_queries(path: Path, count: int, image_count: int) -> pd.Series:
    """Write `count` queries, and return a mask of those that must fail."""
    rng = np.random.default_rng(count)
    frame = pd.DataFrame(rng.integers(image_count, size=(count, 3)), columns=["A_img", "B_img", "C_img"])
    frame = frame.map("{}.jpg".format)
    draws = rng.random(count)
    frame.loc[draws < MISSING_FRACTION + DAMAGED_FRACTION, "B_img"] = "damaged.jpg"
    frame.loc[draws < MISSING_FRACTION, "B_img"] = "missing.jpg"
    frame.to_csv(path, index_label="id")
    return frame.B_img.isin(["missing.jpg", "damaged.jpg"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, required=True, help="for the images and the cache; it is reused")
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--queries", type=int, nargs="+", default=[100, 2500, 10_000])
    parser.add_argument("--reasoner", default="adaptive")
    arguments = parser.parse_args()
    directory = arguments.directory / str(arguments.images)
    if not directory.exists():
        write_labelled_images(directory, arguments.images)
        synthetic.write_random_backbone(directory / "backbone", embed_dim=768, depth=1, patch_size=16)
        (directory / "damaged.jpg").write_bytes(b"\xff\xd8\xff")
    queries, out = directory / "queries.csv", directory / "answers.csv"
    options = {"gallery": directory / "images", "backbone": directory / "backbone", "cache": directory / "cache"}

    def measure_queries(count: int) -> harness.Measurement:
        must_fail = write_queries(queries, count, arguments.images)
        out.unlink(missing_ok=True)
        measurement = harness.measure_command("solve", queries=queries, out=out, reasoner=arguments.reasoner, **options)
        answers = pd.read_csv(out)
        if list(answers.id) != list(range(count)) or not (
            answers.error.notna().equals(must_fail) and answers.answer.isna().equals(must_fail)
        ):
            raise SystemExit(f"{out} does not account for every row of {queries}.")
        return measurement

    print(harness.describe_machine())
    if not options["cache"].exists():
        measure_queries(arguments.images)  # fills the cache
    previous = None
    for count in arguments.queries:
        result, seconds, gigabytes = measure_queries(count)
        print_metric(f"{count:,} queries, {result['failed']:,} failed, in {gigabytes:.2f} GB", seconds, "s")
        if previous:
            print_metric("  each further query", 1000 * (seconds - previous[1]) / (count - previous[0]), "ms")
        previous = count, seconds


if __name__ == "__main__":
    main()
