"""Training speed of `vasr train`, against a baseline implementation and the matmul limit.

With --fp32, it times only the training steps of both implementations, in the same precision.
"""

import argparse
import json
import pkgutil
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import reasoners
import vasr
from embeddings.runtime.device import choose_device
from reasoners.ops.chunks import set_compilation
from scripts import harness, synthetic
from scripts.harness import print_metric
from vasr.core.config import DataConfig
from vasr.data import open_dataset


class Job(NamedTuple):
    reasoner: str
    batch: int
    width: int  # of a vector, or a panel's side
    steps: int  # on a CPU
    reference_factory: str | None  # the untuned model: the default baseline, and the source of the FLOP count
    seconds: float = 3  # for which the baseline is timed; the loader and the matmul get a third of it

    @property
    def reads_pixels(self) -> bool:
        return self.width < 100


JOBS = {
    "pong-1024": Job("pong", 256, 1024, 22, "tests.reasoners.reference_pong:ReferencePoNG"),
    "pong-512": Job("pong", 256, 512, 22, "tests.reasoners.reference_pong:ReferencePoNG"),
    "pong-pixels": Job("pong", 128, 80, 12, "tests.reasoners.reference_pong:ReferencePixelPoNG"),
    "copinet": Job("copinet", 32, 80, 18, None),
    "dcnet": Job("dcnet", 32, 96, 14, None),
    # The recipes' batches are larger, and would take their authors' code minutes and tens of gigabytes.
    "scl": Job("scl", 32, 80, 18, None),
    "relbase": Job("relbase", 32, 80, 14, None),
    "predrnet": Job("predrnet", 32, 80, 14, None),
    "drnet": Job("drnet", 8, 80, 14, None),
    "tiny": Job("pong", 8, 128, 4, "tests.reasoners.reference_pong:ReferencePoNG", seconds=0.1),  # for a smoke test
}
OURS = "ours"  # the factory name that selects our implementation
STEPS, TUNED_STEPS = 3, 5  # the fastest step counts; a tuned allocator's heap grows during the first steps


def build_model(factory: str, job: Job) -> nn.Module:
    if factory != OURS:
        return pkgutil.resolve_name(factory)()
    if job.reads_pixels:
        return reasoners.build_reasoner(job.reasoner, reasoners.Task(3, 3, 8, "pixels", (job.width, job.width)))
    return reasoners.build_reasoner(job.reasoner, reasoners.Task(2, 2, 4, "vectors", (job.width,)))


def make_training_step(factory: str, job: Job, device: torch.device, fp16: bool = False) -> Callable[[], None]:
    """Return a training step. With `fp16` it uses autocast and loss scaling, as PoNG's authors do on a GPU."""
    model = build_model(factory, job).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True if factory == OURS else None)  # as in our trainer
    answer = torch.randint(4, (job.batch,), device=device)
    if job.reads_pixels:
        cells = torch.randint(256, (job.batch, 16, job.width, job.width), device=device).byte().split(8, dim=1)
    else:
        cells = torch.randn(job.batch, 7, job.width, device=device).split([3, 4], dim=1)

    scaler = torch.amp.GradScaler(enabled=fp16)

    def run_step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.float16, enabled=fp16):
            loss = F.cross_entropy(model(*cells), answer)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return run_step


def measure_fastest_step(factory: str, job: Job, device: torch.device, steps: int) -> float:
    """Return problems per second in the fastest of `steps` steps. Compilation would take longer, so it is off."""
    step, seconds = make_training_step(factory, job, device), []
    for _ in range(steps):
        start = time.perf_counter()
        with set_compilation(False):
            step()
        if device.type != "cpu":
            torch.accelerator.synchronize()
        seconds.append(time.perf_counter() - start)
    return job.batch / min(seconds)


def compare_fp32_steps(name: str, factory: str) -> None:
    def measure_steps(factory: str, tuned: bool) -> harness.Measurement:
        steps, env = (TUNED_STEPS, harness.TUNED_ALLOCATOR) if tuned else (STEPS, None)
        return harness.measure_python(
            "-m", "scripts.bench_training", f"{name}={factory}", f"--fastest-of={steps}", env=env
        )

    ours = measure_steps(OURS, tuned=True)  # our trainer tunes the allocator too
    print_metric(f"{name}: our step in fp32", ours.result, f"problems/s in {ours.gigabytes:.1f} GB")
    for title, tuned in ((factory, False), ("the same with a tuned allocator", True)) if factory else ():
        print_baseline(title, measure_steps(factory, tuned), ours.result)


def print_baseline(title: str, baseline: harness.Measurement, speed: float) -> None:
    print_metric(
        f"  {title}",
        baseline.result,
        f"problems/s in {baseline.gigabytes:.1f} GB: ours is {speed / baseline.result:.1f}×",
    )


def compute_matmul_limit(factory: str, job: Job, device: torch.device) -> float:
    """Return the problems per second that the model would reach at the FLOP rate of `torch.mm`."""
    with FlopCounterMode(display=False) as counter:
        make_training_step(factory, job._replace(batch=2), device)()
    size, dtype = (2048, torch.float32) if device.type == "cpu" else (8192, torch.bfloat16)
    square = torch.randn(size, size, device=device, dtype=dtype)
    return harness.measure_throughput(lambda: square @ square, 2 * size**3, job.seconds / 3) / (
        counter.get_total_flops() / 2
    )


def benchmark_train_command(name: str, device: torch.device) -> float:
    job = JOBS[name]
    steps = job.steps if device.type == "cpu" or name == "tiny" else 200
    with TemporaryDirectory() as scratch:
        data, options = Path(scratch, "data"), dict[str, Any]()
        if job.reads_pixels:  # all seven configurations, of which 60% is train
            vasr.generate("i-raven", count=job.batch * steps // 4, size=job.width, out=data)
        else:
            options = synthetic.write_cached_dataset(data, job.batch * steps, 2000, job.width)
        training = {"reasoner": job.reasoner, "batch_size": job.batch, "max_steps": steps}
        run = harness.measure_command("train", data, out=f"{scratch}/run", **training, **options)
        speed = run.result["problems_per_second"]
        print_metric(f"{name}: vasr train", speed, f"problems/s in {run.gigabytes:.1f} GB")
        problems = open_dataset(data, DataConfig(**options)).load_problems("train").to(device)
        loading = harness.measure_throughput(
            lambda: problems.get_batch(torch.randint(len(problems), (job.batch,)), device), job.batch, job.seconds / 3
        )
        print_metric("  loading alone", loading, f"problems/s: {speed / loading:.1%} of a step")
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    job_help = "a job, or JOB=module:factory for a baseline: a model from (context, candidates) to scores"
    parser.add_argument(
        "jobs",
        nargs="*",
        default=[job for job in JOBS if job != "tiny"],
        metavar="JOB",
        help=f"{job_help}. Jobs: {', '.join(JOBS)}",
    )
    parser.add_argument("--fp32", action="store_true", help="time both sides' steps in fp32, in one loop")
    parser.add_argument("--fastest-of", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--baseline-only", action="store_true", help=argparse.SUPPRESS)
    arguments, device = parser.parse_args(), choose_device(None)
    jobs = [job.partition("=")[::2] for job in arguments.jobs]
    if arguments.baseline_only or arguments.fastest_of:  # a child process of this script
        ((name, factory),) = jobs
        if arguments.fastest_of:
            speed = measure_fastest_step(factory, JOBS[name], device, arguments.fastest_of)
        else:
            step = make_training_step(factory, JOBS[name], device, fp16=device.type == "cuda")
            speed = harness.measure_throughput(step, JOBS[name].batch, JOBS[name].seconds, warmup_calls=2)
        print(json.dumps(speed))
        return
    print(harness.describe_machine())
    for name, requested_factory in jobs:
        if arguments.fp32:
            compare_fp32_steps(name, requested_factory or JOBS[name].reference_factory or "")
            continue
        speed, reference_factory = benchmark_train_command(name, device), JOBS[name].reference_factory
        if factory := requested_factory or reference_factory or "":
            baselines = [(factory, None), ("the same with a tuned allocator", harness.TUNED_ALLOCATOR)]
            for title, env in (
                baselines if device.type == "cpu" else baselines[:1]
            ):  # a GPU does not use glibc's allocator
                baseline = harness.measure_python(
                    "-m", "scripts.bench_training", f"{name}={factory}", "--baseline-only", env=env
                )
                print_baseline(title, baseline, speed)
            matmul_limit = compute_matmul_limit(reference_factory or factory, JOBS[name], device)
            print_metric("  the matmul limit", matmul_limit, f"problems/s: ours is {speed / matmul_limit:.0%}")


if __name__ == "__main__":
    main()
