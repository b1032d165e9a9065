"""Training-free reasoners: vector arithmetic, and controls that use only one context image."""

import torch.nn.functional as F
from torch import Tensor

from reasoners.base import Reasoner, get_analogy_terms

EPS = 1e-12  # as in `F.normalize`


def compute_cosines(target: Tensor, candidates: Tensor) -> Tensor:
    """Return each candidate's cosine to the target: [b, 1, d], [b, k, d] -> [b, k]."""
    dots = (F.normalize(target, dim=-1) * candidates).sum(-1)
    return dots / candidates.norm(dim=-1).clamp(min=EPS)


class Arithmetic(Reasoner):
    """Picks the image whose vector is nearest to C + B − A (Bitton et al. 2023)."""

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        a, b, c = get_analogy_terms(context, self.task)
        return compute_cosines(c + b - a, candidates)

    def score_gallery(self, context: Tensor, gallery: Tensor) -> Tensor:
        a, b, c = get_analogy_terms(context, self.task)
        return F.normalize((c + b - a).squeeze(1), dim=-1) @ F.normalize(gallery, dim=-1).T


class NearestB(Reasoner):
    """Control: the candidate most similar to B."""

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return compute_cosines(get_analogy_terms(context, self.task)[1], candidates)


class NearestC(Reasoner):
    """Control: the candidate most similar to C."""

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return compute_cosines(get_analogy_terms(context, self.task)[2], candidates)


class FarthestA(Reasoner):
    """Control: the candidate least similar to A."""

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return -compute_cosines(get_analogy_terms(context, self.task)[0], candidates)


class AvoidC(Reasoner):
    """Control: a tie among the candidates that differ from C."""

    needs_c_among_candidates = True

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return (candidates != get_analogy_terms(context, self.task)[2]).any(-1).float()
