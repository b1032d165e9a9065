"""`objects` as a `Reasoner`."""

import numpy as np
import torch
from torch import Tensor

from reasoners.base import Explanation, IncompatibleReasonerError, Reasoner, Task
from reasoners.objects.analogy.inference import MATCH_MIDPOINT, Analogy
from reasoners.objects.solver import score_candidates, solve_problem


class Objects(Reasoner):
    """Segments each panel into objects, and scores a candidate by the simplest rules that fit the context."""

    reads = ("images",)

    @classmethod
    def check_task(cls, task: Task) -> None:
        super().check_task(task)
        if (task.rows, task.columns) not in ((2, 2), (3, 3)):
            raise IncompatibleReasonerError(f"it needs a 2×2 or 3×3 grid, got {task.rows}×{task.columns}")

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        scores = list(map(score_candidates, context.cpu().numpy(), candidates.cpu().numpy()))
        return torch.from_numpy(np.array(scores, np.float32)).to(context.device)

    def compute_match(self, scores: Tensor) -> Tensor | None:
        return (scores - MATCH_MIDPOINT).sigmoid() if self.task.rows == 2 else None

    def describe_relations(self, context: Tensor, answer: Tensor) -> list[str]:
        return [rule.text for rule in solve_problem(context.cpu().numpy(), answer[None].cpu().numpy()).rules]

    def explain_answers(self, context: Tensor, answers: Tensor) -> list[Explanation]:
        analogy = Analogy(*context.cpu().numpy())
        return [_explain_answer(analogy, answer) for answer in answers.cpu().numpy()]


def _explain_answer(analogy: Analogy, answer: np.ndarray) -> Explanation:
    """Return how `answer` differs from C. If the change runs from A to C, say so, and compare `answer` with B."""
    changed = {"source": ("", "B, changed as A is to C")} if analogy.is_column_change(answer) else {}
    changed |= {attribute: (before, after) for attribute, before, after in analogy.list_changes(answer)}
    return Explanation(changed, {} if changed else {"objects": "the objects"})
