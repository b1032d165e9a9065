"""The interface of all data set formats, and the embedders and tasks that they use."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embeddings.backbones.names import DEFAULT_BACKBONE, PAPERS_BACKBONE, parse_backbone
from embeddings.backbones.spec import LAYER_WIDTH, THUMBNAIL_SIDE, BackboneSpec
from embeddings.cache.vectors import Cache
from embeddings.embedder import Embedder
from embeddings.images.source import ImageSource
from embeddings.joined import JoinedEmbedder
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest
from embeddings.text import TextEmbedder
from vasr.core import distributed
from vasr.core.config import DataConfig

if TYPE_CHECKING:
    from reasoners.base import Cell, Task
    from vasr.core.problems import LabelCodes, Problems

PLACEHOLDER_SHAPES = {"vectors": (64,), "pixels": (80, 80), "images": (256, 256, 3), "symbols": (9, 8)}
TEXT_TOWER_REMEDY = "Use --backbone clip-b32, siglip2-b16 or another of open_clip's, without --layers."


class SplitNotFoundError(UserError):
    """The data set has no split of this name."""


def get_default_photo_backbone(config: DataConfig) -> str:
    """Return the backbone for photos if the config names none. Logits need a classifier, which CLIP lacks."""
    return PAPERS_BACKBONE if config.pooling == "logits" else DEFAULT_BACKBONE


def open_embedder(config: DataConfig, cell: "Cell | None" = None, has_photos: bool = True) -> Embedder:
    """Return an embedder for the config's backbone and cache. `cell`, if given, overrides `config.pooling`.

    No weights are loaded until an image needs them. With `has_photos`, descriptors are stored beside pooled vectors.
    """
    pooling = "patches" if cell == "patches" else config.pooling or "pooled"
    if cell not in (None, "patches") and pooling == "patches":
        pooling = "pooled"
    request = parse_backbone(config.backbone or get_default_photo_backbone(config), pooling, config.layers or ())
    precision = config.precision or ("fast" if config.fast else "auto")
    embedder_class = JoinedEmbedder if request.parts else Embedder
    group = distributed.get_process_group(config.device)
    with_descriptors = has_photos and config.embeddings is None
    return embedder_class(request, Cache(config.cache), precision, config.device, group, with_descriptors)


def open_text_embedder(config: DataConfig, imported: BackboneSpec | None = None) -> TextEmbedder | None:
    """Return the text tower of the config's backbone, or of the `imported` backbone if given; None if it has none."""
    if imported:
        request = parse_backbone(imported.name, imported.pooling_without_layers, imported.layers)
    else:
        request = parse_backbone(config.backbone or get_default_photo_backbone(config), layers=config.layers or ())
    return TextEmbedder(request, Cache(config.cache), config.device) if request.has_text_tower else None


def make_placeholder_task(rows: int, columns: int, candidates: int, cell: "Cell") -> "Task":
    """Return a task with small cells, to check a reasoner before any image is embedded."""
    from reasoners.base import PatchLayout, Task

    if cell != "patches":
        return Task(rows, columns, candidates, cell, PLACEHOLDER_SHAPES[cell])
    layout = PatchLayout(vector=64, rows=4, columns=4, channels=8, side=32)
    return Task(rows, columns, candidates, cell, (sum(layout.sizes),), patches=layout)


def make_photo_task(candidates: int, backbone: BackboneSpec, descriptor_width: int = 0) -> "Task":
    """Return the task of analogies between photos, on a backbone's patches, or its vectors and any descriptors."""
    from reasoners.adaptive.layout import DescriptorLayout, DescriptorTask
    from reasoners.base import PatchLayout, Task

    if descriptor_width:
        layer_count = (descriptor_width - 3 * THUMBNAIL_SIDE**2) // LAYER_WIDTH
        layout = DescriptorLayout(backbone.width, layer_count, LAYER_WIDTH, THUMBNAIL_SIDE)
        return DescriptorTask(2, 2, candidates, "vectors", (sum(layout.sizes),), descriptors=layout)
    if backbone.patches:
        return Task(2, 2, candidates, "patches", (backbone.width,), patches=PatchLayout(*backbone.patches))
    return Task(2, 2, candidates, "vectors", (backbone.width,))


class Dataset(ABC):
    source: str  # its absolute path or its name on the Hub, for messages and to open it again
    config: DataConfig
    selected_split: str | None = None  # set if the user gave one table instead of its directory
    has_photos = False
    default_reasoner: str | None = None  # for `eval` on data other than photos

    @classmethod
    @abstractmethod
    def recognise(cls, path: Path, config: DataConfig) -> "Dataset | None":
        """Return the data set at a path, or None if it is not in this format."""

    @abstractmethod
    def list_splits(self) -> list[str]: ...

    @abstractmethod
    def get_layout(self, split: str) -> tuple[int, int, int]:
        """Return (grid rows, grid columns, candidate count) without embedding, or raise `SplitNotFoundError`."""

    @abstractmethod
    def list_cell_kinds(self) -> "tuple[Cell, ...]":
        """Return the kinds of cell that the data and the config allow, the default first."""

    @abstractmethod
    def load_problems(self, split: str, reads: "tuple[Cell, ...]" = ("vectors", "pixels")) -> "Problems":
        """Return a split's problems, with the kind of cell that `choose_cell_kind(reads)` returns."""

    @abstractmethod
    def list_split_images(self, split: str) -> tuple[ImageSource, Sequence[str]]:
        """Return the images behind a split's cells, in the order of their rows."""

    @abstractmethod
    def list_all_images(self) -> tuple[ImageSource, list[str]]:
        """Return the images of all splits, each once, whether they can be read or not."""

    @property
    def default_backbone(self) -> str:
        return PAPERS_BACKBONE

    @property
    def backbone_config(self) -> DataConfig:
        """The config, with this data's default backbone where it names none."""
        if self.config.backbone or self.config.embeddings is not None:
            return self.config
        return replace(self.config, backbone=self.default_backbone)

    @cached_property
    def embedder(self) -> Embedder:
        return open_embedder(self.backbone_config, "vectors", self.has_photos)

    @cached_property
    def patch_embedder(self) -> Embedder:
        return open_embedder(self.backbone_config, "patches")

    @cached_property
    def text_embedder(self) -> TextEmbedder | None:
        return open_text_embedder(self.backbone_config)

    @property
    def family(self) -> str:
        """The value of `Task.family`."""
        return ""

    def add_symbols(self, problems: "Problems") -> "Problems":
        """Return problems of pixels with the symbols that they show."""
        raise UserError(f"{self.source} has no symbols to learn from.")

    def add_descriptors(self, problems: "Problems") -> "Problems":
        """Return problems of vectors with each image's descriptors in its cell, or unchanged if there are none."""
        return problems

    def replace_cells_with_patches(self, problems: "Problems") -> "Problems":
        """Return the same problems on patches. Only the images that they use are embedded."""
        raise UserError(f"{self.source} has no photos to compute patches of.")

    def replace_cells_with_images(self, problems: "Problems") -> "Problems":
        """Return the same problems on colour images, which are decoded for each batch."""
        raise UserError(f"{self.source} has no image files to read.")

    def resize_cells(self, problems: "Problems", shape: tuple[int, ...]) -> "Problems":
        """Return problems of pixels with cells of `shape`, or unchanged if the format stores a fixed size."""
        return problems

    def load_labels(self, split: str, label_table: Any = None) -> "LabelCodes | None":
        """Return the labels of a split's images, from `label_table` or else the data set; None if it has none."""
        return None

    def apply_default_layers(self, layers: Sequence[int]) -> "Dataset":
        """Return the data set with a reasoner's default `layers`, unless the config already has layers."""
        if self.config.layers or not layers:
            return self
        other = copy.copy(self)
        other.config = replace(self.config, layers=layers)
        for name in ("embedder", "patch_embedder", "text_embedder"):
            vars(other).pop(name, None)
        return other

    def choose_cell_kind(self, reads: "tuple[Cell, ...]") -> "Cell":
        """Return the first available kind of cell that is in `reads`, or else the default kind."""
        return next((cell for cell in self.list_cell_kinds() if cell in reads), self.list_cell_kinds()[0])

    def make_placeholder_task(self, split: str, reads: "tuple[Cell, ...]") -> "Task":
        """Return `load_problems(split, reads).task`, except for the size of a cell."""
        return replace(make_placeholder_task(*self.get_layout(split), self.choose_cell_kind(reads)), family=self.family)

    def has_split(self, split: str) -> bool:
        try:
            self.get_layout(split)
        except SplitNotFoundError:
            return False
        return True

    def save_manifests(self, digests: dict[str, Digest | None]) -> None:  # noqa: B027
        """Cache the digests of `list_all_images`, for formats that can then be used without their images."""

    def list_omitted_rules(self) -> list[str]:
        """Return the rules that train and val are verified to be free of."""
        return []

    @cached_property
    def notes(self) -> list[str]:
        """Warnings to show with any score on this data set."""
        return []
