"""`vasr train`: learning, resuming, protecting the run directory, and trackers."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import vasr
from reasoners.ops import chunks
from scripts.synthetic import write_random_backbone
from tests.conftest import build_command, format_flags, spawn_command


class DropoutReasoner(vasr.Reasoner):
    """A custom reasoner with dropout."""

    recipe = vasr.Recipe(epochs=4, batch_size=50, learning_rate=0.01, schedule="cosine")

    def __init__(self, task):
        super().__init__(task)
        self.project = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(task.width, 16))

    def forward(self, context, candidates):
        cells = torch.cat([context, candidates], dim=1)
        a, b, c, d = self.project(cells - cells.mean(1, keepdim=True)).split([1, 1, 1, 4], dim=1)
        return 5 * torch.cosine_similarity(d, c + b - a, dim=-1)


class SelfKillingReasoner(DropoutReasoner):
    """If $KILL_AFTER_FILE is set, it trains slowly until that file exists, and then sends SIGKILL to its process."""

    def loss(self, batch):
        if path := os.environ.get("KILL_AFTER_FILE"):
            if os.path.exists(path):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.08)
        return super().loss(batch)


class ConstantReasoner(vasr.Reasoner):
    """Its dev loss never improves."""

    recipe = vasr.Recipe(epochs=100, batch_size=480, schedule="plateau", stop_after=10)

    def __init__(self, task):
        super().__init__(task)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, context, candidates):
        return candidates[..., 0] + 0 * self.unused


DROPOUT_REASONER = f"{__name__}:DropoutReasoner"


def read_history(run):
    return [
        {key: value for key, value in epoch.items() if key != "seconds"}
        for epoch in json.loads((run / "metrics.json").read_text())["history"]
    ]


def assert_same_run(expected_run, actual_run):
    torch.testing.assert_close(
        *(load_file(run / "weights.safetensors") for run in (expected_run, actual_run)), atol=0, rtol=0
    )
    assert read_history(expected_run) == read_history(actual_run)


def test_training_learns_and_saves_best_epoch(photo_dataset, warm_cache_options, tmp_path):
    result = vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, out=tmp_path / "run", **warm_cache_options)
    assert read_history(tmp_path / "run")[-1]["train_loss"] < 0.9 * read_history(tmp_path / "run")[0]["train_loss"]
    assert (
        vasr.eval(photo_dataset, run=tmp_path / "run", split="train", cache=warm_cache_options["cache"]).ci95[0] > 0.25
    )
    assert result.dev_accuracy == max(epoch["dev_accuracy"] for epoch in read_history(tmp_path / "run"))
    assert (
        vasr.eval(photo_dataset, run=tmp_path / "run", split="dev", cache=warm_cache_options["cache"]).accuracy
        == result.dev_accuracy
    )
    assert result.problems_per_second > 0


def test_init_loads_weights_of_another_run(photo_dataset, warm_cache_options, tmp_path):
    first = vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, out=tmp_path / "first", **warm_cache_options)
    options = {"init": tmp_path / "first", "out": tmp_path / "second", "cache": warm_cache_options["cache"]}
    assert (
        vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, learning_rate=1e-12, seed=1, **options).dev_accuracy
        == first.dev_accuracy
    )
    with pytest.raises(vasr.UserError, match="Give the same"):
        vasr.train(photo_dataset, reasoner="concat", **options)


def test_plateau_schedule_and_early_stopping(photo_dataset, warm_cache_options, tmp_path):
    vasr.train(photo_dataset, reasoner=f"{__name__}:ConstantReasoner", out=tmp_path / "run", **warm_cache_options)
    assert [epoch["learning_rate"] for epoch in read_history(tmp_path / "run")] == pytest.approx(
        [1e-3] * 6 + [1e-4] * 5
    )
    vasr.train(photo_dataset, reasoner="pong", out=tmp_path / "pong", max_steps=1, batch_size=8, **warm_cache_options)
    recipe = json.loads((tmp_path / "pong/config.json").read_text())["recipe"]
    assert (recipe["schedule"], recipe["decay_after"], recipe["stop_after"]) == ("plateau", 5, 10)


def test_seeds_differ_and_preserve_random_state(photo_dataset, warm_cache_options, tmp_path):
    state = torch.get_rng_state()
    for seed in (0, 1):
        vasr.train(
            photo_dataset,
            reasoner=DROPOUT_REASONER,
            out=tmp_path / str(seed),
            seed=seed,
            epochs=1,
            **warm_cache_options,
        )
    assert read_history(tmp_path / "0") != read_history(tmp_path / "1")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("reasoner", [DROPOUT_REASONER, "pong"])
@pytest.mark.slow
def test_resume_after_max_steps_is_exact(photo_dataset, warm_cache_options, tmp_path, reasoner):
    options = {"reasoner": reasoner, "epochs": 2, "batch_size": 50, **warm_cache_options}
    vasr.train(photo_dataset, out=tmp_path / "uninterrupted", **options)
    for steps in (3, 10, 14, None):  # 10 is an epoch's end
        result = vasr.train(photo_dataset, out=tmp_path / "resumed", max_steps=steps, **options)
        assert result.steps == (steps or 20)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.slow
def test_only_long_run_is_compiled_and_resumes_exactly(photo_dataset, warm_cache_options, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # a fixed thread count, even on a busy machine
    monkeypatch.setattr("reasoners.ops.group_conv.CHUNK_POSITIONS", 1 << 15)  # so that short vectors fill two chunks
    options, calls = {"reasoner": "pong", "device": "cpu", **warm_cache_options}, chunks._optimise_kernel.cache_info()
    vasr.train(photo_dataset, out=tmp_path / "short", epochs=1, **options)
    assert chunks._optimise_kernel.cache_info() == calls
    for name, step_limits in (("uninterrupted", [3]), ("resumed", [1, 3])):
        for steps in step_limits:
            vasr.train(photo_dataset, out=tmp_path / name, max_steps=steps, **options)
    assert chunks._optimise_kernel.cache_info() != calls
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.slow
def test_resume_after_sigkill_is_exact(photo_dataset, warm_cache_options, tmp_path):
    options = {"reasoner": f"{__name__}:SelfKillingReasoner", **warm_cache_options}
    killed_run = tmp_path / "killed"
    command = build_command("train", photo_dataset, "--out", killed_run, *format_flags(options))
    environment = os.environ | {"KILL_AFTER_FILE": str(killed_run / "checkpoint.safetensors")}
    assert subprocess.run(command, env=environment, capture_output=True).returncode == -signal.SIGKILL
    with pytest.raises(vasr.UserError, match="has not finished"):
        vasr.eval(photo_dataset, run=killed_run)
    vasr.train(photo_dataset, out=killed_run, **options)
    vasr.train(photo_dataset, out=tmp_path / "uninterrupted", **options)
    assert_same_run(tmp_path / "uninterrupted", killed_run)


def test_run_rejects_other_backbone_but_accepts_other_precision(photo_dataset, warm_cache_options, tmp_path):
    run, cache = tmp_path / "run", warm_cache_options["cache"]
    vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, out=run, epochs=1, **warm_cache_options)
    with pytest.raises(vasr.UserError, match="differ in weights"):
        vasr.eval(photo_dataset, run=run, backbone=write_random_backbone(tmp_path / "other", seed=1))
    moved = shutil.copytree(warm_cache_options["backbone"], tmp_path / "moved")
    expected = vasr.eval(photo_dataset, run=run, cache=cache).accuracy
    assert vasr.eval(photo_dataset, run=run, backbone=moved, precision="bf16").accuracy == pytest.approx(
        expected, abs=0.05
    )


def test_conflicting_run_directory_is_not_overwritten(photo_dataset, warm_cache_options, tmp_path):
    run = tmp_path / "run"
    vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, out=run, epochs=1, **warm_cache_options)
    before = {path: path.read_bytes() for path in run.glob("[!.]*")}
    for change, message in (
        ({"seed": 1}, "another seed"),
        ({"reasoner": "concat"}, "another reasoner"),
        ({"epochs": 2}, "recipe"),
    ):
        with pytest.raises(vasr.UserError, match=message):
            vasr.train(
                photo_dataset, out=run, **{"reasoner": DROPOUT_REASONER, "epochs": 1} | change, **warm_cache_options
            )
    with FileLock(run / ".lock"), pytest.raises(vasr.UserError, match="Another process"):
        vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, out=run, epochs=1, **warm_cache_options)
    assert before == {path: path.read_bytes() for path in run.glob("[!.]*")}
    with pytest.raises(vasr.UserError, match="not a run"):
        vasr.train(photo_dataset, reasoner=DROPOUT_REASONER, out=tmp_path, **warm_cache_options)


@pytest.mark.slow
def test_resume_with_channels_last_weights_is_exact(tmp_path):
    vasr.generate("i-raven", count=10, configurations=["center"], out=tmp_path / "data")
    for name, step_limits in (("uninterrupted", [3]), ("resumed", [1, 3])):
        for steps in step_limits:
            vasr.train(tmp_path / "data", reasoner="copinet", batch_size=1, max_steps=steps, out=tmp_path / name)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_tensorboard_logs_each_epoch(photo_dataset, warm_cache_options, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    vasr.train(
        photo_dataset, reasoner=DROPOUT_REASONER, out=tmp_path / "run", log_with="tensorboard", **warm_cache_options
    )
    events = EventAccumulator(str(tmp_path / "run/logs/vasr")).Reload().Scalars("dev_loss")
    expected = {epoch["step"]: epoch["dev_loss"] for epoch in read_history(tmp_path / "run")}
    assert {event.step: event.value for event in events} == pytest.approx(expected)


@pytest.mark.slow
def test_wandb_logs_each_epoch(photo_dataset, warm_cache_options, tmp_path):
    offline_environment = os.environ | {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "HOME": str(tmp_path),
    }
    spawn_command(
        "train",
        photo_dataset,
        "--reasoner",
        DROPOUT_REASONER,
        "--out",
        tmp_path / "run",
        "--log-with",
        "wandb",
        *format_flags(warm_cache_options),
        env=offline_environment,
    )
    (log,) = (tmp_path / "run/logs").glob("wandb/offline-run-*/*.wandb")
    assert all(repr(epoch["dev_loss"]).encode() in log.read_bytes() for epoch in read_history(tmp_path / "run"))
