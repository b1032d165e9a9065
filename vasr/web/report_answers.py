"""The report's JSON content about a table of answers. It has the keys of `report_content.describe_run`."""

from typing import Any

import numpy as np
from torch import Tensor

from vasr.core.metrics import Votes, compute_correctness
from vasr.core.problems import Problems
from vasr.engine.evaluation.results import compute_metrics


def describe_answers(label: str, problems: Problems, votes: Votes, shown: Tensor) -> dict[str, Any]:
    """Return the metrics over the `problems` that have answers, and the most frequent choices at the rows `shown`."""
    fractions, has_answer = votes.fractions[shown], problems.answer >= 0
    is_top = (fractions == fractions.amax(1, keepdim=True)) & (fractions > 0)
    credit = compute_correctness(votes, problems)[shown.numpy()]
    return {
        "label": label,
        "reasoner": "a table of answers",
        "control": False,
        "trained": False,
        **dict.fromkeys(("inputs", "data", "best_epoch", "confidence")),
        "history": [],
        "choices": [np.flatnonzero(row).tolist() for row in is_top.numpy()],
        "credit": [None if np.isnan(value) else value for value in credit.tolist()],
        **compute_metrics(votes[has_answer], problems.select_rows(has_answer), None),
    }
