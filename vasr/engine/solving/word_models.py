"""The models that a solver builds on its backbone's text tower: for explanations, and for changes in words."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial

import torch
from torch import Tensor

from embeddings.runtime.errors import UserError
from embeddings.text import TextEmbedder
from reasoners.base import Explanation
from reasoners.vector.facet_encoder import FacetEncoder
from reasoners.vector.reasons import Explainer
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.word_change import WordChange
from reasoners.vector.words import TEMPLATES, check_facets
from vasr.engine.solving.labelling import embed_vocabulary
from vasr.engine.solving.query import Query
from vasr.engine.solving.term_reader import TermReader
from vasr.engine.solving.terms import compute_text_offsets

log = logging.getLogger("vasr")

MAX_CACHED_CHANGES = 256


class WordModels:
    """Fitted on the gallery's sample or, without a gallery, on each query's C and candidates; never on A and B.

    Args:
        reader: reads pooled vectors.
        facets: the user's facets, which are added to the general ones.
    """

    def __init__(self, reader: TermReader, facets: Mapping[str, Sequence[str]] | None) -> None:
        self.reader = reader
        self.general_facets, self.user_facets = dict(GENERAL_FACETS), check_facets(facets or {})

    @cached_property
    def _word_vectors(self) -> list[dict[str, Tensor]]:
        """The text vectors of the general facets, and of the user's."""
        text_embedder = self.reader.text_embedder
        assert text_embedder
        vocabularies = self.general_facets, self.user_facets

        def embed_words() -> list[dict[str, Tensor]]:
            return [embed_vocabulary(facets, text_embedder, TEMPLATES) if facets else {} for facets in vocabularies]

        gallery = self.reader.gallery
        return (
            embed_words()
            if gallery is None
            else gallery.statistics.get_or_create(("words", repr(self.user_facets)), embed_words)
        )

    @cached_property
    def is_available(self) -> bool:
        """Whether there is a text tower that loads. Scores do not depend on explanations, so a failure only warns."""
        try:
            return bool(self.reader.text_embedder and self._word_vectors)
        except UserError as error:
            log.warning("The answers have no explanations. %s", error)
            return False

    def _fit_explainer(self, references: Tensor) -> Explainer:
        general_vectors, user_vectors = self._word_vectors
        return Explainer(FacetEncoder(general_vectors, references, user_vectors), self.general_facets, self.user_facets)

    @cached_property
    def gallery_explainer(self) -> Explainer:
        gallery = self.reader.gallery
        assert gallery is not None
        return gallery.statistics.get_or_create(
            ("explainer", repr(self.user_facets)), lambda: self._fit_explainer(torch.from_numpy(gallery.sample).float())
        )

    def _get_explainer(self, query: Query) -> Explainer:
        if self.reader.gallery is not None:
            return self.gallery_explainer
        return self._fit_explainer(torch.cat([query.example_cells[-1:], query.candidate_cells]))

    @cached_property
    def _get_cached_change(self) -> Callable[[Explainer, str], WordChange]:
        assert self.reader.text_embedder
        create_change = lru_cache(MAX_CACHED_CHANGES)(partial(_create_change, self.reader.text_embedder))
        gallery = self.reader.gallery
        return create_change if gallery is None else gallery.statistics.get_or_create("changes", lambda: create_change)

    def get_change(self, query: Query) -> WordChange:
        """Return the model of the change that the text term before C describes."""
        return self._get_cached_change(self._get_explainer(query), query.examples[-2].text)

    def explain_answers(self, query: Query, answers: Tensor, is_word_change: bool) -> list[Explanation]:
        """Return an explanation, possibly empty, for each of `answers` [answer_count, width]."""
        explainer, c = self._get_explainer(query), query.example_cells[-1]
        if not is_word_change:
            return explainer.explain_answers(c, answers)
        text = query.examples[-2].text
        return explainer.explain_word_change(c, answers, self._get_cached_change(explainer, text), text)


def _create_change(text_embedder: TextEmbedder, explainer: Explainer, text: str) -> WordChange:
    return WordChange(explainer.encoder, torch.from_numpy(compute_text_offsets([text], text_embedder)[0]).float())
