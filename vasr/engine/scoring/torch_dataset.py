"""A split as a `torch.utils.data.Dataset`, for a training loop other than ours."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from embeddings.runtime.errors import UserError
from reasoners import Batch
from reasoners.base import Cell
from vasr.core.config import DataConfig
from vasr.core.problems import Problems, TensorCells
from vasr.data import open_dataset


class ProblemDataset(torch.utils.data.Dataset[Batch]):
    """A split's problems. Any missing vectors are computed and cached when it is created.

    An item is a `Batch` without the batch dimension, so a `DataLoader` yields a `Batch`: `context` [b, cells, *shape],
    `candidates` [b, k, *shape], `answer` [b] (-1 if hidden) and `rules` [b, r]. Candidates are in the data's order.
    The attribute `task` has the shapes, and `ids` has each problem's id for a table of answers.

    Args:
        reads: "vectors", "patches", "pixels", "images" or "symbols". The default is vectors for photos or with a
            backbone, and else pixels.
        options: the fields of `DataConfig`, such as `backbone`.
    """

    def __init__(self, data: Any, split: str | None = None, *, reads: Cell | None = None, **options: Any) -> None:
        dataset = open_dataset(data, DataConfig(**options))
        kinds = dataset.list_cell_kinds()
        if reads not in (None, *kinds):
            remedy = " Give a backbone for vectors." if reads == "vectors" else ""
            raise UserError(f"reads must be one of {', '.join(kinds)} for {dataset.source}, got {reads!r}.{remedy}")
        self._data, self._config = data, dataset.config
        self._split, self._reads = split or dataset.selected_split or "train", reads or kinds[0]
        problems = dataset.load_problems(self._split, (self._reads,))
        self.task, self.ids = problems.task, problems.ids.tolist()
        self._problems_by_process = {os.getpid(): problems}
        self._memory_problems = problems if isinstance(problems.cells, TensorCells) else None

    def _get_problems(self) -> Problems:
        """Return the problems. A loader's worker opens those on disk again, as SQLite connections cannot be shared."""
        if self._memory_problems:
            return self._memory_problems
        if os.getpid() not in self._problems_by_process:
            dataset = open_dataset(self._data, self._config)
            self._problems_by_process[os.getpid()] = dataset.load_problems(self._split, (self._reads,))
        return self._problems_by_process[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_problems_by_process": {}}
        if problems := self._memory_problems:  # a worker needs no more than the tensors
            state["_memory_problems"] = replace(problems, features=None, names=(), digests=())
        return state

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return several items from one read. `DataLoader` calls this."""
        batch = self._get_problems().get_batch(torch.as_tensor(indices), torch.device("cpu"))
        return list(map(Batch._make, zip(*batch, strict=True)))
