"""The types that describe a paper's table: a data set for each column, and a reasoner for each row."""

import csv
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from typing import Any

AVERAGE = "Average"  # the name of a column that is the mean of the others
FULL_SIZES = {
    "raven": {"train": 42_000, "val": 14_000, "test": 14_000},
    "pgm": {"train": 1_200_000, "val": 20_000, "test": 200_000},
    "vap": {"train": 600_000, "val": 10_000, "test": 100_000},
    "vasr": {"train": 150_000, "val": 2250, "test": 2550},
}


@dataclass(frozen=True)
class DatasetSpec:
    """A data set of the papers."""

    family: str  # raven, pgm, vap or vasr
    name: str  # its kind, regime or variant
    omit: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    data: DatasetSpec
    split: str = "test"
    configuration: str = "all"


@dataclass(frozen=True)
class Row:
    reasoner: str
    option: dict[str, Any] = field(default_factory=dict)
    metric: str = "accuracy"
    backbone: str | None = None  # for photos, where it is not the default
    logits: bool = False
    matrices: int = 10_000  # to generate for each configuration


@dataclass(frozen=True)
class Table:
    title: str
    file: str
    columns: dict[str, Column]  # those that can be measured
    rows: dict[str, Row]  # those that can be measured
    percent: bool = True  # as the paper prints it
    differences: bool = False  # whether each row shows its difference from the first

    @cached_property
    def published(self) -> dict[str, dict[str, str]]:
        """Row -> column -> the printed value, as in "95.9 ± 0.7" or "92.8 (-3.1)"; empty where the paper has none."""
        text = (resources.files(__package__) / f"published/{self.file}.csv").read_text("utf-8")
        return {row.pop("Model"): row for row in csv.DictReader(text.splitlines())}


@dataclass(frozen=True)
class Study:
    paper: str
    tables: tuple[Table, ...]
    seeds: int = 3
    notes: tuple[str, ...] = ()
    has_chart: bool = False
