"""Rankers score a query's candidates or a gallery's rows: with a reasoner, or for a change in words."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embeddings.runtime.hashing import Digest
from reasoners import Reasoner
from reasoners.base import Explanation
from reasoners.vector.feedback import FacetDecoder, compute_cell_offsets
from vasr.engine.scoring import ranking
from vasr.engine.solving.copies import ImageRef
from vasr.engine.solving.descriptors import DescriptorReader
from vasr.engine.solving.encoding_cache import get_encoding_cache
from vasr.engine.solving.feedback import ConfirmedAnalogies
from vasr.engine.solving.query import Query, build_contexts
from vasr.engine.solving.shortlists import MAX_EXHAUSTIVE_SIZE, find_nearest, list_sample_rows, score_shortlisted_rows
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.term_reader import TermReader
from vasr.engine.solving.terms import embed_image_refs
from vasr.engine.solving.word_models import WordModels

PRECOMPUTE_BATCH_SIZE = 256  # images
MAX_READ_ENCODINGS = 800  # at a time; they take 12 MB in fp32, which stays in the CPU cache

GetReasoner = Callable[[int | None], Reasoner]  # takes the candidate count, or None for a gallery


class Ranker(ABC):
    def __init__(self, name: str, reader: TermReader) -> None:
        self.name, self.reader = name, reader

    @property
    def gallery(self) -> GallerySnapshot:
        assert self.reader.gallery is not None
        return self.reader.gallery

    @abstractmethod
    def score_candidates(self, query: Query) -> Tensor:
        """Return the scores of `query.candidates`, [candidate_count]."""

    @abstractmethod
    def score_rows(self, queries: list[Query], shortlist_size: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return gallery rows and their scores, as `score_shortlisted_rows` does."""

    @abstractmethod
    def compute_match(self, query: Query, scores: Tensor) -> Tensor | None:
        """Return the calibrated probability that each answer is right, or None if there is none."""

    def find_matched_patches(self, query: Query, answer: ImageRef) -> np.ndarray | None:
        return None

    def explain_answers(self, query: Query, answers: Sequence[ImageRef]) -> list[Explanation] | None:
        """Return an explanation of each of `answers`, or None to explain them with the text tower."""
        return None


class WordChangeRanker(Ranker):
    """Scores are the logarithms of `match`."""

    def __init__(self, word_models: WordModels) -> None:
        super().__init__("words", word_models.reader)
        self.word_models = word_models

    def score_candidates(self, query: Query) -> Tensor:
        return self.word_models.get_change(query).score_candidates(query.example_cells[-1:], query.candidate_cells)[0]

    def score_rows(self, queries: list[Query], shortlist_size: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        pairs = [(self.word_models.get_change(query), query.example_cells[-1:]) for query in queries]

        def score_rows(rows: list[int] | None, indices: Tensor | None) -> Tensor:
            sample = self.gallery.sample[: len(list_sample_rows(self.gallery))]
            vectors = torch.from_numpy(sample if rows is None else self.gallery.get_vectors(rows)).float()
            shortlists = [vectors] * len(pairs) if indices is None else map(vectors.__getitem__, indices)
            return torch.cat([change.score_candidates(c, x) for (change, c), x in zip(pairs, shortlists, strict=True)])

        targets = torch.cat([change.compute_search_targets(c) for change, c in pairs])
        return score_shortlisted_rows(self.gallery, score_rows, targets, shortlist_size, allowed)

    def compute_match(self, query: Query, scores: Tensor) -> Tensor:
        return scores.exp()


class ReasonerRanker(Ranker):
    def __init__(self, name: str, reader: TermReader, get_reasoner: GetReasoner) -> None:
        super().__init__(name, reader)
        self.get_reasoner = get_reasoner
        self.calibrate_scores: Callable[[Reasoner, Tensor], Tensor] | None = None  # overrides the reasoner's match

    def compute_match(self, query: Query, scores: Tensor) -> Tensor | None:
        reasoner = self.get_reasoner(len(query.candidates) or None)
        return self.calibrate_scores(reasoner, scores) if self.calibrate_scores else reasoner.compute_match(scores)


class ShortlistRanker(ReasonerRanker):
    """Scores one shortlist of a gallery, so that costly features are computed only for its images."""

    @abstractmethod
    def score_images(self, query: Query, images: Sequence[ImageRef]) -> Tensor:
        """Return the scores [len(images)] of gallery images as answers to `query`."""

    def score_rows(self, queries: list[Query], shortlist_size: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        if allowed is not None and len(allowed) <= shortlist_size:
            rows = allowed.expand(len(queries), -1)
            is_allowed = torch.ones_like(rows, dtype=torch.bool)
        else:
            vectors = [torch.from_numpy(embed_image_refs(query.examples, self.gallery.embedder)) for query in queries]
            rows, is_allowed = find_nearest(self.gallery, _compute_arithmetic_targets(vectors), shortlist_size, allowed)
        scores = [
            self.score_images(query, list(map(self.gallery.get_image, query_rows)))
            for query, query_rows in zip(queries, rows.tolist(), strict=True)
        ]
        return rows, torch.stack(scores).where(is_allowed, -torch.inf)


class PatchRanker(ShortlistRanker):
    def _read_patches(self, images: Sequence[ImageRef]) -> Tensor:
        return torch.from_numpy(embed_image_refs(images, self.reader.embedder)).float()

    def _score_patches(self, query: Query, patches: Tensor) -> Tensor:
        contexts = build_contexts(query.example_cells, averaged=False)
        return ranking.score_candidates(self.get_reasoner(len(query.candidates) or None), contexts, patches)

    def score_candidates(self, query: Query) -> Tensor:
        return self._score_patches(query, query.candidate_cells)

    def score_images(self, query: Query, images: Sequence[ImageRef]) -> Tensor:
        return self._score_patches(query, self._read_patches(images))

    def find_matched_patches(self, query: Query, answer: ImageRef) -> np.ndarray | None:
        context = build_contexts(query.example_cells, averaged=False)[0]
        reasoner = self.get_reasoner(len(query.candidates) or None)
        return ranking.find_matched_patches(reasoner, context, self._read_patches([answer])[0])


class _Sample(NamedTuple):
    offsets: dict[Digest, Tensor]
    encodings: Tensor


class VectorRanker(ReasonerRanker):
    """Adds the offsets that feedback gives to the reasoner's input. Without feedback, scores equal `vasr eval`'s.

    In a large gallery, encodings of descriptors are quantised and cached. All methods are thread-safe.
    """

    def __init__(
        self,
        name: str,
        reader: TermReader,
        get_reasoner: GetReasoner,
        word_models: WordModels,
        descriptors: DescriptorReader | None,
    ) -> None:
        super().__init__(name, reader, get_reasoner)
        self.word_models, self.descriptors = word_models, descriptors
        self._confirmed: ConfirmedAnalogies | None = None
        self._offsets: dict[Digest, Tensor] = {}
        self._sample: _Sample | None = None
        self._lock = threading.Lock()

    @cached_property
    def _decoder(self) -> FacetDecoder | None:
        if self.reader.gallery is None or not self.word_models.is_available:
            return None
        encoder = self.word_models.gallery_explainer.encoder
        if not encoder.is_self_trained:
            return None
        return self.gallery.statistics.get_or_create(encoder, lambda: FacetDecoder(encoder, encoder.references))

    def update_offsets(self, confirmed: ConfirmedAnalogies | None) -> None:
        with self._lock:
            if confirmed is not self._confirmed:
                self._offsets = self._compute_offsets(confirmed) if confirmed else {}
                self._confirmed = confirmed

    def _compute_offsets(self, confirmed: ConfirmedAnalogies) -> dict[Digest, Tensor]:
        images, vectors, indices = confirmed
        facet_offsets = self._decoder.compute_offsets(vectors, indices) if self._decoder else None
        offsets = compute_cell_offsets(vectors, indices, facet_offsets)
        return {image.digest: offset for image, offset in zip(images, offsets, strict=True)}

    def _add_offsets(self, vectors: Tensor, digests: Sequence[Digest], offsets: dict[Digest, Tensor]) -> Tensor:
        if indices := [index for index, digest in enumerate(digests) if digest in offsets]:
            vectors = vectors.clone()
            vectors[indices] += torch.stack([offsets[digests[index]] for index in indices])
        return vectors

    def _read_cells(self, vectors: Tensor, images: Sequence[ImageRef]) -> Tensor:
        """Return the reasoner's input for `images`, whose pooled `vectors` are [len(images), width]."""
        vectors = self._add_offsets(vectors, [image.digest for image in images], self._offsets)
        return self.descriptors.extend_images(vectors, images) if self.descriptors else vectors

    def _encode_rows(self, rows: list[int], offsets: dict[Digest, Tensor]) -> Tensor:
        vectors = torch.from_numpy(self.gallery.get_vectors(rows))
        vectors = self._add_offsets(vectors, [self.gallery.digests[row] for row in rows], offsets)
        cells = self.descriptors.extend_gallery_rows(vectors, rows) if self.descriptors else vectors
        return ranking.precompute_cells(self.get_reasoner(None), cells)

    @property
    def _caches_encodings(self) -> bool:
        return self.descriptors is not None and len(self.gallery) > MAX_EXHAUSTIVE_SIZE

    def _read_encodings(self, rows: list[int]) -> Tensor:
        offsets = self._offsets
        if not self._caches_encodings:
            return self._encode_rows(rows, offsets)
        digests = [self.gallery.digests[row] for row in rows]
        encodings = get_encoding_cache(self.get_reasoner(None)).read_encodings(
            digests, lambda indices: self._encode_rows([rows[index] for index in indices], {})
        )
        if indices := [index for index, digest in enumerate(digests) if digest in offsets]:
            encodings[indices] = self._encode_rows([rows[index] for index in indices], offsets)
        return encodings

    def _read_sample_encodings(self) -> Tensor:
        sample, offsets = self._sample, self._offsets
        if sample is None or sample.offsets is not offsets:
            sample = self._sample = _Sample(offsets, self._read_encodings(list_sample_rows(self.gallery)))
        return sample.encodings

    def precompute_gallery(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Cache the encodings of as many of a large gallery's images as fit, which queries would do on demand."""
        if self._caches_encodings:
            cache = get_encoding_cache(self.get_reasoner(None))
            missing_rows = (row for row, digest in enumerate(self.gallery.digests) if digest not in cache)
            for rows in batched(missing_rows, PRECOMPUTE_BATCH_SIZE):
                if cache.is_full or should_stop():
                    break
                self._read_encodings(list(rows))

    def build_contexts(self, query: Query) -> Tensor:
        """Return [pair_count, 3, width]. Descriptors include pixels, which cannot be averaged over the pairs."""
        return build_contexts(self._read_cells(query.example_cells, query.examples), averaged=not self.descriptors)

    def score_candidates(self, query: Query) -> Tensor:
        candidates = self._read_cells(query.candidate_cells, query.candidates)
        return ranking.score_candidates(self.get_reasoner(len(candidates)), self.build_contexts(query), candidates)

    @torch.no_grad()
    def _score_shortlists(self, contexts: Tensor, rows: list[int], indices: Tensor) -> Tensor:
        """Return `ranking.score_shortlists`'s result. Cached encodings are read for a few contexts at a time."""
        reasoner = self.get_reasoner(None)
        if not self._caches_encodings:
            return ranking.score_shortlists(reasoner, contexts, self._read_encodings(rows), indices)
        batch_size, scores = max(1, MAX_READ_ENCODINGS // indices.shape[1]), []
        shortlists = torch.tensor(rows)[indices]
        for batch, batch_rows in zip(contexts.split(batch_size), shortlists.split(batch_size), strict=True):
            candidates = self._read_encodings(batch_rows.flatten().tolist())
            scores.append(reasoner.score_precomputed(batch, candidates.unflatten(0, batch_rows.shape)))
        return torch.cat(scores)

    def score_rows(self, queries: list[Query], shortlist_size: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        reasoner, query_contexts = self.get_reasoner(None), list(map(self.build_contexts, queries))
        contexts = ranking.precompute_cells(reasoner, torch.cat(query_contexts))
        pair_counts = list(map(len, query_contexts))

        def score_rows(rows: list[int] | None, indices: Tensor | None) -> Tensor:
            if rows is None or indices is None:
                candidates = self._read_sample_encodings() if rows is None else self._read_encodings(rows)
                scores = ranking.score_gallery(reasoner, contexts, candidates)
            else:
                pair_indices = indices.repeat_interleave(torch.tensor(pair_counts), dim=0)
                scores = self._score_shortlists(contexts, rows, pair_indices)
            return torch.stack([pair_scores.mean(0) for pair_scores in scores.split(pair_counts)])

        targets = _compute_arithmetic_targets([query.example_cells for query in queries])
        return score_shortlisted_rows(self.gallery, score_rows, targets, shortlist_size, allowed)


def _compute_arithmetic_targets(example_vectors: Sequence[Tensor]) -> Tensor:
    """Return C + B − A for each query, [query_count, width], from its pooled `Query.example_cells`."""
    contexts = torch.cat([build_contexts(vectors, averaged=True) for vectors in example_vectors])
    a, b, c = F.normalize(contexts, dim=-1).unbind(1)
    return c + b - a
