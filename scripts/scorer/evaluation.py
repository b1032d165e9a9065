"""A reasoner's metrics on one labelled set's dev analogies."""

from collections.abc import Callable

import torch
from torch import Tensor

from reasoners import Reasoner
from scripts.scorer.training import find_right_answers
from vasr.core.metrics import compute_calibration_error

CALIBRATION_BINS = 10


@torch.no_grad()
def evaluate_reasoner(
    create_reasoner: Callable[[], Reasoner], train_rows: Tensor, dev_rows: Tensor, codes: Tensor, analogies: Tensor
) -> dict[str, float]:
    """Return the metrics, with the reference images that `vasr eval` uses for each.

    Args:
        codes: [len(dev_rows), attribute_count], the labels.
        analogies: [n, 8], indices into `dev_rows` of A, B, C, the answer and four candidates.
    """

    def score_dev_images(references: Tensor) -> Tensor:
        reasoner = create_reasoner()
        reasoner.observe(references)
        gallery = reasoner.precompute_cells(dev_rows)
        return reasoner.score_gallery(gallery[analogies[:, :3]], gallery)

    def compute_accuracy(references: Tensor) -> Tensor:
        chosen = score_dev_images(references).gather(1, analogies[:, 4:]).argmax(1, keepdim=True)
        return (analogies[:, 4:].gather(1, chosen)[:, 0] == analogies[:, 3]).float().mean()

    scores = score_dev_images(dev_rows).scatter(1, analogies[:, :3], -torch.inf)
    is_right = find_right_answers(codes, analogies, torch.arange(len(codes)))
    best, first = scores.max(1)
    best_wrong = scores.masked_fill(is_right, -torch.inf).amax(1)  # the best with the right answers removed
    outcomes = is_right.gather(1, first[:, None])[:, 0].float()
    metrics: dict[str, Tensor | float] = {
        "accuracy": compute_accuracy(train_rows),
        "accuracy_without_references": compute_accuracy(train_rows[:0]),
        "recall_at_1": outcomes.mean(),
        "auroc": ((best[:, None] - best_wrong).sign().mean() + 1) / 2,
        "calibration_error": compute_calibration_error(
            torch.cat([best, best_wrong]).sigmoid()[:, None],
            torch.cat([outcomes, torch.zeros_like(outcomes)]).numpy(),
            CALIBRATION_BINS,
        ),
    }
    return {name: round(float(value), 3) for name, value in metrics.items()}
