"""Train and score the reasoners of a comparison on one split of one data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from embeddings.runtime.errors import UserError
from reasoners import CONTROLS
from reasoners.base import Cell
from vasr.core import distributed
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.evaluation.answers.scoring import AnswerScores
from vasr.engine.evaluation.comparison import ReasonerScores, SweepRow
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.evaluation.results import SplitScores
from vasr.engine.evaluation.retrieval import evaluate_retrieval
from vasr.engine.evaluation.settings import Setting
from vasr.engine.evaluation.sweep import select_setting, train_setting
from vasr.engine.registry import create_training_free, find_reasoner
from vasr.engine.runs.directory import choose_holdout
from vasr.engine.runs.run import Run
from vasr.engine.splits.holdout import TrainingSplits, load_training_splits

FIELDS_SHARED_BY_SEEDS = ("reasoner", "options", "recipe", "init", "backbone_id", "precision", "fingerprint")
# Above this many (problem, image) pairs, retrieval uses evenly spaced problems. A reasoner without fast gallery
# scoring needs a full forward pass for each pair.
MAX_PAIRS, MAX_FAST_PAIRS = 50_000, 1_500_000
MIN_QUERY_COUNT = 20  # problems


class ComparisonRunner:
    """Collects scores. A problem that overlaps any entry's training data is excluded for all, unless `include_seen`."""

    def __init__(self, split: str, include_seen: bool) -> None:
        self.split = split
        self.include_seen = include_seen
        self.entries: list[ReasonerScores] = []
        self.notes: list[str] = []
        self.sweep: list[SweepRow] = []
        self._excluded_masks: list[np.ndarray] = []
        self._run_counts: Counter[tuple[str, int]] = Counter()
        self._entry_by_config: dict[str, ReasonerScores] = {}

    @property
    def counted(self) -> np.ndarray:
        """The bool mask [problem_count] of the problems that the metrics cover."""
        if not self.entries:
            raise UserError("A data set has no train split, and every compatible reasoner needs one. Omit it.")
        excluded = np.any([np.zeros(len(self.entries[0].problems), bool), *self._excluded_masks], axis=0)
        if excluded.all():
            raise UserError("Each problem uses an image that one of the runs trained on. Compare fewer runs.")
        return ~excluded

    def add_reasoners(
        self, dataset: Dataset, settings: Mapping[str, Sequence[Setting]], directory: Path, may_train: bool
    ) -> None:
        """Train and score reasoners.

        Args:
            settings: for each reasoner, those to select from.
            directory: the parent of the run directories.
            may_train: whether any of the reasoners may have weights.
        """
        evaluator = SplitEvaluator(dataset, self.split, self.include_seen, allow_run_splits=False)
        splits_by_inputs: dict[tuple[Cell, tuple[int, ...]], TrainingSplits | None] = {}
        for name, alternatives in settings.items():
            reasoner = find_reasoner(name)
            inputs = dataset.choose_cell_kind(reasoner.reads), reasoner.layers
            test = self._check_test_split(dataset, evaluator.load_problems(name))
            if inputs not in splits_by_inputs:
                holdout = choose_holdout(alternatives[0].list_run_directories(directory)[0], may_train)
                splits = load_training_splits(dataset, name, holdout=holdout) if dataset.has_split("train") else None
                splits_by_inputs[inputs] = splits
                if splits and may_train:
                    self._check_overlap(evaluator, splits, test)
            if not reasoner.needs_c_among_candidates or (test.candidates == test.context[:, -1:]).any():
                self._add_reasoner(evaluator, alternatives, splits_by_inputs[inputs], directory)

    def add_run(self, evaluator: SplitEvaluator, run: Run) -> None:
        """Score a finished run. Runs that differ only in their seed make one entry."""
        test = self._check_test_split(evaluator.dataset, evaluator.load_problems(run.name, run.task.cell))
        key = repr([getattr(run.config, name) for name in FIELDS_SHARED_BY_SEEDS])
        # A seed that repeats starts another entry: a run does not store its `max_steps`, which a sweep can vary.
        self._run_counts[key, run.config.seed] += 1
        key += f"#{self._run_counts[key, run.config.seed]}"
        if key not in self._entry_by_config:
            self._entry_by_config[key] = ReasonerScores(run.name, run.config.options, test)
            self.entries.append(self._entry_by_config[key])
        entry = self._entry_by_config[key]
        entry.runs.append(str(run.directory))
        self._add_scores(entry, evaluator(run), evaluator.dataset)

    def add_answers(self, scored: AnswerScores, dataset: Dataset) -> None:
        test = self._check_test_split(dataset, scored.problems)
        self.entries.append(ReasonerScores(scored.name, {}, test, [scored.scores], answers=scored.counts))
        self._excluded_masks.append(scored.excluded)
        self.notes += scored.notes

    def evaluate_retrieval(self, dataset: Dataset) -> None:
        """Add each entry's retrieval metrics over all the split's images, if those have labels."""
        entries = [entry for entry in self.entries if entry.retrieval_reasoners]
        try:
            labels = dataset.load_labels(self.split) if entries else None
        except UserError as error:  # an unrelated labels.csv
            self.notes.append(f"There are no retrieval metrics. {error}")
            return
        if not labels:
            return
        counted, device = torch.from_numpy(self.counted), distributed.get_device(dataset.config.device)
        names_by_query_count: dict[int, list[str]] = {}
        for entry in entries:
            max_count = (MAX_FAST_PAIRS if entry.retrieval_reasoners[0].has_fast_gallery_scoring else MAX_PAIRS) // len(
                labels.codes
            )
            problems = entry.problems.select_rows(counted).select_evenly_spaced(max(max_count, MIN_QUERY_COUNT))
            if len(problems) < counted.sum():
                names_by_query_count.setdefault(len(problems), []).append(entry.reasoner)
            entry.retrievals = [
                evaluate_retrieval(reasoner, problems, labels, device) for reasoner in entry.retrieval_reasoners
            ]
        for count, names in names_by_query_count.items():
            self.notes.append(f"Recall of {', '.join(names)} is over {count:,} problems. `eval --gallery` uses all.")

    def _check_test_split(self, dataset: Dataset, test: Problems) -> Problems:
        if (test.answer < 0).any():
            raise UserError(
                f"The {self.split} split of {dataset.source} has hidden answers. "
                "Compare on another, such as --split dev."
            )
        if self.entries and not np.array_equal(test.ids, self.entries[0].problems.ids):
            raise UserError(f"These runs read different problems from {dataset.source}. Compare them one at a time.")
        return test

    def _check_overlap(self, evaluator: SplitEvaluator, splits: TrainingSplits, test: Problems) -> None:
        """Raise `UserError`, before any training, if `test` mostly overlaps the training split."""
        if splits.train.fingerprint == test.fingerprint:
            raise UserError(
                f"The {self.split} split of {evaluator.dataset.source} is also its training split. "
                "Give the data set's directory."
            )
        evaluator.exclude_overlap(test, splits.content, self.include_seen)

    def _add_reasoner(
        self, evaluator: SplitEvaluator, settings: Sequence[Setting], splits: TrainingSplits | None, directory: Path
    ) -> None:
        """Train every setting, and score the one with the best dev accuracy."""
        name, dataset = settings[0].configs[0].reasoner, evaluator.dataset
        test = evaluator.load_problems(name)
        has_runs = splits is not None and not find_reasoner(name).reads_descriptors
        trainings = [
            train_setting(setting, dataset, splits, directory) if splits and has_runs else [] for setting in settings
        ]
        best = 0
        if settings[0].values:
            best, rows = select_setting(
                settings, trainings, dataset, test.features.backbone.name if test.features else None
            )
            self.sweep += rows
        config = settings[best].configs[0]
        entry = ReasonerScores(name, dict(config.option or {}), test, settings=settings[best].values)
        for training in trainings[best]:
            entry.dev_accuracies.append(training.dev_accuracy)
            entry.seconds.append(training.seconds)
            self._add_scores(entry, evaluator(Run.load(training.run, [name])), dataset)
        if not has_runs:
            self._add_scores(entry, evaluator.score_training_free(name, config.option), dataset)
        self.entries.append(entry)

    def _add_scores(self, entry: ReasonerScores, scored: SplitScores, dataset: Dataset) -> None:
        test, reasoner = entry.problems, scored.reasoner
        entry.scores.append(scored.scores)
        self._excluded_masks.append(scored.excluded)
        self.notes += scored.notes
        if test.names and test.task.cell == "vectors" and entry.reasoner not in CONTROLS:
            if reasoner.overrides_observe and not (reasoner.trainable or entry.runs):
                # As in `solve`, it takes its statistics from the images that it searches.
                reasoner = create_training_free(
                    entry.reasoner, test.task, entry.option, dataset.text_embedder, test.sample_cells
                )
            entry.retrieval_reasoners.append(reasoner)
