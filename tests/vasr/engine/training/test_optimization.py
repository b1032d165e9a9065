"""The optimiser, the learning-rate schedules and gradient clipping."""

import math
from dataclasses import replace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import vasr
from vasr.engine.training.optimization import build_optimizer, compute_learning_rate, should_stop_early


class ConstantGradient(vasr.Reasoner):
    """Its gradient is always (30, 40), of norm 50."""

    recipe = vasr.Recipe(epochs=1, batch_size=12, learning_rate=0.1)

    def __init__(self, task, schedule="constant", clip=0.0):
        super().__init__(task)
        self.recipe = replace(self.recipe, schedule=schedule, clip=clip or None)
        self.weight = torch.nn.Parameter(torch.zeros(2))

    def forward(self, context, candidates):
        return candidates[..., 0]

    def loss(self, batch):
        return 30 * self.weight[0] + 40 * self.weight[1]


@pytest.fixture
def record_steps(photo_dataset, warm_cache_options, tmp_path):
    """Train `ConstantGradient` for 40 steps, and return the (learning rate, gradient) of each."""

    def train_and_record(**option):
        steps = []

        def record_step(optimizer, *_):
            group = optimizer.param_groups[-1]
            steps.append((group["lr"], group["params"][0].grad.tolist()))

        with register_optimizer_step_pre_hook(record_step):
            vasr.train(
                photo_dataset,
                reasoner=f"{__name__}:ConstantGradient",
                option=option,
                out=tmp_path / "run",
                **warm_cache_options,
            )
        assert len(steps) == 40
        return steps

    return train_and_record


def test_cosine_schedule_warms_up_and_decays(record_steps):
    rates = [rate for rate, _ in record_steps(schedule="cosine")]
    assert rates[0] == pytest.approx(0.048709, rel=1e-4)  # 1/41 of the run is 20/41 of the warm-up
    assert rates[2:] == pytest.approx([0.05 * (1 + math.cos(math.pi * step / 41)) for step in range(3, 41)])
    assert max(rates) == rates[2]


@pytest.mark.parametrize(("clip", "expected"), [(0.0, [30, 40]), (5.0, [3, 4]), (100.0, [30, 40])])
def test_gradient_is_clipped_to_recipe_norm(record_steps, clip, expected):
    for rate, gradient in record_steps(clip=clip):
        assert (rate, gradient) == (0.1, pytest.approx(expected))


def test_optimizer_decays_only_trainable_matrices():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Linear(2, 5).requires_grad_(False))
    groups = build_optimizer(model, vasr.Recipe(learning_rate=0.5, weight_decay=0.1)).param_groups
    actual = [
        ([parameter.shape for parameter in group["params"]], group["weight_decay"], group["lr"]) for group in groups
    ]
    assert actual == [([(2, 3)], 0.1, 0.5), ([(2,)], 0.0, 0.5)]


def test_plateau_decay_persists_after_improvement():
    recipe = vasr.Recipe(learning_rate=1.0, schedule="plateau", decay_after=2, stop_after=3)
    history = [{"dev_loss": loss} for loss in (5, 5, 6, 4, 4, 4, 4)]
    prefixes = [history[:epoch_count] for epoch_count in range(1, 8)]
    rates = [compute_learning_rate(recipe, 0, 10, prefix) for prefix in prefixes]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.1, 0.01, 0.01])
    assert [should_stop_early(recipe, prefix) for prefix in prefixes] == [False] * 6 + [True]
