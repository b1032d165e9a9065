"""The demos, with one training step. `make demo` runs the full demo."""

import json
import sys
from functools import partial

import pandas as pd
import pytest
from PIL import Image

import vasr
from tests.conftest import format_flags
from vasr.data.photos.samples import write_labelled_crops


@pytest.mark.slow
def test_photo_demo(run_cli, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("reasoners.ops.chunks.MIN_PROBLEMS_TO_COMPILE", 1 << 60)  # for one step
    monkeypatch.setattr("vasr.commands.demo.ANALOGY_COUNT", 320)
    monkeypatch.setattr("vasr.commands.demo.write_labelled_crops", partial(write_labelled_crops, crop_count=4))
    status, out, _ = run_cli(
        "demo", "--json", *format_flags({"backbone": tiny_backbone, "max_steps": 1, "out": tmp_path / "demo"})
    )
    assert status == 0
    assert {"relation", "direction", "pong", "concat", "farthest-a"} <= {
        row["reasoner"] for row in json.loads(out)["results"]
    }
    assert [line.partition(" : ")[0] for line in json.loads(out)["solved"]] == ["cat-plain.jpg", "coffee-outline.jpg"]
    assert Image.open(tmp_path / "demo/solved.png").format == "PNG"
    assert run_cli("report", tmp_path / "demo/runs", "--out", tmp_path / "report.html")[0] == 0
    assert vasr.audit(tmp_path / "demo/data", backbone=tiny_backbone).findings == []
    tables = [tmp_path / f"demo/data/{split}.csv" for split in ("train", "dev", "test")]
    subjects = [{name.split("/")[0] for name in pd.read_csv(path).A_img} for path in tables]
    assert sum(map(len, subjects)) == len(set().union(*subjects)) == 14


def test_raven_demo(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("vasr.commands.demo.MATRIX_COUNT", 10)
    status, out, _ = run_cli("demo", "raven", "--max-steps", 1, "--out", tmp_path)
    assert status == 0
    assert "solved.png" in out
    assert Image.open(tmp_path / "solved.png").format == "PNG"


def test_missing_scikit_image_gives_the_remedy(run_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    status, _, err = run_cli("demo", "--out", tmp_path / "demo")
    assert (status, (tmp_path / "demo").exists()) == (2, False)
    assert "pip install --pre scikit-image" in err
    assert "Python 3.14" in err
