"""The server's state: a gallery's images by id and by name, uploads, and the solvers that share the gallery."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from embeddings.runtime.errors import UserError
from embeddings.runtime.threads import count_process_cores
from vasr.core.config import DataConfig
from vasr.core.files import to_public_name
from vasr.engine.runs.run import Run
from vasr.engine.solving.copies import ImageRef, format_public_name
from vasr.engine.solving.examples import find_examples
from vasr.engine.solving.query import Question
from vasr.engine.solving.shortlists import MAX_EXHAUSTIVE_SIZE
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.solutions import Solution
from vasr.engine.solving.solver import Solver
from vasr.engine.solving.terms import TEXT_PREFIX, compute_text_offsets, parse_text_term
from vasr.web.background import BackgroundThreads
from vasr.web.name_search import find_names
from vasr.web.query_batcher import QueryBatcher
from vasr.web.solver_set import SolverSet
from vasr.web.uploads import UploadStore

ID_PATTERN = re.compile("[0-9a-f]{32}")
MAX_ATTEMPTS = 3
MAX_SEARCH_RESULTS = 1000  # of a text search


class ImageNotFoundError(UserError):
    """No readable image has the id or name `term`."""

    def __init__(self, message: str, term: str = "") -> None:
        super().__init__(message)
        self.term = term


class GalleryService:
    """Thread-safe. An image's id is the digest of its bytes, so URLs stay valid after a restart."""

    def __init__(
        self,
        images: Any,
        config: DataConfig,
        runs: Sequence[Run],
        reasoners: Sequence[str],
        facets: Mapping[str, Sequence[str]] | None,
        feedback: str | Path | None,
    ) -> None:
        self.feedback = feedback
        self.uploads = UploadStore()
        self._solver_set = SolverSet(images, config, runs, reasoners, facets, feedback)
        self.solvers, self.ready_event = self._solver_set.by_name, self._solver_set.ready_event
        for solver in self.solvers.values():
            for embedder in (solver.reader.embedder, (solver.reader.gallery or self.gallery).embedder):
                embedder.cache.memory_only = self.uploads.derived_data
        self._threads = BackgroundThreads()
        # More threads than cores would only contend for the interpreter's lock.
        self._query_pool = ThreadPoolExecutor(count_process_cores(), "vasr-query", self._threads.initialize_thread)
        self._batcher = QueryBatcher(self._query_pool)
        self._example_version, self._example = self.gallery.version, self._choose_example()
        self._solver_set.follow_galleries(self._threads, self._batcher.is_busy)
        self._threads.start_loop("vasr-example", self._replace_missing_example, 1.0)

    def close(self) -> None:
        self._threads.stop()
        self._query_pool.shutdown()

    @property
    def gallery(self) -> GallerySnapshot:
        return self._solver_set.galleries[0].snapshot

    def _choose_example(self) -> dict[str, str] | None:
        """Return the first example that is solved correctly, or else the first. Solving also builds the index."""
        gallery = self.gallery
        examples = [[gallery.digests[row].hex() for row in rows] for rows in find_examples(gallery)]

        def is_solved(ids: list[str]) -> bool:
            try:
                return self.solve(ids[:3], top=1)["ranking"][0]["id"] in ids[3:]
            except UserError:  # the other images may all be copies
                return False

        ids = next(filter(is_solved, examples), examples[0] if examples else [])
        return dict(zip("abc", ids, strict=False)) or None

    def _get_example(self) -> dict[str, str] | None:
        example = self._example
        return example if example and all(map(self.has_image, example.values())) else None

    def _replace_missing_example(self) -> None:
        if (version := self.gallery.version) != self._example_version and not self._get_example():
            self._example, self._example_version = self._choose_example(), version

    def get_status(self) -> dict[str, Any]:
        is_updating, gallery = self._solver_set.is_updating, self.gallery
        return {
            "photos": len(gallery),
            "pending_photos": self._solver_set.pending_count,
            "version": gallery.version,
            "is_updating": is_updating,
            "backbone": to_public_name(gallery.features.backbone.name),
            "reads_text": gallery.text_embedder is not None,
            "reasoners": list(self.solvers),
            "example": self._get_example(),
            "accepts_feedback": self.feedback is not None,
        }

    def find_image(self, term: str) -> ImageRef | None:
        """Return the gallery's image whose id, or whose name in answers, is `term`. It is never opened as a path."""
        gallery = self.gallery
        row = gallery.find_row(bytes.fromhex(term)) if ID_PATTERN.fullmatch(term) else None
        if row is None and term == to_public_name(term):  # a client must not probe the server's directories
            row = gallery.find_file_row(term)
        if row is None:
            row = gallery.find_row(gallery.digests_by_public_name.get(unicodedata.normalize("NFC", term)))
        return None if row is None else gallery.get_image(row)

    def has_image(self, term: str) -> bool:
        return term in self.uploads.files or self.find_image(term) is not None

    def _resolve_image(self, term: str) -> bytes | ImageRef:
        if image := self.uploads.files.get(term) or self.find_image(term):
            return image
        if ID_PATTERN.fullmatch(term):
            raise ImageNotFoundError("No image has this id. It was deleted, or is an upload to send again.", term)
        raise ImageNotFoundError(f"No image has the id or name {term!r:.200}. /api/images lists them.", term)

    def resolve_term(self, term: str) -> Any:
        """Return "text:WORDS", an id or a name as a term for a `Solver`."""
        return parse_text_term(term) if term.startswith(TEXT_PREFIX) else self._resolve_image(term)

    def read_image(self, term: str) -> bytes:
        """Return the bytes of an upload, or of an image of the gallery. For an id, they always have that digest."""
        image = self._resolve_image(term)
        try:
            return image if isinstance(image, bytes) else image.read_bytes()
        except UserError as error:
            raise ImageNotFoundError(str(error), term) from error

    def list_images(self, text: str, offset: int, limit: int, name: str = "") -> dict[str, Any]:
        """Return a page of images: the matches of the file `name`, or else of `text`, or else all in file order."""
        gallery = self.gallery
        rows: Any = gallery.listed_rows
        if (name or text).strip() and len(gallery):
            rows = self.run_query(functools.partial(_search_rows, gallery, name or text, bool(name)))
        return {
            "total": len(rows),
            "images": [_describe_image(gallery.get_image(row)) for row in rows[offset:][:limit]],
        }

    def run_query[T](self, compute_result: Callable[[], T]) -> T:
        """Call `compute_result` on a query thread, after the queries that are waiting for one."""
        return self._query_pool.submit(compute_result).result()

    def solve(
        self,
        terms: Sequence[str],
        candidates: Sequence[str] = (),
        pairs: Sequence[Sequence[str]] = (),
        reasoner: str | None = None,
        change: str | None = None,
        exclude: Sequence[str] = (),
        facets: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Return `Solver.solve`'s result, for terms that are ids, names or "text:WORDS".

        With a `change`, `terms` is only C, and the result is `Solver.edit`'s. `facets` are added to the server's, and
        entries of `exclude` that the gallery lacks are ignored.
        """
        solver = self._solver_set.get_solver(reasoner, facets)
        *pair, c = map(self.resolve_term, terms)
        candidate_terms = list(map(self.resolve_term, candidates))
        options["exclude"] = []
        for term in exclude:
            with suppress(ImageNotFoundError):
                options["exclude"].append(self._resolve_image(term))
        if change is None:
            extra_pairs = [(self.resolve_term(first), self.resolve_term(second)) for first, second in pairs]
            question = Question.from_terms(pair[0], pair[1], c, candidate_terms, extra_pairs)
        else:
            question = Question.from_change(c, change, candidate_terms)
        for _ in range(MAX_ATTEMPTS):  # a slow query can outlast the deletion of one of its answers
            solution = self._solve_question(solver, question, options)
            gallery = (solver.gallery or self._solver_set.galleries[0]).snapshot
            if candidates or all(gallery.find_row(image.digest) is not None for image in solution.answer_images):
                break
        return self._describe_solution(solution, bool(candidates))

    def _solve_question(self, solver: Solver, question: Question, options: dict[str, Any]) -> Solution:
        if len(self.gallery) > MAX_EXHAUSTIVE_SIZE and solver.cell == "vectors" and not question.candidates:
            return self._batcher.solve_question(solver, question, options)
        return self.run_query(functools.partial(solver.solve_questions, [question], **options))[0]

    def _describe_solution(self, solution: Solution, has_candidates: bool) -> dict[str, Any]:
        ranking = []
        for answer, image in zip(solution.ranking, solution.answer_images, strict=True):
            gallery_image = self.find_image(image.digest.hex()) if has_candidates else image
            fallback = {"image": image.text or "an upload", "id": image.label if image.text else image.digest.hex()}
            ranking.append(vars(answer) | (_describe_image(gallery_image) if gallery_image else fallback))
        return {
            "reasoner": solution.reasoner,
            "backbone": to_public_name(solution.backbone or ""),
            "ranking": ranking,
            "explanation": solution.explanation,
            "has_match": solution.has_match,
        }

    def add_feedback(self, terms: Sequence[str], answer: str, correct: bool, change: str | None = None) -> None:
        """Append a verdict to the feedback table, which every solver reads. An upload is recorded only by its id."""
        if self.feedback is None:
            raise UserError("This server has no feedback table. Start it with --feedback F.csv.")
        *pair, c = map(self.resolve_term, terms)
        a, b = pair or (None, change or "")
        self.run_query(
            functools.partial(self._solver_set.default.add_feedback, a, b, c, self.resolve_term(answer), correct)
        )


def _search_rows(gallery: GallerySnapshot, text: str, names_only: bool) -> np.ndarray:
    names_only = names_only or not gallery.text_embedder
    names = gallery.digests_by_public_name
    digests = list(names.values())
    indices = find_names(list(names), text, names_only)
    if indices or names_only or not gallery.text_embedder:
        return np.array([gallery.find_row(digest) for digest in dict.fromkeys(digests[i] for i in indices)], int)
    vector = compute_text_offsets([parse_text_term(TEXT_PREFIX + text).text], gallery.text_embedder)
    return gallery.index.search(vector, MAX_SEARCH_RESULTS)[0]


def _describe_image(image: ImageRef) -> dict[str, Any]:
    return {"id": image.digest.hex(), "image": format_public_name(image.name), "labels": image.labels or {}}
