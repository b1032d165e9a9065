"""Tables of matrices in image files, with the columns `context`, `candidates` and `answer`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest, compute_digest
from vasr.data.photos.analogies import Analogies, index_images, normalise_labels, read_answers, read_list_column
from vasr.data.photos.dataset import PhotoDataset
from vasr.data.photos.frames import FrameDataset
from vasr.data.photos.tables import Table, read_table

if TYPE_CHECKING:
    from reasoners.base import Cell
    from vasr.core.problems import Problems

GRIDS = {3: (2, 2), 8: (3, 3)}  # (rows, columns) by the number of context panels
TAG_COLUMN = "kind"


class MatrixDataset(PhotoDataset):
    """Its images are read as colour images, as grey pixels or, if the config names a backbone, as vectors."""

    has_photos = False
    default_reasoner = "objects"

    def _parse_content(self, content: Any, name: str) -> Table:
        is_header = {"context", "candidates"}.issubset
        return read_table(content, name, is_header, "the columns context and candidates", self.memory_images)

    def _parse_table(self, table: Table, name: str) -> Analogies:
        context, candidates = (read_list_column(table, column) for column in ("context", "candidates"))
        if len(context[0]) not in GRIDS:
            raise table.make_error(
                0, f"context lists {len(context[0])} images, expected 3 for a 2×2 grid or 8 for a 3×3 grid. "
                "List the panels in reading order, without the missing one.",
            )  # fmt: skip
        if len(candidates[0]) < 2:
            raise table.make_error(0, "candidates needs at least two images to choose from.")
        answer = read_answers(table, candidates, ["answer"])
        names, cells = index_images([[*panels, *choices] for panels, choices in zip(context, candidates, strict=True)])
        tags = {TAG_COLUMN: normalise_labels(table.get_column(TAG_COLUMN))} if table.find_column(TAG_COLUMN) else {}
        return Analogies(table.name, names, cells, answer, np.array(table.lines), tags, grid=GRIDS[len(context[0])])

    def list_cell_kinds(self) -> "tuple[Cell, ...]":
        if self.config.embeddings is not None:
            return ("vectors",)
        return ("vectors", "images") if self.config.backbone else ("pixels", "images")

    def choose_cell_kind(self, reads: "tuple[Cell, ...]") -> "Cell":
        cell = super().choose_cell_kind(reads)
        if cell == "pixels" and cell not in reads and "vectors" in reads:
            raise UserError(
                f"{self.source} has matrices, and this reasoner reads vectors. Give a --backbone to compute them."
            )
        return cell

    def load_problems(self, split: str, reads: "tuple[Cell, ...]" = ("vectors", "pixels")) -> "Problems":
        return super().load_problems(split, reads)

    def _compute_content_hashes(self, analogies: Analogies, digests: list[Digest]) -> np.ndarray:
        """Return one hash for each context. Simple panels recur in unrelated matrices, so they are no overlap."""
        contexts = analogies.cells[:, : analogies.context_count].tolist()
        hashes = (compute_digest(b"".join(digests[index] for index in context))[:8] for context in contexts)
        return np.frombuffer(b"".join(hashes), "<i8").reshape(-1, 1).copy()

    def resize_cells(self, problems: "Problems", shape: tuple[int, ...]) -> "Problems":
        from vasr.core.problems import DecodedCells

        if problems.task.cell != "pixels":
            return problems
        assert isinstance(problems.cells, DecodedCells)
        return replace(problems, task=replace(problems.task, shape=shape), cells=replace(problems.cells, shape=shape))


class MatrixFrameDataset(FrameDataset, MatrixDataset):
    """Matrices in DataFrames."""
