"""The optimiser, the learning-rate schedules and early stopping."""

import math

import torch
from torch import nn

from reasoners import Recipe
from vasr.engine.training.checkpoint import History

WARMUP_FRACTION = 0.05  # of the steps of a cosine schedule
PLATEAU_FACTOR = 0.1


def build_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.AdamW:
    """Return fused AdamW over the trainable parameters of `model`, with weight decay on matrices only."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, recipe.learning_rate, fused=True)


def compute_learning_rate(recipe: Recipe, step: int, steps_per_epoch: int, history: History) -> float:
    """Return the learning rate for `step`, which counts from 0. The plateau schedule reads the dev losses."""
    if recipe.schedule == "plateau":
        decay_count = sum(n > 0 and n % recipe.decay_after == 0 for n in count_epochs_since_improvement(history))
        return recipe.learning_rate * PLATEAU_FACTOR**decay_count
    if recipe.schedule == "cosine":
        progress = (step + 1) / (recipe.epochs * steps_per_epoch + 1)
        return recipe.learning_rate * min(progress / WARMUP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2
    return recipe.learning_rate


def should_stop_early(recipe: Recipe, history: History) -> bool:
    return count_epochs_since_improvement(history)[-1] >= (recipe.stop_after or math.inf)


def count_epochs_since_improvement(history: History) -> list[int]:
    """Return the number of epochs since the dev loss last improved: at the start, and after each epoch."""
    best_loss, counts = math.inf, [0]
    for epoch in history:
        counts.append(0 if epoch["dev_loss"] < best_loss else counts[-1] + 1)
        best_loss = min(best_loss, epoch["dev_loss"])
    return counts
