"""`scripts.gpu`, as a smoke test at a tiny size."""

import re
import sys
from pathlib import Path

import pytest

from scripts import gpu


@pytest.mark.slow
def test_smoke_test_resumes_and_writes_table(tmp_path, monkeypatch, capsys):
    def run_script(*flags):
        monkeypatch.setattr(sys, "argv", ["gpu", "--tiny", "--out", str(tmp_path), "--skip", "tests", *flags])
        gpu.main()
        return capsys.readouterr().out

    monkeypatch.chdir(Path(__file__).parents[1])
    assert "Pending: embed-tiny, generate, pong, score" in run_script("--one")
    output = run_script()
    assert "Stage embed-tiny" in output
    assert "Stage train-tiny" not in output
    table = (tmp_path / "tiny/gpu.md").read_text()
    for row in (
        r"Smoke test on .*cores",
        r"tiny: vasr train \| [\d,.]+ problems/s",
        r"the same with a tuned allocator \| .*ours is [\d.]+×",
        r"vasr embed \| [\d,.]+ images/s: [\d.]+× fp32",
        r"measured with one seed \| [\d.]+ \(.*\) on 14 matrices",
        r"published \| 95.9 ± 0.7",
    ):
        assert re.search(row, table), f"{row}\n{table}"


@pytest.mark.parametrize(("mark", "passes"), [("", True), ("@pytest.mark.skip", False)])
def test_test_stage_fails_if_no_test_ran(tmp_path, monkeypatch, mark, passes):
    (tmp_path / "test_sample.py").write_text(f"import pytest\n{mark}\ndef test_sum(): assert 1 + 1 == 2\n")
    monkeypatch.setattr(gpu, "TEST_FILE", tmp_path / "test_sample.py")
    if passes:
        assert gpu.run_tests()[0][1].startswith("1 passed")
    else:
        with pytest.raises(gpu.StageFailedError, match="No GPU test ran: 1 skipped"):
            gpu.run_tests()


def test_stage_timeout_and_failure_output(monkeypatch):
    with pytest.raises(gpu.StageFailedError, match="ZeroDivisionError"):
        gpu.run_resumable("-c", "1 / 0")
    monkeypatch.setattr(gpu, "STAGE_TIMEOUT_SECONDS", 0.2)
    assert gpu.run_resumable("-c", "import time; time.sleep(60)") is None
