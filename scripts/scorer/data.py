"""The rows that `adaptive` reads, through the cache: of a labelled data set's split, or of images in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from embeddings.images.decode import decode_image
from embeddings.runtime.errors import UserError
from vasr.core.config import DataConfig
from vasr.data.base import Dataset
from vasr.engine.solving.gallery import Gallery


class Split(NamedTuple):
    rows: Tensor  # [image_count, width]
    codes: np.ndarray  # [image_count, attribute_count]; -1 where there is no label
    analogies: Tensor  # [n, 8], image indices of A, B, C, the answer and four candidates


def load_split(dataset: Dataset, split: str) -> Split:
    if not (labels := dataset.load_labels(split)):
        raise UserError(f"{dataset.source} has no labels.csv beside its tables. Give a labelled data set.")
    problems = dataset.add_descriptors(dataset.load_problems(split))
    answers = problems.candidates.gather(1, problems.answer[:, None])
    rows = problems.cells.gather_rows(torch.arange(len(problems.names)))
    return Split(rows, labels.codes, torch.cat([problems.context, answers, problems.candidates], dim=1))


def sample_train_photos(dataset: Dataset, count: int, rng: np.random.Generator) -> list[Image.Image]:
    source, names = dataset.list_split_images("train")
    return [decode_image(source.read_file(names[index])) for index in rng.permutation(len(names))[:count].tolist()]


def embed_images(images: Sequence[Image.Image], config: DataConfig) -> Tensor:
    """Return the rows [len(images), width]."""
    gallery = Gallery(list(images), config)
    rows = gallery.file_rows.tolist()
    return gallery.join_descriptors(torch.from_numpy(gallery.get_vectors(rows)), rows)
