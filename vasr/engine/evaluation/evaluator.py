"""The evaluator of every command: it loads a run, excludes training overlap by content, and scores a split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from embeddings.cache.vectors import Cache
from embeddings.runtime.errors import UserError
from reasoners import Reasoner
from reasoners.base import Cell
from vasr.core import distributed
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.evaluation.results import SplitScores
from vasr.engine.evaluation.training_free import add_reasoner_inputs, prepare_reasoner, rescore_routed_problems
from vasr.engine.registry import find_reasoner
from vasr.engine.runs.migrations import (
    check_unknown_overlap,
    check_unverified_code,
    iterate_training_datasets,
    load_training_content,
)
from vasr.engine.runs.run import Run
from vasr.engine.scoring.batches import score_generated_text, score_problems
from vasr.engine.splits.train_overlap import (
    Thumbnails,
    TrainingContent,
    describe_overlap,
    find_train_overlap,
    load_split_thumbnails,
    search_train_splits,
)

RUN_SPLITS = {"train": "train", "dev": "dev", "val": "dev"}  # a requested split's key in a run's fingerprints


class SplitEvaluator:
    """Scores runs and training-free reasoners on one split, as in `SplitEvaluator(dataset, "test")(run)`.

    Args:
        include_seen: count the problems that overlap a run's training data, with a note.
        allow_run_splits: do so also if `split` is "train" or "dev" and has the content of that split of the run.
    """

    def __init__(self, dataset: Dataset, split: str, include_seen: bool = False, allow_run_splits: bool = True) -> None:
        self.dataset = dataset
        self.split = split
        self.include_seen = include_seen
        self.allow_run_splits = allow_run_splits
        self._problems: dict[tuple[Cell, tuple[int, ...]], Problems] = {}
        self._thumbnails: Thumbnails | None = None
        self._overlaps: dict[tuple[bytes, int], np.ndarray] = {}  # by training content

    def __call__(self, run: Run) -> SplitScores:
        # `digest` reads the weights again, so a single process skips it.
        if distributed.get_process_group(self.dataset.config.device).world_size > 1:
            distributed.require_same_on_all_processes(run.digest, "run")
        problems = self.dataset.resize_cells(self.load_problems(run.name, run.task.cell), run.task.shape)
        reasoner = run.load_reasoner(problems.task, problems.features)
        notes = check_unverified_code(run, self.dataset)
        run_split = RUN_SPLITS.get(Path(self.split).stem.lower()) if self.allow_run_splits else None
        include = self.include_seen or bool(run_split and run.config.fingerprint[run_split] == problems.fingerprint)
        content = load_training_content(run, self.dataset, needs_hashes=bool(self._load_split_thumbnails(problems)))
        if content is None:
            excluded = np.zeros(len(problems), bool)
            overlap_notes = [] if include else check_unknown_overlap(run, self.dataset)
        else:
            excluded, overlap_notes = self.exclude_overlap(problems, content, include, run)
        return self._score_problems(run.name, reasoner, problems, excluded, run.temperature, [*overlap_notes, *notes])

    def score_training_free(self, name: str, option: Mapping[str, Any] | None = None) -> SplitScores:
        """Score a training-free reasoner, which takes any statistics from the train split."""
        problems, reasoner_class = self.load_problems(name), find_reasoner(name)
        dataset = self.dataset.apply_default_layers(reasoner_class.layers)

        def load_train_problems() -> Problems | None:
            return dataset.load_problems("train", reasoner_class.reads) if dataset.has_split("train") else None

        reasoner = prepare_reasoner(dataset, name, option, problems, load_train_problems)
        return self._score_problems(name, reasoner, problems, np.zeros(len(problems), bool), None, [])

    def load_problems(self, reasoner_name: str, cell: Cell | None = None) -> Problems:
        """Return the split with the inputs that a reasoner reads."""
        reasoner = find_reasoner(reasoner_name)
        cell = cell or self.dataset.choose_cell_kind(reasoner.reads)
        key = cell, tuple(reasoner.layers)
        if key not in self._problems:
            self._problems[key] = self.dataset.apply_default_layers(reasoner.layers).load_problems(self.split, (cell,))
        return add_reasoner_inputs(self.dataset, reasoner_name, self._problems[key])

    def exclude_overlap(
        self, problems: Problems, content: TrainingContent, include: bool, run: Run | None = None
    ) -> tuple[np.ndarray, list[str]]:
        """Find the answered problems that overlap `content`. Raise `UserError` if they are over half of the split.

        Args:
            include: exclude nothing, and only report the overlap in a note.
            run: the run whose data may hold training images that the cache lacks.

        Returns:
            The bool mask [problem_count] of the problems to exclude, and notes about it.
        """
        thumbnails, answered = self._load_split_thumbnails(problems), problems.answer.numpy() >= 0
        if (key := (content.sources.tobytes(), len(content.digests))) not in self._overlaps:

            def search_thumbnails(sources: np.ndarray) -> Thumbnails:
                return search_train_splits(iterate_training_datasets(run, self.dataset), sources) if run else {}

            self._overlaps[key] = find_train_overlap(
                problems, thumbnails, content, Cache(self.dataset.config.cache), search_thumbnails
            )
        overlap = self._overlaps[key] & answered
        overlap_count, answered_count, notes = int(overlap.sum()), int(answered.sum()), []
        summary = f"{overlap_count:,} of the {answered_count:,} problems of {self.split} {describe_overlap(problems)}"
        if include:
            notes += [f"{summary}, so the metrics do not show generalisation."] if overlap_count else []
            return np.zeros_like(overlap), notes
        if 2 * overlap_count > answered_count:
            raise UserError(
                f"{summary}, so a score would measure memorisation. Test on other images, or train again on this "
                "data set's train split. Where splits share images by design, give --include-seen."
            )
        if overlap_count:
            notes.append(
                f"{summary}, and are excluded: the metrics are for the other {answered_count - overlap_count:,}."
            )
        if thumbnails and len(content.sources) and not len(content.digests):
            notes.append("The training images were not found, so only their exact copies could be excluded.")
        return overlap, notes

    def _load_split_thumbnails(self, problems: Problems) -> Thumbnails:
        if self._thumbnails is None:
            self._thumbnails = load_split_thumbnails(self.dataset, self.split, problems)
        return self._thumbnails

    def _score_problems(
        self,
        name: str,
        reasoner: Reasoner,
        problems: Problems,
        excluded: np.ndarray,
        temperature: float | None,
        notes: list[str],
    ) -> SplitScores:
        device = distributed.get_device(self.dataset.config.device)
        if reasoner.predicts_symbols:
            counted = (problems.answer.numpy() >= 0) & ~excluded
            scores, text_metrics = score_generated_text(reasoner, problems.to(device), device, counted)
        else:
            scores, text_metrics = score_problems(reasoner, problems.to(device), device), {}
            scores = rescore_routed_problems(self.dataset, reasoner, problems, scores)
        notes = [*self.dataset.notes, *notes]
        return SplitScores(name, reasoner, self.split, problems, scores, excluded, temperature, text_metrics, notes)
