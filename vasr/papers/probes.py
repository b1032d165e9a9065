"""Probes of the trainer and the metrics, so that `reproduce` measures again after either changes."""

import os
from collections.abc import Iterator
from dataclasses import astuple, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reasoners import Reasoner, Recipe, Task
from reasoners.symbolic import symbols
from vasr.core.config import TrainConfig
from vasr.core.problems import Problems, TensorCells
from vasr.engine.evaluation import results
from vasr.engine.probe_inputs import generate_bytes, generate_floats, make_probe_batch
from vasr.engine.training.fit import fit_reasoner, hide_entries

TASK = Task(2, 2, 4, "vectors", (3,))
IMAGE_COUNT = 60
RECIPES = (
    Recipe(epochs=4, batch_size=8, learning_rate=0.1, weight_decay=0.1, schedule="cosine", clip=0.1),
    Recipe(epochs=9, batch_size=8, learning_rate=0.1, schedule="plateau", decay_after=2, stop_after=4),
    Recipe(epochs=2, batch_size=8, learning_rate=0.1),
)


class ProbeReasoner(Reasoner):
    """A bilinear scorer whose training depends on the order of the candidates and on the random seed."""

    def __init__(self) -> None:
        super().__init__(TASK)
        self.weight = nn.Parameter(generate_floats("weight", TASK.width, TASK.width))
        self.position_bias = nn.Parameter(torch.zeros(TASK.candidates))

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        query = context.sum(1, keepdim=True) @ self.weight
        if self.training:
            query = query * (0.5 + torch.rand(query.shape))
        return (query * candidates).sum(-1) + torch.arange(TASK.candidates) * self.position_bias


def _make_problems(seed: str, count: int) -> Problems:
    cells = generate_bytes(seed, count, 7).long() % IMAGE_COUNT
    answer, alternative_answer = generate_bytes(f"{seed} answers", 2, count).long() % TASK.candidates
    return Problems(
        TASK,
        TensorCells(generate_floats("images", IMAGE_COUNT, TASK.width)),
        context=cells[:, :3],
        candidates=cells[:, 3:],
        answer=answer,
        rules=torch.zeros(count, 0, dtype=torch.uint8),
        ids=np.arange(count),
        content_hashes=cells.numpy(),
        fingerprint=seed,
        tags={"configuration": np.arange(count) % 2},
        alternative_answer=alternative_answer.numpy(),
    )


def train_probe_reasoners(perturbation: float) -> list[Tensor]:
    """Return the outcome of a tiny training run under each learning-rate schedule."""
    outputs = []
    for recipe in RECIPES:
        reasoner = ProbeReasoner()
        reasoner.recipe = recipe
        train, dev = _make_problems("train", 21), _make_problems("dev", 16)
        with hide_entries(os.environ, "WORLD_SIZE"):  # each process of a distributed job trains it alone
            state, _ = fit_reasoner(TrainConfig("probe"), reasoner, train, dev, torch.device("cpu"))
        losses = [state.history[-1]["train_loss"], state.history[-1]["dev_loss"]]
        outputs += [torch.tensor([*losses, reasoner.weight.sum().item()]), torch.tensor([state.step, state.best_epoch])]
    return outputs


def compute_probe_metrics(perturbation: float) -> list[Tensor]:
    """Return every metric of fixed scores."""
    problems = _make_problems("test", 100)
    scores = (generate_bytes("scores", len(problems), TASK.candidates) % 6).float()  # with ties
    candidates = make_probe_batch(Task(3, 3, 8, "symbols", (9, 8))).candidates
    return [
        torch.tensor(list(_iterate_floats(results.compute_metrics(scores, problems, None)))),
        symbols.compute_text_metrics(candidates[:, 0], candidates[:, 1]).mean(0),
        symbols.score_by_edit_distance(candidates[:, 0], candidates).mean(),
    ]


def _iterate_floats(value: Any) -> Iterator[float]:
    """Yield the floats in nested metrics, in an order that does not depend on their names."""
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_floats(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _iterate_floats(astuple(value))
