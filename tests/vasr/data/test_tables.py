"""VASR's layouts, and common variations in saved tables."""

import csv
import io
import json
import random
import shutil
from collections import Counter

import pandas as pd
import pytest

import vasr
from tests.conftest import get_shared_path
from vasr.data.photos.analogies import parse_analogies, read_analogy_table
from vasr.data.photos.lists import parse_list


def compute_predictions(data, tmp_path, **options):
    vasr.eval(data, reasoner="arithmetic", predictions=tmp_path / "out.csv", **options)
    return pd.read_csv(tmp_path / "out.csv")


def read_analogies(text):
    return parse_analogies(read_analogy_table(text.encode(), "t.csv", {}), prefer_random=False)


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def rename_images(rows, change):
    return [
        rows[0],
        *([*map(change, r[:4]), json.dumps([change(n) for n in json.loads(r[4])]), *r[5:]] for r in rows[1:]),
    ]


VARIANTS = {
    "bom and crlf": lambda rows: "\ufeff" + format_csv(rows, lineterminator="\r\n"),
    "semicolons": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "loose headers": lambda rows: format_csv([[f" {h.upper().replace('_', ' ')} " for h in rows[0]], *rows[1:]]),
    "empty rows": lambda rows: format_csv([[], rows[0], [""] * 7, *rows[1:5], [], [" "], *rows[5:], [""] * 7]),
    "a title": lambda rows: format_csv([["My analogies, v2", "", ""], [], *rows]),
    "an index and spare columns": lambda rows: format_csv([[i or "", *row, "", ""] for i, row in enumerate(rows)]),
    "python lists": lambda rows: format_csv([rows[0], *([*r[:4], str(json.loads(r[4])), *r[5:]] for r in rows[1:])]),
    "backslashes": lambda rows: format_csv(rename_images(rows, lambda name: name.replace("/", "\\"))),
    "typed backslashes": lambda rows: format_csv(rows).replace("/", "\\"),
    "windows paths": lambda rows: format_csv(
        rename_images(rows, lambda name: "C:\\Data\\Images\\" + name.replace("/", "\\"))
    ),
    "a label in another case": lambda rows: format_csv([rows[0], [*rows[1][:6], rows[1][6].title()], *rows[2:]]),
    "upper-case names": lambda rows: format_csv(rename_images(rows, str.upper)),
}


@pytest.fixture(scope="module")
def clean_predictions(photo_dataset, warm_cache_options, tmp_path_factory):
    return compute_predictions(photo_dataset, tmp_path_factory.mktemp("clean"), **warm_cache_options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_variant_matches_clean_table(photo_dataset, warm_cache_options, clean_predictions, tmp_path, variant):
    rows = list(csv.reader((photo_dataset / "test.csv").read_text().splitlines()))
    (tmp_path / "table.csv").write_bytes(VARIANTS[variant](rows).encode())
    actual = compute_predictions(
        tmp_path / "table.csv", tmp_path, images=photo_dataset / "images", **warm_cache_options
    )
    columns = ["prediction_index", "correct", "different_key", "score_0", "score_3"]
    pd.testing.assert_frame_equal(actual[columns], clean_predictions[columns])


HEADER = "A_img,B_img,C_img,D_img,candidates\n"
VALID_ROW = "a,b,c,d,\"['d', 'e']\"\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + VALID_ROW + "a,b,c,d,\"['d', 'e'\"\n", "row 3: candidates is not a list"),
        (HEADER + "\n" + "a,b,c,d,\"__import__('os')\"\n", "row 3: candidates is not a list"),
        (HEADER + 'a,b,c,d,"' + "[" * 5000 + '"\n', "row 2: candidates is not a list"),
        (HEADER + VALID_ROW + "a,,c,d,\"['d', 'e']\"\n", "row 3: B_img is empty"),
        (HEADER + VALID_ROW + "a,b,c,,\"['d', 'e']\"\n", "row 3: the answer '' is not among"),
        (HEADER + "a,b,c,x,\"['d', 'e']\"\n", "row 2: the answer 'x' is not among"),
        (HEADER + VALID_ROW + "a,b,c,d,\"['d', 'e', 'f']\"\n", "row 3: candidates lists 3 images"),
        (HEADER + "a,b,c,d,['d', 'e']\n", "row 2: 6 cells under 5 headers"),
        (HEADER + VALID_ROW + "a,b,c\n", "row 3: candidates is not a list"),
        (HEADER, "no rows"),
        ("", "no header row"),
        ("A_img,B_img,C_img,D_img\na,b,c,d\n", "Add a `candidates` column"),
        ("A_img,B_img,C_img,D_img,candidates,a img\na,b,c,d,\"['d', 'e']\",x\n", "2 columns named A_img"),
    ],
)
def test_malformed_table_is_rejected(text, message):
    with pytest.raises(vasr.UserError, match=message):
        read_analogies(text)


@pytest.mark.parametrize("kind", ["cp1252.csv", "utf-16.txt", "workbook.xlsx"])
def test_excel_export_matches_clean_table(dataset_copy, warm_cache_options, tmp_path, kind):
    frame = pd.read_csv(dataset_copy / "test.csv").replace({"look": "Größe – été", "subject": 7})
    (dataset_copy / "images" / frame.A_img[0]).rename(dataset_copy / "images/café.jpg")
    frame = frame.map(lambda cell: cell.replace(frame.A_img[0], "café.jpg") if isinstance(cell, str) else cell)
    frame.to_csv(dataset_copy / "test.csv", index=False)
    clean = compute_predictions(dataset_copy, tmp_path, **warm_cache_options)
    (dataset_copy / "test.csv").unlink()
    encoding, suffix = kind.split(".")
    if suffix == "xlsx":
        with pd.ExcelWriter(dataset_copy / "test.xlsx") as book:
            pd.DataFrame({"note": ["made in May"]}).to_excel(book, sheet_name="About")
            frame.to_excel(book, sheet_name="Analogies", index=False)
    else:
        frame.to_csv(
            dataset_copy / f"test.{suffix}", index=False, encoding=encoding, sep="\t" if suffix == "txt" else ","
        )
    pd.testing.assert_frame_equal(compute_predictions(dataset_copy, tmp_path, **warm_cache_options), clean)


def test_list_round_trips_in_json_and_python_notation():
    rng = random.Random(0)
    for _ in range(2000):
        names = ["".join(rng.choices("ab nu0é写'\"\\/,[]", k=rng.randint(1, 8))) for _ in range(rng.randint(1, 4))]
        for cell in (json.dumps(names), json.dumps(names, ensure_ascii=False), str(names)):
            assert parse_list(cell) == names, cell


def test_workers_answer_overrides_d_img_and_label():
    header = "A_img,B_img,C_img,D_img,candidates,label,distractors,workers_most_common_answer\n"
    rows = ["a,b,c,d,\"['e', 'f', 'd']\",0,\"['x', 'y']\"," + answer for answer in ("f", "")]
    table = read_analogies(header + "\n".join(rows))
    assert table.answer.tolist() == [1, 2]
    assert "x" not in table.names


def test_inserted_answer_index_is_uniform():
    rows = "".join(f"a_{i}.jpg,b,c,d_{i}.jpg,\"['x', 'y', 'z']\"\n" for i in range(4000))
    table = read_analogies(f"A_img,B_img,C_img,D_img,distractors\n{rows}")
    assert [table.names[row[3 + a]] for row, a in zip(table.cells, table.answer, strict=True)] == [
        f"d_{i}.jpg" for i in range(4000)
    ]
    assert sorted(Counter(table.answer).values()) == pytest.approx([1000] * 4, abs=100)


def test_variant_selects_table_in_directory_and_zip(photo_dataset, warm_cache_options, tmp_path):
    root, frame = tmp_path / "vasr", pd.read_csv(photo_dataset / "test.csv")
    shutil.copytree(photo_dataset / "images", root / "imsitu_images")
    distractors = [[n for n in json.loads(c) if n != d] for c, d in zip(frame.candidates, frame.D_img, strict=True)]
    silver = frame.drop(columns=["candidates", "label"])
    tables = {
        "split_random/test_random.csv": silver.assign(random_candidates=distractors)[:11],
        "split_difficult/test_distractors.csv": silver.assign(distractors=distractors),
        "gold_standard/test_gold.csv": frame[:7],
    }
    for name, table in tables.items():
        (root / name).parent.mkdir()
        table.to_csv(root / name, index=False)
    expected = vasr.eval(photo_dataset, reasoner="arithmetic", **warm_cache_options).accuracy
    for data in (root, shutil.make_archive(str(tmp_path / "all"), "zip", tmp_path, "vasr")):
        results = {
            v: vasr.eval(data, reasoner="arithmetic", variant=v, **warm_cache_options)
            for v in ("random", "difficult", "gold")
        }
        assert [result.n for result in results.values()] == [11, 80, 7]
        assert results["difficult"].accuracy == expected
        with pytest.raises(vasr.UserError, match=r"several test tables.*--variant"):
            vasr.eval(data, reasoner="arithmetic", **warm_cache_options)
    assert vasr.eval(root / "split_random", reasoner="arithmetic", **warm_cache_options).n == 11


def test_missing_variant_is_rejected(photo_dataset, warm_cache_options):
    with pytest.raises(vasr.UserError, match="no random test table"):
        vasr.eval(photo_dataset, reasoner="arithmetic", variant="random", **warm_cache_options)


def test_published_gold_tables_evaluate(tiny_backbone, tmp_path):
    data = get_shared_path("vasr")
    for split in ("train", "dev"):
        published, actual = (
            pd.read_csv(data / f"{split}_gold.csv"),
            compute_predictions(data, tmp_path, split=split, backbone=tiny_backbone),
        )
        assert list(actual.answer) == list(published.workers_most_common_answer)
        assert list(actual.correct) == list(actual.prediction == actual.answer)
    hidden = compute_predictions(data, tmp_path, backbone=tiny_backbone)
    candidates = pd.read_csv(data / "test_gold_unlabeled.csv").candidates
    assert all(name in json.loads(cell) for name, cell in zip(hidden.prediction, candidates, strict=True))
    assert hidden.answer.isna().all()
    assert vasr.eval(data, reasoner="arithmetic", backbone=tiny_backbone).accuracy is None


def test_gold_table_has_both_scores_and_one_based_submission(run_cli, tiny_backbone, tmp_path):
    data, gold = get_shared_path("vasr"), pd.read_csv(get_shared_path("vasr") / "dev_gold.csv")
    predicted = compute_predictions(data, tmp_path, split="dev", backbone=tiny_backbone).prediction
    result = vasr.eval(
        data, split="dev", reasoner="arithmetic", backbone=tiny_backbone, submission=tmp_path / "hub.csv"
    )
    assert (gold.D_img != gold.workers_most_common_answer).any()
    assert result.accuracy == (predicted == gold.workers_most_common_answer).mean()
    assert result.against_d_img.accuracy == (predicted == gold.D_img).mean()
    positions = pd.read_csv(tmp_path / "hub.csv")["B'"]
    assert [
        json.loads(names)[position - 1] for names, position in zip(gold.candidates, positions, strict=True)
    ] == list(predicted)
    assert (
        "against D_img"
        in run_cli("eval", data, "--split", "dev", "--reasoner", "arithmetic", "--backbone", tiny_backbone)[1]
    )
