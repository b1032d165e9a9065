"""Run all GPU measurements offline: the GPU tests, the benchmarks, and PoNG's accuracy on I-RAVEN.

Each stage takes under ten minutes. Repeating the command resumes at the next stage, and rewrites OUT/gpu.md.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import torch

import vasr
from embeddings.runtime.atomic import write_atomically
from scripts import harness

STAGE_TIMEOUT_SECONDS = 540
TEST_FILE = Path("tests/vasr/engine/test_gpu.py")
PUBLISHED = Path(vasr.__file__).parent / "papers/published/pong-1.csv"

Rows = list[tuple[str, str]]  # (metric name, formatted value)


class StageFailedError(Exception):
    """A stage's process failed, or timed out and cannot be resumed."""


def run_resumable(*arguments: object) -> str | None:
    """Return the stdout of `python ARGUMENTS`, or None if it was killed after `STAGE_TIMEOUT_SECONDS`."""
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        output, errors = process.communicate(timeout=STAGE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        return None
    if process.returncode:
        raise StageFailedError(output + errors)
    return output


def run_to_completion(*arguments: object) -> str:
    """Like `run_resumable`, but a timeout is an error."""
    if (output := run_resumable(*arguments)) is None:
        raise StageFailedError(f"Timed out after {STAGE_TIMEOUT_SECONDS} seconds.")
    return output


def run_tests() -> Rows:
    summary = run_to_completion("-m", "pytest", "-q", TEST_FILE).strip().splitlines()[-1]
    if "passed" not in summary:
        raise StageFailedError(f"No GPU test ran: {summary}")
    return [("The GPU tests", summary)]


def run_benchmark(script: str, *arguments: str) -> Rows:
    metrics = re.findall(
        r"^ *(\S.*?) {2,}(\d.*)$", run_to_completion("-m", f"scripts.{script}", *arguments), re.MULTILINE
    )
    return [(label, value.strip()) for label, value in metrics]


def generate_dataset(out: Path, count: int) -> Rows | None:
    output = run_resumable(
        "-m", "vasr", "generate", "i-raven", f"--count={count}", f"--out={out / 'i-raven'}", "--json"
    )
    return None if output is None else [("Generated I-RAVEN", f"{json.loads(output)['problems']:,} matrices")]


def train_pong(out: Path, *flags: str) -> Rows | None:
    output = run_resumable(
        "-m", "vasr", "train", out / "i-raven", "--reasoner=pong", f"--out={out / 'pong'}", *flags, "--json"
    )
    if output is None:
        return None
    result = json.loads(output)
    return [("PoNG's training", f"{result['epochs']:g} epochs in {result['seconds'] / 60:.1f} minutes")]


def evaluate_pong(out: Path) -> Rows:
    result = json.loads(run_to_completion("-m", "vasr", "eval", out / "i-raven", f"--run={out / 'pong'}", "--json"))
    low, high = result["ci95"]
    measured = f"{100 * result['accuracy']:.1f} ({100 * low:.1f} – {100 * high:.1f}) on {result['n']:,} matrices"
    published = pd.read_csv(PUBLISHED, index_col="Model").loc["PoNG", "I-RAVEN"]
    return [("PoNG on I-RAVEN, measured with one seed", measured), ("PoNG on I-RAVEN, published", published)]


def list_stages(out: Path, tiny: bool) -> dict[str, Callable[[], Rows | None]]:
    """Return the stages in order. A stage that returns None has checkpointed its work, and must be called again."""
    training = ["tiny"] if tiny else ["pong-1024", "pong-512", "pong-pixels"]
    embedding = ["tiny"] if tiny else ["clip", "clip-12mp", "siglip", "vit-l"]
    offline = "--offline", "--plain-only"
    return {
        **({"tests": run_tests} if torch.cuda.is_available() else {}),
        **{f"train-{job}": partial(run_benchmark, "bench_training", job) for job in training},
        **{f"embed-{job}": partial(run_benchmark, "bench_embed", job, *offline) for job in embedding},
        "generate": partial(generate_dataset, out, 10 if tiny else 10_000),
        "pong": partial(train_pong, out, *(["--epochs=1"] if tiny else [])),
        "score": partial(evaluate_pong, out),
    }


def save_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="default: %(default)s")
    parser.add_argument("--one", action="store_true", help="run only the next stage")
    parser.add_argument("--skip", nargs="+", default=[], metavar="STAGE", help="skip these, as after a failure")
    parser.add_argument("--tiny", action="store_true", help="run a smoke test at a tiny size, on any device")
    arguments = parser.parse_args()
    if not arguments.tiny and not torch.cuda.is_available():
        parser.error("there is no GPU; --tiny runs a smoke test without one")
    out = arguments.out / "tiny" if arguments.tiny else arguments.out
    state_path = out / "pieces.json"
    results: dict[str, Rows] = json.loads(state_path.read_bytes()) if state_path.exists() else {}
    stages = list_stages(out, arguments.tiny)
    pending = [name for name in stages if name not in results and name not in arguments.skip]
    while pending:
        print(f"Stage {pending[0]}; {len(pending) - 1} after it", flush=True)
        try:
            rows = stages[pending[0]]()
        except StageFailedError as failure:
            raise SystemExit(f"{failure}\nThe stage failed. Run this again, or add --skip {pending[0]}.") from None
        if rows is not None:
            results[pending.pop(0)] = rows
            save_text(state_path, json.dumps(results))
            title = f"{'Smoke test' if arguments.tiny else 'Measured'} on {harness.describe_machine()}"
            lines = [f"| {label} | {value} |\n" for name in stages for label, value in results.get(name, ())]
            save_text(out / "gpu.md", f"| {title} | |\n|---|---|\n{''.join(lines)}")
        if arguments.one:
            break
    print(f"Pending: {', '.join(pending)}" if pending else f"Finished. The table is in {out / 'gpu.md'}")


if __name__ == "__main__":
    main()
