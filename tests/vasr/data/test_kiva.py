import pandas as pd
import pytest

import vasr
from tests.conftest import get_shared_path


def test_both_levels_load_with_c_as_a_candidate(tiny_backbone, tmp_path):
    result = vasr.eval(
        get_shared_path("kiva"), reasoner="nearest-c", backbone=tiny_backbone, predictions=tmp_path / "p.csv"
    )
    assert {level: score.n for level, score in result.breakdown["level"].items()} == {"KiVA": 140, "KiVA-adults": 145}
    assert (len(result.breakdown["domain"]), result.chance) == (10, pytest.approx(1 / 3))
    rows = pd.read_csv(tmp_path / "p.csv")
    trials = rows.answer.str.removesuffix("test_mc_0_input.png")
    for column, ending in (("A_img", "input.png"), ("B_img", "output.png"), ("C_img", "input.png")):
        assert all(
            name.startswith(trial) and name.endswith(ending) for name, trial in zip(rows[column], trials, strict=True)
        )
    assert (rows.prediction == rows.C_img).mean() > 0.95  # C is nearest to itself, except for ties
    assert rows.prediction_index.value_counts().min() > 70


@pytest.mark.parametrize(("part", "count"), [("KiVA-adults", 145), ("KiVA/Colour", 30)])
def test_single_level_or_domain_loads(tiny_backbone, part, count):
    assert vasr.compare(get_shared_path("kiva") / part, backbone=tiny_backbone).n == count
