"""The train and dev splits of a run. If the data set has no dev split, one is held out of train."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from embeddings.cache.vectors import Cache
from embeddings.images.copies import group_copies
from embeddings.runtime.errors import UserError
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.registry import find_reasoner
from vasr.engine.splits.train_overlap import (
    TrainingContent,
    convert_to_sources,
    find_train_overlap,
    load_split_thumbnails,
)

log = logging.getLogger("vasr")

DEV_DIVISOR = 10  # dev gets one problem in this many
MIN_DEV_COUNT = 50  # enough to select a checkpoint, if a tenth cannot be held out
MIN_TRAIN_FRACTION = 0.5  # of the problems, which must remain in train


@dataclass(frozen=True)
class TrainingSplits:
    train: Problems
    dev: Problems
    # How dev was held out of train; None if the data set has it. "copies": no image or copy of one is in both.
    # "images" (format 2): no identical image is. "random": problems are sampled, whatever their images.
    holdout: str | None
    dataset: Dataset
    train_name: str  # of the split in `dataset`

    @cached_property
    def content(self) -> TrainingContent:
        """The hashes of `train`, computed once for all the runs that train on it."""
        images = load_split_thumbnails(self.dataset, self.train_name, self.train)
        return TrainingContent.from_thumbnails(self.train.content_hashes, images)

    @cached_property
    def dev_overlap(self) -> np.ndarray:
        return self.find_dev_overlap(self.content)

    def find_dev_overlap(self, content: TrainingContent) -> np.ndarray:
        """Return for each dev problem whether it overlaps `content`."""
        images = load_split_thumbnails(self.dataset, self.train_name if self.holdout else "dev", self.dev)
        return find_train_overlap(self.dev, images, content, Cache(self.dataset.config.cache))


def load_training_splits(
    dataset: Dataset, reasoner: str, split: str = "train", holdout: str = "copies"
) -> TrainingSplits:
    """Load the inputs that `reasoner` reads for the training split `split` and for dev."""
    reads = find_reasoner(reasoner).reads
    dataset = dataset.apply_default_layers(find_reasoner(reasoner).layers)
    train = dataset.load_problems(split, reads)
    dev = dataset.load_problems("dev", reads) if dataset.has_split("dev") else None
    return make_training_splits(dataset, train, dev, holdout, split)


def make_training_splits(
    dataset: Dataset, train: Problems, dev: Problems | None, holdout: str, train_name: str = "train"
) -> TrainingSplits:
    """Validate the splits for training. If `dev` is None or equals `train`, hold one out by the `holdout` method."""
    for name, problems in (("train", train), ("dev", dev)):
        if problems and (unanswered := problems.ids[problems.answer.numpy() < 0]).size:
            raise UserError(
                f"The {name} split of {dataset.source} has no answer in row {unanswered[0]}. Training needs it."
            )
    if dev and dev.task != train.task:
        raise UserError(
            f"The dev split of {dataset.source} has {dev.task.candidates} candidates, expected {train.task.candidates} "
            "as in train. Give both splits the same number of candidates."
        )
    if dev and dev.fingerprint != train.fingerprint:
        return TrainingSplits(train, dev, None, dataset, train_name)
    if len(train) < 2:
        raise UserError(f"{dataset.source} has 1 training problem and no dev split, expected at least 2. Add more.")
    if holdout == "random":
        remainder, dev = split_randomly(train)
    else:
        keys = _group_copies(dataset, train_name, train) if holdout == "copies" else train.content_hashes
        remainder, dev = split_by_images(train, keys, dataset.source)
    log.info(
        "No dev split: of %d problems, %d are held out and %d are left to train on",
        len(train),
        len(dev),
        len(remainder),
    )
    return TrainingSplits(remainder, dev, holdout, dataset, train_name)


def split_randomly(problems: Problems) -> tuple[Problems, Problems]:
    """Return (train, dev) with a tenth of the problems in dev, whatever images they share."""
    order = torch.randperm(len(problems), generator=torch.Generator().manual_seed(0))
    dev, train = order.tensor_split([max(len(problems) // DEV_DIVISOR, 1)])
    return problems.select_rows(train), problems.select_rows(dev)


def _group_copies(dataset: Dataset, split: str, problems: Problems) -> np.ndarray:
    """Return `problems.content_hashes`, with one value for all the copies of an image."""
    images = load_split_thumbnails(dataset, split, problems)
    hashes = convert_to_sources(images)
    group_by_hash = dict(zip(hashes.tolist(), hashes[group_copies(list(images.values()))].tolist(), strict=True))
    return np.array([[group_by_hash.get(value, value) for value in row] for row in problems.content_hashes.tolist()])


def split_by_images(problems: Problems, keys: np.ndarray, name: str) -> tuple[Problems, Problems]:
    """Return (train, dev) with no image in both. Problems that use images of both are dropped.

    Dev grows greedily, by the problem whose new images occur in the fewest other problems.

    Args:
        keys: [problem_count, cell_count], equal for cells that count as the same image.
        name: of the data set, for the error message.
    """
    images = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    use_counts = np.bincount(images.ravel())
    if use_counts.max() == 1:
        return split_randomly(problems)
    target_count = max(len(problems) // DEV_DIVISOR, 1)
    tie_break = np.random.default_rng(0).random(len(problems))
    is_dev_image = np.zeros(len(use_counts), bool)
    in_dev, in_train = np.zeros(len(problems), bool), np.ones(len(problems), bool)
    while in_dev.sum() < target_count:
        cost = np.where(in_dev, np.inf, (use_counts * ~is_dev_image)[images].sum(1) + tie_break)
        batch_size = 1 + in_dev.sum() // 20  # so that a large table needs few iterations
        is_dev_image[images[np.argpartition(cost, batch_size - 1)[:batch_size]]] = True
        uses_dev_image = is_dev_image[images]
        if (~uses_dev_image.any(1)).mean() < MIN_TRAIN_FRACTION:
            break
        in_dev[:], in_train[:] = uses_dev_image.all(1), ~uses_dev_image.any(1)
    if in_dev.sum() < min(target_count, MIN_DEV_COUNT):
        raise UserError(
            f"{name} has no dev split, and none can be held out: its {len(problems):,} problems reuse their "
            f"{len(use_counts):,} images so often that {min(target_count, MIN_DEV_COUNT)} of them share an image "
            "with most of the rest. Add a dev table with other images, or make the splits with `vasr build`."
        )
    train, dev = (problems.select_rows(torch.from_numpy(np.flatnonzero(rows))) for rows in (in_train, in_dev))
    return train, dev
