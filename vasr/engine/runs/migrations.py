"""Read runs of formats 1 and 2, and recover what they did not store from the data on this machine."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch.nn.functional as F

from embeddings.runtime.errors import UserError
from reasoners import REGISTRY, Reasoner
from vasr.core import distributed
from vasr.core.problems import Problems
from vasr.data import open_dataset
from vasr.data.base import Dataset
from vasr.data.photos.dataset import PhotoDataset
from vasr.engine.scoring.batches import score_problems
from vasr.engine.splits.holdout import make_training_splits
from vasr.engine.splits.train_overlap import TrainingContent, convert_to_sources, search_train_splits
from vasr.engine.tensor_file import make_damaged_file_error

if TYPE_CHECKING:
    from vasr.engine.runs.run import Run

LOSS_TOLERANCE, CROSS_PRECISION_LOSS_TOLERANCE = 1e-3, 5e-2  # relative
ZERO_TAIL_LENGTH = 16  # no trained matrix ends with this many zeros


def migrate_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `config.json` with the keys of the current format. `format` keeps its value."""
    if stored["format"] != 1:
        return stored
    holdout = "random" if stored["fingerprint"]["train"] == stored["fingerprint"]["dev"] else None
    task = stored["task"] | {"cell": stored["task"]["cell"].replace("tokens", "symbols")}
    return stored | {"id": None, "local": [], "embeddings": None, "holdout": holdout, "task": task}


def check_format_1_weights(run: "Run", reasoner: Reasoner, path: Path) -> None:
    """Detect a lost disk block in the weights at `path` by its zeros, as format 1 has no checksum."""
    for name, weight in reasoner.named_parameters() if run.config.format == 1 and run.name in REGISTRY else ():
        if weight.ndim > 1 and weight.numel() >= ZERO_TAIL_LENGTH and not weight.reshape(-1)[-ZERO_TAIL_LENGTH:].any():
            raise make_damaged_file_error(path, f"{name} ends in zeros")


def iterate_training_datasets(run: "Run", dataset: Dataset) -> Iterator[Dataset]:
    """Yield the data sets that may hold the run's training images: `dataset`, then the run's, if it is local."""
    yield dataset
    source = run.get_local_path("data")
    if source and not source.startswith("hf:"):
        config = replace(dataset.config, images=run.get_local_path("images"), variant=run.config.variant, share=1.0)
        with suppress(UserError):
            yield open_dataset(source, config)


def load_training_content(run: "Run", dataset: Dataset, needs_hashes: bool = True) -> TrainingContent | None:
    """Return the hashes of what `run` was trained on; None for format 1 if its training split is not found.

    Args:
        needs_hashes: compute any missing perceptual hashes from the training images on this machine.
    """
    content = _recover_format_1(run, dataset) if run.config.format == 1 else run.load_training_content()
    if (
        content
        and needs_hashes
        and isinstance(dataset, PhotoDataset)
        and len(unhashed := np.setdiff1d(content.sources, convert_to_sources(map(bytes, content.digests))))
    ):
        images = search_train_splits(iterate_training_datasets(run, dataset), unhashed)
        return content.merge(TrainingContent.from_thumbnails(unhashed, images))
    return content


def _recover_format_1(run: "Run", dataset: Dataset) -> TrainingContent | None:
    if not run.load_reasoner().trainable:
        return TrainingContent()
    train = _find_split(run, dataset, "train")
    return TrainingContent(np.unique(train.content_hashes)) if train else None


def check_unknown_overlap(run: "Run", dataset: Dataset) -> list[str]:
    """Return a note for a format 1 run whose training split is not found. Raise if `dataset` has replaced it."""
    if dataset.source == run.config.data and dataset.has_split("train"):
        raise UserError(
            f"The training split of {dataset.source} has changed since the run at {run.directory} was trained, "
            "so its test images may be the run's training images. Train again, or give --include-seen."
        )
    return ["This run (format 1) does not list its training data, so these problems were not checked for overlap."]


def check_unverified_code(run: "Run", dataset: Dataset) -> list[str]:
    """Check a user's run that has no behaviour fingerprint by its dev loss. Return a note if that is impossible."""
    if not run.has_unverified_code:
        return []
    dev = _find_split(run, dataset, "train" if run.config.holdout else "dev")
    if dev and run.config.holdout:
        dev = make_training_splits(dataset, dev, None, run.config.holdout).dev
    if dev and check_dev_loss(run, dev, dataset.config.device):
        return []
    return [f"This run stores no fingerprint of {run.name}, so an edit to that code would not be detected."]


def _find_split(run: "Run", dataset: Dataset, split: str) -> Problems | None:
    expected = run.config.fingerprint[split]
    for candidate in iterate_training_datasets(run, dataset):
        with suppress(UserError):
            has_images = candidate.config.embeddings is None
            if isinstance(candidate, PhotoDataset) and has_images and candidate.compute_fingerprint(split) != expected:
                continue  # before it is embedded
            problems = candidate.load_problems(split, (run.task.cell,))
            if problems.fingerprint == expected:
                return problems
    return None


def check_dev_loss(run: "Run", dev: Problems, device: str | None) -> bool:
    """Raise `UserError` if the run's weights no longer give their recorded loss on `dev`.

    This replaces the behaviour fingerprint in a run that has none.

    Returns:
        Whether the run recorded a loss to compare with.
    """
    metrics = run.read_metrics()
    if not metrics["history"]:
        return False
    expected = metrics["history"][metrics["best_epoch"] - 1]["dev_loss"]
    torch_device = distributed.get_device(device)
    scores = score_problems(run.load_reasoner(dev.task, dev.features), dev.to(torch_device), torch_device)
    same_precision = (dev.features and dev.features.precision) == run.config.precision
    tolerance = LOSS_TOLERANCE if same_precision else CROSS_PRECISION_LOSS_TOLERANCE
    if abs(F.cross_entropy(scores, dev.answer).item() - expected) > tolerance * max(expected, 0.1):
        raise run.make_code_changed_error()
    return True
