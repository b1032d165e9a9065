"""`pixel-induction` end to end, from generated matrices to a rendered answer."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import vasr
from tests.conftest import get_shared_path
from vasr.data.raven.kinds import GenerateConfig
from vasr.data.raven.published import to_npz

pytestmark = pytest.mark.slow
TRAINING = {"reasoner": "pixel-induction", "batch_size": 16}


@pytest.fixture(scope="module")
def panel_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("matrices")
    vasr.generate("i-raven", count=250, configurations=["center", "l-r"], out=directory)
    return directory


@pytest.fixture(scope="module")
def trained_run(panel_store, tmp_path_factory):
    return vasr.train(panel_store, epochs=10, out=tmp_path_factory.mktemp("run"), **TRAINING).run


def test_symbol_supervision_transfers_to_files_without_metadata(panel_store, trained_run, tmp_path):
    assert vasr.eval(panel_store, run=trained_run).accuracy > 0.85
    (tmp_path / "bare").mkdir()
    published = sorted(get_shared_path("i-raven").glob("[cl]*/*.npz"))
    for index, path in enumerate(published):
        shutil.copy(path, tmp_path / f"bare/RAVEN_{index}_test.npz")
    result = vasr.eval(tmp_path / "bare", run=trained_run)
    assert (result.n, result.accuracy > 0.8) == (20, True)


def test_answer_supervision_needs_no_symbols(tmp_path):
    vasr.generate("i-raven", count=150, configurations=["center"], format="raven", out=tmp_path / "files")
    for path in tmp_path.glob("files/*/*.xml"):
        path.unlink()
    with pytest.raises(vasr.UserError, match="supervision=answers"):
        vasr.train(tmp_path / "files", out=tmp_path / "refused", **TRAINING)
    option = {"supervision": "answers"}
    assert vasr.train(tmp_path / "files", option=option, epochs=30, out=tmp_path / "run", **TRAINING).dev_accuracy > 0.6


def test_training_with_mesh(tmp_path):
    vasr.generate("i-raven-mesh", count=250, configurations=["l-r"], out=tmp_path / "mesh")
    assert vasr.train(tmp_path / "mesh", epochs=10, out=tmp_path / "run", **TRAINING).dev_accuracy > 0.8
    with pytest.raises(vasr.UserError, match="mesh from answers"):
        vasr.train(tmp_path / "mesh", option={"supervision": "answers"}, out=tmp_path / "other", **TRAINING)


def test_solve_describes_and_renders_rules(run_cli, trained_run, tmp_path):
    config = GenerateConfig("i-raven", seed=5, count=100, configurations=[])
    expected_rules = [("Distribute_Three", 0), ("Progression", 1), ("Arithmetic", 1)]
    matrices = (config.generate_matrix("center_single", index) for index in range(2000))
    matrices = (
        matrix for matrix in matrices if [(rule.name, rule.step) for rule in matrix.rules[0][1:]] == expected_rules
    )
    # A small difference in Color would also fit a progression.
    matrix = next(matrix for matrix in matrices if abs(matrix.panels[1][0][3] - matrix.panels[4][0][3]) > 2)
    (tmp_path / "whole.npz").write_bytes(to_npz(matrix))
    np.savez(tmp_path / "pixels.npz", image=np.load(tmp_path / "whole.npz")["image"])

    status, out, _ = run_cli(
        "solve", tmp_path / "pixels.npz", "--run", trained_run, "--out", tmp_path / "solved.png", "--json"
    )
    result = json.loads(out)
    assert (status, result["ranking"][0]["image"]) == (0, str(matrix.answer))
    assert sum(answer["probability"] for answer in result["ranking"]) == pytest.approx(1)
    corners, size, shade = result["relations"]
    assert corners == "shape, corners: each row has the same three"
    assert size.removeprefix("shape, size: ") in ("third = second + 1", "third = first + 2")
    assert shade == "shape, shade: third = first + second"
    assert Image.open(tmp_path / "solved.png").width > 600
    assert shade in run_cli("solve", tmp_path / "whole.npz", "--run", trained_run)[1]


def test_solve_rejects_invalid_matrix_input(run_cli, trained_run, tmp_path):
    np.savez(tmp_path / "other.npz", image=np.zeros((3, 3), np.uint8))
    cases = {
        (tmp_path / "other.npz", "--run", trained_run): "not grey levels",
        (tmp_path / "nowhere.npz", "--run", trained_run): "cannot be read",
        (tmp_path / "other.npz",): "not grey levels",
        (tmp_path / "other.npz", "--run", trained_run, "--gallery", tmp_path): "--gallery is for photos",
        ("a.jpg", "b.jpg"): "Give A, B and C",
    }
    for arguments, message in cases.items():
        status, _, error = run_cli("solve", *arguments)
        assert (status, message in error) == (2, True), error
    assert (
        "for Raven matrices"
        in run_cli("train", get_shared_path("pgm"), "--reasoner", "pixel-induction", "--out", tmp_path / "r")[2]
    )
