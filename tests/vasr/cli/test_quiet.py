"""A successful command with --quiet writes nothing to stderr, and flushes its files on exit."""

import io
import json
import os
import signal
import subprocess
import sys
import time

import httpx
import pytest

from scripts.synthetic import write_noise_images, write_random_backbone
from tests.conftest import TORCHRUN, build_command, format_flags
from tests.mock_hub import serve_hub
from vasr.cli import main

LOGGING_REASONER = """
import atexit, warnings
from pathlib import Path
from reasoners.vector.concat import Concat

warnings.warn("a library's warning")
LOG = open("reasoner.log", "w")
LOG.write("never flushed")
atexit.register(Path("atexit.txt").write_text, "called")

class Logging(Concat):
    pass
"""


def run_quietly(*arguments, launcher=(), **options):
    """Return the command's JSON result, having checked that stderr is empty."""
    command = build_command(*arguments, "--quiet", "--json", launcher=launcher)
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


@pytest.fixture
def hub_environment(tmp_path):
    """The environment of a client of a mock Hub that has the backbone `lab/model`."""
    write_random_backbone(tmp_path / "hub/model")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    with serve_hub(tmp_path / "hub") as hub:
        yield environment | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}


@pytest.mark.slow
def test_worker_processes_are_quiet(tmp_path):
    result = run_quietly("generate", "i-raven", "--count=200", "--out", tmp_path / "store")
    assert result["problems"] == 7 * 200


@pytest.mark.slow
def test_tracker_is_quiet_and_exit_flushes_files(photo_dataset, warm_cache_options, tmp_path):
    (tmp_path / "custom.py").write_text(LOGGING_REASONER)
    environment = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    options = (
        "--reasoner=custom:Logging",
        "--epochs=1",
        "--out=run",
        "--log-with=wandb",
        *format_flags(warm_cache_options),
    )
    run_quietly("train", photo_dataset, *options, cwd=tmp_path, env=environment)
    (log,) = (tmp_path / "run/logs").glob("wandb/offline-run-*/*.wandb")
    assert b"dev_loss" in log.read_bytes()
    assert (tmp_path / "reasoner.log").read_text() == "never flushed"
    assert (tmp_path / "atexit.txt").read_text() == "called"


@pytest.mark.slow
def test_torchrun_is_quiet(photo_dataset, warm_cache_options, tmp_path):
    options = (
        "--reasoner=concat",
        "--epochs=1",
        "--out",
        tmp_path / "run",
        "--log-with=tensorboard",
        *format_flags(warm_cache_options),
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # without it, torchrun itself prints a notice
    assert run_quietly("train", photo_dataset, *options, launcher=TORCHRUN, env=environment)["steps"]


@pytest.mark.slow
def test_download_embedding_serving_and_sigint_are_quiet(hub_environment, tmp_path):
    images = write_noise_images(tmp_path / "images", 6)
    command = build_command("serve", images, "--backbone=timm:hf-hub:lab/model", "--port=0", "--quiet", "--json")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": hub_environment}
    # A background job inherits an ignored SIGINT, so restore the default.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as process:
        try:
            server = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
            with httpx.Client(follow_redirects=True, timeout=60) as client:
                url = httpx.URL(server["url"]).join("/api/status")
                headers = {"Authorization": f"Bearer {server['token']}"}
                while not client.get(url, headers=headers).raise_for_status().json()["ready"]:
                    time.sleep(0.1)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize(("options", "has_output"), [([], True), (["--quiet"], False)])
def test_quiet_hides_bars_and_warnings_on_terminal(tiny_backbone, tmp_path, monkeypatch, options, has_output):
    images = write_noise_images(tmp_path / "images", 6)
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("embeddings.runtime.progress.DELAY_SECONDS", 0)
    terms = [str(path) for path in sorted(images.rglob("*.jpg"))[:3]]
    (images / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    assert main(["solve", *terms, f"--gallery={images}", f"--backbone={tiny_backbone}", *options]) == 0
    output = terminal.getvalue()
    assert ("Embedding" in output, "broken.jpg" in output, bool(output)) == (has_output,) * 3
