"""VASR's two supervised baselines (Bitton et al. 2023)."""

import torch
from torch import Tensor, nn

from reasoners.base import Reasoner, Task, get_analogy_terms
from reasoners.ops.joined import apply_joined_norm_linear
from reasoners.ops.kernels import build_mlp

HIDDEN = 384


class JoinedLayer(nn.Module):
    """LayerNorm, Linear and ReLU over [query, candidate]. The weight is stored as one column block for each part."""

    def __init__(self, query_width: int, candidate_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(query_width + candidate_width)
        linear = nn.Linear(query_width + candidate_width, query_width + candidate_width)
        self.weights = nn.ParameterList(
            part.clone() for part in linear.weight.detach().split([query_width, candidate_width], 1)
        )
        self.bias = linear.bias

    def forward(self, query: Tensor, candidates: Tensor) -> Tensor:
        """Return each pair's features: [b, 1, q], [b, k, d] -> [b, k, q + d]."""
        return apply_joined_norm_linear(query, candidates, self.norm, self.weights, self.bias).relu()


class Concat(Reasoner):
    """Concatenates the context with each candidate, then classifies all candidates jointly."""

    positional = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        query_width = self.compute_query(torch.empty(1, task.panels - 1, task.width)).shape[-1]
        self.pairs = JoinedLayer(query_width, task.width)
        self.classifier = build_mlp(task.candidates * (query_width + task.width), HIDDEN, task.candidates)

    def compute_query(self, context: Tensor) -> Tensor:
        """Return the vector [b, 1, q] that is concatenated with every candidate."""
        return context.flatten(1)[:, None]

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.classifier(self.pairs(self.compute_query(context), candidates).flatten(1))


class SupervisedArithmetic(Concat):
    """`Concat` with C + B − A as the query."""

    def compute_query(self, context: Tensor) -> Tensor:
        a, b, c = get_analogy_terms(context, self.task)
        return c + b - a
