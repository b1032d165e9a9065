"""What users stored opens in every later release. `stored/N` is what one release wrote: never edit it.

A directory needs only the formats that its release changed, as the tests lay it over the earlier ones.
"""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import reasoners
import vasr
from embeddings.cache import vectors as cache
from embeddings.runtime.hashing import compute_fingerprint
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.data.panels import store
from vasr.engine.runs import config

STORED = Path(__file__).parent / "stored"
TASKS = {
    "vectors": vasr.Task(2, 2, 4, "vectors", (64,)),
    "pixels": vasr.Task(3, 3, 8, "pixels", (80, 80), 40),
    "symbols": vasr.Task(3, 3, 8, "symbols", (9, 8), 40),
}


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def expected(request, tmp_path, monkeypatch):
    releases = [STORED / str(number) for number in range(1, int(request.param) + 1)]
    newest = {path.name: path for release in releases for path in release.iterdir()}
    (tmp_path / "stored").mkdir()
    monkeypatch.chdir(tmp_path / "stored")
    for name, path in newest.items():
        (shutil.copytree if path.is_dir() else shutil.copy)(path, name)
    monkeypatch.setenv("VASR_CACHE", "cache")
    return json.loads(Path("expected.json").read_text())


def assert_predictions_unchanged(data, run_directory):
    vasr.eval(data, run=run_directory, split="dev", predictions="now.csv", device="cpu")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv(f"{run_directory}/predictions.csv"), atol=2e-4)


def read_format(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())["format"]
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize(
    ("pattern", "current_format"),
    [
        ("cache/vectors.sqlite", cache.FORMAT),
        ("store/panels.sqlite", store.FORMAT),
        ("photo-run/config.json", config.FORMAT),
        ("symbol-run/config.json", config.FORMAT),
    ],
)
def test_every_version_of_each_format_has_a_fixture(pattern, current_format):
    assert set(map(read_format, STORED.glob(f"*/{pattern}"))) == set(range(1, current_format + 1))


def test_cache_serves_stored_vectors(expected):
    result = vasr.embed("photos", backbone="timm:resnet18.a1_in1k", export="vectors.npz")
    assert (result.cached, result.embedded) == (10, 0)
    assert np.load("vectors.npz")["vectors"].sum(1) == pytest.approx(expected["vector_sums"], abs=1e-3)


def test_run_and_cache_work_without_images(expected):
    shutil.rmtree("photos/images")
    assert_predictions_unchanged("photos", "photo-run")


def test_store_returns_stored_problems(expected):
    problems = open_dataset("store", DataConfig()).load_problems("train")
    pixels = problems.get_batch(torch.arange(len(problems)), torch.device("cpu")).context
    assert hashlib.sha256(pixels.numpy().tobytes()).hexdigest() == expected["pixels"]
    assert problems.answer.tolist() == expected["answers"]


def test_unfinished_run_scores_and_resumes(expected):
    assert_predictions_unchanged("store", "symbol-run")
    stored_history = json.loads(Path("symbol-run/metrics.json").read_text())["history"]
    assert vasr.train("store", reasoner="induction", epochs=4, out="symbol-run").steps == 4
    assert json.loads(Path("symbol-run/metrics.json").read_text())["history"][:2] == stored_history


def test_weight_names_and_shapes_are_unchanged(expected):
    for key, stored in expected["weights"].items():
        name, cell = key.replace("tokens", "symbols").split()
        weights = reasoners.build_reasoner(name, TASKS[cell]).state_dict()
        assert compute_fingerprint({name: list(value.shape) for name, value in weights.items()}) == stored, key
