"""A sweep of twelve settings and three seeds: its time against its trainings', and its table after a SIGKILL."""

import argparse
import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import vasr
from scripts import harness, synthetic
from scripts.harness import print_metric

SWEEP: dict[str, list[Any]] = {"rank": [16, 32, 64], "learning_rate": [1e-3, 3e-3], "batch_size": [64, 128]}
SEED_COUNT = 3
RUN_COUNT = SEED_COUNT * len(list(product(*SWEEP.values())))
COMPARE_CALL = "import json, sys, vasr; vasr.compare(**json.loads(sys.argv[1]))"


def kill_halfway(options: dict[str, Any]) -> None:
    with subprocess.Popen([sys.executable, "-c", COMPARE_CALL, json.dumps(options, default=str)]) as process:
        while process.poll() is None and len(list(options["out"].glob("*/config.json"))) <= RUN_COUNT // 2:
            time.sleep(0.05)
        process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-steps", type=int, default=40, help="of each training")
    parser.add_argument("--kill", action="store_true", help="check resuming, instead of timing separate trainings")
    arguments = parser.parse_args()
    print(harness.describe_machine())
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        shared = synthetic.write_cached_dataset(root, 3000, 3000, 256) | {
            "data": root,
            "max_steps": arguments.max_steps,
        }
        vasr.train(reasoner="relation", out=root / "warmup", **shared | {"max_steps": 1})

        def make_options(name: str) -> dict[str, Any]:
            outputs = {"out": root / name, "table": root / f"{name}.tex", "sweep_table": root / f"{name}.md"}
            return (
                shared
                | outputs
                | {"reasoners": ["relation"], "sweep": SWEEP, "seeds": SEED_COUNT, "include_seen": True}
            )

        seconds = harness.time_call(lambda: vasr.compare(**make_options("whole")))
        print_metric(f"sweep of {RUN_COUNT} runs, with its controls and test scores", seconds, "s")
        loop_seconds = sum(json.loads(path.read_text())["seconds"] for path in root.glob("whole/*/metrics.json"))
        print_metric("  the runs' training loops", loop_seconds, f"s, ratio {seconds / loop_seconds:.2f}")
        if arguments.kill:
            kill_halfway(make_options("resumed"))
            print_metric("runs that finished before the kill", len(list(root.glob("resumed/*/weights.safetensors"))))
            vasr.compare(**make_options("resumed"))
            for suffix in ("tex", "md"):
                assert (root / f"resumed.{suffix}").read_text() == (root / f"whole.{suffix}").read_text()
            print("The resumed sweep wrote identical tables.")
            return
        start = time.perf_counter()
        for index, (rank, learning_rate, batch_size, seed) in enumerate(product(*SWEEP.values(), range(SEED_COUNT))):
            settings = {
                "option": {"rank": rank},
                "learning_rate": learning_rate,
                "batch_size": batch_size,
                "seed": seed,
            }
            vasr.train(reasoner="relation", out=root / f"separate/{index}", **settings, **shared)
        separate_seconds = time.perf_counter() - start
        print_metric(
            "  `train` for each run, in one process", separate_seconds, f"s, ratio {seconds / separate_seconds:.2f}"
        )


if __name__ == "__main__":
    main()
