"""`Solver.edit`, `match`, and the ranker that the default chooses for each query."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageColor

import vasr
from tests.conftest import format_flags
from vasr.data.photos.rendering import GREEN, RED
from vasr.engine.solving import encoding_cache, rankers, shortlists


@pytest.fixture(scope="module")
def options(tiny_clip_backbone, tmp_path_factory):
    return {"backbone": tiny_clip_backbone, "cache": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def paths(photo_dataset):
    return sorted(photo_dataset.glob("images/*/*/*.jpg"))[::11][:40]


@pytest.fixture(scope="module")
def gallery(paths, options):
    return vasr.Gallery(paths, **options)


def list_frame_colours(path):
    pixels = np.asarray(Image.open(path))[18]  # a row in the top edge of the best answer's frame
    return [colour for colour in (GREEN, RED) if (pixels == ImageColor.getrgb(colour)).all(-1).any()]


def test_only_calibrated_reasoners_have_match(gallery, paths, tmp_path):
    solution = vasr.Solver(gallery).solve(*paths[::14])
    matches = solution.to_frame().match.tolist()
    assert (solution.reasoner, solution.has_match) == ("adaptive", matches[0] >= 0.5)
    assert [1, *matches, 0] == sorted([1, *matches, 0], reverse=True)
    solution = vasr.Solver(gallery, reasoner="direction").solve(*paths[::14], out=tmp_path / "out.png")
    assert (solution.has_match, solution.ranking[0].match, list_frame_colours(tmp_path / "out.png")) == (None, None, [])


@pytest.mark.parametrize(("correct", "colour"), [(True, GREEN), (False, RED)])
def test_miss_is_shown_in_terminal_and_image(run_cli, paths, options, tmp_path, correct, colour):
    vasr.Solver(feedback=tmp_path / "f.csv", **options).add_feedback(None, "red", paths[0], paths[9], correct)
    flags = format_flags(options | {"change": "red", "feedback": tmp_path / "f.csv", "out": tmp_path / "out.png"})
    status, out, _ = run_cli("solve", paths[0], paths[9], *flags)
    assert (status, "No good match" not in out, list_frame_colours(tmp_path / "out.png")) == (0, correct, [colour])


def test_change_option_equals_edit(run_cli, paths, options):
    status, out, _ = run_cli("solve", *paths[:5], "--change", "long sleeves", "--json", *format_flags(options))
    expected = vasr.Solver(**options).edit(paths[0], "long sleeves", paths[1:5])
    assert (status, len(expected.ranking)) == (0, 4)
    assert [(row["image"], row["match"]) for row in json.loads(out)["ranking"]] == [
        (answer.image, answer.match) for answer in expected.ranking
    ]


def test_text_pair_is_a_change_in_words(gallery, paths):
    solver = vasr.Solver(gallery)
    expected = solver.edit(paths[0], "red")
    batch = solver.solve_batch(
        [("text:blue car", "text:red car", paths[0]), ("text:blue", "text:red", paths[0]), paths[::14]]
    )
    assert [solution.reasoner for solution in batch] == ["facets", "words", "adaptive"]
    assert all(0 <= answer.match <= 1 for solution in batch for answer in solution.ranking)
    assert (batch[1].ranking, expected.excluded) == (expected.ranking, [str(paths[0])])
    assert vasr.Solver(gallery, reasoner="facets").solve("text:blue", "text:red", paths[0]).reasoner == "facets"


def test_shortlists_give_exhaustive_scores(gallery, paths, monkeypatch):
    def solve_queries(solver):
        pairs = [(paths[3], paths[22])]
        return solver.edit(paths[0], "red", top=3), solver.solve(*paths[::14], pairs=pairs, top=3)

    expected = solve_queries(vasr.Solver(gallery))
    monkeypatch.setattr(shortlists, "MAX_EXHAUSTIVE_SIZE", 0)
    monkeypatch.setattr(shortlists, "SAMPLE_SIZE", 8)
    for solution, exhaustive in zip(solve_queries(vasr.Solver(gallery, shortlist=39)), expected, strict=True):
        assert solution.to_frame().score.tolist() == pytest.approx(exhaustive.to_frame().score.tolist(), abs=1e-3)


@pytest.mark.parametrize("max_bytes", [encoding_cache.MAX_BYTES, 20_000])
def test_scores_do_not_depend_on_the_encoding_cache(paths, options, monkeypatch, max_bytes):
    def list_scores(solver):
        return solver.solve(*paths[::14], top=3).to_frame().score.tolist()

    gallery = vasr.Gallery(paths, **options)
    unquantised = list_scores(vasr.Solver(gallery))
    monkeypatch.setattr(encoding_cache, "MAX_BYTES", max_bytes)
    monkeypatch.setattr(shortlists, "SAMPLE_SIZE", 8)
    for module in (shortlists, rankers):
        monkeypatch.setattr(module, "MAX_EXHAUSTIVE_SIZE", 0)
    cold = list_scores(vasr.Solver(gallery, shortlist=39))
    assert cold == pytest.approx(unquantised, abs=0.1) and cold != unquantised
    batch = vasr.Solver(gallery, shortlist=39).solve_batch([paths[1:4], paths[::14]], top=3)
    assert batch[1].to_frame().score.tolist() == pytest.approx(cold, abs=0.01)
    with ThreadPoolExecutor(2) as pool:
        for scores in pool.map(list_scores, [vasr.Solver(gallery, shortlist=39) for _ in range(2)]):
            assert scores == pytest.approx(cold, abs=1e-3)


def test_edit_of_a_is_solved_by_correspondence(photo_dataset, options):
    a, c = (Image.open(next(photo_dataset.glob(f"images/{name}/plain/*.jpg"))) for name in ("cat", "coffee"))
    b, d = (image.transpose(Image.Transpose.ROTATE_90) for image in (a, c))
    solution = vasr.solve(a, b, c, [c.transpose(Image.Transpose.FLIP_TOP_BOTTOM), d], **options)
    assert (solution.reasoner, solution.has_match) == ("correspondence", True)


def test_invalid_changes_are_reported(paths, options, tiny_backbone):
    for arguments, keywords, message in [
        (paths[:2], {"change": " "}, "change must be 1 to 1,000 characters"),
        (paths[:1], {"change": "red"}, "With --change, give one image"),
        (paths[:3], {"change": "red", "gallery": paths}, "With --change, give one image"),
        (paths[:2], {"change": "red", "pairs": [paths[:2]]}, "--pair"),
        (paths[:2], {"change": "red", "backbone": tiny_backbone}, "needs a backbone that reads text"),
    ]:
        with pytest.raises(vasr.UserError, match=message):
            vasr.solve(*arguments, **options | keywords)
