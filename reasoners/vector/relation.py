"""`relation`: a trained reasoner on pairwise similarities.

A model trained on photo analogies tends to memorise the images, so the scorer never receives an image vector. Each
image gets a distribution over the classes of several learned facets (such as agent, action and location), and the
scorer receives only the probability that two images share a class in each facet.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import Batch, IncompatibleReasonerError, Reasoner, Recipe, Task, check_positive_options
from reasoners.ops.chunks import split_rows
from reasoners.ops.kernels import Linear, cast_to_min_fp32
from reasoners.vector.basis import Basis

FACETS = 16
CLASSES = 8  # per facet
HIDDEN = 64
LEADING_AXES = 32  # the cosine over this many principal axes is an additional facet without parameters
NOISE = 0.7  # standard deviation of the training noise; inputs have RMS 1, so it masks the low-variance axes
DROPOUT = 0.1
EASY_FRACTION = 0.3  # of distractors, replaced during training by candidates of other problems
CHUNK_CANDIDATES = 2048  # gallery candidates per chunk, so that the hidden activations stay in the CPU cache


class Member(nn.Module):
    """One ensemble member: a facet classifier, a per-candidate scorer, and message passing between candidates."""

    def __init__(self, rank: int, context_count: int) -> None:
        super().__init__()
        self.classify = Linear(rank, CLASSES * FACETS)
        self.among_context = Linear(context_count * (context_count - 1) // 2 * (FACETS + 1), HIDDEN)
        self.to_context = Linear(context_count * (FACETS + 1), HIDDEN)
        self.fit = nn.Sequential(nn.GELU(), Linear(HIDDEN, HIDDEN), nn.GELU())
        self.own_score = nn.Linear(HIDDEN, 1)
        self.gate = nn.Sequential(Linear(FACETS + 1, HIDDEN), nn.GELU())
        self.value = Linear(HIDDEN, HIDDEN)
        self.joint_score = nn.Sequential(Linear(2 * HIDDEN, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, 1))

    def compute_class_probabilities(self, x: Tensor) -> Tensor:
        """Return each image's class probabilities in each facet: [..., rank] -> [..., facets, classes]."""
        if self.training:
            x = x + NOISE * torch.randn_like(x)
        logits = F.dropout(cast_to_min_fp32(self.classify(x)), DROPOUT, self.training)
        return logits.unflatten(-1, (CLASSES, FACETS)).softmax(-2).transpose(-1, -2)

    def forward(self, probabilities: Tensor, leading: Tensor, readings: Tensor, jointly: bool) -> Tensor:
        """Score the candidates from the n cells of each problem, context first.

        Args:
            probabilities: [b, n, facets, classes], from `compute_class_probabilities`.
            leading: [b, n, axes], unit vectors on the leading principal axes.
            readings: [r, context_count], permutations of the context. Their features are summed.
            jointly: Whether the candidates exchange messages.

        Returns:
            Scores [b, k].
        """
        context_count = readings.shape[1]
        k = leading.shape[1] - context_count
        compared = slice(None if jointly else context_count)
        by_facet = probabilities.transpose(1, 2).contiguous()
        same_class = (by_facet @ by_facet[:, :, compared].transpose(2, 3)).permute(0, 2, 3, 1)
        cosine = leading @ leading[:, compared].transpose(1, 2)
        similarity = torch.cat([same_class, cosine[..., None]], dim=-1)  # [b, n, compared, facets + 1]
        context, candidates = similarity.split([context_count, k], dim=1)

        first, second = readings[:, torch.triu_indices(context_count, context_count, 1, device=leading.device)].unbind(
            1
        )
        context_features = self.among_context(context[:, first, second].flatten(2))  # [b, r, hidden]
        candidate_features = self.to_context(candidates[:, :, readings].flatten(3))  # [b, k, r, hidden]
        fit = self.fit(context_features[:, None] + candidate_features).sum(2)

        if jointly:
            # A distractor that shares a label with the answer is more evidence about that label.
            off_diagonal = 1 - torch.eye(k, device=leading.device)[..., None]
            messages = self.gate(candidates[:, :, context_count:]) * off_diagonal * self.value(fit)[:, None]
            from_others = messages.sum(2) / max(k - 1, 1)
        else:
            from_others = torch.zeros_like(fit)
        return (self.own_score(fit) + self.joint_score(torch.cat([fit, from_others], dim=-1))).squeeze(-1)


class Relation(Reasoner):
    """Applies what it has learned from labelled analogies.

    It is an ensemble of `Member` scorers on PCA-projected vectors.

    Args:
        task: A task on vectors.
        rank: The number of principal axes.
        members: The ensemble size.
        see: "all", or the visible cells of a 2×2 context, such as "a" or "bc". Masking the others measures how much the
            visible cells leak.
    """

    recipe = Recipe(epochs=16, min_steps=600, batch_size=256, learning_rate=0.01, weight_decay=0.1, schedule="cosine")
    readings: Tensor
    visible: Tensor

    def __init__(self, task: Task, rank: int = 128, members: int = 3, see: str = "all") -> None:
        super().__init__(task)
        check_positive_options(rank=rank, members=members)
        if see != "all" and not (task.panels == 4 and set(see) <= set("abc")):
            raise IncompatibleReasonerError(f"option see must be all or, on a 2×2 grid, some of abc; got {see!r}")
        context_count = task.panels - 1
        self.basis = Basis(task.width, rank)
        self.members = nn.ModuleList(Member(self.basis.rank, context_count) for _ in range(members))
        # A : B :: C : D is also A : C :: B : D, so a square grid is read by rows and by columns.
        grid = torch.arange(task.panels).view(task.rows, task.columns)
        readings = [grid, grid.T] if task.rows == task.columns else [grid]
        self.register_buffer("readings", torch.stack([r.flatten()[:-1] for r in readings]), persistent=False)
        visible = torch.ones(context_count) if see == "all" else torch.tensor([float(name in see) for name in "abc"])
        self.register_buffer("visible", visible[:, None], persistent=False)

    def observe(self, vectors: Tensor) -> None:
        self.basis.axes /= self.basis.fit_axes(vectors).mean().sqrt()

    def encode_cells(self, cells: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return each member's class probabilities for `cells` [..., d], and unit vectors on the leading axes."""
        x = cast_to_min_fp32(self.basis(cells))
        probabilities = [member.compute_class_probabilities(x) for member in self.members]  # type: ignore[operator]
        return probabilities, F.normalize(x[..., :LEADING_AXES], dim=-1)

    def score_encoded(self, probabilities: Sequence[Tensor], leading: Tensor, jointly: bool) -> Tensor:
        """Return every member's scores [members, b, k], from the outputs of `encode_cells`."""
        pairs = zip(self.members, probabilities, strict=True)
        return torch.stack([member(classes, leading, self.readings, jointly) for member, classes in pairs])

    def compute_member_scores(self, context: Tensor, candidates: Tensor, jointly: bool = True) -> Tensor:
        cells = torch.cat([context * self.visible, candidates], dim=1)
        return self.score_encoded(*self.encode_cells(cells), jointly)

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.compute_member_scores(context, candidates).mean(0)

    def score_independently(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.compute_member_scores(context, candidates, jointly=False).mean(0)

    def precompute_cells(self, cells: Tensor) -> Tensor:
        probabilities, leading = self.encode_cells(cells)
        return torch.cat([*(classes.flatten(-2) for classes in probabilities), leading], dim=-1)

    def score_precomputed(self, context: Tensor, candidates: Tensor) -> Tensor:
        masked_cell = self.precompute_cells(
            context.new_zeros(1, self.task.width)
        )  # the features of a cell that `see` masks
        context = torch.where(self.visible.bool(), context, masked_cell)
        chunk_size = math.ceil(CHUNK_CANDIDATES / candidates.shape[1])
        scores = []
        for chunk in zip(split_rows(context, chunk_size), split_rows(candidates, chunk_size), strict=True):
            # The leading axes come last, and are fewer than one member's probabilities.
            *flat, leading = torch.cat(chunk, dim=1).split(FACETS * CLASSES, dim=-1)
            probabilities = [classes.unflatten(-1, (FACETS, CLASSES)) for classes in flat]
            scores.append(self.score_encoded(probabilities, leading, jointly=False).mean(0))
        return torch.cat(scores)

    def loss(self, batch: Batch) -> Tensor:
        b, k = batch.candidates.shape[:2]
        device = batch.answer.device
        columns = torch.arange(k, device=device)
        easy = (torch.rand(b, k, device=device) < EASY_FRACTION) & (columns != batch.answer[:, None])
        rows = torch.where(easy, torch.randint(b, (b, k), device=device), torch.arange(b, device=device)[:, None])
        scores = self.compute_member_scores(batch.context, batch.candidates[rows, columns])
        # Each member has a separate loss: jointly fitted members would have correlated errors.
        return F.cross_entropy(scores.flatten(0, 1), batch.answer.repeat(len(scores)))
