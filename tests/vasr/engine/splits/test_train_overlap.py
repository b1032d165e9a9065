"""Metrics exclude the problems whose images were trained on."""

import json
import shutil

import pandas as pd
import pytest

import vasr
from vasr.engine.runs.run import Run

TRAIN_OPTIONS = {"reasoner": "concat", "epochs": 1}


def list_images(table):
    return {*table.A_img, *table.B_img, *table.C_img, *(name for cell in table.candidates for name in json.loads(cell))}


@pytest.mark.parametrize("run_format", [1, 2])
def test_rebuilt_dataset_is_rejected_as_test_for_old_run(photo_dataset, warm_cache_options, tmp_path, run_format):
    data, run = tmp_path / "data", tmp_path / "run"
    vasr.build(photo_dataset / "images/labels.csv", out=data, count=300, cache=warm_cache_options["cache"])
    vasr.train(data, out=run, **TRAIN_OPTIONS, **warm_cache_options)
    if run_format == 1:
        config = json.loads((run / "config.json").read_text())
        (run / "config.json").write_text(json.dumps(config | {"format": 1, "data": str(data)}))
    assert vasr.eval(data, run=run, **warm_cache_options).notes == []
    vasr.build(photo_dataset / "images/labels.csv", out=data, count=300, seed=2, cache=warm_cache_options["cache"])
    with pytest.raises(vasr.UserError, match="--include-seen"):
        vasr.eval(data, run=run, **warm_cache_options)
    with pytest.raises(vasr.UserError, match="--include-seen"):
        vasr.report(run, out=tmp_path / "report.html", **warm_cache_options)
    assert vasr.eval(data, run=run, include_seen=True, **warm_cache_options).labelled == 40


def test_overlapping_problems_are_excluded_under_any_name(dataset_copy, warm_cache_options, tmp_path):
    vasr.train(dataset_copy, out=tmp_path / "first", **TRAIN_OPTIONS, **warm_cache_options)
    clean = vasr.eval(dataset_copy, run=tmp_path / "first", **warm_cache_options)
    leaked = pd.read_csv(dataset_copy / "train.csv")[:30]
    shutil.copytree(dataset_copy / "images", tmp_path / "again")
    (tmp_path / "again").rename(dataset_copy / "images/again")
    leaked = leaked.replace(r"(\w+/\w+/\d+\.jpg)", r"again/\1", regex=True)
    pd.concat([leaked, pd.read_csv(dataset_copy / "test.csv")]).to_csv(dataset_copy / "test.csv", index=False)
    result = vasr.eval(dataset_copy, run=tmp_path / "first", **warm_cache_options)
    assert (result.n, result.seen, result.accuracy, result.ci95) == (110, 30, clean.accuracy, clean.ci95)
    assert "30 of the 110 problems" in result.notes[0]
    compared = vasr.compare(dataset_copy, reasoners="concat", epochs=1, **warm_cache_options)
    assert (compared.n, compared.results[0].accuracy, compared.notes) == (80, clean.accuracy, result.notes)

    # A run that starts from another's weights inherits that run's training images.
    vasr.train(dataset_copy / "dev.csv", out=tmp_path / "training-free", reasoner="arithmetic", **warm_cache_options)
    assert len(Run.load(tmp_path / "training-free").load_training_content().sources) == 0
    (dataset_copy / "dev.csv").replace(dataset_copy / "train.csv")
    shutil.copy(dataset_copy / "test.csv", dataset_copy / "dev.csv")
    assert (
        "inflated"
        in vasr.train(
            dataset_copy, init=tmp_path / "first", out=tmp_path / "second", **TRAIN_OPTIONS, **warm_cache_options
        ).notes[0]
    )
    assert vasr.eval(dataset_copy, run=tmp_path / "second", **warm_cache_options).seen == 30


def test_held_out_dev_split_shares_no_image_with_train(dataset_copy, warm_cache_options, tmp_path):
    (dataset_copy / "dev.csv").unlink()
    with pytest.raises(vasr.UserError, match=r"none can be held out.*reuse their"):
        vasr.train(dataset_copy, out=tmp_path / "run", **TRAIN_OPTIONS, **warm_cache_options)
    pd.read_csv(dataset_copy / "train.csv")[:60].to_csv(dataset_copy / "train.csv", index=False)
    result = vasr.train(dataset_copy, out=tmp_path / "run", **TRAIN_OPTIONS, **warm_cache_options)
    table = pd.read_csv(dataset_copy / "train.csv").set_index(pd.RangeIndex(2, 62))
    dev = table.loc[pd.read_csv(tmp_path / "run/predictions.csv").id]
    disjoint_count = sum(not list_images(table.loc[[row]]) & list_images(dev) for row in table.index)
    assert json.loads((tmp_path / "run/config.json").read_text())["problems"] == {
        "train": disjoint_count,
        "dev": len(dev),
    }
    assert (len(dev) >= 6, disjoint_count >= 30, "inflated" in " ".join(result.notes)) == (True, True, False)


def test_format_1_run_resumes_with_random_dev_split_and_note(dataset_copy, warm_cache_options, tmp_path):
    (dataset_copy / "dev.csv").unlink()
    vasr.train(dataset_copy, reasoner="arithmetic", out=tmp_path / "run", **warm_cache_options)
    config = json.loads((tmp_path / "run/config.json").read_text())
    del config["holdout"], config["id"]
    recipe = config["recipe"] | {"epochs": 1}
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.json").write_text(
        json.dumps(config | {"format": 1, "reasoner": "concat", "recipe": recipe})
    )
    assert (
        "48 of the 48 dev problems"
        in vasr.train(dataset_copy, out=tmp_path / "run", **TRAIN_OPTIONS, **warm_cache_options).notes[0]
    )
    assert "inflated" in (tmp_path / "run/README.md").read_text()


def test_dataset_without_train_split_compares_training_free_reasoners(dataset_copy, warm_cache_options):
    for split in ("train", "dev"):
        (dataset_copy / f"{split}.csv").unlink()
    results = {result.reasoner: result.accuracy for result in vasr.compare(dataset_copy, **warm_cache_options).results}
    assert list(results) == [
        "adaptive",
        "direction",
        "correspondence",
        "arithmetic",
        "objects",
        "nearest-b",
        "nearest-c",
        "farthest-a",
    ]
    assert results["direction"] == vasr.eval(dataset_copy, reasoner="direction", **warm_cache_options).accuracy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "--reasoner", "copinet", "--out", "run"), "it reads pixels"),
        (("train", "--reasoner", "relation", "--option", "rnak=2", "--out", "run"), "no option 'rnak'"),
        (("train", "--reasoner", "relation", "--out", "copy"), "not a run"),
        (("eval", "--reasoner", "relation"), "needs training"),
        (("compare", "--reasoners", "relation", "induction"), "it reads symbols"),
    ],
)
def test_invalid_reasoner_is_rejected_before_embedding(
    run_cli, dataset_copy, tiny_backbone, monkeypatch, arguments, message
):
    monkeypatch.chdir(dataset_copy.parent)
    status, _, err = run_cli(arguments[0], dataset_copy, *arguments[1:], "--backbone", tiny_backbone)
    assert (status, message in err, vasr.cache().spaces) == (2, True, [])
