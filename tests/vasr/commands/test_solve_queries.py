"""`vasr solve --queries`: a table in, a table out."""

import csv
import json
import shutil

import pandas as pd
import pytest
from PIL import Image

import vasr
from scripts.synthetic import write_noise_images
from tests.conftest import format_flags


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return write_noise_images(tmp_path_factory.mktemp("stock"), 12)


@pytest.fixture(scope="module")
def options(tiny_clip_backbone, tmp_path_factory):
    return {"backbone": tiny_clip_backbone, "cache": tmp_path_factory.mktemp("cache"), "reasoner": "arithmetic"}


@pytest.fixture(scope="module")
def solver(gallery, options):
    return vasr.Solver(gallery, **options)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_every_row_has_an_answer_or_an_error(run_cli, gallery, solver, options, tmp_path):
    shutil.copy(gallery / "0/5.jpg", tmp_path / "beside.jpg")
    (tmp_path / "damaged.jpg").write_bytes(b"\xff\xd8\xff broken")
    rows = [
        ["sku", "A_img", "B_img", "C_img", "change", "candidates", "answer", "note"],
        ["007", "0/0.jpg", "0/1.jpg", "0/2.jpg", "", "", "mine", "-5.50"],
        ["1e3", "0/0.jpg", "gone.jpg", "0/2.jpg", "", "", "", "N/A"],
        ["3", "", "", "beside.jpg", "blue", "", "", 'two\nlines, "quoted" ü'],
        ["4", "0/0.jpg", "0/1.jpg", "damaged.jpg", "", "", "", "+44"],
        ["5", "0/3.jpg", "0/4.jpg", "0/5.jpg", "", '["0/6.jpg", "./0/7.jpg"]', "", ""],
        ["6", "0/0.jpg", "", "0/2.jpg", "", "", "", ""],
        ["7", "0/0.jpg", "0/1.jpg", "0/2.jpg", "blue", "", "", ""],
        ["8", "0/0.jpg", "0/1.jpg", "0/2.jpg", "", "0/6.jpg", "", ""],
    ]
    with (tmp_path / "queries.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    arguments = "--queries", tmp_path / "queries.csv", "--gallery", gallery, "--out", tmp_path / "answers.csv"
    status, output, _ = run_cli("solve", *arguments, *format_flags(options))
    assert status == 0
    assert "8 queries: 3 answered, 5 failed" in output
    assert [row[: len(rows[0])] for row in read_rows(tmp_path / "answers.csv")] == rows

    paths = [gallery / f"0/{index}.jpg" for index in range(8)]
    best = [
        solution.ranking[0].image.removeprefix(f"{gallery}/")
        for solution in (solver.solve(*paths[:3]), solver.edit(paths[5], "blue"), solver.solve(*paths[3:6], paths[6:]))
    ]
    frame = pd.read_csv(tmp_path / "answers.csv", keep_default_na=False)
    assert list(frame.vasr_answer) == [best[0], "", best[1], "", best[2].replace("0/7", "./0/7"), "", "", ""]
    errors = ["", "B_img: gone.jpg", "", "damaged.jpg", "", "B_img: the cell is blank", "change replaces", "a list"]
    for error, expected in zip(frame.error, errors, strict=True):
        assert expected in error if expected else not error


def test_frame_keeps_its_index_types_and_images(gallery, solver):
    paths = [gallery / f"0/{index}.jpg" for index in range(3)]
    frame = pd.DataFrame(
        {"a": [paths[0], None], "b": paths[1], "c": [Image.open(paths[2]).copy()] * 2, "stock": pd.array([3, None])},
        index=["same", "same"],
    )
    expected = solver.solve(*paths, top=3).ranking
    answers = solver.solve_table(frame, top=2, exclude=[expected[0].image])
    pd.testing.assert_frame_equal(answers[list(frame)], frame)
    assert [str(gallery / answers[name].iloc[0]) for name in ("answer", "answer_2")] == [a.image for a in expected[1:]]
    assert list(answers.error.isna()) == [True, False]


def test_filter_labels_and_formulas(gallery, options, tmp_path):
    stock = pd.DataFrame({"path": [f"0/{index}.jpg" for index in range(12)], "price": range(12), "title": "=1+1"})
    queries = pd.DataFrame({"C_img": ["0/0.jpg"], "change": "red", "=note": "@SUM(A1)"})
    arguments = {"queries": queries, "gallery": stock, "images": gallery, "out": tmp_path / "answers.csv", **options}
    assert vasr.solve(**arguments, where={"price": ">10"}).to_frame().answer_title[0] == "=1+1"
    row = dict(zip(*read_rows(tmp_path / "answers.csv"), strict=True))
    assert (row["answer"], row["answer_title"], row["'=note"]) == ("0/11.jpg", "'=1+1", "'@SUM(A1)")
    with pytest.raises(vasr.UserError, match="no column size"):
        vasr.solve(**arguments, where={"size": 1})


def test_names_are_found_in_a_zipped_gallery(gallery, solver, options, tmp_path):
    queries = pd.DataFrame({"A_img": ["0/0.jpg"], "B_img": "0/1.jpg", "C_img": "0/2.jpg"})
    result = vasr.solve(queries=queries, gallery=shutil.make_archive(tmp_path / "stock", "zip", gallery), **options)
    assert result.to_frame().answer[0] == solver.solve_table(queries).answer[0]


def test_output_never_replaces_an_input_or_an_edited_file(run_cli, gallery, options, tmp_path):
    queries, out = tmp_path / "queries.csv", tmp_path / "answers.csv"
    queries.write_text("A img;B img;C img\n0/0.jpg;0/1.jpg;0/2.jpg\n")
    command = "solve", "--queries", queries, "--gallery", gallery, *format_flags(options)
    for _ in range(2):
        assert json.loads(run_cli(*command, "--out", out, "--json")[1])["answered"] == 1
    out.write_text(edited := out.read_text() + "checked\n")
    cases = {
        ("--out", out): "is not this command's own output",
        ("--out", queries): "is also an input",
        ("--out", tmp_path / "answers.png"): "End its name with .csv",
        ("--out", out, "--change", "red"): "Remove the other terms",
        (): "needs --out",
    }
    for arguments, message in cases.items():
        status, _, error = run_cli(*command, *arguments)
        assert (status, message in error) == (2, True), error
    assert out.read_text() == edited
    queries.write_text("first,second\n1,2\n")
    assert "A_img, B_img and C_img, or C_img and change" in run_cli(*command, "--out", out)[2]
