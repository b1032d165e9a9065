"""The Python API: a reusable solver, in-memory images and tables, and results as tables."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vasr
from scripts.synthetic import write_noise_images


@pytest.fixture(scope="module")
def table(photo_dataset):
    """The test split, with absolute paths."""
    frame = pd.read_csv(photo_dataset / "test.csv").replace(
        r"(\w+/\w+/\d+\.jpg)", rf"{photo_dataset}/images/\1", regex=True
    )
    return frame.assign(candidates=frame.candidates.map(json.loads))


@pytest.fixture(scope="module")
def run(photo_dataset, warm_cache_options, tmp_path_factory):
    return vasr.train(
        photo_dataset,
        reasoner="relation",
        epochs=3,
        out=tmp_path_factory.mktemp("solver") / "run",
        **warm_cache_options,
    ).run


def list_answers(solution):
    return [answer.image for answer in solution.ranking]


def list_scores(solution):
    return [answer.score for answer in solution.ranking]


@pytest.mark.parametrize("reasoner", ["direction", "arithmetic", "relation"])
def test_batch_matches_single_calls(photo_dataset, warm_cache_options, table, run, reasoner):
    solver_options = {"run": run} if reasoner == "relation" else {"reasoner": reasoner}
    queries = table[["A_img", "B_img", "C_img"]][:6]
    batch = vasr.Solver(gallery=photo_dataset / "images", **solver_options, **warm_cache_options).solve_batch(
        queries, top=5
    )
    gallery = vasr.Gallery(photo_dataset / "images", **warm_cache_options)
    for query, solution in zip(queries.to_numpy(), batch, strict=True):
        single = vasr.solve(*query, gallery=gallery, top=5, **solver_options)
        assert (list_answers(solution), list_scores(solution)) == (
            list_answers(single),
            pytest.approx(list_scores(single), abs=1e-3),
        )
    assert batch.to_frame().groupby("query")["rank"].max().tolist() == [5] * 6


def test_batch_with_candidates_matches_eval(photo_dataset, warm_cache_options, table, run, tmp_path):
    vasr.eval(photo_dataset, run=run, predictions=tmp_path / "p.csv", **warm_cache_options)
    chosen = [list_answers(solution)[0] for solution in vasr.Solver(run=run, **warm_cache_options).solve_batch(table)]
    assert chosen == [f"{photo_dataset}/images/{name}" for name in pd.read_csv(tmp_path / "p.csv").prediction]


IMAGE_FORMS = {
    "PIL": Image.open,
    "bytes": lambda path: path.read_bytes(),
    "array": lambda path: np.asarray(Image.open(path)),
    "floats, channels first": lambda path: np.asarray(Image.open(path)).transpose(2, 0, 1) / 255,
}


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_in_memory_image_matches_its_file(tiny_backbone, tmp_path, form):
    paths = sorted(write_noise_images(tmp_path / "images", 7).glob("*/*.jpg"))
    images = list(map(IMAGE_FORMS[form], paths))
    np.testing.assert_array_equal(*(vasr.embed(inputs, backbone=tiny_backbone).vectors for inputs in (images, paths)))
    solution, expected = (vasr.solve(*inputs[:3], inputs[3:], backbone=tiny_backbone) for inputs in (images, paths))
    assert [str(paths[3 + int(index)]) for index in list_answers(solution)] == list_answers(expected)
    solution = vasr.solve(*paths[:3], gallery=dict(zip("abcwxyz", images, strict=True)), backbone=tiny_backbone)
    assert (sorted(list_answers(solution)), sorted(solution.excluded)) == (list("wxyz"), list("abc"))
    assert solution.picture().width > 800


@pytest.mark.parametrize("invalid", [np.zeros(5), np.full((9, 9, 3), -2.0), b"no image", 7])
def test_invalid_image_error_names_its_role(tiny_backbone, invalid):
    valid = Image.new("RGB", (9, 9))
    with pytest.raises(vasr.UserError, match="Cannot use B"):
        vasr.solve(valid, invalid, valid, [valid], backbone=tiny_backbone)


def test_dataframe_matches_its_file(photo_dataset, warm_cache_options, table, tmp_path):
    expected = vasr.eval(photo_dataset, reasoner="arithmetic", **warm_cache_options).accuracy
    splits = {split: pd.read_csv(photo_dataset / f"{split}.csv") for split in ("train", "dev", "test")}
    image_options = {"images": photo_dataset / "images", **warm_cache_options}
    in_memory = table.map(lambda cell: Image.open(cell) if str(cell).endswith(".jpg") else cell)
    in_memory["candidates"] = [list(map(Image.open, names)) for names in table.candidates]
    assert vasr.eval(table, reasoner="arithmetic", **warm_cache_options).accuracy == expected
    assert vasr.eval(splits["test"], reasoner="arithmetic", **image_options).accuracy == expected
    assert vasr.eval(in_memory, reasoner="arithmetic", **warm_cache_options).accuracy == pytest.approx(
        expected, abs=0.05
    )
    joined = pd.concat(frame.assign(Split=split) for split, frame in splits.items())
    trained = [
        vasr.train(data, reasoner="concat", epochs=1, out=tmp_path / str(i), **image_options).dev_accuracy
        for i, data in enumerate((photo_dataset, splits, joined))
    ]
    assert len(set(trained)) == 1


def test_build_from_dataframe_matches_file(photo_dataset, warm_cache_options, tmp_path):
    labels, options = (
        pd.read_csv(photo_dataset / "images/labels.csv"),
        {"count": 150, "cache": warm_cache_options["cache"]},
    )
    vasr.build(photo_dataset / "images/labels.csv", out=tmp_path / "file", **options)
    vasr.build(labels.set_index("path"), images=photo_dataset / "images", out=tmp_path / "frame", **options)
    assert (tmp_path / "frame/train.csv").read_text() == (tmp_path / "file/train.csv").read_text()
    labels["image"] = [(photo_dataset / "images" / name).read_bytes() for name in labels.pop("path")]
    built = vasr.build(labels, out=tmp_path / "memory", **options)
    assert vasr.eval(tmp_path / "memory", reasoner="arithmetic", **warm_cache_options).n == built.problems["test"] == 20


def test_every_result_converts_to_frame_html_and_pickle(photo_dataset, warm_cache_options, table, run, tmp_path):
    row = table.iloc[0]
    results = {
        ("name", "vector"): vasr.embed(photo_dataset / "images/cat/plain", **warm_cache_options),
        ("rank", "image", "score", "probability"): vasr.solve(
            row.A_img, row.B_img, row.C_img, row.candidates, **warm_cache_options
        ),
        ("group", "label", "n", "accuracy", "ci95_low", "ci95_high"): vasr.eval(
            photo_dataset, run=run, **warm_cache_options
        ),
        ("reasoner", "accuracy", "ci95_low"): vasr.compare(table, **warm_cache_options),
        ("run", "dev_accuracy"): vasr.train(
            photo_dataset, reasoner="arithmetic", out=tmp_path / "run", **warm_cache_options
        ),
        ("split", "problems"): vasr.build(
            photo_dataset / "images/labels.csv", out=tmp_path / "b", cache=warm_cache_options["cache"]
        ),
        ("kind", "what", "accuracy"): vasr.audit({"test": table}, **warm_cache_options),
        ("out", "problems"): vasr.report(run, out=tmp_path / "r.html", **warm_cache_options),
        ("backbone", "vectors"): vasr.cache(cache=warm_cache_options["cache"]),
        ("problems",): vasr.generate("i-raven", count=1, out=tmp_path / "g"),
    }
    for columns, result in results.items():
        assert len(result.to_frame()[list(columns)]), columns
        assert f"<th>{columns[0]}</th>" in result._repr_html_()
        assert ("<img" in result._repr_html_()) == ("rank" in columns)
        assert pickle.loads(pickle.dumps(result)) == result
