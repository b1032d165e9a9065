"""The default reasoner hands changes of objects on a plain background to `objects`."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vasr
from embeddings.runtime.errors import UserError
from tests.reasoners.things import arrange_things, draw_copies, make_thing
from tests.vasr.engine.test_descriptors import compute_scores

CONTEXT = ["first-3-0.png", "first-6-90.png", "second-2-0.png"]
CANDIDATES = ["second-4-0.png", "second-3-90.png", "second-4-90.png"]
OTHERS = ["other-2.png", "other-3.png", "other-4.png"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A directory of `THING-COUNT-DEGREES.png`, and of three other things."""
    directory = tmp_path_factory.mktemp("things") / "images"
    directory.mkdir()
    for name in CONTEXT + CANDIDATES:
        thing, count, degrees = name.removesuffix(".png").split("-")
        pixels = draw_copies(make_thing(int(thing == "second")), int(count), int(degrees))
        Image.fromarray(pixels).save(directory / name)
    for seed, name in enumerate(OTHERS, 2):
        Image.fromarray(arrange_things([(make_thing(seed, side=200), 28, 28)])).save(directory / name)
    return directory


@pytest.mark.parametrize("reasoner", [None, "objects"])
@pytest.mark.parametrize("has_gallery", [False, True])
def test_solver_gives_the_answer_with_a_match_and_a_reason(images, tiny_backbone, reasoner, has_gallery):
    solver = vasr.Solver(images if has_gallery else None, reasoner=reasoner, backbone=tiny_backbone)
    candidates = [] if has_gallery else [images / name for name in CANDIDATES]
    solution = solver.solve(*(images / name for name in CONTEXT), candidates)
    best, second = solution.ranking[:2]
    assert (solution.reasoner, solution.has_match) == ("objects", True)
    assert best.image.endswith("second-4-90.png")
    assert best.match > 0.9 > 0.1 > second.match
    assert best.explanation == "count: 2 → 4 (×2); now: rotated 90° clockwise"


def test_solver_keeps_other_queries(images, tiny_backbone):
    solver = vasr.Solver(backbone=tiny_backbone)
    for names in (OTHERS + CANDIDATES, CONTEXT + OTHERS):  # B is no change of A; no candidate is a change of C
        paths = [images / name for name in names]
        assert solver.solve(*paths[:3], paths[3:]).reasoner != "objects"


def test_objects_refuses_text(images, tiny_clip_backbone):
    with pytest.raises(UserError, match="is text, but objects reads images"):
        vasr.solve(
            "text:one", "text:two", images / CONTEXT[2], gallery=images, reasoner="objects", backbone=tiny_clip_backbone
        )


def test_eval_scores_only_changes_of_objects_as_objects_does(images, tiny_backbone, tmp_path):
    rows = [(*context, CANDIDATES[2], json.dumps(CANDIDATES[:2])) for context in (CONTEXT, OTHERS)]
    table = pd.DataFrame(rows, columns=["A_img", "B_img", "C_img", "D_img", "distractors"])
    table.to_csv(images.parent / "test.csv", index=False)
    default, expected = (compute_scores(images.parent, tiny_backbone, name) for name in ("adaptive", "objects"))
    assert np.isclose(default, expected).all(1).tolist() == [True, False]
