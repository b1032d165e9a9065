"""`objects` on 3×3 drawings that the tests make: Raven-like problems, coloured glyphs, and generated I-RAVEN."""

import subprocess
import sys
from random import Random

import cv2
import numpy as np
import pytest

import reasoners
from reasoners.objects.solver import score_candidates, solve_problem
from tests.reasoners.drawn_analogies import Part, draw_panel
from tests.reasoners.drawn_matrices import KINDS, draw_matrix
from vasr.data.raven.drawing import draw_panels
from vasr.data.raven.layouts import CONFIGURATIONS
from vasr.data.raven.matrix import sample_matrix

BLUE, MAGENTA = (40, 150, 250), (250, 10, 170)


@pytest.fixture(scope="module")
def matrices():
    return {kind: draw_matrix(kind, seed=20 + index) for index, kind in enumerate(KINDS)}


def compress_panels(panels, scale):
    """Return `panels` after scaling, JPEG compression and scaling back."""
    scaled = (cv2.resize(panel, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for panel in panels)
    files = (cv2.imencode(".jpg", panel, [cv2.IMWRITE_JPEG_QUALITY, 75])[1] for panel in scaled)
    return np.stack([cv2.resize(cv2.imdecode(file, cv2.IMREAD_COLOR), panels.shape[1:3]) for file in files])


def add_frames(panels):
    return np.stack([cv2.rectangle(panel.copy(), (1, 1), (254, 254), (0, 0, 0), 3) for panel in panels])


def draw_glyphs(*glyphs):
    """Return a panel with a disc or a ring for each (x, y, radius, colour, thickness)."""
    panel = np.full((256, 256, 3), 255, np.uint8)
    for x, y, radius, colour, thickness in glyphs:
        cv2.circle(panel, (x, y), radius, colour, thickness, cv2.LINE_AA)
    return panel


@pytest.mark.parametrize(
    "degrade",
    [np.asarray, lambda panels: compress_panels(panels, 0.4), add_frames, np.invert],
    ids=["original", "small-jpeg", "framed", "dark-background"],
)
def test_drawn_matrices_are_solved(matrices, degrade):
    failures = [kind for kind, problem in matrices.items() if score_candidates(*map(degrade, problem)).argmax()]
    assert len(failures) <= 0.15 * len(matrices), failures


def test_generated_raven_matrices_are_solved():
    rng = Random(5)
    problems = [sample_matrix(layout, rng, {}) for layout in CONFIGURATIONS.values() for _ in range(5)]
    panels = (draw_panels(problem)[..., None].repeat(3, -1) for problem in problems)
    predictions = [score_candidates(images[:8], images[8:]).argmax() for images in panels]
    assert np.mean(np.equal(predictions, [problem.answer for problem in problems])) >= 0.85


@pytest.mark.parametrize("kind", ["two Latin squares", "overlaid shapes", "exclusive or", "corner count"])
def test_score_is_independent_of_other_candidates(matrices, kind):
    context, candidates = matrices[kind]
    scores = score_candidates(context, candidates)
    for indices in [3], [5, 0, 0, 2, 7, 2]:
        np.testing.assert_allclose(score_candidates(context, candidates[indices]), scores[indices], atol=1e-4)
    unrelated = draw_glyphs((128, 128, 100, BLUE, -1), (90, 90, 60, MAGENTA, 5))
    np.testing.assert_allclose(score_candidates(context, np.stack([unrelated, *candidates]))[1:], scores, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (
            "two Latin squares",
            [
                "The shape of the outer objects is constant along each anti-diagonal",
                "The shape of the inner objects is constant along each diagonal",
            ],
        ),
        ("growth", ["The size changes by one step to the right and downwards"]),
        (
            "exclusive or",
            ["The figure in the third panel of each row is what only one of the first and the second has"],
        ),
    ],
)
def test_explanation_states_only_the_rules_that_were_drawn(kind, expected):
    assert [rule.text for rule in solve_problem(*draw_matrix(kind, seed=2)).rules] == expected


@pytest.mark.parametrize(("outer", "inner"), [("white", "white"), ("black", "white"), ("grey", "black")])
def test_nested_objects_have_outlines_of_their_own(outer, inner):
    panel = draw_panel([Part("circle", 0.4, fill=outer), Part("3-gon", 0.15, fill=inner)])
    outlines = solve_problem(np.stack([panel] * 8), panel[None]).outlines
    assert len(outlines) == 9
    radii = sorted(cv2.minEnclosingCircle(outline)[1] for outline in outlines[-1])
    np.testing.assert_allclose(radii, [0.15 * 256, 0.4 * 256], atol=8)


@pytest.mark.parametrize("colour", [BLUE, MAGENTA])
def test_objects_that_overlap_only_in_the_answer_are_separated(colour):
    def draw_cell(row, column):
        return draw_glyphs((60 + 60 * column, 190, 26, BLUE, 7), (205, 50 + 60 * row, 14, colour, -1))

    context = np.stack([draw_cell(*divmod(cell, 3)) for cell in range(8)])
    solution = solve_problem(context, np.stack([draw_cell(2, 1), draw_cell(1, 2), draw_cell(2, 2)]))
    assert solution.scores.argmax() == 2
    centres = sorted(cv2.minEnclosingCircle(outline)[0] for outline in solution.outlines[-1])
    np.testing.assert_allclose(centres, [(180, 190), (205, 170)], atol=4)


@pytest.mark.parametrize("context_count", [3, 8])
def test_blank_and_noisy_panels_get_finite_scores(context_count):
    noise = np.random.default_rng(0).integers(256, size=(context_count, 256, 256, 3), dtype=np.uint8)
    blank = np.full_like(noise, 255)
    for context in blank, noise:
        solution = solve_problem(context, np.stack([noise[0], blank[0]]))
        assert np.isfinite(solution.scores).all()
    assert score_candidates(blank, np.stack([draw_panel([Part("star")]), blank[0]])).argmax() == 1
    assert np.isfinite(solve_problem(blank, blank[:1]).scores).all()


def test_other_grid_is_rejected():
    with pytest.raises(reasoners.IncompatibleReasonerError, match="2×2 or 3×3 grid, got 2×3"):
        reasoners.build_reasoner("objects", reasoners.Task(2, 3, 4, "images", (256, 256, 3)))


def test_solver_imports_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, reasoners.objects.solver; assert 'torch' not in sys.modules"], check=True
    )
