"""From questions to solutions: read the terms, rank the answers, apply feedback, and explain."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import batched
from typing import Any

import torch

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError
from embeddings.runtime.process import tune_allocator
from reasoners.base import Explanation
from vasr.engine.solving.copies import CopyFinder, ImageRef
from vasr.engine.solving.feedback import FeedbackStore
from vasr.engine.solving.query import Query, Question
from vasr.engine.solving.rankers import Ranker, ReasonerRanker, VectorRanker
from vasr.engine.solving.router import Router
from vasr.engine.solving.search import GallerySearch, SearchOptions, SearchResult
from vasr.engine.solving.shortlists import MAX_EXHAUSTIVE_SIZE
from vasr.engine.solving.solutions import MIN_MATCH, Answer, Solution
from vasr.engine.solving.term_reader import TermReader

QUERY_BATCH_SIZES = {"vectors": 1024, "patches": 16}


class Pipeline:
    """A solver's state for one snapshot of its gallery. Thread-safe."""

    def __init__(self, router: Router, feedback: FeedbackStore) -> None:
        self.router, self.feedback, self.word_models = router, feedback, router.word_models
        self.gallery = router.reader.gallery

    def read_exclusions(self, images: Any) -> list[ImageRef]:
        """Return references to `images`, each of which is an image or the name of one in the gallery."""
        if is_path(images) or isinstance(images, bytes) or not isinstance(images, Iterable):
            raise UserError(f"exclude must be a list of images, got one {type(images).__name__}.")
        gallery, terms, refs = self.gallery, [], []
        for image in images:
            name = gallery.find_name(os.fspath(image)) if gallery and is_path(image) else None
            if gallery and name and (row := gallery.find_file_row(name)) is not None:
                refs.append(gallery.get_image(row))
            else:
                terms.append(image)
        return refs + self.word_models.reader.read_images(terms, ["exclude"] * len(terms))[1] if terms else refs

    def solve_questions(self, questions: Sequence[Question], top: int | None, options: SearchOptions) -> list[Solution]:
        """Rank the candidates of the questions that have any, and search the gallery for the others."""
        groups: dict[TermReader, list[int]] = defaultdict(list)
        for index, question in enumerate(questions):
            is_word_change = len(question.pairs) == 1
            groups[self.word_models.reader if is_word_change else self.router.reader].append(index)
        solutions: dict[int, Solution] = {}
        for reader, indices in groups.items():
            for batch in batched(indices, QUERY_BATCH_SIZES[reader.cell]):
                results = self._solve_batch([questions[index] for index in batch], reader, top, options)
                solutions.update(zip(batch, results, strict=True))
        return [solutions[index] for index in range(len(questions))]

    @torch.no_grad()
    def _solve_batch(
        self, questions: Sequence[Question], reader: TermReader, top: int | None, options: SearchOptions
    ) -> list[Solution]:
        if self.gallery is None and not all(question.candidates for question in questions):
            raise UserError("After A, B and C, give either a list of candidates or --gallery DIR.")
        if self.gallery is not None and not len(self.gallery):
            raise UserError("The gallery holds no images that can be read. Add some.")
        tune_allocator()
        self.feedback.refresh_verdicts()
        queries = vector_queries = self._read_queries(questions, reader)
        if reader is not self.word_models.reader and self.word_models.is_available:
            vector_queries = self._read_queries(questions, self.word_models.reader)
        groups: dict[Ranker, list[int]] = defaultdict(list)
        for index, ranker in enumerate(self.router.choose_rankers(queries)):
            groups[ranker].append(index)

        solutions = {}
        for ranker, indices in groups.items():
            if isinstance(ranker, VectorRanker):
                ranker.update_offsets(self.feedback.confirmed)
            for batch_indices in batched(indices, QUERY_BATCH_SIZES[ranker.reader.cell]):
                batch = [queries[index] for index in batch_indices]
                if ranker.reader is not reader:
                    batch = self._read_queries([questions[index] for index in batch_indices], ranker.reader)
                gallery_queries = [query for query in batch if not query.candidates]
                search = GallerySearch(self.gallery) if gallery_queries and self.gallery else None
                searched = iter(search(ranker, gallery_queries, options) if search else ())
                for index, query in zip(batch_indices, batch, strict=True):
                    result = self._rank_candidates(ranker, query, top, options) if query.candidates else next(searched)
                    explanations = self._explain_answers(ranker, vector_queries[index], result)
                    solutions[index] = self._build_solution(ranker, query, result, explanations)
        return [solutions[index] for index in range(len(questions))]

    @torch.no_grad()
    def precompute_gallery(self, should_stop: Callable[[], bool]) -> None:
        """Fit the models that analogies between images use, and cache what they need of a large gallery's images."""
        gallery = self.gallery
        if not gallery:
            return
        question = Question.from_terms(*(gallery.get_image(row % len(gallery)) for row in range(3)))
        with suppress(UserError):  # the gallery may hold only these three; any other error recurs in a query
            self.solve_questions([question], 1, SearchOptions(1, 1, None, None))
        if len(gallery) <= MAX_EXHAUSTIVE_SIZE:
            return
        ranker = self.router.main_ranker
        if isinstance(ranker, VectorRanker):
            ranker.precompute_gallery(should_stop)

    def _read_queries(self, questions: Sequence[Question], reader: TermReader) -> list[Query]:
        self.router.features[reader.cell], queries = reader(questions)
        return [query._replace(verdicts=self.feedback.get_verdicts(query)) for query in queries]

    def _rank_candidates(self, ranker: Ranker, query: Query, top: int | None, options: SearchOptions) -> SearchResult:
        """Rank confirmed candidates first, with the best score, and rejected ones last, with the worst."""
        scores, count, run = ranker.score_candidates(query), len(query.candidates), self.router.run
        signs_by_digest = {digest: 1 if correct else -1 for digest, correct in query.verdicts.items()}
        signs = torch.tensor([signs_by_digest.get(image.digest, 0) for image in query.candidates])
        order = scores.argsort(descending=True, stable=True)
        order = order[signs[order].argsort(descending=True, stable=True)]
        if options.exclusions:
            copies = CopyFinder(ranker.reader.embedder.cache)
            copies.load_thumbnails([*options.exclusions, *query.candidates])
            order = order[
                torch.tensor([not copies.is_copy(image, options.exclusions) for image in query.candidates])[order]
            ]
            if not len(order):
                raise UserError("--exclude leaves none of the candidates. Add a candidate, or exclude fewer images.")
        order = order[:top]
        probabilities = None
        if run and isinstance(ranker, ReasonerRanker):
            reasoner = ranker.get_reasoner(count)
            if not reasoner.positional or count == reasoner.task.candidates:
                probabilities = (scores / run.temperature).softmax(0)[order].tolist()
        scores = scores.where(signs == 0, torch.where(signs > 0, scores.max(), scores.min()))
        images = [query.candidates[index] for index in order.tolist()]
        return SearchResult(order.tolist(), images, scores[order].tolist(), [], probabilities)

    def _explain_answers(self, ranker: Ranker, query: Query, result: SearchResult) -> list[Explanation]:
        """Explain from the pooled vectors of `query`, without feedback offsets. Text terms get no explanation."""
        if (explanations := ranker.explain_answers(query, result.images)) is not None:
            return explanations
        if query.examples[-1].text or not self.word_models.is_available:
            return [Explanation({}, {}) for _ in result.rows]
        if query.candidates or self.gallery is None:
            vectors = query.candidate_cells[result.rows]
        else:
            vectors = torch.from_numpy(self.gallery.get_vectors(result.rows)).float()
        explanations = self.word_models.explain_answers(query, vectors, ranker is self.router.word_change_ranker)
        pairs = zip(result.images, explanations, strict=True)
        return [Explanation({}, {}) if image.text else explanation for image, explanation in pairs]

    def _build_solution(
        self, ranker: Ranker, query: Query, result: SearchResult, explanations: list[Explanation]
    ) -> Solution:
        matches = ranker.compute_match(query, torch.tensor(result.scores))
        ranking = []
        for rank, (image, score) in enumerate(zip(result.images, result.scores, strict=True)):
            correct = query.verdicts.get(image.digest)
            match = None if matches is None else float(matches[rank] if correct is None else correct)
            probability = result.probabilities[rank] if result.probabilities else None
            ranking.append(
                Answer.from_image(
                    image, score, explanations[rank], probability=probability, match=match, correct=correct
                )
            )
        best = ranking[0]
        return Solution(
            ranker.name,
            self.router.features[ranker.reader.cell].backbone.name,
            ranking,
            result.excluded,
            best.explanation,
            has_match=None if best.match is None else best.match >= MIN_MATCH,
            example_images=query.examples,
            answer_images=result.images,
            matches=ranker.find_matched_patches(query, result.images[0]),
        )
