"""Evaluate a reasoner by retrieval: rank all of a split's images as answers to each problem."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from embeddings.runtime.progress import create_progress_bar
from reasoners import Reasoner
from vasr.core.intervals import compute_accuracy_interval
from vasr.core.problems import LabelCodes, Problems
from vasr.engine.scoring.ranking import precompute_cells, score_gallery

MAX_SCORES = 1 << 18  # computed at a time


@dataclass(frozen=True)
class RetrievalMetrics:
    gallery: int  # the number of images that were ranked
    recall_at_1: float
    recall_ci95: tuple[float, float]  # of recall at 1
    recall_at_10: float
    mrr: float  # mean reciprocal rank
    right_labels: dict[str, float]  # by attribute, the fraction of top answers that have the expected label


def get_expected_labels(codes: Tensor, context: Tensor, answer: Tensor) -> Tensor:
    """Return the label of each attribute that a correct answer must have.

    An attribute is constrained if its labels form an analogy: A = B and C = D, or A = C and B = D.

    Args:
        codes: [image_count, attribute_count], each image's labels.
        context: [problem_count, 3], image indices.
        answer: [problem_count], image indices.

    Returns:
        [problem_count, attribute_count], with -1 where the attribute is unconstrained.
    """
    a, b, c = codes[context].unbind(1)
    d = codes[answer]
    is_analogy = ((a == b) & (c == d)) | ((a == c) & (b == d))
    return d.where(is_analogy & (a >= 0), -1)


def evaluate_retrieval(
    reasoner: Reasoner, problems: Problems, labels: LabelCodes | None, device: torch.device
) -> RetrievalMetrics:
    """Return the retrieval metrics of `problems`, which must have answers. Without `labels`, only D is correct."""
    image_count = len(problems.names)
    codes = torch.from_numpy(labels.codes) if labels else torch.empty(image_count, 0, dtype=torch.long)
    answers = problems.candidates.gather(1, problems.answer[:, None])[:, 0]
    expected = get_expected_labels(codes, problems.context, answers)
    gallery = precompute_cells(
        reasoner.to(device).eval(), problems.cells.gather_rows(torch.arange(image_count)).to(device)
    )

    ranks, top_indices = [], []
    batches = torch.arange(len(problems)).split(MAX_SCORES // image_count + 1)
    for rows in create_progress_bar("Searching", len(batches), "batches", batches):
        context, batch_expected = problems.context[rows], expected[rows, None]
        scores = score_gallery(reasoner, gallery[context.to(device)], gallery).float().cpu()
        is_answer = torch.arange(image_count) == answers[rows, None]
        # As in `solve`, A, B and C are skipped.
        scores = torch.where(is_answer, scores, scores.scatter(1, context, -torch.inf))
        is_correct = is_answer | (
            ((codes == batch_expected) | (batch_expected < 0)).all(-1) & (batch_expected >= 0).any(-1)
        )
        best_correct_score = scores.masked_fill(~is_correct, -torch.inf).amax(1, keepdim=True)
        ranks.append(1 + ((scores >= best_correct_score) & ~is_correct).sum(1))  # ties rank above it
        top_indices.append(scores.argmax(1))

    rank = torch.cat(ranks).double().numpy()
    matches, is_constrained = codes[torch.cat(top_indices)] == expected, expected >= 0
    right_labels = {
        attribute: matches[is_constrained[:, index], index].double().mean().item()
        for index, attribute in enumerate(labels.attributes if labels else ())
        if is_constrained[:, index].any()
    }
    is_top = (rank == 1).astype(float)
    return RetrievalMetrics(
        image_count,
        float(is_top.mean()),
        compute_accuracy_interval(is_top, problems.content_hashes),
        float(np.mean(rank <= 10)),
        float(np.mean(1 / rank)),
        right_labels,
    )
