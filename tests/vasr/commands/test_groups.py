"""Images of one group stay in one split."""

import shutil

import pandas as pd
import pytest
from PIL import Image

import vasr
from tests.vasr.commands.test_build import read_tables, write_labelled_files


def get_split_groups(directory, groups):
    return [
        {groups[name] for row in table.itertuples() for name in (row.A_img, row.B_img, row.C_img, *row.candidates)}
        for table in read_tables(directory).values()
    ]


def are_disjoint(sets):
    return sum(map(len, sets)) == len(set().union(*sets))


@pytest.mark.parametrize("group_count", [3, 40])
def test_group_by_keeps_a_group_in_one_split(run_cli, tmp_path, group_count):
    frame = write_labelled_files(tmp_path, 0, count=400).assign(
        Shoot=[f"s{index % group_count}" for index in range(400)]
    )
    frame.to_csv(tmp_path / "labels.csv")
    out = tmp_path / "out"
    assert run_cli("build", tmp_path / "labels.csv", "--out", out, "--count", 600, "--group-by", "shoot")[0] == 0
    split_groups = get_split_groups(out, frame.Shoot)
    assert are_disjoint(split_groups)
    assert list(map(len, split_groups)) == {3: [1, 1, 1], 40: [28, 6, 6]}[group_count]
    assert set(read_tables(out)["train"].different_key) == {"first", "second"}


def test_a_copy_joins_two_groups(tmp_path):
    frame = write_labelled_files(tmp_path, 0, count=400).assign(shoot=[index % 40 for index in range(400)])
    frame.to_csv(tmp_path / "labels.csv")
    for index in range(0, 40, 2):
        shutil.copy(tmp_path / f"{index}.jpg", tmp_path / f"{index + 1}.jpg")
    vasr.build(tmp_path / "labels.csv", out=tmp_path / "out", count=600, group_by="shoot")
    assert are_disjoint(get_split_groups(tmp_path / "out", frame.shoot // 2))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "--group-by 'shoot' is not a column"),
        ({"shoot": "one"}, "use a column with more groups"),
        ({"shoot": "one", "split": ["train", "dev", "test"] * 40}, "the split column .* separates them"),
    ],
)
def test_impossible_groups_are_refused(tmp_path, columns, message):
    write_labelled_files(tmp_path, 0, count=120).assign(**columns).to_csv(tmp_path / "labels.csv")
    with pytest.raises(vasr.UserError, match=message):
        vasr.build(tmp_path / "labels.csv", out=tmp_path / "out", count=30, group_by="shoot")


def test_label_then_build_keeps_a_directory_in_one_split(tiny_clip_backbone, tmp_path):
    for index in range(12 * 16):
        (path := tmp_path / f"photos/shoot{index % 12}/crops/{index}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((8, 8), 80).resize((32, 32)).save(path)
    out = tmp_path / "labels.csv"
    vasr.label(tmp_path / "photos", facets={"a": ["x", "y"], "b": ["x", "y"]}, out=out, backbone=tiny_clip_backbone)
    table = pd.read_csv(out, index_col="path")
    assert table.group.tolist() == [path.split("/")[1] for path in table.index]
    table.assign(a=list("xy") * 96, b=list("xxyy") * 48).to_csv(out)
    assert vasr.build(out, out=tmp_path / "out", count=300).attributes == ["a", "b"]
    assert are_disjoint(get_split_groups(tmp_path / "out", table.group))
