"""KiVA (Yiu et al. 2025) as published: `LEVEL/DOMAIN/{change}_{trial}_{role}.png`. It has only a test split."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from embeddings.images.memory import MemorySource
from embeddings.images.source import DirectorySource, ImageSource
from vasr.core.config import DataConfig
from vasr.data.photos.analogies import Analogies
from vasr.data.photos.dataset import PhotoDataset
from vasr.data.photos.tables import Table

LEVEL_PARENTS = ("", "transformed objects")  # the second is where the authors' repository keeps the levels
LEVELS = ("KiVA", "KiVA-adults")
DOMAINS = ("Colour", "Resize", "2DRotation", "Reflect", "Counting")
ANSWER_SUFFIX = "test_mc_0_input.png"


class KivaDataset(PhotoDataset):
    """Its one split is `test`. The candidates are the answer, one other change, and C itself."""

    def __init__(self, root: Path, answers: list[str], config: DataConfig) -> None:
        self.images, self._answers = DirectorySource(root), answers
        super().__init__(MemorySource({}), ["test.csv"], config)

    def _read_table(self, name: str) -> Table:
        rows = list(map(self._make_row, self._answers))
        return Table(name, ["A_img", "B_img", "C_img", "D_img", "distractors"], rows, list(range(2, len(rows) + 2)))

    @classmethod
    def recognise(cls, path: Path, config: DataConfig) -> "KivaDataset | None":
        """Return KiVA if `path` is its repository, the directory of its levels, one level or one domain."""
        directories = [
            path / parent / level / domain for parent in LEVEL_PARENTS for level in ("", *LEVELS) for domain in DOMAINS
        ]
        if path.resolve().name in DOMAINS:
            directories.append(path)
        answers = [
            (directory / name).relative_to(path).as_posix()
            for directory in filter(os.path.isdir, directories)
            for name in os.listdir(directory)
            if name.endswith(ANSWER_SUFFIX) and not name.startswith(".")
        ]
        return cls(path, sorted(answers), config) if answers else None

    def _make_row(self, answer: str) -> list[str]:
        trial = answer.removesuffix(ANSWER_SUFFIX)
        number = "0_" if self.images.has_file(f"{trial}train_0_input.png") else ""  # KiVA-adults leaves it out
        a, b, c = (
            f"{trial}{role}.png" for role in (f"train_{number}input", f"train_{number}output", f"test_{number}input")
        )
        return [a, b, c, answer, json.dumps([f"{trial}test_mc_1_input.png", c])]

    def get_image_source(self, split: str) -> ImageSource:
        return self.images

    def load_analogies(self, split: str) -> Analogies:
        analogies = super().load_analogies(split)
        directories = [Path(self.images.root, analogies.names[a]).parent for a in analogies.cells[:, 0]]
        levels = np.array([directory.parent.name for directory in directories], object)
        domains = np.array([f"{directory.parent.name}, {directory.name}" for directory in directories], object)
        return replace(analogies, tags={"level": levels, "domain": domains})
