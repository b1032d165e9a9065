"""Shared benchmark utilities: measuring a process's time and memory, and printing metrics."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from embeddings.runtime.threads import count_process_cores

# Environment variables that stop glibc from returning freed pages to the OS.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
# A child inherits its parent's peak RSS, so a small intermediate process launches the measured one.
PEAK_MEMORY_WRAPPER = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)
TIMED_CALL = (
    "import json, sys, time, vasr; name, arguments, options = json.loads(sys.argv[1]); call = getattr(vasr, name);"
    "start = time.perf_counter(); call(*arguments, **options); print(time.perf_counter() - start)"
)


class Measurement(NamedTuple):
    result: Any  # the process's stdout, parsed as JSON
    seconds: float
    gigabytes: float  # the peak resident memory of its largest process


def measure_python(*arguments: object, env: Mapping[str, str] | None = None, parse: bool = True) -> Measurement:
    """Measure `python ARGUMENTS` with the extra variables `env`. If `parse`, its stdout is parsed as JSON."""
    command = [sys.executable, *map(str, arguments)]
    wrapper = [sys.executable, "-c", PEAK_MEMORY_WRAPPER]
    start = time.perf_counter()
    process = subprocess.run([*wrapper, *command], capture_output=True, text=True, env={**os.environ, **(env or {})})
    seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
    output, _, peak = process.stdout.rstrip().rpartition("\n")
    return Measurement(
        json.loads(output) if parse else output, seconds, int(peak) / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    )


def measure_command(*arguments: object, **options: object) -> Measurement:
    """Measure `vasr ARGUMENTS --OPTIONS --json` in a new process, including start-up."""
    flags = [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()]
    return measure_python("-m", "vasr", *arguments, *flags, "--json")


def measure_function(name: str, *arguments: object, **options: object) -> Measurement:
    """Measure `vasr.NAME(*arguments, **options)` in a new process. The time excludes the imports."""
    measurement = measure_python("-c", TIMED_CALL, json.dumps([name, arguments, options], default=str))
    return measurement._replace(result=None, seconds=measurement.result)


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Return the seconds that `function(*arguments)` takes in this process."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure_throughput(step: Callable[[], object], units: float, seconds: float = 3.0, warmup_calls: int = 1) -> float:
    """Return units per second, from calling `step`, which processes `units`, for at least `seconds`."""

    def read_clock() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    for _ in range(warmup_calls):
        step()
    start, call_count = read_clock(), 0
    while call_count < 2 or read_clock() - start < seconds:
        step()
        call_count += 1
    return units * call_count / (read_clock() - start)


def describe_machine() -> str:
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    isa = torch.backends.cpu.get_cpu_capability()
    return f"{cpu} with {isa}, {count_process_cores()} cores{gpu}, torch {torch.__version__}"


def print_metric(label: str, value: float, unit: str = "") -> None:
    print(f"{label:63}  {value:12,.{0 if value >= 1000 else 2 if value >= 1.001 else 5}f} {unit}", flush=True)
