"""The six baselines of PoNG's paper, against their authors' code.

`baselines.json` holds the outputs of the authors' models for the weights and problems of `make_seeded_case`, in float64
without dropout.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import reasoners
from reasoners import Batch, Task
from reasoners.ops import chunks, winograd
from reasoners.pixel import drnet, relbase

EXPECTED = Path(__file__).with_name("baselines.json")
BASELINES = ("copinet", "dcnet", "scl", "relbase", "predrnet", "drnet")
BATCH_SIZE = 2


def make_seeded_case(name):
    """Return a model without dropout or flips, and a batch. The values depend only on the parameters' order."""
    side = 96 if name == "dcnet" else 80
    options = {"flips": False} if name == "drnet" else {}
    model = reasoners.build_reasoner(name, Task(3, 3, 8, "pixels", (side, side), 40), options)
    rng = np.random.default_rng(0)
    for key, parameter in model.named_parameters():
        values = torch.from_numpy(rng.random(parameter.shape, np.float32)) * 2 - 1
        if parameter.ndim > 1:
            parameter.data.copy_(values * (6 / parameter[0].numel()) ** 0.5)
        else:
            parameter.data.copy_(key.endswith("weight") + values / 4)
    for module in model.modules():
        if isinstance(module, nn.Dropout | nn.Dropout2d):
            module.p = 0
    max_values = rng.integers(32, 256, size=(2, BATCH_SIZE, 8, 1, 1))  # so that the panels differ in mean brightness
    panels = torch.from_numpy(rng.integers(max_values, size=(2, BATCH_SIZE, 8, side, side))).byte()
    rules = torch.from_numpy(rng.random((BATCH_SIZE, 40), np.float32)).round()
    return model, Batch(*panels, torch.arange(BATCH_SIZE), rules)


def compute_gradient_norms(gradients):
    """Return the norm of the `gradients` under each top-level attribute of the model."""
    squares = {}
    for key, gradient in gradients.items():
        part = key.partition(".")[0]
        squares[part] = squares.get(part, 0) + gradient.square().sum().item()
    return {part: square**0.5 for part, square in squares.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", BASELINES)
def test_loss_gradients_and_scores_match_authors(name, monkeypatch):
    monkeypatch.setattr(winograd, "MIN_VALUES", 0)  # selects the kernels of a full-size batch
    expected = json.loads(EXPECTED.read_text())[name]
    model, batch = make_seeded_case(name)
    with chunks.set_compilation(False):
        loss = model.loss(batch)
    loss.backward()
    norms = compute_gradient_norms({key: parameter.grad for key, parameter in model.named_parameters()})
    with torch.no_grad():
        scores = model.eval()(batch.context[:1], batch.candidates[:1])[0]  # with that step's running statistics
    assert sum(parameter.numel() for parameter in model.parameters()) == expected["parameters"]
    assert loss.item() == pytest.approx(expected["loss"], abs=1e-4)
    assert norms == pytest.approx(expected["gradient_norms"], rel=5e-3)
    assert scores.tolist() == pytest.approx(expected["scores"], abs=1e-3, rel=1e-4)


def test_drnet_checkpointing_preserves_outputs(monkeypatch):
    monkeypatch.setattr(drnet, "DEPTH", 1)
    vit, panels = drnet.ViT(), torch.rand(6, 1, 80, 80)

    def compute_outputs():
        features = vit(panels)
        return features, torch.autograd.grad(features[:, 0].sum(), list(vit.parameters()))

    expected = compute_outputs()
    monkeypatch.setattr(drnet, "CHUNK_SIZE", 1)
    torch.testing.assert_close(compute_outputs(), expected, atol=1e-4, rtol=1e-4)


def test_drnet_flips_panels_of_problem_together():
    torch.manual_seed(0)
    flipped = drnet.apply_random_flips(torch.arange(4).view(2, 2).expand(2000, 3, 2, 2))
    assert torch.equal(flipped, flipped[:, :1].expand_as(flipped))
    assert (flipped[:, 0, 0, 0].bincount() / 2000).tolist() == pytest.approx([0.49, 0.21, 0.21, 0.09], abs=0.03)


def test_position_dropout_drops_all_channels():
    dropped = relbase.PositionDropout(0.5)(torch.ones(4, 3, 1, 50))
    assert torch.equal(dropped, dropped[:, :1].expand_as(dropped))
    assert dropped.unique().tolist() == [0, 2]


@pytest.mark.parametrize(("name", "options"), [("scl", {}), ("relbase", {}), ("predrnet", {"blocks": 2})])
def test_other_grid_and_panel_size_without_rules(name, options):
    model = reasoners.build_reasoner(name, Task(2, 3, 4, "pixels", (40, 40)), options)
    context, candidates = torch.randint(256, (1, 9, 40, 40), dtype=torch.uint8).split([5, 4], dim=1)
    assert model.loss(Batch(context, candidates, torch.tensor([0]), torch.zeros(1, 0))).isfinite()


def test_predrnet_rejects_zero_blocks():
    with pytest.raises(reasoners.IncompatibleReasonerError, match="blocks must be at least 1, got 0"):
        reasoners.build_reasoner("predrnet", Task(3, 3, 8, "pixels", (80, 80)), {"blocks": 0})
