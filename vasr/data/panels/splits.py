"""Selection of a split's problems from a store, given VAP's variant and the omitted Raven rules."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.config import DataConfig
from vasr.core.rows import select_fraction
from vasr.data.base import SplitNotFoundError
from vasr.data.raven import omission

if TYPE_CHECKING:
    from vasr.data.panels.store import Store

Columns = dict[str, np.ndarray]  # as `Store.read_problems` returns them


@dataclass(frozen=True)
class SplitReader:
    store: "Store"
    source: str  # for messages
    config: DataConfig
    omit: list[str]

    def get_stored_name(self, split: str) -> str:
        """Return the store's name for a split."""
        variants = (None, "lbc", "normal") if self.store.family.name == "vap" else (None,)
        if self.config.variant not in variants:
            raise UserError(f"{self.source} has no variant {self.config.variant}. VAP has lbc and normal.")
        name = split.lower().replace("dev", "val")
        return f"{name}_normal" if self.config.variant == "normal" else name

    def read_split(self, split: str) -> Columns:
        """Return a split without the omitted rules, or one of `omission.TEST_SPLITS`, filtered from `test`."""
        name = self.get_stored_name(split)
        if not self.omit or name == "test":
            return self._read_stored(name)
        if "same" in self.store.count_problems():
            return self._read_generated(name)
        columns = self._read_stored("test" if name in omission.TEST_SPLITS else name)
        if name == "only":
            mesh = self.store.metadata["family"] == "raven-mesh"
            mask = omission.uses_only_omitted(self._count_omitted(columns), columns["configuration"], self.omit, mesh)
        elif name == "different":
            mask = self._count_omitted(columns) > 0
        else:
            mask = self._count_omitted(columns) == 0
        if not mask.any():
            raise SplitNotFoundError(
                f"With {', '.join(self.omit)} omitted, no matrix of {self.source} is left for {name}."
            )
        return {key: column[mask] for key, column in columns.items()}

    def _count_omitted(self, columns: Columns) -> np.ndarray:
        return omission.count_omitted(columns["rules"], self.store.family.rules, self.omit)

    def _read_generated(self, name: str) -> Columns:
        """Return a split that was generated for an omission, and so needs a check but no filter."""
        columns = self._read_stored(name)
        leaked = columns["name"][self._count_omitted(columns) > 0]
        if name in ("train", "val") and len(leaked):
            raise UserError(
                f"{leaked[0]} in the {name} split of {self.source} has a rule that is to be omitted "
                f"({', '.join(self.omit)}). Generate the data again with these rules in --omit."
            )
        return columns

    def _read_stored(self, name: str) -> Columns:
        if failures := self.store.get_failures(name):
            first, *others = failures
            other_failures = f" Other unreadable files: {format_truncated_list(others)}." if others else ""
            raise UserError(
                f"The {name} split of {self.source} needs {first}, but {failures[first]}.{other_failures} "
                "Replace or delete it."
            )
        counts = self.store.count_problems()
        if name not in counts:
            raise SplitNotFoundError(
                f"{self.source} has no {name} split. Choose with --split from: {', '.join(counts)}."
            )
        columns = self.store.read_problems(name, counts[name])
        rows = select_fraction(counts[name], self.config.share)
        return columns if len(rows) == counts[name] else {key: column[rows] for key, column in columns.items()}
