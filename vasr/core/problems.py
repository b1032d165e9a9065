"""Every task is a table of problems whose cells are row indices into one array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import Digest
from reasoners import Batch, Task
from reasoners.base import SymbolBatch
from vasr.core.answers import AnswerNames
from vasr.core.rows import select_evenly_spaced

SAMPLE_BATCH_SIZE = 128  # cells of patches that are read at a time
MAX_JOINED_SAMPLE_SIZE = 4096  # cells with descriptors, which take 29 kB each


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on a device. A copy to a GPU is from pinned memory, so that the host does not wait for it."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class LabelCodes(NamedTuple):
    """The labels of the images behind a split's cells."""

    attributes: list[str]
    codes: np.ndarray  # [cells, attributes], an integer code for each label; -1 where there is none


class Cells(Protocol):
    """Vectors, patches, panels or symbols, by row."""

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Return the cells [*rows.shape, *task.shape] for row indices of any shape."""

    def to(self, device: torch.device) -> "Cells":
        """Return the same cells, held on the device if they fit there."""


@dataclass(frozen=True)
class TensorCells:
    values: Tensor

    def gather_rows(self, rows: Tensor) -> Tensor:
        return self.values.index_select(0, to_device(rows.flatten(), self.values.device)).unflatten(0, rows.shape)

    def to(self, device: torch.device) -> "TensorCells":
        fits = device.type != "cuda" or 2 * self.values.nbytes < torch.cuda.mem_get_info(device)[0]
        return TensorCells(self.values.to(device)) if fits else self


@dataclass(frozen=True)
class CachedCells:
    """Vectors or patches that are read from the cache for each batch."""

    cache: Cache
    features: FeatureSpec
    digests: Sequence[Digest]

    def gather_rows(self, rows: Tensor) -> Tensor:
        values = self.cache.read_vectors(self.features, [self.digests[row] for row in rows.flatten().tolist()])
        return torch.from_numpy(values).unflatten(0, rows.shape)

    def to(self, device: torch.device) -> "CachedCells":
        return self


@dataclass(frozen=True)
class DecodedCells:
    """Images that are decoded for each batch, so memory does not grow with the data set."""

    read_cells: Callable[[list[int], tuple[int, ...]], list[np.ndarray]]  # (rows, shape) -> a uint8 cell for each row
    shape: tuple[int, ...]

    def gather_rows(self, rows: Tensor) -> Tensor:
        distinct, inverse = rows.unique(return_inverse=True)
        values = torch.from_numpy(np.stack(self.read_cells(distinct.tolist(), self.shape)))
        return TensorCells(values).gather_rows(inverse)

    def to(self, device: torch.device) -> "DecodedCells":
        return self


@dataclass(frozen=True)
class JoinedCells:
    """Pooled vectors, each followed by its image's descriptors."""

    vectors: Cells
    descriptors: Cells

    def gather_rows(self, rows: Tensor) -> Tensor:
        vectors = self.vectors.gather_rows(rows)
        return torch.cat([vectors, self.descriptors.gather_rows(rows).to(vectors)], dim=-1)

    def to(self, device: torch.device) -> "JoinedCells":
        return replace(self, vectors=self.vectors.to(device))


@dataclass(frozen=True)
class Problems:
    task: Task
    cells: Cells
    context: Tensor  # [n, panels - 1]
    candidates: Tensor  # [n, k]
    answer: Tensor  # [n], an index into the candidates; -1 where it is hidden
    rules: Tensor  # uint8 [n, task.rules]
    ids: np.ndarray  # [n], the publisher's identifier of each problem: its line number or file name
    content_hashes: np.ndarray  # int64 [n, m], of what problems can share: each image, or a whole panel problem
    fingerprint: str  # a hash of the content, independent of file names and location
    tags: dict[str, np.ndarray] = field(default_factory=dict)  # name -> a label for each problem
    rule_names: Sequence[str] = ()
    names: Sequence[str] = ()  # of the cells, where they are files
    digests: Sequence[bytes] = ()  # of the cells' content
    features: FeatureSpec | None = None  # where the cells are a backbone's vectors
    alternative_answer: np.ndarray | None = None  # [n], a second answer key that is also scored; -1 where it has none
    answer_names: AnswerNames = field(default_factory=AnswerNames)
    symbols: Tensor | None = None  # [n, panels, entities, 8], training targets for problems of pixels
    layouts: Tensor | None = None  # [n], each problem's configuration index; set together with `symbols`

    def __len__(self) -> int:
        return len(self.answer)

    @property
    def has_image_hashes(self) -> bool:
        """Whether `content_hashes` identify each image. The panels of matrices recur across splits by design."""
        return bool(self.names) and self.content_hashes.shape[1] > 1

    def select_rows(self, rows: Tensor) -> "Problems":
        return replace(
            self,
            context=self.context[rows],
            candidates=self.candidates[rows],
            answer=self.answer[rows],
            rules=self.rules[rows],
            ids=self.ids[rows.numpy()],
            content_hashes=self.content_hashes[rows.numpy()],
            alternative_answer=None if self.alternative_answer is None else self.alternative_answer[rows.numpy()],
            symbols=None if self.symbols is None else self.symbols[rows],
            layouts=None if self.layouts is None else self.layouts[rows],
            tags={name: labels[rows.numpy()] for name, labels in self.tags.items()},
        )

    def select_evenly_spaced(self, max_count: int) -> "Problems":
        """Return all the problems, or `max_count` of them, evenly spaced."""
        return self.select_rows(torch.from_numpy(select_evenly_spaced(len(self), max_count)))

    def to(self, device: torch.device) -> "Problems":
        return replace(self, cells=self.cells.to(device))

    def get_batch(self, rows: Tensor, device: torch.device, order: Tensor | None = None) -> Batch:
        """Return the problems at `rows`, with their candidates rearranged by `order` [b, k]."""
        candidates, answer = self.candidates[rows], self.answer[rows]
        if order is not None:
            candidates, answer = candidates.gather(1, order), (order == answer[:, None]).int().argmax(1)
        cells = to_device(self.cells.gather_rows(torch.cat([self.context[rows], candidates], dim=1)), device)
        if self.task.patches:  # patches are stored and transferred in half precision
            cells = cells.float()
        context, candidates = cells.split([self.context.shape[1], candidates.shape[1]], dim=1)
        return Batch(context, candidates, to_device(answer, device), to_device(self.rules[rows].float(), device))

    def get_training_batch(self, rows: Tensor, device: torch.device, order: Tensor) -> Batch | SymbolBatch:
        """Return the result of `get_batch`, with `symbols` and `layouts` if the problems have them."""
        batch = self.get_batch(rows, device, order)
        if self.symbols is None or self.layouts is None:
            return batch
        context = self.context.shape[1]
        panels = torch.cat([torch.arange(context).expand(len(rows), -1), context + order], dim=1)
        symbols = self.symbols[rows[:, None], panels]
        return SymbolBatch(*batch, to_device(symbols, device), to_device(self.layouts[rows], device))

    def sample_cells(self, max_count: int = 20_000) -> Tensor:
        """Return up to `max_count` of the cells in use, evenly spaced. For patches, return their pooled vectors."""
        if isinstance(self.cells, JoinedCells):
            max_count = min(max_count, MAX_JOINED_SAMPLE_SIZE)
        used = torch.cat([self.context, self.candidates], dim=1).unique()
        rows = used[:: math.ceil(len(used) / max_count)]
        if layout := self.task.patches:
            return torch.cat(
                [layout.unpack(self.cells.gather_rows(part)).vector.float() for part in rows.split(SAMPLE_BATCH_SIZE)]
            )
        return self.cells.gather_rows(rows)
