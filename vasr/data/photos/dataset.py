"""A photo data set as `Problems`: its images are embedded with a backbone, or looked up in imported embeddings."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from embeddings.backbones.names import PAPERS_BACKBONE
from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.scan import scan_files
from embeddings.embedder import Embedder
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError, format_truncated_list
from embeddings.runtime.hashing import Digest, compute_digest
from embeddings.text import TextEmbedder
from vasr.data.base import get_default_photo_backbone, make_photo_task, make_placeholder_task, open_text_embedder
from vasr.data.photos.analogies import ANSWER_NAMES, Analogies
from vasr.data.photos.image_cells import open_image_cells, scan_images
from vasr.data.photos.imported import ImportedEmbeddings, import_embeddings
from vasr.data.photos.layout import read_metadata
from vasr.data.photos.names import resolve_names
from vasr.data.photos.table_dataset import TableDataset

if TYPE_CHECKING:
    from reasoners.base import Cell
    from vasr.core.problems import Cells, Problems

log = logging.getLogger("vasr")


class PhotoDataset(TableDataset):
    """Analogy tables with their images.

    The cache holds a manifest for each embedded table: the digests of its images. With it, a machine that has the
    table and the cache needs no images.
    """

    has_photos = True

    def list_cell_kinds(self) -> "tuple[Cell, ...]":
        if self.config.embeddings is not None:
            return ("vectors",)
        return (
            ("patches", "vectors", "images") if self.config.pooling == "patches" else ("vectors", "patches", "images")
        )

    @property
    def default_backbone(self) -> str:
        loaded = next(iter(self._analogies_by_table.values()), None)
        analogies = loaded or next(self._iterate_analogies(), (None, None))[1]
        return PAPERS_BACKBONE if analogies and analogies.is_vasr else get_default_photo_backbone(self.config)

    @cached_property
    def text_embedder(self) -> TextEmbedder | None:
        imported = None if self.config.embeddings is None else self._imported.features.backbone
        return open_text_embedder(self.backbone_config, imported)

    @cached_property
    def notes(self) -> list[str]:
        metadata = read_metadata(Path(self.table_source.root)) if self.table_source.root else None
        if metadata and metadata.get("model_labelled"):
            return ["These analogies are model-labelled, so a score on them is agreement with that model's labels."]
        return []

    @cached_property
    def _imported(self) -> ImportedEmbeddings:
        return import_embeddings(self.config.embeddings)

    @cached_property
    def _resolved_names(self) -> dict[str, list[str]]:
        """For each table, its images' names in the image source. A missing image keeps its name from the table."""
        source = self.get_image_source(self.list_splits()[0])
        return {
            split: [match or name for match, name in zip(resolve_names(source, table.names), table.names, strict=True)]
            for split, table in self._iterate_analogies()
        }

    def list_all_images(self) -> tuple[ImageSource, list[str]]:
        return self.get_image_source(self.list_splits()[0]), sorted(set().union(*self._resolved_names.values()))

    def save_manifests(self, digests: dict[str, Digest | None]) -> None:
        for split, names in self._resolved_names.items():
            split_digests = list(filter(None, map(digests.get, names)))
            if len(split_digests) == len(names):
                root = self.get_image_source(split).root
                self.embedder.cache.write_manifest(self.load_analogies(split).id, root, split_digests)

    def embed_split(self, split: str, embedder: Embedder) -> tuple[FeatureSpec, list[Digest]]:
        """Cache the features of every image of a split, and return their spec and the images' digests."""
        analogies = self.load_analogies(split)
        try:
            source, names = self.list_split_images(split)
        except UserError:
            if cached := self._load_manifest(split, embedder):
                return cached
            raise
        result = embedder.embed_missing_images(source, names)
        analogies.reject_images(
            {index: result.failures[name] for index, name in enumerate(names) if name in result.failures}
        )
        digests = list(filter(None, result.digests))
        if source.root:
            self.embedder.cache.write_manifest(analogies.id, source.root, digests)
        assert result.features
        return result.features, digests

    def _load_manifest(self, split: str, embedder: Embedder) -> tuple[FeatureSpec, list[Digest]] | None:
        """Return `embed_split`'s result from the manifest, if all images are absent and all features are cached."""
        analogies = self.load_analogies(split)
        manifests = self.embedder.cache.read_manifests(analogies.id)
        if not manifests or any(resolve_names(self.get_image_source(split), analogies.names)):
            return None
        if len(set(map(tuple, manifests.values()))) > 1:
            raise UserError(
                f"The images of {analogies.name} are not here, and the cache has different images under their "
                f"names, from {format_truncated_list(list(manifests))}. Give the images with --images."
            )
        digests = next(iter(manifests.values()))
        features, missing = embedder.select_cached_precision(digests, any_precision=True)
        if missing:
            return None
        log.info("The images of %s are not here; using their cached vectors", analogies.name)
        return features, digests

    def compute_fingerprint(self, split: str) -> str:
        """Return `load_problems(split).fingerprint`, without embedding any image."""
        analogies = self.load_analogies(split)
        source = self.get_image_source(split)
        names = resolve_names(source, analogies.names)
        if any(names):
            digests = scan_files(source, [name or "" for name in names], self.embedder.cache).digests
        else:
            digests = [*next(iter(self.embedder.cache.read_manifests(analogies.id).values()), [])]
        return _compute_fingerprint(analogies, [digest or b"" for digest in digests])

    def _load_cells(self, split: str, cell: "Cell") -> "tuple[FeatureSpec, list[Digest], Cells]":
        """Return a split's vectors in memory, or its patches, which are read from the cache for each batch."""
        if self.config.embeddings is None:
            features, digests = self.embed_split(split, self.patch_embedder if cell == "patches" else self.embedder)
        else:
            names = self._resolve_names(self._imported, split)
            features, digests = self._imported.features, list(map(self._imported.hash_file, names))
        import torch

        from vasr.core.problems import CachedCells, TensorCells

        if cell == "patches":
            return features, digests, CachedCells(self.embedder.cache, features, digests)
        imported = self.config.embeddings is not None
        vectors = self._imported.get_vectors(names) if imported else self.embedder.cache.read_vectors(features, digests)
        return features, digests, TensorCells(torch.from_numpy(vectors))

    def _locate_used_images(self, problems: "Problems") -> tuple[ImageSource | None, dict[Digest, str]]:
        """Return the source of the images that `problems` use, or None if one is absent, and their names by digest."""
        rows = np.union1d(problems.context.numpy(), problems.candidates.numpy()).tolist()
        source = self.get_image_source(self.list_splits()[0])
        names = resolve_names(source, [problems.names[row] for row in rows])
        images = {problems.digests[row]: name or "" for row, name in zip(rows, names, strict=True)}
        return source if all(names) else None, images

    def add_descriptors(self, problems: "Problems") -> "Problems":
        from vasr.core.problems import CachedCells, JoinedCells

        if not self.embedder.with_descriptors:
            return problems
        features = self.embedder.embed_missing_descriptors(*self._locate_used_images(problems))
        if not (features and problems.features):
            return problems
        task = make_photo_task(problems.task.candidates, problems.features.backbone, features.backbone.width)
        descriptors = CachedCells(self.embedder.cache, features, problems.digests)
        return replace(problems, task=task, cells=JoinedCells(problems.cells, descriptors))

    def replace_cells_with_patches(self, problems: "Problems") -> "Problems":
        from vasr.core.problems import CachedCells

        source, images = self._locate_used_images(problems)
        result = None if source is None else self.patch_embedder.embed_missing_images(source, list(images.values()))
        if not (result and result.features) or result.failures:
            raise UserError(f"Patches need the images of {self.source}, and some are missing. Give them with --images.")
        task = make_photo_task(problems.task.candidates, result.features.backbone)
        cells = CachedCells(self.embedder.cache, result.features, problems.digests)
        return replace(problems, task=task, cells=cells, features=result.features)

    def replace_cells_with_images(self, problems: "Problems") -> "Problems":
        source, images = self._locate_used_images(problems)
        if source is None:
            raise UserError(f"Some images of {self.source} are missing. Give them with --images.")

        def reject_images(failures: dict[int, str]) -> None:
            for row, reason in failures.items():
                raise UserError(f"Cannot use {problems.names[row]} of {self.source}: {reason}. Restore it.")

        task = make_placeholder_task(problems.task.rows, problems.task.columns, problems.task.candidates, "images")
        names = [images.get(digest, "") for digest in problems.digests]
        cells = open_image_cells(source, names, task.shape, reject_images)
        return replace(problems, task=task, cells=cells, features=None)

    def _compute_content_hashes(self, analogies: Analogies, digests: list[Digest]) -> np.ndarray:
        return np.frombuffer(b"".join(digests), "<i8")[::2][analogies.cells]

    def load_problems(self, split: str, reads: "tuple[Cell, ...]" = ("vectors",)) -> "Problems":
        if self.config.omit:
            raise UserError(f"{self.source} has photos, and --omit is for the rules of Raven matrices.")
        analogies, cell = self.load_analogies(split), self.choose_cell_kind(reads)
        cells: Cells
        if cell in ("images", "pixels"):
            source, names = self.list_split_images(split)
            features, digests = None, scan_images(source, names, self.embedder.cache, analogies.reject_images)
            task = self.make_placeholder_task(split, reads)
            cells = open_image_cells(source, names, task.shape, analogies.reject_images)
        else:
            features, digests, cells = self._load_cells(split, cell)
            task = make_photo_task(analogies.candidate_count, features.backbone)
        import torch

        from vasr.core.problems import Problems

        context, candidates = torch.from_numpy(analogies.cells).tensor_split([analogies.context_count], dim=1)
        return Problems(
            replace(task, rows=analogies.grid[0], columns=analogies.grid[1]),
            cells,
            context,
            candidates,
            answer=torch.from_numpy(analogies.answer),
            rules=torch.zeros(len(context), 0, dtype=torch.uint8),
            ids=analogies.lines,
            content_hashes=self._compute_content_hashes(analogies, digests),
            fingerprint=_compute_fingerprint(analogies, digests),
            alternative_answer=analogies.alternative_answer,
            answer_names=ANSWER_NAMES,
            tags=analogies.tags,
            names=analogies.names,
            digests=digests,
            features=features,
        )


def _compute_fingerprint(analogies: Analogies, digests: list[Digest]) -> str:
    return compute_digest(b"".join(digests) + analogies.cells.tobytes() + analogies.answer.tobytes()).hex()
