"""PoNG's reasoner, its three heads and its loss."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import Batch, IncompatibleReasonerError, Reasoner, Recipe, Task
from reasoners.ops.kernels import Linear, apply_adaptive_pool, build_mlp
from reasoners.ops.norm import BatchNorm
from reasoners.pong.encoder import PanelEncoder
from reasoners.pong.pathways import CHANNELS, FirstBlock, LaterBlock

POOLED = 16
Z = 128
MIN_WIDTH = 32  # the product of the two poolings' strides


@dataclass(frozen=True)
class Architecture:
    """The parts of PoNG that the paper's ablations change."""

    pathways: str = "1234"  # the numbers of the enabled pathways
    tcn: bool = True
    beta: float = 25.0  # weight of the aggregate rule head
    gamma: float = 5.0  # weight of the target-conditioned rule head


ABLATIONS = {
    "none": Architecture(),
    "no-p1-p2": Architecture(pathways="34"),
    "no-p3-p4": Architecture(pathways="12"),
    "no-tcn": Architecture(tcn=False),
    "no-beta": Architecture(beta=0),
    "no-gamma": Architecture(gamma=0),
    "no-beta-gamma": Architecture(beta=0, gamma=0),
    "union": Architecture(pathways="12", tcn=False, beta=0, gamma=0),
}


class PoNG(Reasoner):
    """An optional panel encoder, three pathways blocks and three heads. `ablation` is a key of `ABLATIONS`."""

    reads = ("vectors", "pixels")

    def __init__(self, task: Task, ablation: str = "none") -> None:
        super().__init__(task)
        if ablation not in ABLATIONS:
            raise IncompatibleReasonerError(f"option ablation must be one of {', '.join(ABLATIONS)}; got {ablation!r}")
        if task.cell == "vectors" and task.width < MIN_WIDTH:
            raise IncompatibleReasonerError(
                f"its two pooling layers need vectors of width at least {MIN_WIDTH}, got {task.width}"
            )
        self.architecture = architecture = ABLATIONS[ablation]
        batch_size = 128 if task.family == "raven" else 256
        self.recipe = Recipe(epochs=100, batch_size=batch_size, schedule="plateau", stop_after=10)

        self.encoder = PanelEncoder(task) if task.cell == "pixels" else None
        self.block0 = FirstBlock(task.panels, architecture.pathways, architecture.tcn)
        self.block1 = LaterBlock(architecture.pathways, architecture.tcn)
        self.block2 = LaterBlock(architecture.pathways, architecture.tcn)
        self.hidden = Linear(CHANNELS * POOLED, CHANNELS * POOLED)
        self.bn = BatchNorm(CHANNELS * POOLED)
        self.project = Linear(CHANNELS * POOLED, Z)

        self.target = build_mlp(Z, Z, 1)
        self.aggregate_rule = build_mlp(Z, Z, task.rules) if task.rules and architecture.beta else None
        self.conditioned_rule = nn.Linear(Z, task.rules) if task.rules and architecture.gamma else None

    def embed_candidates(self, context: Tensor, candidates: Tensor) -> Tensor:
        """Return the paper's z [b, k, 128]: the embedding of the grid that each candidate completes."""
        if self.encoder is not None:
            context, candidates = self.encoder(context, candidates)
        x = self.block0(context, candidates, stride=8)
        x = self.block1(x, stride=4)
        x = self.block2(x, stride=1)
        x = apply_adaptive_pool(x.transpose(1, 2), POOLED).flatten(1)
        x = self.bn(self.hidden(x).relu())
        return self.project(x).unflatten(0, candidates.shape[:2])

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.target(self.embed_candidates(context, candidates)).squeeze(-1)

    def loss(self, batch: Batch) -> Tensor:
        z = self.embed_candidates(batch.context, batch.candidates)
        scores = self.target(z).squeeze(-1)
        loss = F.cross_entropy(scores, batch.answer)
        if self.aggregate_rule is not None:
            rules = self.aggregate_rule(z.sum(1))
            loss = loss + self.architecture.beta * F.binary_cross_entropy_with_logits(rules, batch.rules)
        if self.conditioned_rule is not None:
            rules = torch.einsum("bk,bkr->br", scores.softmax(1), self.conditioned_rule(z))
            loss = loss + self.architecture.gamma * F.binary_cross_entropy_with_logits(rules, batch.rules)
        return loss
