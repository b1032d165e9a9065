"""Write the predictions and submission files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from vasr.core.files import to_public_name, write_csv
from vasr.core.metrics import compute_correctness
from vasr.core.outputs import PREDICTIONS, RUN_PREDICTIONS, SUBMISSION
from vasr.core.problems import Problems

OVERLAP_COLUMN = "train_overlap"


def write_submission(path: str | Path, scores: Tensor) -> None:
    """Write the predictions in VASR's submission format: one column B' of candidate numbers, from 1."""
    write_csv(path, {"B'": scores.argmax(1).numpy() + 1}, SUBMISSION)


def write_predictions(
    path: str | Path,
    problems: Problems,
    scores: Tensor,
    temperature: float | None,
    public: bool = False,
    excluded: np.ndarray | None = None,
) -> None:
    """Write a row for each problem, which identifies images by name and panels by index.

    Args:
        scores: [problem_count, candidate_count].
        public: omit local paths, for the file in a run directory.
        excluded: bool [problem_count], the problems that overlap the training data. If any do, a column marks them.
    """
    names = np.array([to_public_name(name) if public else name for name in problems.names], object)
    ids = [to_public_name(id_) if public and isinstance(id_, str) else id_ for id_ in problems.ids.tolist()]
    rows = np.arange(len(problems))
    prediction, answer = scores.argmax(1).numpy(), problems.answer.numpy()
    columns: dict[str, Any] = {"id": ids}
    if len(names):
        context = names[problems.context.numpy()]
        if context.shape[1] == 3:
            columns |= dict(zip(("A_img", "B_img", "C_img"), context.T, strict=True))
        else:
            columns["context"] = [json.dumps(row, ensure_ascii=False) for row in context.tolist()]
        labels = names[problems.candidates.numpy()]
    else:
        labels = np.indices(scores.shape)[1].astype(object)
    # The fewest digits that keep scores distinct. Rounding would make ties, and change the file's accuracy.
    shortest_scores = scores.float().numpy().astype(str).astype(float)
    columns |= {
        "prediction": labels[rows, prediction],
        "prediction_index": prediction,
        "answer": np.where(answer >= 0, labels[rows, answer], None),
        "correct": compute_correctness(scores, problems).round(4),
        "confidence": (scores / temperature).softmax(1).amax(1).double().numpy().round(4) if temperature else None,
        **problems.tags,
        **({OVERLAP_COLUMN: excluded.astype(int)} if excluded is not None and excluded.any() else {}),
        **{f"score_{index}": column for index, column in enumerate(shortest_scores.T)},
    }
    write_csv(path, columns, RUN_PREDICTIONS if public else PREDICTIONS)
