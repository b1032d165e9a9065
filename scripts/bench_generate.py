"""Matrix generation speed, against another generator."""

import argparse
import shlex
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from embeddings.runtime.threads import count_process_cores
from scripts import harness
from scripts.harness import print_metric

COUNTS = {"store": 10_000, "raven": 300}  # matrices per configuration, by output format
BASELINE_COUNT = 40


def measure_baseline_speed(command: str, root: Path) -> float:
    """Return the matrices per second of the generator `command`, with one process per core."""
    root.mkdir()
    directories = [root / f"peer{core}" for core in range(count_process_cores())]
    start = time.perf_counter()
    processes = [
        subprocess.Popen(
            shlex.split(command.format(count=BASELINE_COUNT, out=out)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for out in directories
    ]
    if any(process.wait() for process in processes):
        raise SystemExit(f"{command} failed")
    return sum(1 for out in directories for _ in out.rglob("*.npz")) / (time.perf_counter() - start)


def run_benchmark(root: Path, baseline_command: str | None) -> None:
    for layout, count in COUNTS.items():
        measurement = harness.measure_command("generate", "i-raven", count=count, out=root / layout, format=layout)
        problems = measurement.result["problems"]
        print_metric(
            f"vasr generate, {problems:,} as {layout}",
            measurement.seconds,
            f"s, {measurement.result['bytes'] / 1e9:.2f} GB on disk",
        )
        speed = problems / measurement.seconds
        unit = "matrices/s"
        if baseline_command:
            baseline_speed = measure_baseline_speed(baseline_command, root / str(count))
            unit += f": {speed / baseline_speed:.1f}× the baseline's {baseline_speed:.0f}"
        print_metric("  start-up included", speed, unit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="another generator's command line, with {count} and {out} in it")
    arguments = parser.parse_args()
    print(harness.describe_machine())
    with TemporaryDirectory() as scratch:
        run_benchmark(Path(scratch), arguments.peer)


if __name__ == "__main__":
    main()
