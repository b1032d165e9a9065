"""A library call leaves the calling process's global state unchanged."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

import vasr
from embeddings.runtime import process
from tests.conftest import TORCHRUN


def get_global_state():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(), dict(os.environ)


def test_accelerator_and_random_state_are_preserved(
    photo_dataset, warm_cache_options, tiny_backbone, tmp_path, request
):
    request.addfinalizer(lambda: AcceleratorState._reset_state(True))
    accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
    # Libraries set environment variables on first use.
    vasr.train(photo_dataset, reasoner="concat", max_steps=1, out=tmp_path / "first", **warm_cache_options)
    expected = get_global_state()
    with torch.no_grad():
        vasr.train(photo_dataset, reasoner="relation", max_steps=2, out=tmp_path / "run", **warm_cache_options)
    vasr.eval(photo_dataset, run=tmp_path / "run", **warm_cache_options)
    vasr.solve(
        *sorted(photo_dataset.glob("images/*/plain/0.jpg"))[:3],
        gallery=photo_dataset / "images/cat",
        backbone=tiny_backbone,
    )
    assert get_global_state() == expected
    assert (accelerator.mixed_precision, accelerator.gradient_accumulation_steps) == ("bf16", 4)


def test_allocator_tuning_can_be_disabled(photo_dataset, warm_cache_options, monkeypatch):
    calls = []
    monkeypatch.setattr(process, "_disable_heap_trimming", lambda: calls.append(1))
    monkeypatch.setattr(process, "_settings", dict(process._settings))
    for is_enabled, expected_tuned in ((False, False), (True, True)):
        vasr.configure(tune_allocator=is_enabled)
        vasr.eval(photo_dataset, reasoner="arithmetic", **warm_cache_options)
        assert bool(calls) == expected_tuned


@pytest.mark.slow
def test_call_inside_unrelated_distributed_job_runs_alone(photo_dataset, warm_cache_options, tmp_path):
    options = {"reasoner": "pong", "max_steps": 2, "batch_size": 8} | {
        key: str(value) for key, value in warm_cache_options.items()
    }
    program = f"""
import accelerate, torch, vasr
host = accelerate.Accelerator(cpu=True)
if host.process_index == 1:
    print(vasr.train({str(photo_dataset)!r}, out={str(tmp_path / "run")!r}, **{options}).dev_accuracy)
assert host.reduce(torch.tensor(1)) == host.num_processes == 2
host.end_training()
"""
    command = [sys.executable, *TORCHRUN, "--no-python", sys.executable, "-c", program]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120, check=True).stdout
    assert float(output) == vasr.train(photo_dataset, out=tmp_path / "alone", **options).dev_accuracy
    assert (tmp_path / "run/weights.safetensors").exists()
