"""`Solver.add_feedback` and the feedback table."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import vasr
from tests.conftest import format_flags


@pytest.fixture(scope="module")
def options(tiny_clip_backbone, tmp_path_factory):
    return {"backbone": tiny_clip_backbone, "cache": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def paths(photo_dataset, tmp_path_factory):
    """The files of a gallery. The last one's name starts like a formula."""
    directory = tmp_path_factory.mktemp("gallery")
    sources = sorted(photo_dataset.glob("images/*/*/*.jpg"))[::11][:40]
    names = [*(f"{index}.jpg" for index in range(len(sources) - 1)), "=1+1 é.jpg"]
    return [Path(shutil.copy(source, directory / name)) for source, name in zip(sources, names, strict=True)]


@pytest.fixture(scope="module")
def gallery(paths, options):
    return vasr.Gallery(paths[0].parent, **options)


@pytest.fixture(scope="module")
def terms(paths):
    return paths[0], paths[10], paths[20]


def list_answers(solution):
    return [answer.image for answer in solution.ranking]


def test_feedback_applies_at_once_and_after_restart(run_cli, gallery, terms, options, tmp_path):
    table = tmp_path / "feedback.csv"
    solver, other_solver = (vasr.Solver(gallery, feedback=table) for _ in range(2))
    rejected, *_, confirmed = list_answers(other_solver.solve(*terms))
    solver.add_feedback(*terms, rejected, False)
    solver.add_feedback(*terms, confirmed, True)
    a, b, c = terms
    for solution in (solver.solve(a, b, c, top=40), other_solver.solve(a, c, b, top=40)):
        best = solution.ranking[0]
        assert (best.image, best.match, best.correct, solution.has_match) == (confirmed, 1, True, True)
        assert rejected not in list_answers(solution)
    status, out, _ = run_cli(
        "solve", *terms, "--gallery", a.parent, "--feedback", table, "--json", *format_flags(options)
    )
    assert (status, json.loads(out)["ranking"][0]["image"]) == (0, confirmed)

    solver.add_feedback(*terms, confirmed, False)  # the latest verdict counts
    assert confirmed not in list_answers(other_solver.solve(*terms))
    assert pd.read_csv(table).correct.tolist() == ["no", "yes", "no"]


@pytest.mark.parametrize("reasoner", [None, "direction"])
def test_confirmed_analogy_changes_only_queries_that_share_its_images(gallery, paths, terms, reasoner):
    solver = vasr.Solver(gallery, reasoner=reasoner)
    a, b, c, d = *terms, paths[30]
    queries = [(c, d, a, [b, paths[5]]), (paths[1], paths[11], paths[21], [paths[31], paths[5]])]

    def list_scores():
        return [{answer.image: answer.score for answer in item.ranking} for item in solver.solve_batch(queries)]

    related, unrelated = list_scores()
    solver.add_feedback(a, b, c, d, True)
    new_related, new_unrelated = list_scores()
    assert new_unrelated == unrelated
    assert new_related[str(b)] != related[str(b)]
    assert reasoner is None or new_related[str(b)] > related[str(b)]  # the default's weights need a real backbone


def test_feedback_on_in_memory_candidates_and_word_changes(paths, options, tmp_path):
    a, b, c, *candidates = (Image.open(path) for path in paths[::7])
    solver = vasr.Solver(feedback=tmp_path / "f.csv", **options)
    first, _, last = list_answers(solver.solve(a, b, c, candidates))
    last_edit = list_answers(solver.edit(c, "red", candidates))[-1]
    solver.add_feedback(a, b, c, candidates[int(first)], False)
    solver.add_feedback(a, b, c, candidates[int(last)], True)
    solver.add_feedback(None, "red", c, candidates[int(last_edit)], True)
    restarted = vasr.Solver(feedback=tmp_path / "f.csv", **options)
    assert list_answers(restarted.solve(a, b, c, candidates))[::2] == [last, first]
    assert list_answers(restarted.edit(c, "red", candidates))[0] == last_edit


@pytest.mark.parametrize(
    ("separator", "encoding", "newline"), [(";", "utf-8-sig", "\r\n"), ("\t", "utf-16", "\r\n"), (",", "cp1252", "\n")]
)
def test_append_preserves_a_handwritten_table(gallery, paths, terms, separator, encoding, newline):
    table = paths[0].with_name(f"{encoding}.csv")
    a, b, c = (path.name for path in terms)
    rows = [
        ["Note", "Correct", "a img", "B_IMG", "C_img", "Answer"],
        ["très sûr, été".replace(",", ""), "TRUE", a, b, c, "33.jpg"],
        ["undecided", "", a, b, c, "34.jpg"],
        ["deleted", "No", a, b, c, "missing.jpg"],
    ]
    table.write_bytes(original := newline.join(map(separator.join, rows)).encode(encoding))
    solver = vasr.Solver(gallery, feedback=table)
    solver.add_feedback(*terms, paths[-1], True)
    assert list_answers(solver.solve(*terms))[:2] == [str(paths[33]), str(paths[-1])]
    assert table.read_bytes().startswith(original)
    frame = pd.read_csv(table, sep=separator, encoding=encoding, keep_default_na=False)
    assert frame.iloc[3:].to_numpy().tolist() == [["", "yes", a, b, c, "'=1+1 é.jpg"]]


def test_concurrent_appends_lose_no_row(gallery, paths, terms, tmp_path):
    solvers = [vasr.Solver(gallery, feedback=tmp_path / "f.csv") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: solvers[i % 4].add_feedback(*["text:x"] * 3, f"text:{i}", False), range(20)))
    assert sorted(pd.read_csv(tmp_path / "f.csv").answer) == sorted(f"text:{i}" for i in range(20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,colour\n1.jpg,red\n", "no header row with the columns A_img"),
        ("A_img,B_img,C_img,answer,correct\na,b,c,d,maybe\n", "row 2: correct must be yes or no, got 'maybe'"),
    ],
)
def test_invalid_table_is_reported_and_unchanged(gallery, tmp_path, content, message):
    (tmp_path / "f.csv").write_text(content)
    with pytest.raises(vasr.UserError, match=message):
        vasr.Solver(gallery, feedback=tmp_path / "f.csv")
    assert (tmp_path / "f.csv").read_text() == content


def test_invalid_feedback_adds_no_row(gallery, terms, tmp_path):
    (tmp_path / "f.csv").write_text(header := "A_img,B_img,C_img,answer,correct\n")
    solver = vasr.Solver(gallery, feedback=tmp_path / "f.csv")
    with pytest.raises(vasr.UserError, match="correct must be True or False, got None"):
        solver.add_feedback(*terms, terms[0], None)
    with pytest.raises(vasr.UserError, match=r"missing\.jpg is not a file"):
        solver.add_feedback(*terms, "missing.jpg", True)
    assert (tmp_path / "f.csv").read_text() == header
