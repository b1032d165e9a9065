"""Solving and labelling zero-shot, with the default backbone's real weights."""

import json
import random
from itertools import product

import pandas as pd
import pytest
from PIL import Image, ImageDraw

import vasr
from tests.conftest import get_shared_path

pytestmark = pytest.mark.slow

COLOURS, SHAPES = ["red", "green", "blue"], ["circle", "square", "triangle"]
FACETS = {"colour": COLOURS, "shape": SHAPES}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("clip")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Five drawings of each shape in each colour, as `red-circle-0.png`."""
    directory, rng = tmp_path_factory.mktemp("shapes"), random.Random(0)
    for colour, shape, index in product(COLOURS, SHAPES, range(5)):
        image = Image.new("RGB", (224, 224), "white")
        circle = rng.randint(95, 130), rng.randint(95, 130), 50 + 9 * index
        if shape == "circle":
            ImageDraw.Draw(image).circle(circle[:2], circle[2], colour)
        else:
            ImageDraw.Draw(image).regular_polygon(circle, 4 if shape == "square" else 3, fill=colour)
        image.save(directory / f"{colour}-{shape}-{index}.png")
    return directory


def get_class_name(answer):
    return answer.image.rpartition("/")[2].rpartition("-")[0]


def test_default_reasoner_solves_and_explains(run_cli, shapes, cache, tmp_path):
    # A blue circle of about the same size would be an edit of A, which `correspondence` solves.
    terms = [shapes / f"{name}.png" for name in ("red-circle-0", "blue-circle-3", "red-triangle-0")]
    status, out, _ = run_cli(
        "solve", *terms, "--gallery", shapes, "--cache", cache, "--out", tmp_path / "a.png", "--json"
    )
    result = json.loads(out)
    assert (status, result["reasoner"], result["backbone"]) == (0, "adaptive", "clip-b32")
    assert "blue-triangle" in result["ranking"][0]["image"]
    assert result["has_match"]
    assert result["explanation"].startswith("colour: red → blue")
    assert result["ranking"][0]["kept"]["shape"] == "triangular"
    assert Image.open(tmp_path / "a.png").height > 3 * 200  # all ten answers, four to a row


def test_change_in_words_keeps_the_rest_and_reports_a_miss(shapes, cache):
    solver = vasr.Solver(shapes, cache=cache)
    best = solver.edit(shapes / "red-triangle-0.png", "blue").ranking[0]
    assert (get_class_name(best), best.changed) == ("blue-triangle", {"colour": ("red", "blue")})
    solution = solver.edit(shapes / "red-triangle-0.png", "long sleeves")
    assert solution.has_match is False
    assert solution.ranking[0].match < best.match / 2
    assert not any("sleeves" in (answer.explanation or "") for answer in solution.ranking)


@pytest.mark.parametrize("has_gallery", [True, False])
def test_explanation_depends_only_on_c_and_the_answer(shapes, cache, has_gallery):
    a, c, *candidates = (
        shapes / f"{name}-0.png" for name in ("red-circle", "red-triangle", "green-triangle", "red-square")
    )
    explanations = []
    for reasoner, b in product((None, "arithmetic", "correspondence"), ("blue-circle", "green-square")):
        solver = vasr.Solver(shapes if has_gallery else None, reasoner=reasoner, cache=cache)
        ranking = solver.solve(a, shapes / f"{b}-1.png", c, candidates).ranking
        explanations.append({get_class_name(answer): (answer.changed, answer.kept) for answer in ranking})
    assert explanations[0]["green-triangle"][0] == {"colour": ("red", "green")}
    assert explanations == explanations[:1] * 6


def test_text_can_replace_any_term(shapes, cache):
    solver = vasr.Solver(shapes, facets=FACETS, cache=cache)
    square, green_square = shapes / "red-square-1.png", shapes / "green-square-1.png"
    (best,) = solver.solve("text:red", "TEXT: green", square, top=1).ranking
    assert (get_class_name(best), best.changed) == ("green-square", {"colour": ("red", "green")})
    assert get_class_name(solver.solve(square, green_square, "text:red circle").ranking[0]) == "green-circle"
    assert (
        get_class_name(solver.solve("text:red square", "text:blue square", "text:red circle").ranking[0])
        == "blue-circle"
    )
    words = ["text:green square", "text:red circle", "text:green circle"]
    chosen = vasr.solve(square, green_square, shapes / "red-circle-0.png", words, facets=FACETS, cache=cache)
    assert chosen.ranking[0].image == "text:green circle"
    assert chosen.picture().width > 4 * 200


def test_extra_pairs_disambiguate_the_change(shapes, cache):
    solver = vasr.Solver(shapes, facets=FACETS, cache=cache)
    a, b, c = (shapes / f"{name}-0.png" for name in ("red-circle", "green-circle", "red-square"))
    pairs = [(shapes / f"red-{shape}-2.png", shapes / f"blue-{shape}-2.png") for shape in SHAPES]
    assert get_class_name(solver.solve(a, b, c).ranking[0]) == "green-square"
    solution = solver.solve(a, b, c, pairs=pairs, top=45)
    assert get_class_name(solution.ranking[0]) == "blue-square"
    assert {str(path) for pair in pairs for path in pair} <= set(solution.excluded)


def test_label_is_accurate_and_proposes_varying_facets(shapes, cache, tmp_path):
    vasr.label(shapes, facets=FACETS, out=tmp_path / "labels.csv", cache=cache)
    table = pd.read_csv(tmp_path / "labels.csv")
    expected = table.path.str.extract(r"(\w+)-(\w+)-\d.png")
    assert (table.colour == expected[0]).all()
    assert (table["shape"] == expected[1]).all()
    assert table.labelled_by.unique().tolist() == ["model: clip-b32"]
    proposed = vasr.label(shapes, cache=cache).facets
    assert sorted(proposed["colour"]) == sorted(COLOURS)
    assert "shape" in proposed
    assert not {"action", "season", "expression"} & set(proposed)


def test_default_reasoner_outperforms_arithmetic_on_catalogue(cache, tmp_path):
    for name in ("dev.csv", "labels.csv", "images"):  # without the train split, which would take long to embed
        (tmp_path / name).symlink_to(get_shared_path("catalogue") / name)
    default, direction, arithmetic = (
        vasr.eval(tmp_path, split="dev", gallery=True, reasoner=name, cache=cache)
        for name in (None, "direction", "arithmetic")
    )
    assert default.recall_at_1 > 0.5 > 0.35 > direction.recall_at_1 > arithmetic.recall_at_1
    assert default.right_labels["type"] >= arithmetic.right_labels["type"]
    assert direction.right_labels["type"] > 0.8


def test_label_is_blank_where_no_word_fits(photo_dataset, cache):
    subjects = ("cat", "coffee", "astronaut", "rocket", "coins", "galaxies")
    images = [path for subject in subjects for path in sorted(photo_dataset.glob(f"images/{subject}/plain/*.jpg"))[:5]]
    table = vasr.label(images, facets={"subject": ["cat", "coffee"]}, cache=cache).to_frame()
    expected = table.path.str.extract(r"images/(\w+)/")[0]
    fits = expected.isin(["cat", "coffee"])
    assert (table.subject[fits] == expected[fits]).mean() >= 0.9
    assert (table.subject[~fits] == "").mean() >= 0.8
