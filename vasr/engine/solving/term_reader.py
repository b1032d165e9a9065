"""Read a solver's terms through a backbone and its text tower, or from imported embeddings."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from embeddings.backbones.spec import FeatureSpec
from embeddings.runtime.errors import UserError
from embeddings.text import TextEmbedder
from reasoners.base import Cell
from vasr.core.config import DataConfig
from vasr.data.base import TEXT_TOWER_REMEDY, open_embedder, open_text_embedder
from vasr.data.photos.imported import UNKNOWN_BACKBONE, import_embeddings
from vasr.data.photos.layout import open_images
from vasr.engine.solving.copies import ImageRef
from vasr.engine.solving.query import Query, Question
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.terms import (
    EmbeddedTerms,
    compute_mean_embedding,
    compute_text_offsets,
    embed_terms,
    is_text,
    look_up_terms,
    parse_text_term,
)


class TermReader:
    """Converts questions to queries, in the feature space of `gallery` if there is one."""

    def __init__(self, config: DataConfig, cell: Cell, gallery: GallerySnapshot | None) -> None:
        self.cell = cell
        self.gallery = gallery
        if gallery is not None:
            self.imported, self.source = gallery.imported, gallery.source
        else:
            self.imported = None if config.embeddings is None else import_embeddings(config.embeddings)
            self.source = None if config.images is None else open_images(config.images)
        if self.imported and cell == "patches":
            raise UserError(
                "This reasoner reads patches, so it needs images and a backbone, but embeddings were given."
            )
        self.config = config
        if self.imported and self.imported.features.backbone.weights != UNKNOWN_BACKBONE:
            exported = self.imported.features.backbone  # new images must use the same backbone
            config = replace(
                config,
                backbone=config.backbone or exported.name,
                pooling=exported.pooling_without_layers,
                layers=exported.layers,
                embeddings=None,
            )
        if gallery is None or self.imported:
            self.embedder = open_embedder(config, cell, has_photos=not self.imported)
        else:
            self.embedder = gallery.embedder if cell == "vectors" else gallery.resources.patch_embedder

    def with_gallery(self, gallery: GallerySnapshot) -> "TermReader":
        """Return a reader for a later snapshot of the gallery, which shares this one's backbone."""
        reader = copy.copy(self)
        reader.gallery, reader.imported, reader.source = gallery, gallery.imported, gallery.source
        return reader

    @cached_property
    def text_embedder(self) -> TextEmbedder | None:
        if self.gallery is not None:
            return self.gallery.text_embedder
        return open_text_embedder(self.config, self.imported.features.backbone if self.imported else None)

    def __call__(self, questions: Sequence[Question]) -> tuple[FeatureSpec, list[Query]]:
        """Return the feature spec and a query for each question. All terms are embedded in one batch."""
        terms = [term for question in questions for term in question.terms]
        labels = [label for question in questions for label in question.labels]
        text_mask = np.array(list(map(is_text, terms)))
        texts = [parse_text_term(terms[i]) for i in np.flatnonzero(text_mask)]
        if texts and self.cell == "patches":
            raise UserError(f"{texts[0].label} is text, but this reasoner reads patches. Pass an image instead.")
        if texts and not self.text_embedder:
            raise UserError(f"{texts[0].label} needs a backbone that reads text. {TEXT_TOWER_REMEDY}")

        image_indices = np.flatnonzero(~text_mask)
        features, images, vectors = self.read_images(
            [terms[i] for i in image_indices], [labels[i] for i in image_indices]
        )
        cells = np.empty((len(terms), vectors.shape[1]), vectors.dtype)
        cells[image_indices] = vectors
        if texts and self.text_embedder:
            cells[text_mask] = compute_text_offsets([term.text for term in texts], self.text_embedder)
        iterators = iter(images), iter(texts)
        refs = [next(iterators[is_text_term]) for is_text_term in text_mask.tolist()]

        queries, start = [], 0
        for question in questions:
            span = slice(start, start + len(question.terms))
            self._add_mean_embedding(cells[span], text_mask[span])
            examples, candidates = (
                slice(start, start + len(question.pairs) + 1),
                slice(span.stop - len(question.candidates), span.stop),
            )
            example_cells, candidate_cells = (torch.from_numpy(cells[part]).float() for part in (examples, candidates))
            queries.append(Query(refs[examples], refs[candidates], example_cells, candidate_cells))
            start = span.stop
        return features, queries

    def read_images(self, terms: list[Any], labels: list[str]) -> EmbeddedTerms:
        """Embed image terms. One that is an `ImageRef` of the gallery is looked up, so that its file is not read."""
        gallery = self.gallery
        if gallery is None or not any(isinstance(term, ImageRef) for term in terms):
            return self._embed_images(terms, labels)
        images, rows = {}, []
        for index, term in enumerate(terms):
            if (
                isinstance(term, ImageRef)
                and self.cell == "vectors"
                and (row := gallery.find_row(term.digest)) is not None
            ):
                images[index] = term
                rows.append(row)
        other_indices = [index for index in range(len(terms)) if index not in images]
        others = [terms[i].read_bytes() if isinstance(terms[i], ImageRef) else terms[i] for i in other_indices]
        features, other_images, vectors = self._embed_images(others, [labels[index] for index in other_indices])
        if rows:
            vectors = np.concatenate([gallery.get_vectors(rows), vectors])[np.argsort([*images, *other_indices])]
        images.update(zip(other_indices, other_images, strict=True))
        return features, [images[index] for index in range(len(terms))], vectors

    def _embed_images(self, terms: list[Any], labels: list[str]) -> EmbeddedTerms:
        if self.imported and (embedded := look_up_terms(terms, self.imported, self.source)):
            return embedded
        if not terms:
            features = self.gallery.features if self.gallery else FeatureSpec(self.embedder.backbone, "fp32")
            return features, [], np.empty((0, features.backbone.width), np.float32)
        features, images, vectors = embed_terms(terms, labels, self.embedder)
        if self.imported and features.backbone != self.imported.features.backbone:
            raise UserError(
                f"The vectors of {self.imported.root} are not from {features.backbone.name}. "
                "Pass the --backbone that produced them."
            )
        return features, images, vectors

    def _add_mean_embedding(self, cells: np.ndarray, text_mask: np.ndarray) -> None:
        """Add the mean embedding of the gallery, or else of the question's images, to each text offset, in place."""
        if text_mask.any():
            mean, norm = self.gallery.mean_embedding if self.gallery else compute_mean_embedding(cells[~text_mask])
            shifted = cells[text_mask] + mean
            cells[text_mask] = shifted * (norm / np.linalg.norm(shifted, axis=1, keepdims=True))
