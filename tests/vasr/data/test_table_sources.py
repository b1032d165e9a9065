"""One rule for tables: files in any encoding, Parquet and DataFrames, in `build`, `label`, `eval` and galleries."""

import io
import json
import random
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import vasr
from embeddings.backbones.names import DEFAULT_BACKBONE, PAPERS_BACKBONE
from vasr.core.config import DataConfig
from vasr.core.files import write_csv
from vasr.data import open_dataset
from vasr.data.photos.labels import read_label_table, read_labels

NAMES = [f"shop/{index}.png" for index in range(8)]
QUERY = [f"query/{role}.png" for role in "abc"]


@pytest.fixture(autouse=True)
def shop_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in NAMES + QUERY:
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((32, 32)).save(name)


@pytest.fixture
def rank(tiny_backbone):
    def rank_gallery(gallery, query=QUERY, **options):
        return vasr.solve(*query, gallery=gallery, reasoner="arithmetic", backbone=tiny_backbone, **options).ranking

    return rank_gallery


def get_scores(ranking):
    return {Path(answer.image).name: pytest.approx(answer.score, abs=1e-5) for answer in ranking}


def get_indices(ranking):
    return sorted(int(Path(answer.image).stem) for answer in ranking)


def make_frame(**columns):
    return pd.DataFrame({"path": NAMES, **columns})


def save_parquet(frame, path="table.parquet"):
    frame.to_parquet(path)
    return path


PRICES = np.linspace(1.5, 30, 8)
IMAGE_TABLES = {
    "price": lambda: make_frame(price=PRICES),
    "many floats": lambda: make_frame(**{f"{a}{b}": PRICES for a in "abcdefg" for b in "uvwxyz"}),
    "list of text": lambda: make_frame(tags=[["new", "sale"]] * 8),
    "list of floats": lambda: make_frame(dimensions=[[price, 2.0] for price in PRICES]),
    "text named vector": lambda: make_frame(vector=["yes", "no"] * 4),
    "parquet": lambda: save_parquet(make_frame(price=PRICES)),
    "parquet with index": lambda: save_parquet(make_frame(price=PRICES).set_index("path")),
    "path only": make_frame,
    "index and column": lambda: make_frame(price=PRICES).set_index("path", drop=False),
    "unnamed index": lambda: pd.DataFrame({"price": PRICES}, index=NAMES),
    "dicts": lambda: make_frame(details=[{"sku": index} for index in range(8)]),
    "masks": lambda: make_frame(mask=[Image.new("L", (8, 8))] * 8),
    "PIL beside file_name": lambda: pd.DataFrame(
        {"file_name": [f"elsewhere/{name}" for name in NAMES], "image": [Image.open(name).copy() for name in NAMES]}
    ),
    "parquet with bytes": lambda: save_parquet(
        pd.DataFrame(
            {
                "image": [{"bytes": Path(name).read_bytes(), "path": None} for name in NAMES],
                "file_name": [f"elsewhere/{name}" for name in NAMES],
            }
        )
    ),
}


@pytest.mark.parametrize("kind", IMAGE_TABLES)
def test_table_of_paths_ranks_like_its_directory(rank, kind):
    ranking = rank(IMAGE_TABLES[kind]())
    assert {Path(answer.image).name: answer.score for answer in ranking} == get_scores(rank("shop"))


@pytest.mark.parametrize("save", [lambda frame: frame, save_parquet], ids=["frame", "parquet"])
def test_table_with_images_and_vectors_requires_a_choice(rank, save):
    vectors = np.random.default_rng(0).standard_normal((8, 16))
    table = save(make_frame(embedding=list(vectors), size=[38, 40] * 4))
    with pytest.raises(vasr.UserError, match=r"ambiguous.*--embeddings.*--backbone"):
        vasr.Gallery(table)
    assert rank(table)[0].score == pytest.approx(rank("shop")[0].score, abs=1e-5)

    options = {"reasoner": "arithmetic"}
    expected = vasr.solve(*NAMES[:3], gallery=pd.DataFrame(vectors, index=NAMES), **options).ranking
    assert get_scores(expected) == {
        Path(answer.image).name: answer.score
        for answer in vasr.solve(*NAMES[:3], gallery=table, embeddings=table, **options).ranking
    }
    shutil.rmtree("shop")
    assert vasr.solve(*NAMES[:3], gallery=table, **options).ranking == expected
    filtered = vasr.solve(*NAMES[:3], gallery=table, embeddings=table, where={"size": 38}, **options)
    assert get_indices(filtered.ranking) == [4, 6]


def test_prices_are_never_embeddings():
    with pytest.raises(vasr.UserError, match=r"(?s)needs a column named path.*column named vector"):
        vasr.Gallery(pd.DataFrame({"name": NAMES, "price": PRICES, "weight": PRICES}))
    with pytest.raises(vasr.UserError, match=r"'shop/0\.png' is not in"):
        vasr.Gallery(make_frame(price=PRICES), images="query")
    with pytest.raises(vasr.UserError, match=r"which columns.*price"):
        vasr.Gallery("shop", embeddings=make_frame(price=PRICES))
    vectors = pd.DataFrame(np.eye(8), index=NAMES)
    assert vasr.Gallery(vectors.assign(price=PRICES)).features.backbone.width == 8


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_dtype_backends_read_alike(backend):
    save_parquet(
        make_frame(
            tags=[["x.jpg", "y z.jpg"], None] * 4,
            size=pd.array([38, None] * 4, "Int64"),
            price=np.float32([0.1, 12] * 4),
            sold=[True, None] * 4,
            day=pd.to_datetime(["2024-05-01", None] * 4),
            details=[{"sku": "é"}, None] * 4,
        )
    )
    expected = {
        "tags": ['["x.jpg", "y z.jpg"]', ""] * 4,
        "size": ["38", ""] * 4,
        "price": ["0.1", "12.0"] * 4,
        "sold": ["True", ""] * 4,
        "day": ["2024-05-01", ""] * 4,
        "details": ['{"sku": "é"}', ""] * 4,
    }
    assert read_label_table(pd.read_parquet("table.parquet", dtype_backend=backend), None).columns == expected
    assert read_label_table("table.parquet", None).columns == expected

    vectors = np.eye(8, dtype=np.float32)
    for frame in (pd.DataFrame({"name": NAMES, "vector": list(vectors)}), pd.DataFrame(vectors, index=NAMES)):
        gallery = vasr.Gallery(pd.read_parquet(save_parquet(frame.rename(columns=str)), dtype_backend=backend))
        np.testing.assert_array_equal(gallery.imported.get_vectors(NAMES), vectors)


def test_parquet_and_arrow_frames_evaluate_like_csv(photo_dataset, warm_cache_options):
    frame = pd.read_csv(photo_dataset / "test.csv")
    Path("data").mkdir()
    save_parquet(frame.assign(candidates=frame.candidates.map(json.loads)), "data/test.parquet")
    save_parquet(pd.DataFrame({"name": ["a"], "vector": [[1.0, 2.0]]}), "data/dev-embeddings.parquet")
    arrow_frame = pd.read_parquet("data/test.parquet", dtype_backend="pyarrow")
    options = {"reasoner": "arithmetic", "images": photo_dataset / "images", **warm_cache_options}
    expected = vasr.eval(photo_dataset, **options)
    for data in ("data", "data/test.parquet", arrow_frame, arrow_frame.assign(split=" Test").set_index("split")):
        assert vasr.eval(data, **options).breakdown == expected.breakdown


def test_parquet_builds_like_csv(photo_dataset):
    save_parquet(pd.read_csv(photo_dataset / "images/labels.csv"))
    expected = read_labels(photo_dataset / "images/labels.csv", None, [])
    labels = read_labels("table.parquet", photo_dataset / "images", [])
    assert (labels.names, labels.label_names, labels.codes.tolist()) == (
        expected.names,
        expected.label_names,
        expected.codes.tolist(),
    )


@pytest.mark.parametrize("as_csv", [False, True])
def test_where_accepts_numbers_arrays_and_list_items(tiny_backbone, as_csv):
    table = make_frame(size=[38, 40, None, 38.5] * 2, code=["007", "7"] * 4, tags=[["a", "b"], ["b"]] * 4)
    table["whole"] = [38, None] * 4
    if as_csv:
        table.to_csv("table.csv", index=False)
    solver = vasr.Solver("table.csv" if as_csv else table, reasoner="arithmetic", backbone=tiny_backbone)
    for where, expected in [
        ({"size": 38}, [0, 4]),
        ({"whole": "38"}, [0, 2, 4, 6]),
        ({"size": "38.50"}, [3, 7]),
        ({"size": np.array([38, 40])}, [0, 1, 4, 5]),
        ({"size": pd.Series([40.0])}, [1, 5]),
        ({"size": np.int64(40)}, [1, 5]),
        ({"size": None}, [2, 6]),
        ({"code": "7"}, [1, 3, 5, 7]),
        ({"tags": "a"}, [0, 2, 4, 6]),
    ]:
        assert get_indices(solver.solve(*QUERY, where=where).ranking) == expected, where


@pytest.mark.parametrize("repeat_count", [3, 200])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["зелёный", "белый"]),
        ("cp1251", ["кошка", "собака"]),
        ("gbk", ["红色", "蓝色"]),
        ("gbk", ["黑色的鞋子", "白色的衬衫"]),
        ("mac_roman", ["crème", "doré"]),
        ("mac_roman", ["grün", "weiß"]),
        ("cp932", ["ねこ", "いぬ"]),
        ("cp1252", ["été", "forêt"]),
        ("cp1252", ["Tür", "Ärmel"]),
        ("cp1252", ["niño", "rød"]),
        ("cp1252", ["men’s", "20°"]),
        ("utf-16", ["€5", "红色"]),
        ("utf-8-sig", ["é", "x"]),
        ("utf-8", ["★★★☆", "→"]),
        ("utf-8", ["u\u0308", "charset=cp1251"]),
    ],
)
def test_encodings(encoding, words, repeat_count):
    labels = words * repeat_count
    rows = "".join(f"{NAMES[index % 8]},{label}\r\n" for index, label in enumerate(labels))
    Path("table.csv").write_bytes(f"path,kind\r\n{rows}".encode(encoding))
    assert read_label_table("table.csv", None).columns == {"kind": labels}


def test_written_cells_read_back_equal():
    rng = random.Random(0)
    labels = ["".join(rng.choices("'=+-@a1\"", k=rng.randint(1, 4))) for _ in range(800)]
    write_csv("table.csv", {"path": NAMES * 100, "=kind": labels, "'-other": labels})
    assert read_label_table("table.csv", None).columns == {"=kind": labels, "'-other": labels}
    assert not pd.read_csv("table.csv", dtype=str).iloc[:, 1].str.match(r"[=+\-@]").any()


def test_label_reads_paths_alone_and_its_output_is_filtered_by_its_words(tiny_clip_backbone, rank):
    shutil.move(NAMES[0], "shop/0, front.png")
    Path("paths.csv").write_text("\n".join(["path", "shop/0, front.png", *NAMES[1:]]))
    facets = {"t": ["-5 degrees", "+20 degrees"]}
    result = vasr.label("paths.csv", facets=facets, out="labels.csv", min_confidence=0, backbone=tiny_clip_backbone)
    assert result.images == 8
    word, count = max(result.counts["t"].items(), key=lambda item: item[1])
    assert [answer.labels["t"] for answer in rank("labels.csv", where={"t": word})] == [word] * count
    assert len(rank(pd.read_csv("labels.csv"), where={"t": word})) == count


def test_names_match_in_either_unicode_form(rank, tmp_path):
    typed, stored = "Straße é/Tür.png", unicodedata.normalize("NFD", "Straße é/Tür.png")
    expected = rank("shop")[0].score
    Path(stored).parent.mkdir()
    shutil.move(QUERY[0], stored)
    assert rank("shop", [typed, *QUERY[1:]])[0].score == pytest.approx(expected)

    Path(stored).with_name("labels.csv").write_text(f"path\nTür.png\n../{typed}\n{tmp_path / typed}", "utf-8")
    table = read_label_table("Straße é/labels.csv", None)
    assert [table.source.read_file(name) for name in table.names] == [Path(stored).read_bytes()] * 3

    with zipfile.ZipFile("photos.zip", "w") as archive:  # as Info-ZIP writes it: UTF-8, without the flag
        archive.write(stored, "T___r.png")
    Path("photos.zip").write_bytes(Path("photos.zip").read_bytes().replace(b"T___r", "Tu\u0308r".encode()))
    table = read_label_table(pd.DataFrame({"path": ["Tür.png"]}), "photos.zip")
    assert table.source.read_file(table.names[0]) == Path(stored).read_bytes()


def test_workbook_with_title_merged_labels_and_totals():
    workbook = openpyxl.Workbook()
    rows = [["Photo"], ["path", "kind", "price"], [NAMES[0], "shoe", 1], [NAMES[1], None, 2], [NAMES[2], None, 3]]
    for row in [*rows, ["Total", None, 6]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    workbook.save("table.xlsx")
    assert read_label_table("table.xlsx", None).columns == {"kind": ["shoe", "shoe", ""], "price": ["1", "2", "3"]}


def test_incomplete_split_column_is_refused():
    with pytest.raises(vasr.UserError, match=r"split column.*'holdout'"):
        read_labels(make_frame(kind=list("ab") * 4, split=["train", "dev", "test", "holdout"] * 2), None, [])
    frame = pd.DataFrame({"A_img": "a", "B_img": "b", "C_img": "c", "split": ["test", None]})
    for data in (frame, save_parquet(frame)):
        with pytest.raises(vasr.UserError, match="row 3: split is blank"):
            open_dataset(data, DataConfig())


@pytest.mark.parametrize("name", ["frame", "analogies.csv", "train.csv", "analogies.parquet"])
def test_split_column_divides_a_single_table(photo_dataset, warm_cache_options, name):
    frames = {split: pd.read_csv(photo_dataset / f"{split}.csv") for split in ("train", "dev", "test")}
    data = pd.concat(frame.assign(Split=split.title()) for split, frame in frames.items()).reset_index(drop=True)
    if name != "frame":
        (data.to_csv if name.endswith(".csv") else data.to_parquet)(name, index=False)
        data = name
    frames["test"][:5].to_csv("test.csv", index=False)  # a neighbouring table is not one of its splits
    options = {"images": photo_dataset / "images", **warm_cache_options}
    dataset, expected = (open_dataset(source, DataConfig(**options)) for source in (data, photo_dataset))
    for split in frames:
        assert dataset.load_problems(split).fingerprint == expected.load_problems(split).fingerprint
    vasr.train(data, reasoner="concat", max_steps=1, out="run", **options)
    result = vasr.eval(data, run="run", **options)
    assert (result.n, result.seen) == (len(frames["test"]), 0)


def test_split_file_with_constant_split_column_keeps_its_neighbours(photo_dataset):
    for split in ("train", "dev"):
        pd.read_csv(photo_dataset / f"{split}.csv").assign(split=split).to_csv(f"{split}.csv", index=False)
    dataset = open_dataset("train.csv", DataConfig())
    assert (dataset.selected_split, dataset.has_split("dev")) == ("train.csv", True)


def test_shard_labels_serve_build_and_where(rank):
    with tarfile.open("000.tar", "w") as shard:
        for index, name in enumerate(NAMES):
            shard.add(name, f"{index}.png")
            header = tarfile.TarInfo(f"{index}.cls")
            header.size = 1
            shard.addfile(header, io.BytesIO(str(index % 2).encode()))
    labels = read_labels("000.tar", None, [])
    assert (labels.attributes, labels.codes[:, 0].tolist()) == (["cls"], [0, 1] * 4)
    assert get_indices(rank("000.tar", where={"cls": 1})) == [1, 3, 5, 7]


@pytest.mark.parametrize(
    ("file_name", "pattern", "columns", "expected"),
    [
        ("test.csv", "wedding_00{}.jpg", {}, DEFAULT_BACKBONE),
        ("test.csv", "{}.jpg", {"A_verb": "towing", "diff_item_A": "n1"}, PAPERS_BACKBONE),
        ("test_gold_unlabeled.csv", "towing_{}.jpg", {"D_img": "? (hidden)"}, PAPERS_BACKBONE),
    ],
)
def test_vasr_is_recognised_by_its_tables(file_name, pattern, columns, expected):
    names = [pattern.format(index) for index in range(5)]
    row = dict(zip(("A_img", "B_img", "C_img", "D_img"), names, strict=False)) | {"candidates": json.dumps(names[3:])}
    pd.DataFrame([row | columns]).to_csv(file_name, index=False)
    assert open_dataset(".", DataConfig()).default_backbone == expected
