"""The report's JSON content about runs and problems. `page/report_data.js` reads it."""

import base64
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embeddings.images.preview import encode_preview
from embeddings.images.source import ImageSource
from embeddings.runtime.progress import create_progress_bar
from embeddings.runtime.threads import count_process_cores
from reasoners import CONTROLS
from vasr.core import metrics
from vasr.core.files import to_public_name
from vasr.core.intervals import compute_difference_interval
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.evaluation.results import compute_metrics
from vasr.engine.runs.run import Run

THUMBNAIL_SIZE = 224  # pixels
THUMBNAIL_QUALITY = 70


def describe_run(label: str, run: Run, problems: Problems, scores: Tensor, shown: Tensor) -> dict[str, Any]:
    """Return a run's metrics over the `problems` that have answers, and its choices at the rows `shown`."""
    training = run.read_metrics()
    confidence = (scores[shown] / run.temperature).softmax(1).amax(1)
    is_top = scores[shown] == scores[shown].amax(1, keepdim=True)  # several candidates in a tie
    credit = metrics.compute_correctness(scores, problems)[shown.numpy()]
    return {
        "label": label,
        "reasoner": run.name,
        "control": run.name in CONTROLS,
        "trained": training["steps"] > 0,
        "inputs": to_public_name(run.backbone.name) if run.backbone else run.task.cell,
        "data": " without ".join([to_public_name(run.config.data), *run.config.omit]),
        "history": training["history"],
        "best_epoch": training["best_epoch"],
        "choices": [np.flatnonzero(row).tolist() for row in is_top.numpy()],
        "confidence": confidence.double().round(decimals=3).tolist(),
        "credit": [None if np.isnan(value) else value for value in credit.tolist()],
        **compute_metrics(scores[problems.answer >= 0], problems.select_rows(problems.answer >= 0), run.temperature),
    }


def compute_gaps(correctness: Sequence[np.ndarray], problems: Problems) -> list[dict[str, Any]]:
    """Return the accuracy difference of each pair of runs, over the problems that have answers.

    Args:
        correctness: for each run, its credit on each problem, [problem_count].
    """
    answered = problems.answer.numpy() >= 0
    pairs = list(combinations(range(len(correctness)), 2))
    if not answered.any() or not pairs:
        return []
    content_hashes, gaps = problems.content_hashes[answered], []
    for i, j in create_progress_bar("Comparing", len(pairs), "pairs", pairs):
        first, second = correctness[i][answered], correctness[j][answered]
        gaps.append(
            {
                "first": i,
                "second": j,
                "gap": float(first.mean() - second.mean()),
                "ci95": compute_difference_interval(first, second, content_hashes),
                "only_first": int(((first == 1) & (second < 1)).sum()),  # problems that only run `i` gets right
                "only_second": int(((second == 1) & (first < 1)).sum()),
            }
        )
    return gaps


def describe_problems(dataset: Dataset, split: str, shown: Problems) -> dict[str, Any]:
    """Return the problems, whose cells are indices into one list of images."""
    source, files = dataset.list_split_images(split)
    used_rows, cells = torch.cat([shown.context, shown.candidates], dim=1).unique(return_inverse=True)
    with ThreadPoolExecutor(count_process_cores()) as pool:
        thumbnails = pool.map(lambda row: _encode_thumbnail(source, files[row], bool(shown.names)), used_rows.tolist())
        images = list(create_progress_bar("Drawing", len(used_rows), "images", thumbnails))
    problems = [
        {
            "id": str(shown.ids[row]),
            "cells": cells[row].tolist(),
            "answer": shown.answer[row].item(),
            "relations": _list_relations(shown, row),
        }
        for row in range(len(shown))
    ]
    names = [to_public_name(shown.names[row]) for row in used_rows.tolist()] if shown.names else None
    return {"problems": problems, "images": images, "names": names}


def _list_relations(problems: Problems, row: int) -> list[tuple[str, str]]:
    """Return the (group, label) of each row of `metrics.compute_breakdown` that a problem counts in."""
    tags = [(tag, str(labels[row])) for tag, labels in problems.tags.items()]
    rules = {name for name, applies in zip(problems.rule_names, problems.rules[row].tolist(), strict=False) if applies}
    return tags + [("rule", name) for name in sorted(rules)]


def _encode_thumbnail(source: ImageSource, name: str, is_photo: bool) -> str:
    data = source.read_file(name)
    if is_photo:  # a panel is a small PNG already
        data = encode_preview(data, THUMBNAIL_SIZE, THUMBNAIL_QUALITY)
    return f"data:image/{'jpeg' if is_photo else 'png'};base64,{base64.b64encode(data).decode()}"
