"""A control that ignores the context. Accuracy above chance shows that the candidates leak the answer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import WHITE, Reasoner, Task
from reasoners.ops.kernels import Linear, build_mlp

HIDDEN = 64
SIMILARITY_GAIN = 10  # the candidates' cosines have a small variance


class CandidatesOnly(Reasoner):
    """Scores a candidate from its embedding and its similarity to the other candidates."""

    reads = ("vectors", "pixels")

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        input_width = task.width if task.cell == "vectors" else task.shape[0] // 2 * (task.shape[1] // 2)
        self.embed = nn.Sequential(nn.LayerNorm(input_width), Linear(input_width, HIDDEN), nn.ReLU())
        self.score = build_mlp(3 * HIDDEN + 2, HIDDEN, 1)

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        if self.task.cell == "pixels":
            # Mean darkness of each 2×2 patch. Integer sums are four times as fast as float pooling.
            rows = candidates[..., :-1:2, :].short() + candidates[..., 1::2, :]
            candidates = 1 - (rows[..., :-1:2] + rows[..., 1::2]).flatten(2) / (4 * WHITE)
        embedded = self.embed(candidates)
        centred = embedded - embedded.mean(1, keepdim=True)
        unit = F.normalize(candidates, dim=-1)
        similarity = (unit * unit.mean(1, keepdim=True)).sum(-1, keepdim=True)  # the mean cosine to all candidates
        typicality = SIMILARITY_GAIN * (similarity - similarity.mean(1, keepdim=True))
        return self.score(torch.cat([embedded, centred, centred.abs(), similarity, typicality], dim=-1)).squeeze(-1)
