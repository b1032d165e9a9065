"""The cells of a table: each published value with the measured one."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vasr.data.raven.layouts import CONFIGURATIONS
from vasr.papers.jobs import Job
from vasr.papers.provenance import is_too_small, list_deviations
from vasr.papers.schedule import CellJobs, get_rows
from vasr.papers.specs import AVERAGE, Column, Study, Table

# `get_worst_status` prefers the later ones.
NOT_RUN, MEASURED, OTHER_SETUP, SCALED_DOWN = STATUSES = ("not run", "measured", "other setup", "scaled down")
CONFIGURATION_NAMES = {configuration.short_name: name for name, configuration in CONFIGURATIONS.items()}


class Measurement(NamedTuple):
    values: list[float]  # one for each finished seed
    status: str
    lower_is_better: bool = False


TableMeasurements = dict[str, dict[str, Measurement]]  # by row label, then by column


@dataclass
class CellResult:
    """Accuracies are from 0 to 1, however the paper prints them."""

    table: str
    row: str
    column: str
    published: float | None
    published_std: float | None
    status: str = NOT_RUN
    measured: float | None = None  # the mean over seeds
    std: float | None = None  # over seeds, with n − 1
    best: float | None = None
    values: list[float] = field(default_factory=list)  # one for each finished seed

    def record_values(self, values: list[float], status: str, lower_is_better: bool = False) -> None:
        self.values = values
        self.status = status
        self.measured = statistics.mean(values)
        self.std = statistics.stdev(values) if len(values) > 1 else None
        self.best = min(values) if lower_is_better else max(values)


def get_worst_status(results: Iterable[CellResult]) -> str:
    return max((result.status for result in results), key=STATUSES.index)


def collect_measurements(study: Study, table: Table, reasoners: Sequence[str], jobs: CellJobs) -> TableMeasurements:
    """Return the results of the finished `jobs` of `table`, including the rows of the user's `reasoners`."""
    return {
        label: {
            name: Measurement(
                [_get_metric(job.load_result(), row.metric, column) for job in finished],
                _get_status(finished, study.seeds),
                lower_is_better=row.metric == "ter",
            )
            for name, column in table.columns.items()
            if (finished := [job for job in jobs.get((label, name), []) if job.load_result()])
        }
        for label, row in get_rows(table, reasoners).items()
    }


def iterate_cell_results(table: Table, measurements: TableMeasurements) -> Iterator[CellResult]:
    """Yield every published or measured cell of `table`, row by row."""
    columns = list(next(iter(table.published.values())))
    for label in table.published | measurements:
        results = {name: _parse_published(table, label, name) for name in columns}
        for name, measurement in measurements.get(label, {}).items():
            results[name].record_values(*measurement)
        cells = [results[name] for name in table.columns]
        if AVERAGE in results and all(cell.values for cell in cells):
            means = [statistics.mean(seed) for seed in zip(*(cell.values for cell in cells), strict=False)]
            results[AVERAGE].record_values(means, get_worst_status(cells))
        yield from results.values()


def _parse_published(table: Table, label: str, column: str) -> CellResult:
    match = re.match(r"([\d.]+)(?: ± ([\d.]+))?", table.published.get(label, {}).get(column, ""))
    texts = match.groups() if match else (None, None)
    scale = 100 if table.percent else 1
    mean, std = (round(float(text) / scale, 6) if text else None for text in texts)
    return CellResult(table.title, label, column, mean, std)


def _get_metric(result: dict[str, Any], metric: str, column: Column) -> float:
    metrics = result[column.split]
    if column.configuration != "all":
        configuration = CONFIGURATION_NAMES[column.configuration]
        metrics = metrics["text"][configuration] | metrics["breakdown"]["configuration"][configuration]
    return metrics[metric]


def _get_status(finished: list[Job], paper_seeds: int) -> str:
    job = finished[0]
    has_too_few_seeds = job.trainable and len(finished) < paper_seeds
    if has_too_few_seeds or job.data_config.share < 1 or is_too_small(job):
        return SCALED_DOWN
    return OTHER_SETUP if list_deviations(job) else MEASURED
