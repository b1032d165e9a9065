"""Map a table's cells to the jobs that measure them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from embeddings.backbones.names import PAPERS_BACKBONE
from reasoners import Recipe, Task
from vasr.core.config import DataConfig, TrainConfig
from vasr.data.base import PLACEHOLDER_SHAPES, make_placeholder_task
from vasr.data.panels.families import FAMILIES
from vasr.engine.registry import build_reasoner, find_reasoner
from vasr.engine.runs.behaviour import Probe, make_training_probe
from vasr.papers.discovery import find_source, make_generated_source
from vasr.papers.jobs import Job
from vasr.papers.probes import compute_probe_metrics, train_probe_reasoners
from vasr.papers.sources import DatasetSource
from vasr.papers.specs import DatasetSpec, Row, Study, Table

CellJobs = dict[tuple[str, str], list[Job]]  # (row, column) -> a job for each seed
LARGE_PROBLEM_COUNT = 1 << 30  # so that no recipe is adapted to a small training set


def get_rows(table: Table, reasoners: Sequence[str]) -> dict[str, Row]:
    """Return the rows that can be measured. A reasoner that the paper does not have gets a new row."""
    in_paper = {row.reasoner for row in table.rows.values()}
    compares_models = all(row.metric == "accuracy" for row in table.rows.values())  # else its rows are metrics
    return table.rows | {name: Row(name) for name in reasoners if name not in in_paper and compares_models}


def list_distinct_jobs(tables: Iterable[CellJobs]) -> list[Job]:
    """Return each job once, ordered by seed, so that every cell gets a first result early."""
    jobs = {job.directory: job for cell_jobs in tables for seeds in cell_jobs.values() for job in seeds}
    return sorted(jobs.values(), key=lambda job: job.train_config.seed)


class ReasonerInfo(NamedTuple):
    """The properties of a reasoner that a job depends on."""

    recipe: Recipe
    trainable: bool
    observes: bool
    probe: Probe


@dataclass
class Schedule:
    out: Path
    root: Path | None  # where the user's data sets are
    data_config: DataConfig  # whose `share` is the budget
    seeds: int | None
    reasoners: Sequence[str]
    log_with: str | None
    discovered: dict[DatasetSpec, DatasetSource | None] = field(default_factory=dict)
    generated: dict[Path, DatasetSource] = field(
        default_factory=dict
    )  # shared by the jobs, so that each is opened once
    reasoner_infos: dict[str, ReasonerInfo] = field(
        default_factory=dict
    )  # so that a large model is not built for every column
    trainer_probe: Probe = field(default_factory=lambda: Probe(train_probe_reasoners))
    metrics_probe: Probe = field(default_factory=lambda: Probe(compute_probe_metrics))

    @property
    def missing(self) -> list[DatasetSpec]:
        return [spec for spec, source in self.discovered.items() if not source and spec.family != "raven"]

    def make_cell_jobs(self, study: Study, table: Table) -> CellJobs:
        cells = {}
        for label, row in get_rows(table, self.reasoners).items():
            if row.backbone and self.data_config.backbone:  # --backbone replaces only the default one
                continue
            for name, column in table.columns.items():
                if source := self._get_source(column.data, row):
                    cells[label, name] = self._make_jobs(row, source, self.seeds or study.seeds)
        return cells

    def _get_source(self, spec: DatasetSpec, row: Row) -> DatasetSource | None:
        if spec not in self.discovered:
            self.discovered[spec] = find_source(spec, self.root, self.data_config) if self.root else None
        if self.discovered[spec] or spec.family != "raven":
            return self.discovered[spec]
        source = make_generated_source(spec, row.matrices, self.data_config.share, self.out / "data")
        return self.generated.setdefault(source.path, source)

    def _get_reasoner_info(self, config: TrainConfig, task: Task) -> ReasonerInfo:
        key = repr((config, task))
        if key not in self.reasoner_infos:
            # This also raises, before any work, if the reasoner is incompatible with the table.
            reasoner = build_reasoner(config, task, LARGE_PROBLEM_COUNT)
            probe = make_training_probe(config.reasoner, task, config.option or {})
            self.reasoner_infos[key] = ReasonerInfo(
                reasoner.recipe, reasoner.trainable, reasoner.overrides_observe, probe
            )
        return self.reasoner_infos[key]

    def _make_jobs(self, row: Row, source: DatasetSource, seeds: int) -> list[Job]:
        config = self.data_config
        if source.spec.family == "vasr":
            backbone = row.backbone or config.backbone or PAPERS_BACKBONE
            config = replace(config, backbone=backbone, pooling="logits" if row.logits else None)
        else:
            config = replace(config, backbone=None, fast=False, images=None)
        task = _make_placeholder_task(source.spec, row.reasoner)
        train_config = TrainConfig(row.reasoner, option=row.option, log_with=self.log_with)
        recipe, trainable, observes, probe = self._get_reasoner_info(train_config, task)
        if config.share < 1 and trainable:
            train_config = replace(train_config, epochs=max(1, round(recipe.epochs * config.share)))
        job = Job(
            train_config,
            source,
            config,
            task,
            recipe,
            trainable=trainable,
            needs_train=trainable or observes,
            uses_other_backbone=config.fast or config.backbone not in (None, row.backbone or PAPERS_BACKBONE),
            runs_directory=self.out / "runs",
            training_probes={"reasoner": probe} | ({"trainer": self.trainer_probe} if trainable else {}),
            metrics_probe=self.metrics_probe,
        )
        if not trainable:
            return [job]
        return [replace(job, train_config=replace(train_config, seed=seed)) for seed in range(seeds)]


def _make_placeholder_task(spec: DatasetSpec, reasoner: str) -> Task:
    """Return what `Dataset.stand_in_task` would, for data that may not be generated or packed yet."""
    if spec.family == "vasr":
        return make_placeholder_task(rows=2, columns=2, candidates=4, cell="vectors")
    family = FAMILIES["raven-mesh" if spec.name == "i-raven-mesh" else spec.family]
    cell = family.choose_cell_kind(find_reasoner(reasoner).reads)
    return family.make_task(cell, PLACEHOLDER_SHAPES[cell])
