"""Analogies in DataFrames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from embeddings.images.memory import MemorySource
from embeddings.images.source import DirectorySource, ImageSource
from vasr.core.config import DataConfig
from vasr.data.photos.cells import is_frame
from vasr.data.photos.dataset import PhotoDataset
from vasr.data.photos.layout import find_adjacent_images


class FrameDataset(PhotoDataset):
    """One DataFrame, one with a column `split`, or a dict of them by split. Its cells are names or images."""

    def __init__(self, data: Any, config: DataConfig) -> None:
        self.source = "a DataFrame"
        frames = {"table": data} if is_frame(data) else data
        self._frames = {f"{split}.csv": frame for split, frame in frames.items()}
        selected_split = "table.csv" if "table.csv" in self._frames else None
        super().__init__(MemorySource({}), sorted(self._frames), config, selected_split)

    def _load_content(self, table: str) -> Any:
        return self._frames[table]

    def _find_images(self, split: str) -> ImageSource:
        names = self.load_analogies(split).names
        return (
            DirectorySource(".")
            if Path(names[0]).exists()
            else find_adjacent_images(Path.cwd()) or DirectorySource(".")
        )


def contains_frames(data: Any) -> bool:
    return is_frame(data) or (isinstance(data, Mapping) and bool(data) and all(map(is_frame, data.values())))
