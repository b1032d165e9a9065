"""The non-learned parts of `pixel-induction`, against the generator and against enumeration."""

import random
from itertools import product

import numpy as np
import pytest
import torch

from reasoners import Task, build_reasoner
from reasoners.perception import layouts as perception_layouts
from reasoners.perception.rings import HARMONICS, RINGS, Rings
from reasoners.perception.rules import compute_rule_probabilities
from reasoners.symbolic import descriptions
from reasoners.symbolic.hypotheses import FORMS
from tests.reasoners.cases import make_cells
from vasr.data.panels.record import resize_panel
from vasr.data.raven import layouts, rules
from vasr.data.raven.drawing import draw_panel


def test_geometry_matches_generator():
    generator_slots = [
        [[box[:3] for box in part.slots] for part in configuration.components]
        for configuration in layouts.CONFIGURATIONS.values()
    ]
    assert generator_slots == [[part.slots for part in layout] for layout in perception_layouts.LAYOUTS]
    assert perception_layouts.LINES == layouts.LINES


@pytest.mark.parametrize("corners", [3, 4, 5, 6])
def test_strongest_harmonic_equals_corner_count(corners):
    rings = Rings(perception_layouts.FOUR.slots[1], 80)
    for angle, size in product(layouts.ANGLES, (2, 5)):
        panel = draw_panel(layouts.CONFIGURATIONS["distribute_four"], ((1, corners - 2, size, 9, angle),))
        features = rings(1 - torch.from_numpy(resize_panel(panel, 80)) / 255)
        assert features[RINGS:].view(-1, RINGS)[:HARMONICS].amax(1).argmax() + 1 == corners


@pytest.mark.parametrize(("attribute", "count"), [("Size", 6), ("Color", 10)])
def test_rule_probability_detects_one_changed_level(attribute, count):
    rng, component = random.Random(0), layouts.CONFIGURATIONS["center_single"].components[0]
    for rule in rules.list_allowed_rules(component, attribute) * 5:
        levels = torch.tensor(rules.sample_levels(range(count), rule, rng))
        changed = levels.clone()
        changed[4] = (changed[4] + 1) % count
        both = torch.nn.functional.one_hot(torch.stack([levels, changed]), count).float()
        original_probability, changed_probability = compute_rule_probabilities(both, offset=int(attribute == "Size"))[
            :, rules.RULE_NAMES.index(rule.name)
        ]
        assert (original_probability.item(), changed_probability.item()) in (
            (1, 0),
            (2, 0),
        )  # 2 where it holds from either end of the scale


def test_zero_variance_scores_equal_symbol_scores():
    torch.manual_seed(0)
    model = build_reasoner("induction", Task(3, 3, 8, "symbols", (9, 8)))
    torch.nn.init.normal_(model.trust[-1].weight, std=0.3)
    symbols = make_cells(model.task, 20, 16)
    torch.testing.assert_close(
        model.score_symbols(symbols.float(), torch.zeros(20, 16, 9, 4)), model.score_symbols(symbols)
    )


def test_uncertain_level_contributes_to_score():
    """Sizes step by one, and two of the first row's are halfway between their level and the next."""
    model = build_reasoner("induction", Task(3, 3, 2, "symbols", (1, 8)))
    symbols = torch.tensor([1.0, 1, 0, 0, 0, 0, 0, 1]).repeat(1, 10, 1, 1)
    symbols[0, :, 0, 2] = torch.tensor([0.4, 1, 2.5, 3, 4, 5, 1, 2, 3, 5])
    variances = torch.zeros(1, 10, 1, 4)
    assert model.score_symbols(symbols, variances).diff().item() == pytest.approx(0, abs=1e-3)
    variances[0, [0, 2], 0, 1] = 0.25
    assert model.score_symbols(symbols, variances).diff().item() < -0.3


def test_described_equation_holds_for_its_row():
    for hypothesis, row in zip(
        range(len(FORMS)), np.random.default_rng(0).integers(9, size=(99, 3)).tolist(), strict=False
    ):
        equation = descriptions.describe_numeric_hypothesis(hypothesis, row)
        expression = equation.replace("−", "-").replace("×", "*").replace("=", "==")
        assert eval(expression, dict(zip(descriptions.ORDINALS, row, strict=True))), equation
    assert descriptions.describe_numeric_hypothesis(FORMS.index((-1, -1, 1)), [1, 2, 4]) == "third = first + second + 1"
