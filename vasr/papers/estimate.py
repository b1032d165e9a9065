"""Estimate the duration of jobs on this machine, by timing a few real steps of each kind of job."""

import time
from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from embeddings.runtime.process import get_world_size
from embeddings.runtime.progress import create_progress_bar
from reasoners import Task
from vasr.commands.generate import generate
from vasr.core import distributed
from vasr.core.config import DataConfig
from vasr.core.problems import Problems, TensorCells
from vasr.data import open_dataset
from vasr.data.base import open_embedder
from vasr.engine.registry import build_reasoner
from vasr.engine.scoring.batches import BATCH_SIZES, score_problems
from vasr.engine.training.fit import fit_reasoner
from vasr.papers.jobs import Job
from vasr.papers.sources import Seconds

TIMED_PROBLEM_COUNT = 8192  # enough for the steps that are timed
NOISE_PROBLEM_COUNT = 1024
SAMPLE_MATRICES = 100  # for each of these configurations
SAMPLE_CONFIGURATIONS = ["2x2", "3x3", "l-r", "o-ic"]
CPU_TIMED, GPU_TIMED = (4, 2), (30, 32)  # training steps, scored batches
CPU_PIXEL_BATCH = 32  # a maximum; a few batches of DRNet's recipe would take minutes on a CPU


class Cost(NamedTuple):
    training: float  # seconds per problem
    scoring: float
    epochs: int  # at most

    def estimate_seconds(self, job: Job) -> float:
        sizes = job.source.sizes
        epoch = sizes["train"] * self.training + sizes["val"] * self.scoring
        return (0 if job.is_trained else self.epochs * epoch) + len(job.test_splits) * sizes["test"] * self.scoring


def estimate_seconds(jobs: Sequence[Job]) -> tuple[float, float]:
    """Return the seconds to prepare the data, and to train and score if no run stops early. Compilation is ignored."""
    preparations: dict[Hashable, Seconds] = {}
    costs = {}
    total = 0.0
    for job in create_progress_bar("Timing", len(jobs), "runs", jobs):
        splits = ("train", "val", "test") if job.needs_train else ("test",)
        data_key = (job.source.identity, job.data_config, splits)
        if data_key not in preparations:
            preparations[data_key] = job.source.estimate_preparation(job.usable_config, splits)
        # An ablation reuses the cost of the full model, which is timed first and is no faster.
        magnitude = job.source.sizes["train"].bit_length()
        cost_key = (job.train_config.reasoner, replace(job.task, rules=0), job.data_config, magnitude)
        if cost_key not in costs:
            costs[cost_key] = _measure_cost(job)
        total += costs[cost_key].estimate_seconds(job)
    return sum(ChainMap(*preparations.values()).values()), total


def _measure_cost(job: Job) -> Cost:
    device = distributed.get_device(job.data_config.device)
    train_size = max(job.source.sizes["train"], get_world_size())
    sample = _generate_matrices(job) if job.source.spec.family == "raven" else _generate_noise_problems(job)
    steps, batches = CPU_TIMED if device.type == "cpu" else GPU_TIMED
    train_config = replace(job.train_config, max_steps=steps, log_with=None)
    reasoner = build_reasoner(train_config, sample.task, train_size)
    if device.type == "cpu" and sample.task.cell == "pixels":
        reasoner.recipe = replace(reasoner.recipe, batch_size=min(reasoner.recipe.batch_size, CPU_PIXEL_BATCH))

    def resample_problems(count: int) -> Problems:
        return sample.select_rows(torch.randint(len(sample), (count,), generator=torch.Generator().manual_seed(0)))

    training = 0.0
    if reasoner.trainable:
        state, _ = fit_reasoner(
            train_config,
            reasoner,
            resample_problems(min(train_size, TIMED_PROBLEM_COUNT)),
            resample_problems(2),
            device,
        )
        trained_count = state.step * min(train_size, reasoner.recipe.batch_size)
        training = 1 / state.problems_per_second if state.problems_per_second else state.seconds / trained_count
    scored = resample_problems(BATCH_SIZES[sample.task.cell] * batches * get_world_size()).to(device)
    start = time.perf_counter()
    score_problems(reasoner, scored, device)
    scoring = (time.perf_counter() - start) / len(scored)
    return Cost(training, scoring, reasoner.recipe.epochs if reasoner.trainable else 0)


def _generate_matrices(job: Job) -> Problems:
    """Return real matrices, as their repeated panels make them faster than noise."""
    with TemporaryDirectory() as directory:
        generate(job.source.spec.name, count=SAMPLE_MATRICES, configurations=SAMPLE_CONFIGURATIONS, out=directory)
        problems = open_dataset(directory, DataConfig()).load_problems("train", (job.task.cell,))
        cells = problems.cells.gather_rows(torch.cat([problems.context, problems.candidates], dim=1))
    return _make_problems(problems.task, cells, problems.answer)


def _generate_noise_problems(job: Job) -> Problems:
    task = job.task
    if task.cell == "vectors":
        task = replace(task, shape=(open_embedder(job.usable_config).backbone.width,))
    shape = (NOISE_PROBLEM_COUNT, task.panels - 1 + task.candidates, *task.shape)
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return _make_problems(task, noise / 255 if task.cell == "vectors" else noise, torch.zeros(len(noise)).long())


def _make_problems(task: Task, cells: torch.Tensor, answer: torch.Tensor) -> Problems:
    """Return the problems whose cells are [problems, context + candidates, ...]."""
    problem_count = len(cells)
    context, candidates = (
        torch.arange(problem_count * cells.shape[1]).view(problem_count, -1).tensor_split([task.panels - 1], dim=1)
    )
    rules = torch.zeros(problem_count, task.rules, dtype=torch.uint8)
    ids = np.arange(problem_count)
    return Problems(
        task, TensorCells(cells.flatten(0, 1)), context, candidates, answer, rules, ids, ids[:, None], "a sample"
    )
