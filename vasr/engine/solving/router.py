"""Choose the ranker of each query. Only a reasoner that `reads_descriptors` delegates queries to other rankers."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import torch

from embeddings.backbones.spec import FeatureSpec
from embeddings.runtime.errors import UserError
from reasoners import EDIT_REASONER, OBJECT_REASONER, TEXT_REASONER, Reasoner
from vasr.data.base import make_photo_task, make_placeholder_task
from vasr.engine.registry import create_training_free, find_reasoner
from vasr.engine.runs.run import Run
from vasr.engine.scoring.routing import select_routes
from vasr.engine.solving.calibration import compute_edit_match, compute_text_match
from vasr.engine.solving.descriptors import DescriptorReader
from vasr.engine.solving.image_ranker import ImageRanker, ObjectRanker
from vasr.engine.solving.query import Query
from vasr.engine.solving.rankers import GetReasoner, PatchRanker, Ranker, ReasonerRanker, VectorRanker, WordChangeRanker
from vasr.engine.solving.term_reader import TermReader
from vasr.engine.solving.word_models import WordModels

log = logging.getLogger("vasr")

DEFAULT_CANDIDATE_COUNT = 4


class Router:
    """Builds rankers on first use. `name`, `option` and `run` are the solver's, and `reader` reads their features."""

    def __init__(
        self, name: str, option: Mapping[str, Any] | None, run: Run | None, reader: TermReader, word_models: WordModels
    ) -> None:
        self.name, self.option, self.run, self.reader, self.word_models = name, option, run, reader, word_models
        self.word_change_ranker = WordChangeRanker(word_models)
        self.features: dict[str, FeatureSpec] = {}  # by cell kind; the caller sets it when it has read a query
        self._reasoners: dict[tuple[str, int], Reasoner] = {}  # by name and candidate count

    def choose_rankers(self, queries: Sequence[Query]) -> list[Ranker]:
        """Return each query's ranker. Queries between images are routed in one batch, which is faster."""
        rankers = list(map(self._choose_by_terms, queries))
        if indices := [index for index, ranker in enumerate(rankers) if ranker is None]:
            main = self.main_ranker
            assert isinstance(main, VectorRanker)
            contexts = [main.build_contexts(queries[index]) for index in indices]
            masks = select_routes(main.get_reasoner(len(queries[indices[0]].candidates) or None), torch.cat(contexts))
            pair_counts = list(map(len, contexts))
            for index, is_edit, has_objects in zip(indices, *(mask.split(pair_counts) for mask in masks), strict=True):
                if has_objects.all() and self._object_ranker.can_solve(queries[index]):
                    rankers[index] = self._object_ranker
                else:
                    rankers[index] = self._edit_ranker if is_edit.all() else main
        return list(filter(None, rankers))

    def _choose_by_terms(self, query: Query) -> Ranker | None:
        """Return the query's ranker, or None if it depends on what the images show."""
        if len(query.examples) == 2:
            return self.word_change_ranker
        ranker = self.main_ranker
        if not isinstance(ranker, VectorRanker) or not ranker.descriptors:
            return ranker
        if any(term.text for term in (*query.examples, *query.candidates)):
            return self.word_change_ranker if _is_word_change(query) else self._text_ranker
        return None

    @cached_property
    def main_ranker(self) -> ReasonerRanker:
        if find_reasoner(self.name).reads == ("images",):
            return ImageRanker(self.name, self.reader, self._make_image_reasoner_loader(self.name, self.option))
        return self._create_ranker(self.name, self.option, self.reader)

    @cached_property
    def _object_ranker(self) -> ObjectRanker:
        return ObjectRanker(OBJECT_REASONER, self.reader, self._make_image_reasoner_loader(OBJECT_REASONER, None))

    @cached_property
    def _text_ranker(self) -> ReasonerRanker:
        facets = self.word_models.user_facets
        ranker = self._create_ranker(TEXT_REASONER, {"facets": facets} if facets else None, self.reader)
        ranker.calibrate_scores = compute_text_match
        return ranker

    @cached_property
    def _edit_ranker(self) -> ReasonerRanker:
        reader = TermReader(self.reader.config, "patches", self.reader.gallery)
        reader.embedder.cache.memory_only = self.reader.embedder.cache.memory_only  # keeps uploads off the disk
        try:
            self.features["patches"] = FeatureSpec(reader.embedder.backbone, "fp32")
        except UserError as error:  # the backbone has no grid of patches
            log.warning("B is an edit of A, but %s cannot score it. %s", EDIT_REASONER, error)
            return self.main_ranker
        ranker = self._create_ranker(EDIT_REASONER, None, reader)
        ranker.calibrate_scores = compute_edit_match
        return ranker

    def _make_image_reasoner_loader(self, name: str, option: Mapping[str, Any] | None) -> GetReasoner:
        run = self.run

        @cache
        def get_reasoner(candidate_count: int | None) -> Reasoner:
            task = make_placeholder_task(2, 2, candidate_count or DEFAULT_CANDIDATE_COUNT, "images")
            if run:
                return run.load_reasoner(task, any_candidate_count=True).eval()
            return create_training_free(name, task, option, None).eval()

        return get_reasoner

    def _create_ranker(self, name: str, option: Mapping[str, Any] | None, reader: TermReader) -> ReasonerRanker:
        descriptors = None
        if not self.run and find_reasoner(name).reads_descriptors:
            descriptors = DescriptorReader(reader.gallery, reader.embedder, self.features[reader.cell])

        run, features_by_cell, reasoners = self.run, self.features, self._reasoners  # `self` would make a cycle

        def get_reasoner(candidate_count: int | None) -> Reasoner:
            count = candidate_count or DEFAULT_CANDIDATE_COUNT
            if (name, count) not in reasoners:
                features = features_by_cell[reader.cell]
                task = descriptors.make_task(count) if descriptors else make_photo_task(count, features.backbone)
                if run:
                    reasoner = run.load_reasoner(task, features, any_candidate_count=True)
                elif reader.gallery is not None:
                    reasoner = reader.gallery.get_training_free_reasoner(name, task, option)
                else:
                    reasoner = create_training_free(name, task, option, reader.text_embedder)
                reasoners[name, count] = reasoner.eval()
            return reasoners[name, count]

        if reader.cell == "patches":
            return PatchRanker(name, reader, get_reasoner)
        return VectorRanker(name, reader, get_reasoner, self.word_models, descriptors)


def _is_word_change(query: Query) -> bool:
    """Return whether B's words alone are the change. In "red car" : "blue car", the shared word is no part of it."""
    a, b, *_, c = query.examples
    has_shared_word = not set(a.text.casefold().split()).isdisjoint(b.text.casefold().split())
    return len(query.examples) == 3 and bool(a.text and b.text) and not c.text and not has_shared_word
