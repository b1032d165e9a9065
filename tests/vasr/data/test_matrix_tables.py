"""Tables of matrices as data sets, and colour images as a reasoner's input."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import vasr
from tests.vasr.data.drawn_matrices import draw_matrix, write_table
from vasr.core.config import DataConfig
from vasr.data import open_dataset


@pytest.fixture(scope="module")
def matrices(tmp_path_factory):
    """Its splits have different matrices, which are made of the same panels."""
    directory = tmp_path_factory.mktemp("matrices")
    for split, seeds in {"train": range(4), "dev": (4, 5), "test": (6, 7, 8)}.items():
        write_table(directory / f"{split}.csv", seeds)
    return directory


def load_first_batch(data, split, **options):
    problems = open_dataset(data, DataConfig(**options)).load_problems(split, ("images",))
    return problems.get_batch(torch.tensor([0]), torch.device("cpu"))


@pytest.mark.parametrize("size", [2, 3])
def test_eval_defaults_to_objects_and_writes_predictions(tmp_path, size):
    table = write_table(tmp_path / "puzzles.csv", range(2), size)
    result = vasr.eval(table, predictions=tmp_path / "predictions.csv")
    assert (result.reasoner, result.n, result.accuracy) == ("objects", 2, 1)
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predictions.prediction) == list(pd.read_csv(table).answer)
    assert list(predictions.kind) == ["even", "odd"]


def test_train_compare_and_report(matrices, tmp_path):
    run = vasr.train(matrices, reasoner="candidates-only", max_steps=2, out=tmp_path / "run").run
    assert vasr.eval(matrices, run=run).n == 3  # shared panels are no overlap
    with pytest.raises(vasr.UserError, match=r"4 of the 4 problems .* were trained on"):
        vasr.eval(shutil.copy(matrices / "train.csv", tmp_path / "other.csv"), run=run, images=matrices / "images")
    rows = vasr.compare(matrices, reasoners=["objects"], max_steps=2, out=tmp_path / "runs").results
    accuracies = {row.reasoner: row.accuracy for row in rows}
    assert accuracies.keys() == {"objects", "candidates-only"}
    assert accuracies["objects"] == 1
    report = vasr.report(tmp_path / "runs", out=tmp_path / "report.html")
    assert (len(report.runs), report.shown) == (2, 3)
    assert "3-6-0.png" in (tmp_path / "report.html").read_text()


def test_run_trained_on_a_panel_store_reads_image_files(matrices, tmp_path):
    vasr.generate("i-raven", count=5, configurations=["center"], size=40, out=tmp_path / "store")
    run = vasr.train(tmp_path / "store", reasoner="candidates-only", max_steps=1, out=tmp_path / "run").run
    assert vasr.eval(matrices, run=run).n == 3
    context, candidates, _ = draw_matrix()
    ranking = vasr.solve(matrix=context, candidates=candidates, run=run).ranking
    assert sum(answer.probability for answer in ranking) == pytest.approx(1)


def test_audit_and_unsupported_training(matrices, tmp_path):
    assert not [finding for finding in vasr.audit(matrices).findings if finding.kind != "shortcut"]
    with pytest.raises(vasr.UserError, match="trains on the rules of Raven matrices"):
        vasr.train(matrices, reasoner="pixel-induction", option={"supervision": "answers"}, out=tmp_path / "run")


def test_vectors_need_a_backbone(matrices, tiny_backbone):
    with pytest.raises(vasr.UserError, match=r"reads vectors\. Give a --backbone"):
        vasr.eval(matrices, reasoner="arithmetic")
    assert vasr.eval(matrices, reasoner="arithmetic", backbone=tiny_backbone).n == 3


def test_dataframe_of_images_in_memory():
    context, candidates, answer = draw_matrix()
    frame = pd.DataFrame({"context": [context], "candidates": [candidates], "answer": [candidates[answer]]})
    assert vasr.eval(frame).accuracy == 1


def test_images_keep_colour_and_aspect_ratio(tmp_path):
    image = Image.new("RGBA", (200, 100), (0, 0, 255, 0))
    image.paste((255, 0, 0, 255), (50, 25, 100, 75))
    image.save(tmp_path / "a.png")
    row = dict.fromkeys(("A_img", "B_img", "C_img", "D_img"), "a.png") | {"candidates": '["a.png", "a.png"]'}
    pd.DataFrame([row]).to_csv(tmp_path / "test.csv", index=False)
    cell = load_first_batch(tmp_path, "test").context[0, 0].numpy()
    y, x = np.nonzero(cell[..., 1] < 128)
    assert (cell.shape, y.min(), y.max(), x.min(), x.max()) == ((256, 256, 3), 96, 159, 64, 127)
    assert (cell[128, 96].tolist(), cell[0, 0].tolist(), cell[128, 200].tolist()) == ([255, 0, 0], [255] * 3, [255] * 3)


def test_npz_panels_are_read_at_their_published_size(tmp_path):
    vasr.generate("i-raven", count=10, configurations=["center"], format="raven", out=tmp_path / "files")
    path = min(tmp_path.glob("files/*/*_test.npz"))
    cell = Image.fromarray(load_first_batch(tmp_path / "files", "test").context[0, 0].numpy()).convert("L")
    expected = Image.fromarray(np.load(path)["image"][0]).resize(cell.size, Image.Resampling.BICUBIC)
    assert np.abs(np.asarray(cell, int) - expected).max() < 32


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("context", json.dumps(["3-6-0.png"] * 5), "row 2: context lists 5 images, expected 3 .* or 8"),
        ("context", "3-6-0.png", "row 2: context is not a list of names"),
        ("context", json.dumps(["absent.png"] * 8), "row 2 needs absent.png, but it is not in"),
        ("context", json.dumps(["damaged.png"] * 8), "row 2 needs damaged.png, but it is not an image"),
        ("candidates", '["3-6-0.png"]', "row 2: candidates needs at least two"),
        ("answer", "2", "row 2: the answer '2' is not among the candidates"),
    ],
)
def test_invalid_rows_are_named(matrices, tmp_path, column, value, message):
    (matrices / "images/damaged.png").write_text("text")
    pd.read_csv(matrices / "test.csv")[:1].assign(**{column: value}).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(vasr.UserError, match=message):
        vasr.eval(tmp_path, images=matrices / "images")
