"""Train the settings of a sweep, and select one by its dev accuracy."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from embeddings.runtime.errors import UserError
from vasr.data.base import Dataset
from vasr.engine.evaluation.comparison import SweepRow
from vasr.engine.evaluation.evaluator import RUN_SPLITS, SplitEvaluator
from vasr.engine.evaluation.settings import Setting
from vasr.engine.registry import find_reasoner
from vasr.engine.splits.holdout import TrainingSplits
from vasr.engine.training.train_run import TrainResult, train_run

log = logging.getLogger("vasr")


def check_sweep(settings: Mapping[str, Sequence[Setting]], dataset: Dataset, split: str) -> list[str]:
    """Raise `UserError` if a swept reasoner has no dev problems to select on. Return notes about the selection."""
    swept = [name for name, alternatives in settings.items() if alternatives[0].values]
    for name in swept:
        can_hold_out = dataset.has_split("train") and not find_reasoner(name).reads_descriptors
        if not can_hold_out and not dataset.has_split("dev"):
            raise UserError(f"--sweep selects {name}'s setting on dev, and {dataset.source} has no dev split. Add one.")
    if swept and RUN_SPLITS.get(Path(split).stem.lower()) == "dev":
        return ["The sweep selected its settings on this split, so their accuracy is optimistic."]
    return []


def train_setting(setting: Setting, dataset: Dataset, splits: TrainingSplits, directory: Path) -> list[TrainResult]:
    """Train or resume a run for each seed, in subdirectories of `directory`."""
    if setting.values:
        log.info("Sweeping: %s", ", ".join(f"{key}={value}" for key, value in setting.values.items()))
    trainings = []
    for config, run_directory in zip(setting.configs, setting.list_run_directories(directory), strict=True):
        trainings.append(train_run(config, dataset, splits, run_directory, search_siblings=True))
        if not trainings[-1].steps:  # it has no weights, so every seed gives the same scores
            break
    return trainings


def select_setting(
    settings: Sequence[Setting], trainings: Sequence[Sequence[TrainResult]], dataset: Dataset, backbone: str | None
) -> tuple[int, list[SweepRow]]:
    """Return the index of the first setting with the best mean dev accuracy, and a row for each setting.

    Args:
        trainings: the runs of each setting. A setting without runs is scored here.
    """
    name, evaluator = settings[0].configs[0].reasoner, SplitEvaluator(dataset, "dev")
    accuracies = [
        [training.dev_accuracy for training in runs]
        or [evaluator.score_training_free(name, setting.configs[0].option).summarize().accuracy or 0.0]
        for setting, runs in zip(settings, trainings, strict=True)
    ]
    means = list(map(statistics.mean, accuracies))
    best = means.index(max(means))
    rows = []
    for index, (setting, values) in enumerate(zip(settings, accuracies, strict=True)):
        std = statistics.stdev(values) if len(values) > 1 else None
        rows.append(SweepRow(name, setting.values, means[index], std, values, index == best, backbone))
    return best, rows
