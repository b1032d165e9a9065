"""A store's panels as the cells of `Problems`: as pixels, as colour images, or as a backbone's vectors."""

from dataclasses import dataclass

import numpy as np
import psutil
import torch
from torch import Tensor

from embeddings.backbones.spec import FeatureSpec
from embeddings.embedder import Embedder
from vasr.core.problems import CachedCells, Cells, DecodedCells, TensorCells
from vasr.data.panels.image_source import deduplicate_panels
from vasr.data.panels.store import Store
from vasr.data.pixels import fit_image

MEMORY_MARGIN = 3  # cells are loaded only if the free memory is this multiple of their size
COPY_BATCH_SIZE = 8192  # panels per copy to the GPU


@dataclass(frozen=True)
class PixelCells:
    """Panels that are read from the store for each batch, so memory does not grow with the data set."""

    store: Store
    ids: Tensor  # the panel ids of all problems, with repeats

    def gather_rows(self, rows: Tensor) -> Tensor:
        distinct, inverse = rows.unique(return_inverse=True)
        return TensorCells(torch.from_numpy(self.store.read_panels(distinct.tolist()))).gather_rows(inverse)

    def to(self, device: torch.device) -> Cells:
        side = self.store.size
        if device.type != "cuda" or MEMORY_MARGIN * self.ids.numel() * side**2 > torch.cuda.mem_get_info(device)[0]:
            return self
        distinct = self.ids.unique()
        pixels = torch.empty(len(distinct), side, side, dtype=torch.uint8, device=device)
        for ids, target in zip(distinct.split(COPY_BATCH_SIZE), pixels.split(COPY_BATCH_SIZE), strict=True):
            target.copy_(self.gather_rows(ids))
        return RemappedCells(TensorCells(pixels), distinct, torch.arange(len(distinct)))


@dataclass(frozen=True)
class RemappedCells:
    """A view of `cells` in which index `ids[i]` maps to row `rows[i]`. `ids` is sorted."""

    cells: Cells
    ids: Tensor
    rows: Tensor

    def gather_rows(self, rows: Tensor) -> Tensor:
        return self.cells.gather_rows(self.rows[torch.searchsorted(self.ids, rows.contiguous())])

    def to(self, device: torch.device) -> Cells:
        return RemappedCells(self.cells.to(device), self.ids, self.rows)


def open_image_cells(store: Store, shape: tuple[int, ...]) -> Cells:
    """Return the panels as RGB images of `shape`."""
    return DecodedCells(lambda ids, shape: [fit_image(panel, shape) for panel in store.read_panels(ids)], shape)


def embed_panels(store: Store, cells: np.ndarray, embedder: Embedder) -> tuple[Cells, FeatureSpec]:
    """Return the vectors of the panels whose ids are in `cells`, in memory if they fit, and their `FeatureSpec`."""
    ids = np.unique(cells)
    source, digests = deduplicate_panels(store, ids.tolist())
    result = embedder.embed_missing_images(source, source.list_files())
    if result.failures or not result.features:
        raise store.make_corruption_error("a panel cannot be read")
    row_by_digest = {digest: row for row, digest in enumerate(source.digests.values())}
    vectors: Cells = CachedCells(embedder.cache, result.features, list(row_by_digest))
    if (
        MEMORY_MARGIN * len(row_by_digest) * result.features.backbone.width * np.float32().nbytes
        < psutil.virtual_memory().available
    ):
        vectors = TensorCells(vectors.gather_rows(torch.arange(len(row_by_digest))))
    rows = torch.tensor([row_by_digest[digest] for digest in digests])
    return RemappedCells(vectors, torch.from_numpy(ids), rows), result.features
