"""A split of a labelled photo data set with its vectors, for `study_words` and `fit_word_change`.

study_words.json gives for each attribute the general `facets` that describe it, the words of those facets that are
true of each of its `labels`, and the `phrases` that a user would write for labels that are no plain words.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import vasr
from vasr.engine.evaluation.retrieval import get_expected_labels

ATTRIBUTES = json.loads(Path(__file__).with_name("study_words.json").read_text())
IMAGE_COLUMNS = ["A_img", "B_img", "C_img", "D_img"]


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, nargs="+", help=f"directories named {', '.join(ATTRIBUTES)}")
    parser.add_argument("--vectors", type=Path, help="a directory of NAME.npz with the arrays `names` and `pooled`")
    parser.add_argument("--count", type=int, help="use only the first COUNT analogies of each split")
    parser.add_argument("--cache", type=Path)
    return parser


class LabelledSplit:
    """The images of one split, and those of its analogies whose images all have a vector."""

    def __init__(self, directory: Path, split: str, arguments: argparse.Namespace) -> None:
        self.name, self.attributes = directory.name, ATTRIBUTES[directory.name]
        table = pd.read_csv(directory / f"{split}.csv", converters={"candidates": json.loads})
        names = sorted({*table[IMAGE_COLUMNS].to_numpy().flat, *table.candidates.explode()})
        paths = {name: directory / "images" / name for name in names}
        if arguments.vectors:
            with np.load(arguments.vectors / f"{self.name}.npz") as arrays:
                vectors = dict(zip(arrays["names"].tolist(), arrays["pooled"], strict=True))
        else:
            gallery = vasr.Gallery(paths, cache=arguments.cache)
            vectors = dict(zip(gallery.files, gallery.get_vectors(gallery.file_rows.tolist()), strict=True))
        self.names = [name for name in names if name in vectors]
        self.paths = {name: paths[name] for name in self.names}
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.vectors = torch.from_numpy(np.stack([vectors[name] for name in self.names])).float()
        labels = pd.read_csv(directory / "labels.csv", index_col="path").loc[self.names]
        self.codes = torch.from_numpy(np.stack([pd.factorize(labels[column])[0] for column in labels], axis=1))
        self.labels = labels.fillna("").to_dict("list")

        table = table[table[IMAGE_COLUMNS].isin(self.names).all(axis=1)][: arguments.count]
        self.analogies = torch.tensor([[self.indices[name] for name in row] for row in table[IMAGE_COLUMNS].to_numpy()])
        self.candidates: list[list[str]] = table.candidates.tolist()
        self.changed_attributes: list[str] = table.different_key.tolist()

    def get_phrase(self, attribute: str, image: int) -> str:
        label = self.labels[attribute][image]
        return self.attributes[attribute]["phrases"].get(label, label)

    def list_queries(self, attribute: str) -> list[int]:
        return [index for index, changed in enumerate(self.changed_attributes) if changed == attribute]

    def find_right_answers(self, for_words: bool = False) -> Tensor:
        """Return a mask [analogy_count, image_count]. `for_words` ignores label columns that words cannot name."""
        codes = self.codes[:, : len(self.attributes)] if for_words else self.codes
        expected = get_expected_labels(codes, self.analogies[:, :3], self.analogies[:, 3])[:, None]
        return ((codes == expected) | (expected < 0)).all(-1).scatter(1, self.analogies[:, :3], False)
