import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageEnhance

import reasoners
import vasr
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache import index
from embeddings.cache.row_vectors import RowVectors
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import compute_digest
from scripts.synthetic import write_noise_images
from tests.conftest import format_flags, get_shared_path

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def runs(photo_dataset, warm_cache_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    for name in ("relation", "concat"):
        vasr.train(
            photo_dataset,
            reasoner=name,
            out=directory / name,
            epochs=30 if name == "relation" else 2,
            **warm_cache_options,
        )
    return directory


def get_problem(photo_dataset, row=0):
    row = pd.read_csv(photo_dataset / "test.csv").iloc[row]
    paths = [photo_dataset / "images" / name for name in (row.A_img, row.B_img, row.C_img, *json.loads(row.candidates))]
    return *paths[:3], paths[3:]


@pytest.mark.parametrize("name", ["relation", "concat"])
@pytest.mark.slow
def test_solve_agrees_with_eval(photo_dataset, warm_cache_options, runs, tmp_path, name):
    vasr.eval(photo_dataset, run=runs / name, predictions=tmp_path / "p.csv", **warm_cache_options)
    for row, expected in pd.read_csv(tmp_path / "p.csv")[:5].iterrows():
        best, *rest = vasr.solve(
            *get_problem(photo_dataset, row), run=runs / name, cache=warm_cache_options["cache"]
        ).ranking
        assert best.image.endswith(expected.prediction)
        assert best.probability == pytest.approx(expected.confidence, abs=1e-3)
        assert best.probability + sum(answer.probability for answer in rest) == pytest.approx(1)


def test_relation_outperforms_arithmetic_on_train(photo_dataset, warm_cache_options, runs):
    learned, fixed = (
        vasr.eval(photo_dataset, split="train", **solver_options, **warm_cache_options)
        for solver_options in ({"run": runs / "relation"}, {"reasoner": "arithmetic"})
    )
    assert learned.accuracy > fixed.ci95[1]


def test_command_ranks_and_draws(run_cli, photo_dataset, warm_cache_options, tmp_path):
    *abc, candidates = get_problem(photo_dataset)
    status, out, _ = run_cli(
        "solve", *abc, *candidates, abc[1], "--out", tmp_path / "a.png", "--json", *format_flags(warm_cache_options)
    )
    result = json.loads(out)
    assert status == 0
    assert sorted(answer["image"] for answer in result["ranking"]) == sorted(map(str, [*candidates, abc[1]]))
    assert [a["score"] for a in result["ranking"]] == sorted((a["score"] for a in result["ranking"]), reverse=True)
    assert result["excluded"] == []
    assert Image.open(tmp_path / "a.png").format == "PNG"
    assert "nowhere.jpg is not a file" in run_cli("solve", *abc, "nowhere.jpg", *format_flags(warm_cache_options))[2]
    assert "either a list of candidates or --gallery" in run_cli("solve", *abc, *format_flags(warm_cache_options))[2]


@pytest.mark.parametrize("reasoner", ["direction", "arithmetic", "relation", "concat"])
def test_gallery_excludes_copies_of_terms(photo_dataset, warm_cache_options, runs, tmp_path, reasoner):
    *abc, candidates = get_problem(photo_dataset)
    directory = tmp_path / "gallery"
    directory.mkdir()
    for i, path in enumerate(abc):
        shutil.copy(path, directory / f"copy{i}.jpg")
        Image.open(path).resize((150, 150)).save(directory / f"smaller{i}.jpg", quality=60)
    for i, path in enumerate(candidates):
        shutil.copy(path, directory / f"other{i}.jpg")
    (directory / "broken.jpg").write_text("")
    choice = {"run": runs / reasoner} if (runs / reasoner).exists() else {"reasoner": reasoner}
    ranking = vasr.solve(*abc, gallery=directory, top=50, **choice, **warm_cache_options).ranking
    assert sorted(answer.image for answer in ranking) == [str(directory / f"other{i}.jpg") for i in range(4)]
    assert (
        vasr.solve(*abc, gallery=vasr.Gallery(directory, **warm_cache_options), top=2, **choice).ranking == ranking[:2]
    )


def test_open_gallery_with_other_backbone_is_rejected(photo_dataset, warm_cache_options, runs):
    gallery = vasr.Gallery(
        photo_dataset / "images/cat/plain", backbone=warm_cache_options["backbone"], pooling="logits"
    )
    with pytest.raises(vasr.UserError, match="differ in weights"):
        vasr.solve(*get_problem(photo_dataset)[:3], gallery=gallery, run=runs / "relation")


def test_quantised_index_matches_exact_search_and_is_cached(monkeypatch):
    monkeypatch.setattr(index, "MAX_EXACT_SEARCH_SIZE", 1000)
    rng, cache, space = np.random.default_rng(0), Cache(), FeatureSpec(BackboneSpec("m", "", "", "", "", 66), "fp32")
    vectors, queries = (rng.standard_normal((n, 66), np.float32) + 1 for n in (12_000, 50))
    digests = [compute_digest(str(i).encode()) for i in range(len(vectors))]
    cache.write_vectors(space, list(zip(digests, vectors, strict=True)))
    expected = np.argsort(-(index.normalize_rows(queries) @ index.normalize_rows(vectors).T))[:, :10]
    written = []
    for _ in range(2):
        actual = index.open_index(RowVectors(cache, space, digests), "here", CPU).search(queries, 10)
        assert np.mean([np.isin(t, f).mean() for t, f in zip(expected, actual, strict=True)]) >= 0.95
        written += [(path, path.stat().st_mtime_ns) for path in cache.index_directory.iterdir()]
    assert written[0] == written[1]
    assert index.open_index(RowVectors(cache, space, digests[1:]), "here", CPU).search(queries[:1], 3000).shape == (
        1,
        3000,
    )
    assert len(list(cache.index_directory.iterdir())) == 1


@pytest.mark.parametrize("name", ["relation", "direction"])
def test_scores_are_symmetric_in_b_and_c(name):
    model = reasoners.build_reasoner(name, reasoners.Task(2, 2, 4, "vectors", (300,))).eval()
    model.observe(torch.randn(100, 300))
    context, candidates = torch.randn(8, 3, 300), torch.randn(8, 4, 300)
    torch.testing.assert_close(model(context, candidates), model(context[:, [0, 2, 1]], candidates))
    torch.testing.assert_close(model.score_independently(context, candidates)[:, :1], model(context, candidates[:, :1]))


def draw_product(colour, box=(60, 50, 140, 150), copies=1):
    """Draw a striped bag on white."""
    image = Image.new("RGB", (200, 200), "white")
    for i in range(copies):
        left, top, right, bottom = (value // copies + 100 * i * (axis % 2 == 0) for axis, value in enumerate(box))
        image.paste(colour, (left, top, right, bottom))
        image.paste("black", (left, top + 10, (left + right) // 2, top + 18))
    return image


def test_gallery_excludes_copies_but_not_variants(photo_dataset, warm_cache_options, tmp_path):
    (directory := tmp_path / "shop").mkdir()
    bag = draw_product((170, 40, 50))
    bag.save(tmp_path / "c.png")
    copies = {
        "small": bag.resize((70, 70)),
        "large": bag.resize((500, 500)),
        "bright": ImageEnhance.Brightness(bag).enhance(1.3),
        "dark": ImageEnhance.Brightness(bag).enhance(0.75),
    }
    answers = {
        str(colour): draw_product(colour) for colour in ((40, 50, 170), (170, 40, 110), (170, 90, 40), (87, 87, 87))
    }
    answers |= {"larger": draw_product((170, 40, 50), (50, 38, 150, 162)), "two": draw_product((170, 40, 50), copies=2)}
    answers |= {"mirrored": bag.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "turned": bag.rotate(90)}
    for name, image in (copies | answers).items():
        image.save(directory / f"{name}.jpg", quality=60)
    result = vasr.solve(
        *get_problem(photo_dataset)[:2], tmp_path / "c.png", gallery=directory, top=50, **warm_cache_options
    )
    assert {answer.image for answer in result.ranking} == {str(directory / f"{name}.jpg") for name in answers}
    assert set(result.excluded) == {str(directory / f"{name}.jpg") for name in copies}


def test_kiva_answers_are_not_excluded_as_copies(tiny_backbone, tmp_path):
    for i, answer in enumerate(sorted(get_shared_path("kiva/KiVA").glob("*/*_1_test_mc_0_input.png"))):
        (directory := tmp_path / str(i)).mkdir()
        shutil.copy(answer, directory)
        roles = ("train_0_input", "train_0_output", "test_0_input")
        terms = [str(answer).replace("test_mc_0_input", role) for role in roles]
        assert len(vasr.solve(*terms, gallery=directory, backbone=tiny_backbone).ranking) == 1
    assert i >= 13


@pytest.mark.slow
def test_large_top_is_filled_without_faiss(photo_dataset, tiny_backbone, tmp_path):
    directory, terms = write_noise_images(tmp_path / "many", 300), list(map(str, get_problem(photo_dataset)[:3]))
    program = (
        "import sys, vasr; from vasr.engine.solving import shortlists;"
        "shortlists.MAX_EXHAUSTIVE_SIZE = shortlists.SAMPLE_SIZE = 50;"
        f"solution = vasr.solve(*{terms}, gallery={str(directory)!r}, backbone={str(tiny_backbone)!r}, top=290);"
        "print(len(solution.ranking), 'faiss' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["290", "False"]
