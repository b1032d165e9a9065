import json
import os
import random
import shutil
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance

import vasr

SPLITS = ("train", "dev", "test")


def write_labelled_files(directory, seed, count=900):
    """Write `count` files and a table of two skewed labels, some of them blank. Return the table."""
    rng, rows = random.Random(seed), []
    for i in range(count):
        (directory / f"{i}.jpg").write_text(f"image {i}")
        rows.append((f"{i}.jpg", *(rng.choices([*kinds, ""], [8, 4, 2, 1, 1])[0] for kinds in ("abcd", "wxyz"))))
    frame = pd.DataFrame(rows, columns=["path", "first", "second"])
    frame.to_csv(directory / "labels.csv", index=False)
    return frame.set_index("path")


def read_tables(directory):
    return {split: pd.read_csv(directory / f"{split}.csv", converters={"candidates": json.loads}) for split in SPLITS}


@pytest.mark.parametrize(("seed", "distractors"), [(0, "difficult"), (1, "difficult"), (2, "random")])
def test_analogies_are_valid_and_have_one_answer(tmp_path, seed, distractors):
    labels = {name: tuple(row) for name, row in write_labelled_files(tmp_path, seed).iterrows()}
    result = vasr.build(tmp_path / "labels.csv", out=tmp_path / "out", count=6000, distractors=distractors, seed=seed)
    assert result.problems == {"train": 4800, "dev": 400, "test": 800}
    used, candidate_counts, correct_counts = [], Counter(), Counter()
    for frame in read_tables(tmp_path / "out").values():
        used.append(set())
        assert not frame.duplicated(["A_img", "B_img", "C_img", "D_img"]).any()
        for row in frame.itertuples():
            images, step = [row.A_img, row.B_img, row.C_img, *row.candidates], 1 if row.different_key == "first" else -1
            a, b, c, *candidates = (labels[name][::step] for name in images)
            assert len(set(images)) == 7
            assert all(all(labels[name]) for name in images)
            assert a[0] == c[0] != b[0]
            assert a[1] == b[1] != c[1]
            assert [n for n, d in zip(row.candidates, candidates, strict=True) if d == (b[0], c[1])] == [row.D_img]
            assert row.candidates[row.label] == row.D_img
            used[-1].update(images)
            candidate_counts.update(labels[name] for name in row.candidates)
            correct_counts[labels[row.D_img]] += 1
    assert not any(one & other for one, other in combinations(used, 2))
    # Common and rare labels alike are correct in a quarter of the problems that offer them.
    assert all(abs(correct_counts[cell] / n - 0.25) < 4 * (0.1875 / n) ** 0.5 for cell, n in candidate_counts.items())


def test_table_formatting_does_not_change_output(tmp_path):
    frame = write_labelled_files(tmp_path, 0).reset_index()
    frame["first"] = [label.upper() + " " if i % 2 else label for i, label in enumerate(frame["first"])]
    text = frame.rename(columns={"path": "File Name"})[::-1].to_csv(index=False, sep=";", lineterminator="\r\n")
    (tmp_path / "saved.csv").write_text("\ufeffMy photos;;\r\n\r\n" + text + ";;\r\n")
    for name in ("labels", "saved"):
        vasr.build(tmp_path / f"{name}.csv", out=tmp_path / name, count=150)
    assert (tmp_path / "saved/train.csv").read_text() == (tmp_path / "labels/train.csv").read_text()


def test_directory_labels_with_copies_and_formula_names(dataset_copy, warm_cache_options, tmp_path):
    images = dataset_copy / "images"
    (images / "cat").rename(images / "=cat")
    before = vasr.build(images, out=tmp_path / "out", count=300).images
    shutil.copytree(images / "coins/plain", images / "coins/plain/again")
    result = vasr.build(images, out=tmp_path / "out", count=300)
    assert (result.attributes, result.images) == (["folder1", "folder2"], before)
    assert not any(frame.A_img.str.startswith("=").any() for frame in read_tables(tmp_path / "out").values())
    assert vasr.eval(tmp_path / "out", reasoner="arithmetic", split="train", **warm_cache_options).n == 240


def test_single_attribute(tmp_path):
    labels = write_labelled_files(tmp_path, 0)["first"]
    result = vasr.build(tmp_path / "labels.csv", out=tmp_path / "out", count=150, columns=["First"])
    assert "one kind of label" in result.notes[0]
    for row in read_tables(tmp_path / "out")["train"].itertuples():
        assert labels[row.A_img] == labels[row.C_img] != labels[row.B_img] == labels[row.D_img]
        assert len(set(labels[row.candidates])) == 4


def test_invalid_input_is_rejected(tmp_path):
    write_labelled_files(tmp_path, 0, count=12)
    with pytest.raises(vasr.UserError, match="make no analogy"):
        vasr.build(tmp_path / "labels.csv", out=tmp_path / "out")
    (tmp_path / "3.jpg").unlink()
    with pytest.raises(vasr.UserError, match=r"row 5: '3\.jpg' is not in"):
        vasr.build(tmp_path / "labels.csv", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "train.csv").write_text("mine")
    with pytest.raises(vasr.UserError, match="did not write"):
        vasr.build(tmp_path / "labels.csv", out=tmp_path)


def write_near_duplicates(directory, count, label):
    """Write four versions of each of `count` images, labelled by `label(image_index, version_index)`."""
    rng, rows = np.random.default_rng(0), []
    for i in range(count):
        image = Image.fromarray(rng.integers(200, size=(7, 9, 3), dtype=np.uint8)).resize((180, 140))
        versions = image, image.reduce(2), image.resize((300, 233)), ImageEnhance.Brightness(image).enhance(1.2)
        for j, version in enumerate(versions):
            version.save(directory / f"{i}_{j}.jpg", quality=70 + 5 * j)
            rows.append((f"{i}_{j}.jpg", *label(i, j)))
    pd.DataFrame(rows, columns=["path", "first", "second"]).to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


@pytest.mark.parametrize("labelled_by", ["photo", "file"])
@pytest.mark.slow
def test_copies_stay_in_one_split_and_random_labels_give_chance(tiny_backbone, tmp_path, labelled_by):
    labels = np.random.default_rng(1).integers(3, size=(160, 4, 2))
    table = write_near_duplicates(tmp_path, 160, lambda i, j: labels[i, j if labelled_by == "file" else 0])
    vasr.build(table, out=tmp_path / "out", count=1500)
    used = []
    for frame in read_tables(tmp_path / "out").values():
        rows = [{name.split("_")[0] for name in (r.A_img, r.B_img, r.C_img, *r.candidates)} for r in frame.itertuples()]
        assert all(len(originals) == 7 for originals in rows)
        used.append(set().union(*rows))
    assert not any(one & other for one, other in combinations(used, 2))
    vasr.train(
        tmp_path / "out",
        reasoner="relation",
        option={"members": 1},
        epochs=20,
        backbone=tiny_backbone,
        out=tmp_path / "run",
    )
    assert vasr.eval(tmp_path / "out", run=tmp_path / "run").accuracy == pytest.approx(0.25, abs=0.1)


@pytest.mark.slow
def test_few_images_are_split_in_thirds(tmp_path):
    result = vasr.build(
        write_near_duplicates(tmp_path, 24, lambda i, _: divmod(i % 4, 2)), out=tmp_path / "out", count=30
    )
    assert result.images == {"train": 8, "dev": 8, "test": 8}
    assert "72 copies" in result.notes[0]


def test_split_column_assigns_splits(tmp_path):
    frame = write_labelled_files(tmp_path, 0).assign(Split=["Train", "val", "test"] * 300)
    frame.to_csv(tmp_path / "labels.csv")
    assert vasr.build(tmp_path / "labels.csv", out=tmp_path / "out", count=150).attributes == ["first", "second"]
    actual = [set(frame.Split[table.A_img]) for table in read_tables(tmp_path / "out").values()]
    assert actual == [{"Train"}, {"val"}, {"test"}]


def test_summary_reports_attribute_fractions(run_cli, tmp_path):
    write_labelled_files(tmp_path, 0).assign(**{"checked by": ["x", "y", "z"] * 300}).to_csv(tmp_path / "labels.csv")
    _, out, _ = run_cli("build", tmp_path / "labels.csv", "--out", tmp_path / "out", "--count", 1500)
    fraction = (pd.concat(read_tables(tmp_path / "out").values()).different_key == "checked by").mean()
    assert any("checked by" in line and f"{fraction:.1%}" in line for line in out.splitlines())
    assert "--columns" in out


def test_non_utf8_name_is_reported(dataset_copy, tmp_path):
    (dataset_copy / "images/cat/plain/0.jpg").rename(dataset_copy / "images/cat/plain" / os.fsdecode(b"caf\xe9.jpg"))
    with pytest.raises(vasr.UserError, match=r"caf.xe9\.jpg' is not UTF-8"):
        vasr.build(dataset_copy / "images", out=tmp_path / "out")
