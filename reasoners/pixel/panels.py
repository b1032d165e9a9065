"""Input preprocessing for the published pixel models, and the heads that PoNG's paper adds to its baselines."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import WHITE, Batch, Reasoner, Recipe, Task
from reasoners.ops.kernels import build_mlp

SIZE = 80  # the panel side for all models except DCNet
Z = 128  # the width of a candidate's embedding


def scale_panels(context: Tensor, candidates: Tensor, size: int = SIZE) -> Tensor:
    """Resize all panels and scale them to [0, 1]: uint8 [b, c, h, w], [b, k, h, w] -> [b, c + k, size, size]."""
    x = torch.cat([context, candidates], dim=1) / WHITE
    return x if x.shape[-1] == size else F.interpolate(x, size, mode="bilinear", antialias=True)


def build_completed_grids(x: Tensor, k: int) -> Tensor:
    """Return the grid that each of k candidates completes: [b, c + k, ...] -> [b·k, c + 1, ...]."""
    context, candidates = x.split([x.shape[1] - k, k], dim=1)
    repeated = context[:, None].expand(-1, k, *context.shape[1:])
    return torch.cat([repeated, candidates[:, :, None]], dim=2).flatten(0, 1)


class WithRuleHead(Reasoner):
    """A baseline as PoNG's paper trains it, with an answer head and a rule head on the candidates' embeddings."""

    reads = ("pixels",)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        batch_size = 128 if task.family == "raven" else 256
        self.recipe = Recipe(epochs=100, batch_size=batch_size, schedule="plateau", stop_after=10, cpu_bf16=True)
        self.target = build_mlp(Z, Z, 1)
        self.aggregate_rule = build_mlp(Z, Z, task.rules) if task.rules else None

    def embed_candidates(self, context: Tensor, candidates: Tensor) -> Tensor:
        """Return the embedding [b, k, 128] of the grid that each candidate completes."""
        raise NotImplementedError

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.target(self.embed_candidates(context, candidates)).squeeze(-1)

    def loss(self, batch: Batch) -> Tensor:
        z = self.embed_candidates(batch.context, batch.candidates)
        loss = F.cross_entropy(self.target(z).squeeze(-1), batch.answer)
        if self.aggregate_rule is not None:
            loss = loss + F.binary_cross_entropy_with_logits(self.aggregate_rule(z.sum(1)), batch.rules)
        return loss
