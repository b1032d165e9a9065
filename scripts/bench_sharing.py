"""A job's relative speed while a busy process, or a second copy of the job, shares the CPU."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from scripts import harness, synthetic
from scripts.bench_embed import write_images
from scripts.harness import print_metric

PROBLEMS, IMAGES, WIDTH = 12_000, 2000, 512
STEPS = {"relation": 600, "pong": 150}
EMBED_IMAGE_COUNT = 600


def prepare_job(name: str, root: Path) -> Callable[[], float]:
    """Return a function that runs the job's command from scratch and returns the speed that it reports."""
    if name == "embed":
        images = write_images(root / "photos", EMBED_IMAGE_COUNT, (320, 240))
        return lambda: harness.measure_command("embed", images, cache=mkdtemp(dir=root)).result["images_per_second"]
    data = root / "data"
    options = synthetic.write_cached_dataset(data, PROBLEMS, IMAGES, WIDTH) | {
        "reasoner": name,
        "max_steps": STEPS[name],
    }
    return lambda: harness.measure_command("train", data, out=mkdtemp(dir=root), **options).result[
        "problems_per_second"
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*STEPS, "embed"], metavar="JOB", help="relation, pong or embed")
    names = parser.parse_args().jobs
    print(harness.describe_machine())
    for name in names:
        with TemporaryDirectory() as scratch:
            run = prepare_job(name, Path(scratch))
            solo_speed = run()
            print_metric(f"{name}: alone", solo_speed, "per second")
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
                try:
                    speed = run()
                finally:
                    busy_process.kill()
            print_metric("  beside a busy process", speed, f"per second: {speed / solo_speed:.0%}")
            with ThreadPoolExecutor(2) as pool:
                speed = min(future.result() for future in [pool.submit(run), pool.submit(run)])
            print_metric(
                "  beside a second copy, the slower of the two", speed, f"per second: {speed / solo_speed:.0%}"
            )


if __name__ == "__main__":
    main()
