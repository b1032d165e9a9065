"""Several processes under torchrun, on one node and as two nodes over loopback.

Starting a job takes longer than its work, so each job runs several commands.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import vasr
from reasoners.ops.torch_norm import BatchNorm2d
from tests.conftest import TORCHRUN, build_command, format_flags
from tests.vasr.engine.training.test_training import DROPOUT_REASONER, read_history

# Runs each command line in argv[1], and writes each one's (exit status, stdout, stderr) to a file for its rank.
WORKER_PROGRAM = """
import contextlib, io, json, os, pathlib, sys
import vasr
from vasr.cli import main
from vasr.papers import catalogue, estimate

# Make `reproduce` small: two columns, and a short timing sample.
for name in list(catalogue.EXTENDED)[2:]:
    del catalogue.EXTENDED[name]
estimate.SAMPLE_MATRICES, estimate.CPU_PIXEL_BATCH, estimate.CPU_TIMED = 10, 2, (4, 1)

vasr.configure(distributed=True)
outputs = {}
for name, arguments in json.loads(sys.argv[1]).items():
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        outputs[name] = main([*arguments, "--json", "--device", "cpu"]), stdout.getvalue(), stderr.getvalue()
pathlib.Path(sys.argv[2], f"rank-{os.environ['RANK']}.json").write_text(json.dumps(outputs))
"""


def run_job(launchers, commands, output_directory):
    """Run `commands` on two ranks, and return for each name both ranks' (exit status, stdout, stderr).

    Args:
        launchers: torchrun's arguments for each node, by the node's working directory.
        commands: command lines by name.
    """
    commands_json = json.dumps({name: list(map(str, arguments)) for name, arguments in commands.items()})
    worker = ["--no-python", sys.executable, "-c", WORKER_PROGRAM, commands_json, output_directory]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(vasr.__file__).parents[1])}
    nodes = [
        subprocess.Popen([sys.executable, *launcher, *worker], cwd=directory, env=environment)
        for directory, launcher in launchers.items()
    ]
    assert [node.wait(timeout=300) for node in nodes] == [0] * len(nodes)
    ranks = [json.loads((output_directory / f"rank-{rank}.json").read_text()) for rank in range(2)]
    return {name: [rank[name] for rank in ranks] for name in commands}


def parse_result(outputs):
    """Return a command's JSON, having checked that it succeeded and that only rank 0 printed it."""
    (status, stdout, stderr), (other_status, other_stdout, other_stderr) = outputs
    assert (status, other_status, other_stdout) == (0, 0, ""), stderr + other_stderr
    return json.loads(stdout)


@pytest.fixture(scope="module")
def eval_arguments(photo_dataset, warm_cache_options, tmp_path_factory):
    """The command that evaluates a run on 479 problems, which are two unequal batches."""
    directory = tmp_path_factory.mktemp("unequal_batches")
    (directory / "train.csv").write_text("".join((photo_dataset / "train.csv").read_text().splitlines(True)[:480]))
    vasr.train(photo_dataset, reasoner="pong", out=directory / "run", max_steps=2, batch_size=16, **warm_cache_options)
    options = {"run": directory / "run", "images": photo_dataset / "images", "cache": warm_cache_options["cache"]}
    return "eval", directory / "train.csv", "--include-seen", *format_flags(options)


class NormThenTanh(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).tanh()


class BatchNormReasoner(vasr.Reasoner):
    """A custom reasoner with each kind of torch's batch norm."""

    def __init__(self, task):
        super().__init__(task)
        self.network = nn.Sequential(
            nn.BatchNorm1d(task.width, momentum=None),
            nn.Linear(task.width, 24, bias=False),
            nn.Unflatten(1, (4, 3, 2)),
            NormThenTanh(4),
            BatchNorm2d(4),
            nn.Tanh(),
            nn.Flatten(2),
            nn.BatchNorm1d(4, affine=False, track_running_stats=False),
            nn.Flatten(),
            nn.Linear(24, 1, bias=False),
        )

    def forward(self, context, candidates):
        return self.network((candidates * context[:, -1:]).flatten(0, 1)).view(candidates.shape[:2])


@pytest.mark.slow
def test_two_processes_give_the_results_of_one(run_cli, photo_dataset, warm_cache_options, eval_arguments, tmp_path):
    train_options = {
        "pong": {"reasoner": "pong", "max_steps": 2, "batch_size": 16, **warm_cache_options},
        "norms": {"reasoner": f"{__name__}:BatchNormReasoner", "max_steps": 6, "batch_size": 4, **warm_cache_options},
    }
    single, parallel, data = (tmp_path / name for name in ("single", "parallel", "data"))
    commands = {"eval": (*eval_arguments, "--predictions", tmp_path / "parallel.csv")}
    for name, options in train_options.items():
        vasr.train(photo_dataset, out=single / name, device="cpu", **options)
        commands[name] = "train", photo_dataset, "--out", parallel / name, *format_flags(options)
    for kind in ("a-color-size", "a-color-type"):
        vasr.generate(kind, count=10, configurations=["center"], out=data / kind)
    flags = format_flags({"data": data, "out": tmp_path / "tables", "budget": 0.001, "seeds": 1})
    commands["reproduce"] = "reproduce", "a-i-raven", *flags, "--reasoners", "copinet", "pong"  # two precisions
    results = {
        name: parse_result(outputs) for name, outputs in run_job({tmp_path: TORCHRUN}, commands, tmp_path).items()
    }

    _, stdout, _ = run_cli(*eval_arguments, "--json", "--device", "cpu", "--predictions", tmp_path / "single.csv")
    assert (results["eval"], results["eval"]["n"]) == (json.loads(stdout), 479)
    assert (tmp_path / "parallel.csv").read_text() == (tmp_path / "single.csv").read_text()
    assert read_history(parallel / "pong")[0] == pytest.approx(read_history(single / "pong")[0], rel=1e-3)
    # These are equal only if every batch norm computes its statistics over both processes.
    actual, expected = (load_file(directory / "norms/weights.safetensors") for directory in (parallel, single))
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)
    assert [row["row"] for row in results["reproduce"]["rows"] if row["values"]] == ["CoPINet"] * 2 + ["PoNG"] * 2


@pytest.mark.slow
def test_two_nodes_cooperate_and_reject_unshared_files(
    run_cli, photo_dataset, tiny_backbone, warm_cache_options, eval_arguments, tmp_path
):
    options = {"reasoner": DROPOUT_REASONER, **warm_cache_options}
    vasr.train(photo_dataset, max_steps=3, out=tmp_path / "resumed", **options)
    directories = [shutil.copytree(photo_dataset, tmp_path / name) for name in ("a", "b")]
    (directories[1] / "train.csv").write_text("".join((photo_dataset / "train.csv").read_text().splitlines(True)[:-1]))
    commands = {
        "embed": ("embed", photo_dataset, "--backbone", tiny_backbone),
        "eval": eval_arguments,
        "resume": ("train", photo_dataset, "--out", tmp_path / "resumed", *format_flags(options)),
        # A relative path is a different file on each node.
        "data set": ("train", ".", "--out", tmp_path / "unused", *format_flags(options)),
        "directory at run": ("train", photo_dataset, "--out", "run", *format_flags(options)),
    }
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = ("-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}")
    launchers = {directory: (*launcher, f"--node-rank={rank}") for rank, directory in enumerate(directories)}
    outputs = run_job(launchers, commands, tmp_path)

    assert parse_result(outputs["embed"])["cached"] == 0
    assert parse_result(outputs["eval"]) == json.loads(run_cli(*eval_arguments, "--json", "--device", "cpu")[1])
    for name in ("data set", "directory at run"):
        assert all(status and not stdout for status, stdout, _ in outputs[name])
        assert any(f"the same {name}" in stderr for _, _, stderr in outputs[name])
    # Dropout masks differ between one process and two, so the loss is compared within the spread of five seeds.
    losses = []
    for seed in range(5):
        vasr.train(photo_dataset, seed=seed, out=tmp_path / str(seed), **options)
        losses.append(read_history(tmp_path / str(seed))[-1]["train_loss"])
    assert parse_result(outputs["resume"])["steps"] == 40
    assert read_history(tmp_path / "resumed")[-1]["train_loss"] == pytest.approx(
        losses[0], abs=max(losses) - min(losses)
    )


class FailsOnRankOne(vasr.Reasoner):
    """It also makes leaving the process group wait for the others, as NCCL does."""

    def __init__(self, task):
        super().__init__(task)
        torch.distributed.destroy_process_group = lambda *_: time.sleep(600)
        if os.environ["RANK"] == "1":
            raise RuntimeError("rank 1 failed")
        torch.distributed.barrier()


@pytest.mark.parametrize("interface", ["shell", "python"])
@pytest.mark.slow
def test_error_on_one_rank_ends_the_job(photo_dataset, warm_cache_options, interface):
    options = {"reasoner": f"{__name__}:FailsOnRankOne", "device": "cpu"} | {
        key: str(value) for key, value in warm_cache_options.items()
    }
    command = build_command("eval", photo_dataset, *format_flags(options), launcher=TORCHRUN)
    if interface == "python":
        program = f"import vasr; vasr.configure(distributed=True); vasr.eval({str(photo_dataset)!r}, **{options})"
        command = [sys.executable, *TORCHRUN, "--no-python", sys.executable, "-c", program]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.returncode, "rank 1 failed" in process.stderr) == (1, True)
