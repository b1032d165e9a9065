"""Gallery search: tables as galleries, large galleries, and the metrics of `eval --gallery`."""

import json

import numpy as np
import pandas as pd
import pytest

import vasr
from tests.conftest import format_flags
from vasr.engine.solving import shortlists


def get_terms(photo_dataset):
    return [photo_dataset / "images" / name for name in ("cat/plain/0.jpg", "cat/outline/0.jpg", "coffee/plain/0.jpg")]


def test_table_gallery_returns_labels_and_filters_by_them(run_cli, photo_dataset, warm_cache_options):
    table = photo_dataset / "images/labels.csv"
    where = ["--where", "Look=Blurred, mosaic", "--where", "subject=rocket"]
    status, out, _ = run_cli(
        "solve",
        *get_terms(photo_dataset),
        "--gallery",
        table,
        *where,
        "--top",
        50,
        "--json",
        *format_flags(warm_cache_options),
    )
    ranking = json.loads(out)["ranking"]
    assert status == 0
    assert len(ranking) == 20
    for answer in ranking:
        assert answer["image"].split("/")[-3:-1] == ["rocket", answer["labels"]["look"]]
    unfiltered = vasr.solve(
        *get_terms(photo_dataset), gallery=photo_dataset / "images", top=480, **warm_cache_options
    ).ranking
    expected = [
        answer.image for answer in unfiltered if "rocket/blurred" in answer.image or "rocket/mosaic" in answer.image
    ]
    assert [answer["image"] for answer in ranking] == expected
    assert (
        "rocket"
        in run_cli("solve", *get_terms(photo_dataset), "--gallery", table, *where, *format_flags(warm_cache_options))[
            1
        ].split()
    )


def test_repeated_image_gets_labels_of_the_selected_row(photo_dataset, warm_cache_options):
    paths = ["rocket/plain/0.jpg", "rocket/plain/0.jpg", "rocket/plain/1.jpg"]
    table = pd.DataFrame({"path": paths, "size": ["S", "L", "S"], "score": [9.5, 12.0, 3.0]})
    solver = vasr.Solver(table, images=photo_dataset / "images", **warm_cache_options)
    frame = solver.solve(*get_terms(photo_dataset), where={"size": "l"}).to_frame()
    assert frame[["size", "score_label"]].to_numpy().tolist() == [["L", "12.0"]]
    for where, message in [({"price": 1}, "no column price"), ({"size": "XL"}, "values are L, S")]:
        with pytest.raises(vasr.UserError, match=message):
            solver.solve(*get_terms(photo_dataset), where=where)
    with pytest.raises(vasr.UserError, match="all of those labels"):
        solver.solve(*get_terms(photo_dataset), where={"size": "L", "score": 3.0})
    with pytest.raises(vasr.UserError, match="table of labels"):
        vasr.solve(
            *get_terms(photo_dataset), gallery=photo_dataset / "images", where={"size": "L"}, **warm_cache_options
        )


def test_text_terms_need_a_text_tower(photo_dataset, warm_cache_options, tiny_clip_backbone):
    a, b, c = get_terms(photo_dataset)
    with pytest.raises(vasr.UserError, match="text:red needs a backbone that reads text"):
        vasr.solve("text:red", b, c, [a, b], **warm_cache_options)
    assert vasr.solve(a, b, c, [a, b], **warm_cache_options).reasoner == "adaptive"
    assert vasr.solve(a, b, c, [a, b], backbone=tiny_clip_backbone).reasoner == "adaptive"
    with pytest.raises(vasr.UserError, match="after text:"):
        vasr.solve("text: ", b, c, [a, b], backbone=tiny_clip_backbone)


def make_grid_embeddings(count, rng):
    """Return embeddings in which one attribute moves a vector four times as far as the other."""
    kinds, colours = rng.integers(12, size=(2, count))
    vectors = 4 * rng.standard_normal((12, 48))[kinds] + rng.standard_normal((12, 48))[colours]
    return pd.DataFrame(vectors + rng.standard_normal(vectors.shape), index=[f"{i}.jpg" for i in range(count)])


def test_shortlist_search_approximates_exhaustive_search(monkeypatch):
    rng = np.random.default_rng(0)
    gallery = vasr.Gallery(make_grid_embeddings(2000, rng))
    queries = [[f"{i}.jpg" for i in item] for item in rng.integers(2000, size=(100, 3))]
    exhaustive = vasr.Solver(gallery).solve_batch(queries, top=1)
    monkeypatch.setattr(shortlists, "SAMPLE_SIZE", 200)
    monkeypatch.setattr(shortlists, "MAX_EXHAUSTIVE_SIZE", 0)
    shortlisted = vasr.Solver(gallery).solve_batch(queries, top=30)  # scores at most 600 of the 2,000 rows
    assert all(len({answer.image for answer in item.ranking}) == 30 for item in shortlisted)
    same = [
        first.ranking[0].image == second.ranking[0].image for first, second in zip(exhaustive, shortlisted, strict=True)
    ]
    assert np.mean(same) > 0.9


def test_filter_applies_to_shortlist_search(photo_dataset, warm_cache_options, monkeypatch):
    monkeypatch.setattr(shortlists, "SAMPLE_SIZE", 16)
    monkeypatch.setattr(shortlists, "MAX_EXHAUSTIVE_SIZE", 0)
    solver = vasr.Solver(photo_dataset / "images/labels.csv", shortlist=8, **warm_cache_options)
    ranking = solver.solve(*get_terms(photo_dataset), where={"look": "mosaic"}, top=70).ranking
    assert len({answer.image for answer in ranking}) == 70
    assert all("/mosaic/" in answer.image for answer in ranking)


@pytest.mark.parametrize("reasoner", ["arithmetic", "direction", "facets"])
def test_eval_recall_matches_solve(photo_dataset, tiny_clip_backbone, reasoner):
    options = {"reasoner": reasoner, "backbone": tiny_clip_backbone}
    result = vasr.eval(photo_dataset, gallery=True, labels=photo_dataset / "images/labels.csv", **options)
    rows = pd.read_csv(photo_dataset / "test.csv")
    names = {*rows.A_img, *rows.B_img, *rows.C_img, *(name for cell in rows.candidates for name in json.loads(cell))}
    solver = vasr.Solver([photo_dataset / "images" / name for name in names], **options)
    queries = [[photo_dataset / "images" / name for name in row] for row in rows.iloc[:, :3].to_numpy()]
    ranks = []
    for answer, solution in zip(rows.D_img, solver.solve_batch(queries, top=len(names)), strict=True):
        directory = f"/{answer.rpartition('/')[0]}/"  # its subject and look
        ranks.append(1 + [directory in entry.image for entry in solution.ranking].index(True))
    ranks = np.array(ranks)
    assert result.gallery == len(names)
    assert (result.recall_at_1, result.recall_at_10) == pytest.approx((np.mean(ranks == 1), np.mean(ranks <= 10)))
    assert result.mrr == pytest.approx(np.mean(1 / ranks))
    assert result.recall_at_1 <= min(result.right_labels["subject"], result.right_labels["look"])


def test_compare_shows_recall_only_with_labels(run_cli, dataset_copy, warm_cache_options, tmp_path):
    arguments = {"reasoners": ["direction"], "table": tmp_path / "t.md"}
    row, *controls = vasr.compare(dataset_copy, **arguments, **warm_cache_options).results
    assert (
        row.recall_at_10
        == vasr.eval(dataset_copy, reasoner="direction", gallery=True, **warm_cache_options).recall_at_10
    )
    assert all(control.recall_at_1 is None for control in controls)
    assert "Recall@1" in (tmp_path / "t.md").read_text()
    assert "correct subject" in run_cli("eval", dataset_copy, "--gallery", *format_flags(warm_cache_options))[1]

    (dataset_copy / "image-labels.csv").unlink()
    assert vasr.compare(dataset_copy, **arguments, **warm_cache_options).results[0].recall_at_1 is None
    unlabelled = vasr.eval(dataset_copy, reasoner="direction", gallery=True, **warm_cache_options)
    assert unlabelled.recall_at_10 < row.recall_at_10
    assert "D alone" in unlabelled.notes[0]
