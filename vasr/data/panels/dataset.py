"""A panel data set: a store, or published files that are packed into one when they are needed.

`PanelDataset.recognise` is called on every data path, so modules that need OpenCV, Arrow or torch are imported lazily.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from embeddings.cache.vectors import get_cache_directory
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_fingerprint
from vasr.core.config import DataConfig
from vasr.core.files import read_json
from vasr.data.base import PLACEHOLDER_SHAPES, Dataset
from vasr.data.panels.families import PUBLISHED_SIZE, SIZE
from vasr.data.panels.image_source import LazyPanelSequence, PanelSource, deduplicate_panels
from vasr.data.panels.published_files import CONFIG_FILE, STORE_FILE, contains_panels
from vasr.data.panels.splits import SplitReader
from vasr.data.raven import omission

if TYPE_CHECKING:
    from reasoners.base import Cell
    from vasr.core.problems import Problems
    from vasr.data.panels.store import Store


def get_mirror_directory(source: Path, size: int, cache: str | Path | None) -> Path:
    """Return the directory in the cache into which the published files at `source` are packed automatically."""
    return get_cache_directory(cache) / "stores" / compute_fingerprint([str(source.resolve()), size])


@dataclass
class PanelDataset(Dataset):
    path: Path
    is_packed: bool  # whether `path` is a store already
    config: DataConfig
    at_published_size: bool = False  # whether published files are packed without downscaling

    def __post_init__(self) -> None:
        for option, value in (("--embeddings", self.config.embeddings), ("--images", self.config.images)):
            if value is not None:
                raise UserError(f"{option} is for photos, and {self.path} holds its own panels. Omit {option}.")

    @classmethod
    def recognise(cls, path: Path, config: DataConfig) -> "PanelDataset | None":
        is_packed = (path / STORE_FILE).is_file()
        return cls(path, is_packed, config) if is_packed or contains_panels(path) else None

    @cached_property
    def store(self) -> "Store":
        from vasr.data.panels.store import Store

        if self.is_packed:
            store = Store(self.path)
            if not store.metadata.get("complete"):
                raise UserError(f"The store at {self.path} is not finished. Repeat the command that was writing it.")
            return store
        from vasr.data.panels.packing import update_store

        size = PUBLISHED_SIZE if self.config.backbone or self.at_published_size else SIZE
        directory = get_mirror_directory(self.path, size, self.config.cache)
        update_store(self.path, directory, size, mirror=True)
        return Store(directory)

    @cached_property
    def _reader(self) -> SplitReader:
        return SplitReader(self.store, self.source, self.config, self.list_omitted_rules())

    def list_splits(self) -> list[str]:
        return [
            split
            for split in self.store.count_problems()
            if split == self._reader.get_stored_name(split.partition("_")[0])
        ]

    def list_omitted_rules(self) -> list[str]:
        origin = self.store.metadata["origin"]
        if not self.is_packed and (self.path / CONFIG_FILE).is_file():
            origin = read_json(self.path / CONFIG_FILE)
        omit = omission.parse_rules([*origin.get("omit", ()), *omission.parse_rules(self.config.omit)])
        if omit and self.store.family.name != "raven":
            raise UserError(f"--omit is for the rules of Raven matrices, and {self.source} holds none.")
        return omit

    def get_layout(self, split: str) -> tuple[int, int, int]:
        name = self._reader.get_stored_name(split)
        if name not in self.store.count_problems() and not self.store.get_failures(name):
            self._reader.read_split(split)  # raises, unless the split is derived from test
        return self.store.family.rows, self.store.family.columns, self.store.family.candidates

    def list_cell_kinds(self) -> "tuple[Cell, ...]":
        if self.config.backbone:
            return ("vectors", "images")
        return ("pixels", "images", "symbols") if self.store.has_symbols() else ("pixels", "images")

    def choose_cell_kind(self, reads: "tuple[Cell, ...]") -> "Cell":
        if "images" in reads:
            return "images"
        if self.config.backbone:
            return "vectors"
        if "pixels" not in reads and "symbols" not in reads:
            remedy = "Give a --backbone to compute them" if "vectors" in reads else "Choose another reasoner"
            raise UserError(f"{self.source} has panels, and this reasoner reads {reads[0]}. {remedy}.")
        return self.store.family.choose_cell_kind(reads)

    def load_problems(self, split: str, reads: "tuple[Cell, ...]" = ("vectors", "pixels")) -> "Problems":
        cell = self.choose_cell_kind(reads)
        if cell == "images" and not self.is_packed and self.store.size != PUBLISHED_SIZE:
            full_size = replace(self, at_published_size=True)
            full_size.source = self.source
            return full_size.load_problems(split, reads)
        columns = self._reader.read_split(split)
        import torch

        from vasr.core.problems import Problems, TensorCells
        from vasr.data.panels.cells import PixelCells, embed_panels, open_image_cells
        from vasr.data.panels.symbols import load_symbol_cells

        store, family = self.store, self.store.family
        ids = torch.from_numpy(columns["cells"])
        content_hash = hashlib.sha256(columns["digest"].data)
        features = None
        if cell == "vectors":
            cells, features = embed_panels(store, columns["cells"], self.embedder)
            shape: tuple[int, ...] = (features.backbone.width,)
        elif cell == "symbols":
            symbols, _ = load_symbol_cells(store, columns["name"])
            content_hash.update(symbols.data)
            cells = TensorCells(torch.from_numpy(symbols).flatten(0, 1))
            shape = symbols.shape[2:]
            ids = torch.arange(ids.numel()).view_as(ids)
        elif cell == "images":
            shape = PLACEHOLDER_SHAPES["images"]
            cells = open_image_cells(store, shape)
        else:
            cells = PixelCells(store, ids)
            shape = (store.size, store.size)
        return Problems(
            family.make_task(cell, shape),
            cells,
            context=ids[:, : -family.candidates],
            candidates=ids[:, -family.candidates :],
            answer=torch.from_numpy(columns["answer"]),
            rules=torch.from_numpy(columns["rules"]),
            ids=columns["name"],
            content_hashes=columns["digest"].view("<i8")[:, :1],
            fingerprint=content_hash.hexdigest()[:32],
            tags={"configuration": columns["configuration"]} if columns["configuration"][0] else {},
            rule_names=family.rules,
            digests=() if cell == "symbols" else LazyPanelSequence(store, store.read_digests),
            features=features,
        )

    @property
    def family(self) -> str:
        return self.store.family.name

    def add_symbols(self, problems: "Problems") -> "Problems":
        import torch

        from vasr.data.panels.symbols import load_symbol_cells

        if not self.store.has_symbols():
            raise UserError(
                f"{self.source} lacks XML files beside its matrices, so there are no symbols to learn from. "
                "Add them, or give --option supervision=answers."
            )
        symbols, layouts = map(torch.from_numpy, load_symbol_cells(self.store, problems.ids))
        return replace(problems, symbols=symbols, layouts=layouts)

    def list_split_images(self, split: str) -> tuple[ImageSource, LazyPanelSequence[str]]:
        return PanelSource(self.store), LazyPanelSequence(self.store, lambda ids: list(map(str, ids)))

    def list_all_images(self) -> tuple[ImageSource, list[str]]:
        cells = [self._reader.read_split(split.partition("_")[0])["cells"] for split in self.list_splits()]
        source, _ = deduplicate_panels(self.store, np.unique(np.concatenate(cells)).tolist())
        return source, source.list_files()

    @cached_property
    def notes(self) -> list[str]:
        from vasr.data.panels import bias

        return [bias.NOTE] if self.store.family.name == "raven" and bias.is_biased(self.store) else []
