"""`vasr solve --matrix`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import vasr
from scripts.matrix_pages import PageStyle, draw_grid, draw_page
from tests.vasr.data.drawn_matrices import draw_matrix, save_images

CONTEXT, CANDIDATES, ANSWER = draw_matrix()


def test_screenshot_and_strip_are_solved_without_torch(tmp_path):
    (tmp_path / "grid.jpg").write_bytes(draw_grid(CONTEXT, PageStyle("table", is_screenshot=True, quality=80)))
    draw_page(CANDIDATES, 3, PageStyle(side=90)).save(tmp_path / "strip.png")
    arguments = ["solve", "--matrix", tmp_path / "grid.jpg", tmp_path / "strip.png", "--out", tmp_path / "out.png"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vasr", *arguments, "--json"], capture_output=True, text=True
    )
    result = json.loads(process.stdout)
    assert (result["ranking"][0]["image"], result["grid"], result["candidate_count"]) == (str(ANSWER), "3×3", 6)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "cv2" in imported
    assert not {"torch", "pandas"} & imported
    assert Image.open(tmp_path / "out.png").width > 1000  # with the rules beside the grid


@pytest.mark.parametrize("size", [2, 3])
def test_panel_files_are_ranked_by_path_and_explained(run_cli, tmp_path, size):
    context, candidates, answer = draw_matrix(size)
    panels, choices = save_images(tmp_path, context, "panel"), save_images(tmp_path, candidates, "choice")
    solution = vasr.solve(matrix=panels, candidates=choices, top=1)
    assert [entry.image for entry in solution.ranking] == [str(choices[answer])]
    assert "colour" in solution.explanation.lower()
    for arguments in ([*panels, *choices], [*panels, "--candidates", *choices]):
        status, out, _ = run_cli("solve", "--matrix", *arguments)
        assert (status, solution.relations[0] in out) == (0, True)


def test_picture_shows_the_answer_in_the_missing_cell():
    solution = vasr.solve(matrix=np.stack(CONTEXT), candidates=CANDIDATES)
    colour = CANDIDATES[ANSWER].getpixel((54, 70))
    assert solution.picture().getpixel((412, 433)) == pytest.approx(colour, abs=3)


def test_npz_needs_no_run(tmp_path):
    panels = [np.asarray(image.convert("L").resize((160, 160))) for image in (*CONTEXT, *CANDIDATES, *CONTEXT[:2])]
    np.savez(tmp_path / "matrix.npz", image=np.stack(panels))
    assert vasr.solve(tmp_path / "matrix.npz").ranking[0].image == str(ANSWER)


def test_invalid_requests_write_nothing(run_cli, tmp_path):
    paths = save_images(tmp_path, CONTEXT + CANDIDATES, "cell")
    content = paths[0].read_bytes()
    cases = {
        ("--out", paths[0]): "is also an input",
        ("--reasoner", "direction"): "it reads vectors",
        ("--reasoner", "pixel-induction"): "needs training",
        ("--top", 0): "--top must be above 0",
        (tmp_path / "other.npz",): "Give that file alone",
    }
    for arguments, message in cases.items():
        status, _, error = run_cli("solve", "--matrix", *paths, *arguments)
        assert (status, message in error) == (2, True), error
    assert paths[0].read_bytes() == content
