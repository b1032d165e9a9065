"""`vasr train`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate.tracking import get_available_trackers

from embeddings.runtime.errors import UserError
from vasr.core import distributed
from vasr.core.config import DataConfig, TrainConfig, split_options
from vasr.core.metrics import Score, compute_correctness
from vasr.data import open_dataset
from vasr.engine.evaluation.training_free import add_reasoner_inputs, prepare_reasoner, rescore_routed_problems
from vasr.engine.registry import Trainability, check_reasoner_on_dataset, find_reasoner, get_default_reasoner
from vasr.engine.runs import run
from vasr.engine.runs.directory import choose_holdout
from vasr.engine.scoring.batches import score_problems
from vasr.engine.splits.holdout import TrainingSplits, load_training_splits
from vasr.engine.training.train_run import TrainResult, train_run

log = logging.getLogger("vasr")


def train(data: Any, *, out: str | Path, **options: Any) -> TrainResult:
    """Train a reasoner into the directory `out`, or resume the run in it.

    The options are the fields of `TrainConfig`, of which `reasoner` is required, and of `DataConfig`.
    """
    config, data_config = split_options(options)
    reasoner, option = config.reasoner, config.option
    if find_reasoner(reasoner).reads_descriptors:
        raise UserError(
            f"--reasoner {reasoner} is pretrained and has no runs. Use it with `vasr eval` or `vasr solve`."
        )
    data_config = check_train_config(config, data_config)
    dataset = open_dataset(data, data_config)
    split = dataset.selected_split or "train"
    trainability = check_reasoner_on_dataset(reasoner, dataset, split, option)
    holdout = choose_holdout(Path(out), may_train=trainability is not Trainability.TRAINING_FREE)
    splits = load_training_splits(dataset, reasoner, split, holdout)
    result = train_run(config, dataset, splits, Path(out))
    return _add_default_score(result, splits) if result.steps else result


def check_train_config(config: TrainConfig, data_config: DataConfig) -> DataConfig:
    """Check the tracker and the `init` run, and return `data_config` with that run's backbone."""
    reasoner, option = config.reasoner, config.option
    if config.log_with and config.log_with not in map(str, get_available_trackers()):
        raise UserError(f"--log-with {config.log_with} needs its package: `pip install {config.log_with}`.")
    if config.init:
        init_run = run.Run.load(config.init, [reasoner])
        if (init_run.name, init_run.config.options) != (reasoner, dict(option or {})):
            raise UserError(
                f"--init run {config.init} is {init_run.name} with the options {init_run.config.options}, but "
                f"--reasoner is {reasoner} with {dict(option or {})}. Give the same reasoner and options."
            )
        data_config = init_run.resolve_data_config(data_config)
    return data_config


def _add_default_score(result: TrainResult, splits: TrainingSplits) -> TrainResult:
    """Return `result` with the dev score of the default training-free reasoner, if that can be computed."""
    dataset, dev = splits.dataset, splits.dev
    if not dev.names or dev.task.cell != "vectors":
        return result
    device = distributed.get_device(dataset.config.device)
    try:
        name = get_default_reasoner(dataset.text_embedder)
        dev = add_reasoner_inputs(dataset, name, dev)
        reasoner = prepare_reasoner(dataset, name, None, dev, lambda: splits.train)
        scores = rescore_routed_problems(dataset, reasoner, dev, score_problems(reasoner, dev.to(device), device))
        default = Score.from_correctness(compute_correctness(scores, dev), dev.content_hashes)
    except UserError as error:  # such as a machine with cached vectors and no text tower
        log.info("The default reasoner was not scored. %s", error)
        return result
    notes = list(result.notes)
    if result.dev_ci95 and result.dev_ci95[0] <= default.accuracy:
        notes.append(
            f"The {len(dev):,} dev problems do not show that this run is better than {name}, which needs no training. "
            "Use that, or train on more analogies."
        )
    return replace(
        result, default_reasoner=name, default_dev_accuracy=default.accuracy, default_dev_ci95=default.ci95, notes=notes
    )
