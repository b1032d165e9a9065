"""The interface that every reasoner implements."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# "pixels" are uint8 grey panels [side, side]; "images" are uint8 RGB [side, side, 3], padded to a square.
Cell = Literal["vectors", "patches", "pixels", "images", "symbols"]
WHITE = 255  # the maximum pixel value
GALLERY_CHUNK_SIZE = 2048  # gallery cells scored per call, so that activations stay in the CPU cache


class IncompatibleReasonerError(ValueError):
    """A reasoner cannot be built for a task, or with the given options.

    The message is a clause about the reasoner; the caller prefixes the reasoner's name.
    """


class Patches(NamedTuple):
    """A backbone's pooled vector and patch grid for each image, with the image's pixels."""

    vector: Tensor  # [..., d]
    grid: Tensor  # [..., rows, columns, channels]
    picture: Tensor  # [..., 3, side, side], from 0 to 1


class PatchLayout(NamedTuple):
    """The dimensions of `Patches`. Each cell stores the three fields flattened and concatenated."""

    vector: int
    rows: int
    columns: int
    channels: int
    side: int

    @property
    def sizes(self) -> list[int]:
        """The flattened size of each field of `Patches`."""
        return [self.vector, self.rows * self.columns * self.channels, 3 * self.side**2]

    def unpack(self, cells: Tensor) -> Patches:
        """Return the three fields as views of `cells` [..., width]."""
        vector, grid, pixels = cells.split(self.sizes, dim=-1)
        grid = grid.unflatten(-1, (self.rows, self.columns, self.channels))
        return Patches(vector, grid, pixels.unflatten(-1, (3, self.side, self.side)))


@dataclass(frozen=True)
class Task:
    """The shape of a family of problems: a grid whose last cell is missing."""

    rows: int
    columns: int
    candidates: int
    cell: Cell
    shape: tuple[int, ...]  # of one cell
    rules: int = 0  # length of the rule vector; 0 if the data has none
    family: str = field(default="", compare=False)  # "raven", "pgm" or "vap"; some recipes depend on it
    patches: PatchLayout | None = None  # set only if `cell` is "patches"

    @property
    def panels(self) -> int:
        """The number of cells in the grid, including the missing one."""
        return self.rows * self.columns

    @property
    def width(self) -> int:
        """The size of a cell's last dimension."""
        return self.shape[-1]


class Batch(NamedTuple):
    """A batch of b problems with k candidates each. `shape` is `Task.shape`."""

    context: Tensor  # [b, panels - 1, *shape], in reading order
    candidates: Tensor  # [b, k, *shape]
    answer: Tensor  # [b], an index into the candidates
    rules: Tensor  # [b, task.rules], zeros and ones


class SymbolBatch(NamedTuple):
    """A training batch of Raven matrices, for a reasoner that `learns_from_symbols`."""

    context: Tensor
    candidates: Tensor
    answer: Tensor
    rules: Tensor
    symbols: Tensor  # uint8 [b, 8 + k, entities, 8], of the context and then the candidates
    layout: Tensor  # [b], the index of the problem's configuration


class Explanation(NamedTuple):
    """How an answer differs from C in each facet."""

    changed: dict[str, tuple[str, str]]  # facet -> (C's word, the answer's word)
    kept: dict[str, str]  # facet -> the word that both share


@dataclass(frozen=True)
class Recipe:
    """A reasoner's default training hyperparameters. The optimiser is Adam."""

    epochs: int = 5
    min_steps: int = 0  # `epochs` is raised on a small data set to reach this step count
    batch_size: int = 128
    learning_rate: float = 1e-3
    weight_decay: float = 0.0  # decoupled, on matrices only
    schedule: Literal["constant", "plateau", "cosine"] = "constant"
    decay_after: int = 5  # plateau: epochs without a lower dev loss before the learning rate is divided by 10
    clip: float | None = None  # maximum gradient norm
    cpu_bf16: bool = False  # use mixed precision on a CPU with bf16 instructions; a GPU always uses it
    stop_after: int | None = None  # early stopping: epochs without a lower dev loss


class Reasoner(nn.Module):
    """Base class of models that score each candidate as the missing cell of a grid.

    A subclass's constructor takes the task, then its options as keywords with defaults. A reasoner without parameters
    is training-free. Only `forward` must be overridden.

    Shapes use b for the batch size, k for the candidate count, d for the vector width and `shape` for `Task.shape`.
    """

    reads: ClassVar[tuple[Cell, ...]] = ("vectors",)  # the supported cell types
    layers: ClassVar[tuple[int, ...]] = ()  # 1-based backbone layers to read; --layers overrides them
    grid: ClassVar[tuple[int, int] | None] = None  # (rows, columns), if it supports only one grid
    family: ClassVar[str | None] = None  # "raven", if it supports only that family
    learns_from_symbols = False  # whether `loss` takes a `SymbolBatch`
    # Whether the weights depend on the number and order of the candidates.
    positional: ClassVar[bool] = False
    predicts_symbols: ClassVar[bool] = False  # whether it implements `predict_symbols`, whose output is also evaluated
    reads_text: ClassVar[bool] = False  # whether it needs the backbone's text vectors of `phrases`
    accepts_text: ClassVar[bool] = False  # whether it uses those vectors if the backbone has them, but needs none
    # Whether it is given a `DescriptorTask` where images have descriptors. Such a reasoner is never saved as a run.
    reads_descriptors: ClassVar[bool] = False
    # Whether it is at chance unless C is among the candidates.
    needs_c_among_candidates: ClassVar[bool] = False
    recipe: Recipe = Recipe()

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.check_task(task)
        self.task = task

    @classmethod
    def check_task(cls, task: Task) -> None:
        """Raise `IncompatibleReasonerError` unless the task's cell type, grid and family are supported."""
        if task.cell not in cls.reads:
            raise IncompatibleReasonerError(f"it reads {' or '.join(cls.reads)}, and this data gives {task.cell}")
        if cls.grid and cls.grid != (task.rows, task.columns):
            raise IncompatibleReasonerError(
                "it needs a {}×{} grid, got {}×{}".format(*cls.grid, task.rows, task.columns)
            )
        if cls.family and task.family not in ("", cls.family):
            raise IncompatibleReasonerError(f"it is for {cls.family.title()} matrices, got {task.family.upper()}")

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        """Score the candidates of each problem.

        Args:
            context: [b, panels - 1, *shape], in row-major order.
            candidates: [b, k, *shape].

        Returns:
            Scores [b, k]. The prediction is the argmax.
        """
        raise NotImplementedError

    def score_independently(self, context: Tensor, candidates: Tensor) -> Tensor:
        """Like `forward`, but no candidate's score may depend on the other candidates, as in a gallery search."""
        return self(context, candidates)

    def precompute_cells(self, cells: Tensor) -> Tensor:
        """Return the features [n, ...] that depend only on each of `cells` [n, *shape]. A gallery caches them."""
        return cells

    def score_precomputed(self, context: Tensor, candidates: Tensor) -> Tensor:
        """Like `score_independently`, but `context` and `candidates` are outputs of `precompute_cells`."""
        return self.score_independently(context, candidates)

    def score_gallery(self, context: Tensor, gallery: Tensor) -> Tensor:
        """Score one gallery as the candidates of every problem.

        Args:
            context: [b, panels - 1, ...], from `precompute_cells`.
            gallery: [n, ...], from `precompute_cells`.

        Returns:
            Scores [b, n], equal to those of `score_precomputed`.
        """
        scores = []
        for candidates in gallery.split(GALLERY_CHUNK_SIZE):
            batches = context.split(GALLERY_CHUNK_SIZE // len(candidates))
            batch_scores = [
                self.score_precomputed(batch, candidates.expand(len(batch), *candidates.shape)) for batch in batches
            ]
            scores.append(torch.cat(batch_scores))
        return torch.cat(scores, dim=1)

    def compute_match(self, scores: Tensor) -> Tensor | None:
        """Return the probability that each answer with these `scores` is right, or None if they are not calibrated."""
        return None

    def select_edit_queries(self, context: Tensor) -> Tensor:
        """Return bool [b] for `context` [b, panels - 1, *shape]: the problems that `correspondence` should score."""
        return context.new_zeros(len(context), dtype=torch.bool)

    def find_correspondences(self, context: Tensor, answer: Tensor) -> Tensor | None:
        """Return matching image points in one problem, for `solve` to draw.

        Args:
            context: [panels - 1, *shape].
            answer: [*shape].

        Returns:
            Coordinates [2, n, 2, 2] from 0 to 1, or None if there are no matches. The dimensions are the image pair (A
            to B, C to the answer), the match, the image within the pair, and (x, y).
        """
        return None

    def describe_relations(self, context: Tensor, answer: Tensor) -> list[str]:
        """Describe the relations that hold in every row of one matrix. The list is empty if unsupported.

        Args:
            context: [panels - 1, *shape].
            answer: [*shape].
        """
        return []

    def explain_answers(self, context: Tensor, answers: Tensor) -> list[Explanation] | None:
        """Return how each of `answers` [k, *shape] differs from C in one `context` [3, *shape]; None if unsupported."""
        return None

    def predict_symbols(self, context: Tensor) -> Tensor:
        """Return the symbols [b, entities, 5] of the missing panels. Required if `predicts_symbols` is set."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean loss over the batch."""
        return F.cross_entropy(self(batch.context, batch.candidates), batch.answer)

    def phrases(self) -> list[str]:
        """Return the phrases to embed for `observe_text`. Used only with `reads_text` or `accepts_text`."""
        return []

    def observe_text(self, vectors: Tensor) -> None:
        """Receive the text vectors [len(phrases), d] of `phrases`. Called before `observe`."""

    def observe(self, vectors: Tensor) -> None:
        """Fit statistics to unlabelled training vectors [n, d]. Called before any training or scoring."""

    @property
    def overrides_observe(self) -> bool:
        return type(self).observe is not Reasoner.observe

    @property
    def has_fast_gallery_scoring(self) -> bool:
        """Whether the subclass overrides `score_precomputed` or `score_gallery`."""
        names = "score_precomputed", "score_gallery"
        return any(getattr(type(self), name) is not getattr(Reasoner, name) for name in names)

    @property
    def trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())


def check_positive_options(**options: int) -> None:
    """Raise `IncompatibleReasonerError` for the first of `options` that is below 1."""
    for name, value in options.items():
        if value < 1:
            raise IncompatibleReasonerError(f"option {name} must be at least 1, got {value}")


def get_analogy_terms(context: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
    """Return A, B and C, each [b, 1, d]. On a grid larger than 2×2 they are the cells adjacent to the missing one."""
    a_index = task.panels - task.columns - 2
    return context[:, a_index, None], context[:, a_index + 1, None], context[:, -1, None]
