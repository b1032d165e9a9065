"""A job: one reasoner on one data set with one seed. Its result is stored in its run directory."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from embeddings.runtime.errors import NoLogitsError
from embeddings.runtime.hashing import compute_fingerprint
from embeddings.runtime.process import get_world_size, is_main_process
from reasoners import Recipe, Task
from vasr.core import distributed
from vasr.core.config import DataConfig, TrainConfig
from vasr.core.files import read_json, to_file_name, write_json
from vasr.core.locks import LockHeldError, acquire_file_lock
from vasr.data.base import open_embedder
from vasr.data.raven.omission import TEST_SPLITS
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.runs.behaviour import Probe
from vasr.engine.runs.run import CHECKPOINT_FILE, Run
from vasr.engine.splits.holdout import load_training_splits
from vasr.engine.training.train_run import train_run
from vasr.papers import migrations
from vasr.papers.sources import DatasetSource

log = logging.getLogger("vasr")

RESULT_FILE = "result.json"
FINGERPRINTS_FILE = ".fingerprints.json"  # of the code that trained a cell; hidden, as it is written before the run


@dataclass(frozen=True)
class Job:
    train_config: TrainConfig
    source: DatasetSource
    data_config: DataConfig
    task: Task  # with a placeholder for the vector width, which depends on the backbone
    recipe: Recipe
    trainable: bool
    needs_train: bool  # for its weights or its statistics
    uses_other_backbone: bool  # whether the vectors are from another backbone than the paper's
    runs_directory: Path
    training_probes: Mapping[str, Probe] = field(compare=False)  # of the reasoner and, if it trains, the trainer
    metrics_probe: Probe = field(compare=False)
    _result: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def directory(self) -> Path:
        """The first directory for these inputs that is new, or was trained by code that behaves as the current code.

        So tables share runs, an edit starts a new directory, and reverting the edit finds the earlier one.
        """
        if code_hash := migrations.CODE_HASHES.get(self.train_config.reasoner):
            directory = self._get_directory(code_hash)
            if directory.exists() and self._has_current_code(directory, {"trainer": migrations.TRAINER_FINGERPRINT}):
                return directory
        directories = map(self._get_directory, count())
        return next(directory for directory in directories if self._has_current_code(directory, {}))

    def _get_directory(self, revision: int | str) -> Path:
        train, data, source = self.train_config, self.data_config, self.source
        inputs = [source.identity, source.sizes, train.epochs, str(data.backbone), data.pooling, data.fast]
        inputs += [revision, asdict(self.recipe)]
        name = "-".join([train.reasoner, *(train.option or {}).values(), source.spec.family, source.spec.name])
        return self.runs_directory / to_file_name(f"{name}-{compute_fingerprint(inputs)[:8]}-{train.seed}")

    def _has_current_code(self, directory: Path, default: Mapping[str, Any]) -> bool:
        """Compare the directory's fingerprints, or `default` if it has none, with the current code."""
        stored = read_json(directory / FINGERPRINTS_FILE) if (directory / FINGERPRINTS_FILE).exists() else default
        return all(probe.matches(stored[name]) for name, probe in self.training_probes.items() if stored.get(name))

    def save_fingerprints(self) -> None:
        if is_main_process() and not (self.directory / FINGERPRINTS_FILE).exists():
            fingerprints = {name: probe.fingerprint for name, probe in self.training_probes.items()}
            write_json(self.directory / FINGERPRINTS_FILE, fingerprints)

    @cached_property
    def usable_config(self) -> DataConfig:
        """The `data_config`, with features instead of logits if the backbone has none."""
        if self.data_config.pooling:
            try:
                _ = open_embedder(self.data_config).backbone
            except NoLogitsError:
                return replace(self.data_config, pooling=None)
        return self.data_config

    @property
    def test_splits(self) -> tuple[str, ...]:
        return TEST_SPLITS if self.source.spec.omit else ("test",)

    @property
    def is_trained(self) -> bool:
        """Whether training has finished. The evaluation may be outdated."""
        return (self.directory / RESULT_FILE).exists()

    def load_result(self) -> dict[str, Any]:
        """Return the evaluation by test split, and "training"; empty until the current metrics have measured it."""
        if not self._result and self.is_trained:
            stored = read_json(self.directory / RESULT_FILE)
            expected = stored.get("metrics_fingerprint") or migrations.get_metrics_fingerprint(stored, self.trainable)
            if expected and self.metrics_probe.matches(expected):
                self._result.update(stored)
        return self._result

    def train_and_evaluate(self) -> None:
        dataset = self.source.get_dataset(self.usable_config)
        name = self.train_config.reasoner
        self.save_fingerprints()
        training = None
        if self.is_trained:
            training = read_json(self.directory / RESULT_FILE)["training"]
        elif self.needs_train:
            training = asdict(
                train_run(self.train_config, dataset, load_training_splits(dataset, name), self.directory)
            )
            training["run"] = self.directory.name
        trained = Run.load(self.directory, [name]) if training else None
        result: dict[str, Any] = {"training": training, "pooling": dataset.config.pooling or "pooled"}
        for test in self.test_splits:
            evaluator = SplitEvaluator(dataset, self.source.get_split_name(test), allow_run_splits=False)
            scored = evaluator(trained) if trained else evaluator.score_training_free(name, self.train_config.option)
            result[test] = asdict(replace(scored.summarize(), split=test))
        result["metrics_fingerprint"] = self.metrics_probe.fingerprint
        if is_main_process():
            write_json(self.directory / RESULT_FILE, result)
            # The checkpoint is four times the size of the weights, and is no longer needed.
            (self.directory / CHECKPOINT_FILE).unlink(missing_ok=True)
        distributed.wait_for_processes()


def run_jobs(jobs: Sequence[Job]) -> Iterator[Job]:
    """Run the jobs, and yield each when it is finished.

    Concurrent commands divide the jobs: each skips those that another has locked, and waits for them at the end.
    The ranks of a distributed run do each job together.
    """
    queue = [(number, job, False) for number, job in enumerate(jobs, 1)]
    for number, job, wait in queue:
        try:
            with (
                acquire_file_lock(job.runs_directory / f".{job.directory.name}.lock", wait)
                if get_world_size() == 1
                else nullcontext()
            ):
                if not job.load_result():
                    log.info("Run %d of %d: %s", number, len(jobs), job.directory.name)
                    job.train_and_evaluate()
        except LockHeldError:
            if wait:
                raise
            queue.append((number, job, True))
        else:
            yield job
