import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vasr
from tests.conftest import format_flags


@pytest.fixture(autouse=True)
def short_probe_training(monkeypatch):
    monkeypatch.setattr("vasr.commands.audit.MAX_PROBE_PROBLEMS", 15_000)


@pytest.fixture
def clean_dataset(tmp_path):
    """Analogies over two labels that tint images which have nothing else in common."""
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "data/images").mkdir(parents=True)
    for i in range(480):
        red, blue = rng.integers(4, size=2)
        pixels = rng.integers(120, size=(8, 8, 3)) + np.array([40 * red, 60, 40 * blue])
        Image.fromarray(pixels.astype(np.uint8)).resize((96, 96)).save(tmp_path / f"data/images/{i}.jpg", quality=90)
        rows.append((f"{i}.jpg", red, blue))
    pd.DataFrame(rows, columns=["path", "red", "blue"]).to_csv(tmp_path / "data/labels.csv", index=False)
    vasr.build(tmp_path / "data/labels.csv", out=tmp_path / "data", count=3000)
    return tmp_path / "data"


@pytest.mark.slow
def test_clean_data_has_no_findings(run_cli, clean_dataset, tiny_backbone):
    status, out, _ = run_cli("audit", clean_dataset, *format_flags({"backbone": tiny_backbone}))
    assert status == 0
    assert out.startswith("No leak")
    assert all(name in out for name in ("candidates-only", "farthest-a", "A only", "B and C only"))


@pytest.mark.slow
def test_injected_defects_are_found(clean_dataset, tiny_backbone, monkeypatch):
    images, frames = (
        clean_dataset / "images",
        {split: pd.read_csv(clean_dataset / f"{split}.csv") for split in ("train", "dev", "test")},
    )
    train, dev, test = frames.values()
    shutil.copy(images / train.A_img[0], images / "leak.jpg")
    Image.open(images / train.B_img[1]).resize((70, 70)).save(images / "resized.jpg", quality=60)
    test.loc[0, "A_img"], dev.loc[0, "A_img"] = "leak.jpg", "resized.jpg"
    for split, frame in frames.items():  # every answer comes first, and is darkened
        for name in set(frame.D_img):
            Image.open(images / name).point(lambda value: value // 4).save(images / f"dark{name}")
        lists = [
            [f"dark{answer}", *(name for name in json.loads(candidates) if name != answer)]
            for candidates, answer in zip(frame.candidates, frame.D_img, strict=True)
        ]
        frame = frame.assign(candidates=list(map(json.dumps, lists)), D_img="dark" + frame.D_img)
        pd.concat([frame, frame[:1] if split == "train" else None]).to_csv(clean_dataset / f"{split}.csv", index=False)

    findings = {
        (finding.kind, finding.examples[0]) for finding in vasr.audit(clean_dataset, backbone=tiny_backbone).findings
    }
    expected = {
        ("leak", f"leak.jpg = {train.A_img[0]}"),
        ("near-duplicate", f"resized.jpg ≈ {train.B_img[1]}"),
        ("repeat", "train 2402 = train 2"),
        ("position", "position 0: 100%"),
        ("shortcut", "candidates-only"),
    }

    assert findings >= expected

    # Approximate neighbour search finds the same copies. The shortcut probes do not use it.
    monkeypatch.setattr("embeddings.images.neighbours.MAX_EXACT_SEARCH_SIZE", 10)
    monkeypatch.setattr("vasr.commands.audit.SHORTCUTS", {})
    approximate = vasr.audit(clean_dataset, backbone=tiny_backbone).findings
    assert {(finding.kind, finding.examples[0]) for finding in approximate} >= expected - {
        ("shortcut", "candidates-only")
    }
