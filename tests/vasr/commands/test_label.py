"""The table that `label` writes. The backbone's weights are random, so the labels are arbitrary."""

import os
import shutil
import zipfile

import pandas as pd
import pytest

import vasr
from tests.conftest import format_flags

FACETS = {"subject": ["cat", "coffee", "rocket"], "look": ["plain", "outline", "=blurred"]}


@pytest.fixture(scope="module")
def options(tiny_clip_backbone, tmp_path_factory):
    return {"backbone": tiny_clip_backbone, "cache": tmp_path_factory.mktemp("cache")}


def test_build_reads_only_the_label_columns(run_cli, photo_dataset, options, tmp_path):
    facet_flags = [
        "--facet",
        "subject=cat,coffee",
        "--facet",
        "look=plain, outline,=blurred",
        "--facet",
        "subject=rocket",
    ]
    out = tmp_path / "tables/labels.csv"
    status, printed, _ = run_cli(
        "label", photo_dataset / "images", *facet_flags, "--min-confidence", 0, "--out", out, *format_flags(options)
    )
    table = pd.read_csv(out)
    assert status == 0
    assert "480 images are model-labelled" in printed
    assert list(table) == ["path", "subject", "subject_confidence", "look", "look_confidence", "labelled_by"]
    assert all((out.parent / path).is_file() for path in table.path)
    assert set(table.look) <= {"plain", "outline", "'=blurred"}
    assert table.labelled_by[0] == f"model: {options['backbone'].name}"

    table[["subject", "look"]] = table.path.str.extract(r"(\w+)/(\w+)/\d.jpg")  # corrected in a spreadsheet
    table.to_csv(out, index=False, sep=";", decimal=",")
    built = vasr.build(out, out=tmp_path / "analogies", count=150)
    assert sorted(built.attributes) == ["look", "subject"]
    assert "a model's" in built.notes[-1]
    assert "model-labelled" in vasr.eval(built.out, reasoner="arithmetic", **options).notes[0]


def test_low_confidence_label_is_blank(photo_dataset, options):
    result = vasr.label(photo_dataset / "images", facets=FACETS, min_confidence=0.6, **options)
    table = result.to_frame()
    assert ((table.look == "") == (table.look_confidence < 0.6)).all()
    assert 0 < result.unsure["look"] == (table.look == "").sum() < len(table)
    assert result.counts["subject"]["cat"] == (table.subject == "cat").sum()


def test_edited_table_is_not_overwritten(photo_dataset, options, tmp_path):
    out = tmp_path / "labels.csv"
    vasr.label(photo_dataset / "images", facets=FACETS, out=out, **options)
    vasr.label(photo_dataset / "images", facets={"look": ["dark", "light"]}, out=out, **options)
    out.write_text(corrected := out.read_text().replace("model: ", "model, then me: ", 1))
    with pytest.raises(vasr.UserError, match="was edited"):
        vasr.label(photo_dataset / "images", facets=FACETS, out=out, **options)
    assert out.read_text() == corrected


def test_duplicates_corrupt_files_and_archives(photo_dataset, options, tmp_path, monkeypatch):
    directory = shutil.copytree(photo_dataset / "images/cat/plain", tmp_path / "few")
    shutil.copy(directory / "0.jpg", directory / "=copy.jpg")
    (directory / "broken.jpg").write_text("")
    vasr.label(directory, facets=FACETS, out=directory / "labels.csv", min_confidence=0, **options)
    table = pd.read_csv(directory / "labels.csv", index_col="path")
    assert len(table) == 11
    assert table.loc["./=copy.jpg"].tolist() == table.loc["0.jpg"].tolist()
    monkeypatch.chdir(directory)
    vasr.label(["0.jpg", "1.jpg"], facets=FACETS, out=tmp_path / "listed.csv", **options)
    assert pd.read_csv(tmp_path / "listed.csv").path.tolist() == ["few/0.jpg", "few/1.jpg"]
    with zipfile.ZipFile(tmp_path / "few.zip", "w") as archive:
        archive.write(directory / "0.jpg", "0.jpg")
    assert "--images" in vasr.label(tmp_path / "few.zip", facets=FACETS, **options).notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"facets": {"path": ["a", "b"]}}, "Rename that facet"),
        ({"facets": {"a b": ["a", "b"], "a_b": ["a", "b"]}}, "Rename that facet"),
        ({"facets": {"colour": "red,blue"}}, "a list of words"),
        ({"facets": {"colour": ["red", " Red", ""]}}, "two different words"),
        ({"facets": {"colour": list(map(str, range(20_001)))}}, "words at most"),
        ({"min_confidence": 50}, "from 0 to 1"),
        ({"backbone": "dinov2-s"}, "reads text"),
    ],
)
def test_invalid_arguments_are_rejected_before_embedding(photo_dataset, arguments, message):
    with pytest.raises(vasr.UserError, match=message):
        vasr.label(photo_dataset / "images", **arguments)
    assert not vasr.cache().spaces


def test_min_confidence_nan_is_named(run_cli, photo_dataset, tmp_path):
    status, _, err = run_cli(
        "label", photo_dataset / "images", "--out", tmp_path / "labels.csv", "--min-confidence", "nan"
    )
    assert status == 2
    assert "--min-confidence must be a number from 0 to 1, got nan" in err


def test_input_table_keeps_its_other_columns(photo_dataset, options, tmp_path):
    input_table = pd.DataFrame({"path": [f"cat/plain/{index}.jpg" for index in range(3)], "look": "mine"})
    input_table = input_table.assign(split=["train", "dev", "test"], code=["007", "", "1.50"])
    input_table.to_csv(tmp_path / "given.csv", index=False)
    out = tmp_path / "labels.csv"
    result = vasr.label(tmp_path / "given.csv", images=photo_dataset / "images", facets=FACETS, out=out, **options)
    table = pd.read_csv(out, dtype=str, keep_default_na=False)
    assert table[["split", "code"]].to_numpy().tolist() == input_table[["split", "code"]].to_numpy().tolist()
    assert "column look" in result.notes[0]


def test_non_utf8_name_is_skipped_before_embedding(photo_dataset, options, tmp_path, caplog):
    directory = shutil.copytree(photo_dataset / "images/cat/plain", tmp_path / "few")
    (directory / "0.jpg").rename(directory / os.fsdecode(b"caf\xe9.jpg"))
    result = vasr.label(directory, facets=FACETS, out=tmp_path / "labels.csv", **options)
    assert sorted(pd.read_csv(tmp_path / "labels.csv").path) == [f"few/{index}.jpg" for index in range(1, 10)]
    assert r"few/caf\xe9.jpg" in result.notes[0]
    assert result.notes[0] in caplog.messages

    directory = directory.rename(tmp_path / os.fsdecode(b"\xe9t\xe9"))
    with pytest.raises(vasr.UserError, match="No image is left"):
        vasr.label(directory, facets=FACETS, out=tmp_path / "none.csv", backbone=options["backbone"])
    assert not vasr.cache().spaces
