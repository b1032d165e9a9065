"""Train a reasoner into a run directory."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from embeddings.runtime.process import is_main_process
from reasoners import Reasoner
from vasr.core import distributed, metrics
from vasr.core.config import TrainConfig
from vasr.core.files import write_json
from vasr.core.results import Result
from vasr.data.base import Dataset
from vasr.engine.registry import build_reasoner, observe_phrases
from vasr.engine.runs import run
from vasr.engine.runs.behaviour import make_scoring_probe
from vasr.engine.runs.config import RunConfig, describe_run
from vasr.engine.runs.directory import copy_renamed_run, lock_run_directory, read_existing_config
from vasr.engine.runs.embedding_signature import save_embedding_signature
from vasr.engine.runs.migrations import check_dev_loss, load_training_content
from vasr.engine.runs.model_card import write_model_card
from vasr.engine.scoring.predictions import write_predictions
from vasr.engine.splits.holdout import TrainingSplits
from vasr.engine.splits.train_overlap import TrainingContent, describe_overlap
from vasr.engine.tensor_file import save_tensors
from vasr.engine.training.fit import fit_reasoner

log = logging.getLogger("vasr")

SUMMARY_KEYS = ("reasoner", "dev_accuracy", "dev_ci95", "epochs", "steps", "seconds", "problems_per_second", "notes")


@dataclass(frozen=True)
class TrainResult(Result):
    run: str
    reasoner: str
    dev_accuracy: float
    epochs: float
    steps: int
    seconds: float
    problems_per_second: float | None  # in the steady state; None if there were too few steps
    notes: list[str]
    backbone: str | None = None
    precision: str | None = None  # of the backbone's vectors
    dev_ci95: tuple[float, float] | None = None
    # From `train` on photos: the default training-free reasoner, on the same dev problems.
    default_reasoner: str | None = None
    default_dev_accuracy: float | None = None
    default_dev_ci95: tuple[float, float] | None = None


def train_run(
    config: TrainConfig, dataset: Dataset, splits: TrainingSplits, directory: Path, search_siblings: bool = False
) -> TrainResult:
    """Train into `directory`, or resume the run in it.

    Args:
        search_siblings: also resume from a sibling directory, if the reasoner's class was renamed.
    """
    train, dev = splits.train, splits.dev
    device = distributed.get_device(dataset.config.device)
    reasoner = build_reasoner(config, train.task, len(train))
    if reasoner.learns_from_symbols:
        train = dataset.add_symbols(train)
    init_run = run.Run.load(config.init, [config.reasoner]) if config.init else None
    if init_run:
        init_run.check_task(train.task)
        reasoner.load_state_dict(init_run.load_reasoner(train.task, train.features).state_dict())
    else:
        observe_phrases(reasoner, dataset.text_embedder)
    training_content, notes = _collect_training_content(reasoner, splits, init_run)
    run_config = describe_run(config, reasoner.recipe, dataset, splits, init_run.digest if init_run else None)
    if search_siblings:
        copy_renamed_run(directory, run_config)
    _check_unverified_run(directory, run_config, splits)
    with lock_run_directory(directory, run_config, reasoner.trainable):
        if is_main_process():
            training_content.save(directory / run.TRAINED_ON_FILE)
            save_embedding_signature(directory, train.features)
        if reasoner.trainable:
            log.info("Training %s on %s problems (%s)", config.reasoner, f"{len(train):,}", device)
        state, scores = fit_reasoner(config, reasoner, train, dev, device, directory)
        dev_score = metrics.Score.from_correctness(metrics.compute_correctness(scores, dev), dev.content_hashes)
        result = TrainResult(
            run=str(directory),
            reasoner=config.reasoner,
            dev_accuracy=dev_score.accuracy,
            dev_ci95=dev_score.ci95,
            epochs=state.history[-1]["epoch"] if state.history else 0,
            steps=state.step,
            seconds=state.seconds,
            problems_per_second=state.problems_per_second,
            notes=notes,
            backbone=train.features.backbone.name if train.features else None,
            precision=run_config.precision,
        )
        if is_main_process():
            temperature = metrics.fit_temperature(scores, dev.answer)
            summary = {key: value for key, value in asdict(result).items() if key in SUMMARY_KEYS}
            write_json(
                directory / run.METRICS_FILE, summary | {"best_epoch": state.best_epoch + 1, "history": state.history}
            )
            write_predictions(directory / run.PREDICTIONS_FILE, dev, scores, temperature, public=True)
            write_model_card(directory / run.MODEL_CARD_FILE, run_config, summary)
            weights = reasoner.state_dict()
            probe = make_scoring_probe(config.reasoner, run_config.task, run_config.options, weights)
            save_tensors(
                directory / run.WEIGHTS_FILE,
                weights,
                {"temperature": temperature, "score_fingerprint": probe.fingerprint},
            )
        distributed.wait_for_processes()  # the other processes may read these files next
    return result


def _collect_training_content(
    reasoner: Reasoner, splits: TrainingSplits, init_run: run.Run | None
) -> tuple[TrainingContent, list[str]]:
    """Return the hashes of the training data, including `init_run`'s, and a note if dev overlaps them."""
    if not reasoner.trainable:
        return TrainingContent(), []
    if inherited := init_run and load_training_content(init_run, splits.dataset):
        content = splits.content.merge(inherited)
        overlap_count = splits.find_dev_overlap(content).sum()
    else:
        content, overlap_count = splits.content, splits.dev_overlap.sum()
    dev = splits.dev
    note = f"{overlap_count:,} of the {len(dev):,} dev problems {describe_overlap(dev)}, so dev accuracy is inflated."
    return content, [note] if overlap_count else []


def _check_unverified_run(directory: Path, config: RunConfig, splits: TrainingSplits) -> None:
    """Raise `UserError` if a finished run has no behaviour fingerprint, and its dev loss shows edited code."""
    previous = read_existing_config(directory)
    if previous and all(
        getattr(previous, key) == getattr(config, key) for key in ("reasoner", "fingerprint", "holdout")
    ):
        finished = run.Run.load(directory, [config.reasoner]) if (directory / run.WEIGHTS_FILE).exists() else None
        if finished and finished.has_unverified_code:
            check_dev_loss(finished, splits.dev, splits.dataset.config.device)
