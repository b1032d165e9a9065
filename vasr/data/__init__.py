"""Data sets as their publishers ship them, and the registry of their formats."""

import pkgutil
from pathlib import Path
from typing import Any

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError
from vasr.core import hub
from vasr.core.config import DataConfig
from vasr.data.base import Dataset
from vasr.data.matrices.dataset import MatrixFrameDataset
from vasr.data.photos.dataset import PhotoDataset
from vasr.data.photos.frames import FrameDataset, contains_frames
from vasr.data.photos.names import resolve_path

# `recognise` is called on each in turn. A new format is a subclass of `Dataset`, and a line here.
FORMATS = {
    "vasr": "vasr.data.photos.dataset:PhotoDataset",
    "matrices": "vasr.data.matrices.dataset:MatrixDataset",
    "kiva": "vasr.data.photos.kiva:KivaDataset",
    "panels": "vasr.data.panels.dataset:PanelDataset",
}
HUB_FILES = ["*.csv", "*.tsv", "*.xlsx", "*.parquet", "*.json", "*.zip", "*.tar*", "*.npz", "*.sqlite", "*images*/*"]


def fetch_dataset(data: str | Path) -> Path:
    """Return a path that exists, or the local copy of `hf:OWNER/NAME`."""
    path = resolve_path(hub.resolve_hub_path(data, "dataset", HUB_FILES))
    if not path.exists():
        raise UserError(f"{data} does not exist. Give a directory, a table, an archive, or hf:OWNER/NAME.")
    return path


def find_dataset(data: Any, config: DataConfig) -> Dataset | None:
    """Return the data set at a path, at `hf:OWNER/NAME` or in DataFrames; None if there is none."""
    if contains_frames(data):
        matrices = MatrixFrameDataset(data, config)
        return matrices if matrices.contains_problems() else FrameDataset(data, config)
    if not is_path(data) or not (hub.is_remote(data) or resolve_path(data).exists()):
        return None
    path = fetch_dataset(data)
    for name in FORMATS.values():
        if dataset := pkgutil.resolve_name(name).recognise(path, config):
            dataset.source = str(data) if hub.is_remote(data) else str(path.absolute())
            return dataset
    return None


def open_dataset(data: Any, config: DataConfig) -> Dataset:
    """Return the result of `find_dataset`, or raise a `UserError` that explains why there is none."""
    if dataset := find_dataset(data, config):
        return dataset
    if not is_path(data):
        raise UserError(
            f"data must be a path, a DataFrame, or a dict of DataFrames by split; got {type(data).__name__}."
        )
    if tables := PhotoDataset.open_split_tables(fetch_dataset(data), config):
        tables.load_analogies(tables.list_splits()[0])  # raises, naming the missing columns
    raise UserError(
        f"{data} holds no data set: no train, dev or test table, and no npz files. To make analogies "
        "from labelled photos, use `vasr build`."
    )
