"""Training overlap is found by content, and a mismatch between a run and data names its values."""

import json
import re
import shutil

import pandas as pd
import pytest
from PIL import Image

import vasr
from tests.conftest import format_flags
from vasr.engine.tensor_file import load_tensors, save_tensors

TRAIN_OPTIONS = {"reasoner": "concat", "epochs": 1}
IMAGE_NAME = r"(\w+/\w+/\d+)\.jpg"
LEAKED_COUNT = 12


@pytest.fixture(scope="module")
def trained_run(photo_dataset, warm_cache_options, tmp_path_factory):
    run = tmp_path_factory.mktemp("evaluator") / "run"
    vasr.train(photo_dataset, out=run, **TRAIN_OPTIONS, **warm_cache_options)
    return run


def add_resized_training_problems(data):
    """Prepend training problems to the test table, with their images at another size."""
    leaked = pd.read_csv(data / "train.csv")[:LEAKED_COUNT]
    for stem in set(re.findall(IMAGE_NAME, leaked.to_csv())):
        Image.open(data / f"images/{stem}.jpg").resize((150, 150)).save(data / f"images/{stem}-small.jpg", quality=85)
    leaked = leaked.replace(IMAGE_NAME, r"\1-small.jpg", regex=True)
    pd.concat([leaked, pd.read_csv(data / "test.csv")]).to_csv(data / "test.csv", index=False)


@pytest.mark.parametrize("split", ["test_trainers", "dev_copy", "test"])
def test_split_name_does_not_disable_the_overlap_check(dataset_copy, warm_cache_options, trained_run, split):
    pd.read_csv(dataset_copy / "train.csv")[:50].to_csv(dataset_copy / f"{split}.csv", index=False)
    with pytest.raises(vasr.UserError, match="50 of the 50 problems"):
        vasr.eval(dataset_copy, run=trained_run, split=split, **warm_cache_options)
    shutil.copy(dataset_copy / "train.csv", dataset_copy / f"{split}.csv")
    with pytest.raises(vasr.UserError, match="--include-seen"):
        vasr.eval(dataset_copy, run=trained_run, split=split, **warm_cache_options)


def test_train_split_is_fully_scored_only_if_run_trained_on_it(dataset_copy, warm_cache_options, trained_run):
    result = vasr.eval(dataset_copy, run=trained_run, split="train", **warm_cache_options)
    assert (result.labelled, "do not show" in result.notes[0]) == (result.n, True)
    pd.concat([pd.read_csv(dataset_copy / "train.csv")[:5], pd.read_csv(dataset_copy / "test.csv")]).to_csv(
        dataset_copy / "train.csv"
    )
    assert vasr.eval(dataset_copy, run=trained_run, split="train", **warm_cache_options).seen == 5


def test_every_command_excludes_resized_copies(dataset_copy, photo_dataset, warm_cache_options, trained_run, tmp_path):
    clean = vasr.eval(photo_dataset, run=trained_run, **warm_cache_options)
    add_resized_training_problems(dataset_copy)
    result = vasr.eval(dataset_copy, run=trained_run, **warm_cache_options)
    assert (result.seen, result.accuracy) == (LEAKED_COUNT, clean.accuracy)
    assert vasr.compare(dataset_copy, runs=trained_run, epochs=1, **warm_cache_options).n == clean.n
    assert vasr.compare(dataset_copy, reasoners="concat", epochs=1, **warm_cache_options).n == clean.n
    assert (
        vasr.report(trained_run, data=dataset_copy, out=tmp_path / "report.html", **warm_cache_options).problems
        == clean.n
    )
    shutil.copy(dataset_copy / "test.csv", dataset_copy / "dev.csv")
    assert (
        f"{LEAKED_COUNT} of the 92 dev"
        in vasr.train(dataset_copy, out=tmp_path / "run", **TRAIN_OPTIONS, **warm_cache_options).notes[0]
    )


def test_resized_copies_are_excluded_without_the_training_images(
    dataset_copy, tiny_backbone, trained_run, tmp_path, monkeypatch
):
    add_resized_training_problems(dataset_copy)
    (dataset_copy / "train.csv").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert vasr.eval(dataset_copy, run=trained_run, backbone=tiny_backbone).seen == LEAKED_COUNT
    tensors, _ = load_tensors(trained_run / "trained-on.safetensors")
    assert sum(tensor.nbytes for tensor in tensors.values()) <= 136 * len(tensors["sources"])  # too few for an image


@pytest.mark.parametrize("run_format", [1, 2])
def test_earlier_formats_exclude_resized_copies_from_local_data(
    dataset_copy, photo_dataset, warm_cache_options, trained_run, tmp_path, run_format
):
    run = shutil.copytree(trained_run, tmp_path / "run")
    config = json.loads((run / "config.json").read_text()) | {"format": run_format}
    (run / "config.json").write_text(json.dumps(config | ({"data": str(photo_dataset)} if run_format == 1 else {})))
    sources = load_tensors(run / "trained-on.safetensors")[0]["sources"]
    save_tensors(run / "trained-on.safetensors", {"sources": sources}, {})
    add_resized_training_problems(dataset_copy)
    (dataset_copy / "train.csv").unlink()
    assert vasr.eval(dataset_copy, run=run, **warm_cache_options).seen == LEAKED_COUNT


def test_train_shows_its_interval_and_the_default_reasoner(run_cli, dataset_copy, warm_cache_options, tmp_path):
    pd.read_csv(dataset_copy / "train.csv")[:63].to_csv(dataset_copy / "train.csv", index=False)
    result = vasr.train(dataset_copy, out=tmp_path / "run", **TRAIN_OPTIONS, **warm_cache_options)
    assert result.dev_ci95 == vasr.eval(dataset_copy, run=tmp_path / "run", split="dev", **warm_cache_options).ci95
    default = vasr.eval(dataset_copy, split="dev", **warm_cache_options)
    assert (result.default_reasoner, result.default_dev_accuracy) == (default.reasoner, default.accuracy)
    assert "do not show that this run is better than adaptive" in result.notes[-1]
    _, out, _ = run_cli(
        "train", dataset_copy, "--out", tmp_path / "run", *format_flags(TRAIN_OPTIONS | warm_cache_options)
    )
    assert f"{100 * result.dev_ci95[0]:.1f} – {100 * result.dev_ci95[1]:.1f}" in out
    assert f"adaptive, the default, with no training: {default.accuracy:.1%}" in out


def test_mismatch_names_the_parameter_and_both_values(tmp_path):
    for size in (80, 40):
        vasr.generate("i-raven", count=10, configurations=["center"], size=size, out=tmp_path / str(size))
    options = {"reasoner": "candidates-only", "epochs": 1}
    vasr.train(tmp_path / "80", out=tmp_path / "run", **options)
    for call in (
        lambda: vasr.eval(tmp_path / "40", run=tmp_path / "run"),
        lambda: vasr.compare(tmp_path / "40", runs=tmp_path / "run"),
        lambda: vasr.report(tmp_path / "run", data=tmp_path / "40", out=tmp_path / "report.html"),
        lambda: vasr.train(tmp_path / "40", init=tmp_path / "run", out=tmp_path / "next", **options),
    ):
        with pytest.raises(vasr.UserError, match=r"panel size is 40×40, expected 80×80.*--size 80"):
            call()
    with pytest.raises(vasr.UserError, match=r"task.shape is \[40, 40\], expected \[80, 80\]"):
        vasr.train(tmp_path / "40", out=tmp_path / "run", **options)


@pytest.mark.parametrize("arguments", [("compare",), ("train", "--reasoner", "relation", "--out", "run")])
def test_duplicate_option_is_rejected(run_cli, arguments):
    status, _, err = run_cli(*arguments, "data", "--option", "rank=16", "--option", "rank=256")
    assert (status, "rank is given twice, as 16 and 256" in err) == (2, True)
