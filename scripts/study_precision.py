"""Dev accuracy of the default reasoner and of `relation`, at each precision of a backbone."""

import argparse
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import vasr
from scripts.harness import print_metric

PRECISION_OPTIONS: dict[str, dict[str, Any]] = {"fp32": {"precision": "fp32"}, "default": {}, "fast": {"fast": True}}


def measure_accuracies(data: Path, seed_count: int, options: dict[str, Any]) -> dict[str, float]:
    """Return each reasoner's dev accuracy. That of `relation` is the mean over seeds, and absent without any."""
    default = vasr.eval(data, split="dev", gallery=True, **options)
    assert default.accuracy is not None and default.recall_at_1 is not None, f"The dev split of {data} has no answers."
    accuracies = {"default reasoner": default.accuracy, "its recall at 1": default.recall_at_1}
    with TemporaryDirectory() as scratch:
        runs = [
            vasr.train(data, reasoner="relation", seed=seed, out=Path(scratch, str(seed)), **options)
            for seed in range(seed_count)
        ]
    return accuracies | ({"relation": mean(run.dev_accuracy for run in runs)} if runs else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="photo data sets with train and dev splits")
    parser.add_argument("--backbone", default="clip-b32")
    parser.add_argument("--precisions", nargs="+", default=list(PRECISION_OPTIONS), choices=PRECISION_OPTIONS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--caches", type=Path, default=Path("runs/precisions"), help="gets one cache per precision")
    arguments = parser.parse_args()
    for precision in arguments.precisions:
        # In a shared cache, the default would reuse the more precise vectors.
        options = {"backbone": arguments.backbone, "cache": arguments.caches / precision}
        results = []
        for data in arguments.data:
            results.append(measure_accuracies(data, arguments.seeds, options | PRECISION_OPTIONS[precision]))
            for reasoner, accuracy in results[-1].items():
                print_metric(f"{precision}, {data.name}: {reasoner}", 100 * accuracy, "%")
        for reasoner in results[0]:
            print_metric(f"{precision}, mean: {reasoner}", 100 * mean(result[reasoner] for result in results), "%")


if __name__ == "__main__":
    main()
