"""`Solver`: keeps a backbone, a reasoner and a gallery loaded between queries."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embeddings.cache.vectors import MissingVectorsError
from embeddings.images.memory import ImageLike, is_path
from embeddings.runtime.errors import UserError, require_positive
from reasoners import DEFAULT_REASONER, TEXT_REASONER, Task
from reasoners.base import Cell
from vasr.core import outputs
from vasr.core.config import DataConfig
from vasr.core.files import write_image
from vasr.core.reasoner_names import to_reasoner_name
from vasr.data.base import TEXT_TOWER_REMEDY, make_placeholder_task
from vasr.data.photos.analogies import parse_queries
from vasr.data.photos.cells import is_frame
from vasr.data.photos.imported import contains_embeddings
from vasr.engine.registry import (
    apply_facets,
    check_reasoner,
    check_text_embedder,
    find_reasoner,
    get_default_reasoner,
    require_training_free,
)
from vasr.engine.runs.run import Run
from vasr.engine.solving.feedback import FeedbackStore
from vasr.engine.solving.feedback_table import FeedbackTable, parse_verdict
from vasr.engine.solving.gallery import Gallery, Where
from vasr.engine.solving.pipeline import Pipeline
from vasr.engine.solving.query import Question
from vasr.engine.solving.router import DEFAULT_CANDIDATE_COUNT, Router
from vasr.engine.solving.search import SearchOptions
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.solutions import Solution, Solutions
from vasr.engine.solving.term_reader import TermReader
from vasr.engine.solving.word_models import WordModels

if TYPE_CHECKING:
    import pandas as pd

MAX_RETRIES = 3
DEFAULT_SHORTLIST_SIZE = 200
DEFAULT_TOP = 10  # answers from a gallery


class Solver:
    """Answers "A is to B as C is to ?" from given candidates or from a `gallery`, with a `run` or a `reasoner`.

    Without either, the reasoner is `adaptive`. `facets` adds custom facets, such as {"colour": ["black", "red"]}.
    `feedback` is a table of right and wrong answers, which `add_feedback` creates and extends. A large gallery is
    searched through shortlists of `shortlist` images. Copies of A, B and C are skipped, and of other copies only the
    largest is returned. The other options are the fields of `DataConfig`. Several threads may query at once.
    """

    def __init__(
        self,
        gallery: Any = None,
        *,
        run: str | Path | None = None,
        reasoner: str | None = None,
        option: Mapping[str, Any] | None = None,
        facets: Mapping[str, Sequence[str]] | None = None,
        feedback: str | Path | None = None,
        shortlist: int = DEFAULT_SHORTLIST_SIZE,
        **options: Any,
    ) -> None:
        require_positive(shortlist=shortlist)
        self.shortlist = shortlist
        if feedback is not None:
            FeedbackTable(feedback).read_rows()  # raises before a gallery is embedded
        reasoner = to_reasoner_name(reasoner)
        self.run = None if run is None else Run.load(run, [reasoner])
        if facets and self.run and not find_reasoner(self.run.name).reads_text:  # they serve only the explanations
            self.option = option
            check_reasoner(TEXT_REASONER, make_placeholder_task(2, 2, 2, "vectors"), {"facets": facets})
        else:
            reasoner, self.option = apply_facets(reasoner, option, facets)
        name = self.run.name if self.run else reasoner
        self.cell = self._choose_cell(name, options.get("pooling"))
        if self.run:
            self.run.check_request(reasoner, self.option)
            task = Task(2, 2, DEFAULT_CANDIDATE_COUNT, self.cell, self.run.task.shape, patches=self.run.task.patches)
            self.run.load_reasoner(task, any_candidate_count=True)  # raises before a gallery is embedded
        elif name:
            cell: Cell = "images" if find_reasoner(name).reads == ("images",) else self.cell
            task = make_placeholder_task(2, 2, DEFAULT_CANDIDATE_COUNT, cell)
            require_training_free(name, check_reasoner(name, task, self.option))

        config = self._resolve_config(name, gallery, options)
        self.gallery = gallery if gallery is None or isinstance(gallery, Gallery) else Gallery(gallery, config)
        snapshot = None if self.gallery is None else self.gallery.snapshot
        reader = TermReader(config, self.cell, snapshot)
        self.name = name or get_default_reasoner(reader.text_embedder)
        if not self.run:
            check_text_embedder(self.name, reader.text_embedder)
        if facets and not reader.text_embedder:
            raise UserError(f"--facet needs a backbone that reads text. {TEXT_TOWER_REMEDY}")
        if self.name in (DEFAULT_REASONER, TEXT_REASONER):
            facets = (self.option or {}).get("facets")
        self._facets = facets
        vector_reader = reader if self.cell == "vectors" else TermReader(config, "vectors", snapshot)
        self._pipeline = self._create_pipeline(reader, FeedbackStore(feedback, vector_reader))
        self._pipeline_lock = threading.Lock()

    def _create_pipeline(self, reader: TermReader, feedback: FeedbackStore) -> Pipeline:
        word_models = WordModels(feedback.reader, self._facets)
        return Pipeline(Router(self.name, self.option, self.run, reader, word_models), feedback)

    def _derive_pipeline(self, snapshot: GallerySnapshot) -> Pipeline:
        reader, feedback = self._pipeline.router.reader.with_gallery(snapshot), self._pipeline.feedback
        vector_reader = reader if self.cell == "vectors" else feedback.reader.with_gallery(snapshot)
        return self._create_pipeline(reader, feedback.with_reader(vector_reader))

    def update_pipeline(self) -> Pipeline:
        """Return the pipeline for the gallery's current snapshot. Every query calls this."""
        with self._pipeline_lock:
            if self.gallery is not None and (snapshot := self.gallery.snapshot) is not self._pipeline.gallery:
                self._pipeline = self._derive_pipeline(snapshot)
            return self._pipeline

    def precompute_snapshot(self, snapshot: GallerySnapshot, should_stop: Callable[[], bool]) -> None:
        """Do the work for `snapshot` that its first queries would otherwise wait for."""
        self._derive_pipeline(snapshot).precompute_gallery(should_stop)

    @property
    def reader(self) -> TermReader:
        return self.update_pipeline().router.reader

    def _run_pipeline[T](self, run_job: Callable[[Pipeline], T]) -> T:
        """Return the result of `run_job`, which is repeated if another process prunes vectors that it needs."""
        for _ in range(MAX_RETRIES):
            pipeline = self.update_pipeline()
            try:
                return run_job(pipeline)
            except MissingVectorsError:
                if self.gallery is not None and pipeline.gallery is not None:
                    self.gallery.restore_vectors(pipeline.gallery)
        return run_job(self.update_pipeline())

    def _choose_cell(self, name: str | None, pooling: str | None) -> Cell:
        cell_kinds = (self.run.task.cell,) if self.run else find_reasoner(name).reads if name else ("vectors",)
        prefers_patches = "vectors" not in cell_kinds or pooling == "patches"
        return "patches" if "patches" in cell_kinds and prefers_patches else "vectors"

    def _resolve_config(self, name: str | None, gallery: Any, options: dict[str, Any]) -> DataConfig:
        """Return the config of an open `gallery`, or else `options` merged with the run's config."""
        layers = find_reasoner(name).layers if name else ()
        if isinstance(gallery, Gallery):
            if options:
                raise UserError(f"gallery is already open, so {', '.join(options)} must be passed to vasr.Gallery.")
            if layers and not gallery.config.layers:
                raise UserError(f"The reasoner {name} reads layers. Pass layers={list(layers)} to vasr.Gallery.")
            return gallery.config
        config = DataConfig(**options)
        if not self.run:
            return replace(config, layers=config.layers or layers)
        return config if contains_embeddings(gallery) else self.run.resolve_data_config(config, for_new_images=True)

    def solve(
        self,
        a: ImageLike,
        b: ImageLike,
        c: ImageLike,
        candidates: Sequence[ImageLike] = (),
        *,
        pairs: Iterable[tuple[ImageLike, ImageLike]] | None = None,
        where: Where | None = None,
        exclude: Sequence[ImageLike] = (),
        top: int | None = None,
        out: str | Path | None = None,
    ) -> Solution:
        """Return the `top` answers: by default all candidates, or ten from the gallery. `out` is an image of them.

        A term is an image or "text:WORDS". `pairs` are more examples of the change from a to b. `where` filters a
        gallery that is a table by its labels, such as {"colour": ["red", "blue"]}. Neither the images of `exclude` nor
        their copies are answers.
        """
        return self._solve_question(
            Question.from_terms(a, b, c, candidates, pairs), out, where=where, exclude=exclude, top=top
        )

    def edit(
        self,
        c: ImageLike,
        change: str,
        candidates: Sequence[ImageLike] = (),
        *,
        where: Where | None = None,
        exclude: Sequence[ImageLike] = (),
        top: int | None = None,
        out: str | Path | None = None,
    ) -> Solution:
        """Like `solve`, for a `change` in words, such as "long sleeves". It uses the text tower, and no reasoner."""
        return self._solve_question(
            Question.from_change(c, change, candidates), out, where=where, exclude=exclude, top=top
        )

    def add_feedback(self, a: ImageLike | None, b: ImageLike, c: ImageLike, answer: ImageLike, correct: bool) -> None:
        """Record whether `answer` is right, and learn from it. For `edit`, `a` is None and `b` is the change.

        The verdict is appended to the solver's `feedback` table. Without one, it lasts as long as the solver.
        """
        if (verdict := parse_verdict(correct)) is None:
            raise UserError(f"correct must be True or False, got {correct!r:.40}.")
        question = Question.from_change(c, b, [answer]) if a is None else Question.from_terms(a, b, c, [answer])
        self._run_pipeline(lambda pipeline: pipeline.feedback.add_verdict(question, verdict))

    def _solve_question(self, question: Question, out: str | Path | None, **options: Any) -> Solution:
        outputs.IMAGE.check_destination(out, question.terms)
        (solution,) = self._run_pipeline(partial(self._solve_in_pipeline, [question], out=out, **options))
        if out:
            write_image(out, solution.picture())
        return solution

    def solve_batch(
        self,
        queries: Iterable[Sequence[Any]] | Any,
        *,
        where: Where | None = None,
        exclude: Sequence[ImageLike] = (),
        top: int | None = None,
    ) -> Solutions:
        """Return a solution for each query: (a, b, c) or (a, b, c, candidates).

        A DataFrame needs the columns A_img, B_img and C_img, and may have candidates.
        """
        questions = []
        for index, query in enumerate(parse_queries(queries) if is_frame(queries) else queries):
            if is_path(query) or len(query) not in (3, 4) or any(map(is_path, query[3:])):
                raise UserError(
                    f"queries[{index}] must be (a, b, c) or (a, b, c, a list of candidates), got {query!r:.80}."
                )
            questions.append(Question.from_terms(*query))
        return Solutions(self.solve_questions(questions, where=where, exclude=exclude, top=top))

    def solve_table(
        self, queries: Any, *, where: Where | None = None, exclude: Sequence[ImageLike] = (), top: int | None = None
    ) -> "pd.DataFrame":
        """Return the table `queries`, a file or a DataFrame, with each row's `top` answers (default: 1) in new columns.

        A row has A_img, B_img and C_img, or C_img and change, and may have candidates. One that fails has an `error`.
        """
        from vasr.engine.solving.answer_table import solve_table  # deferred: it imports pandas

        top = 1 if top is None else top
        return solve_table(queries, self.reader, partial(self.solve_questions, where=where, exclude=exclude, top=top))

    def solve_questions(
        self,
        questions: Sequence[Question],
        *,
        where: Where | None = None,
        exclude: Sequence[ImageLike] = (),
        top: int | None = None,
    ) -> list[Solution]:
        """Like `solve_batch`, for any mix of analogies and changes in words."""
        return self._run_pipeline(partial(self._solve_in_pipeline, questions, where=where, exclude=exclude, top=top))

    def _solve_in_pipeline(
        self,
        questions: Sequence[Question],
        pipeline: Pipeline,
        where: Where | None,
        exclude: Sequence[ImageLike],
        top: int | None,
        out: str | Path | None = None,
    ) -> list[Solution]:
        require_positive(top=top)
        if where and pipeline.gallery is None:
            raise UserError("--where needs a gallery to filter. Pass a table of labels as --gallery.")
        selection = pipeline.gallery.select_rows(where) if where and pipeline.gallery else None
        exclusions, count = pipeline.read_exclusions(exclude), top or DEFAULT_TOP
        shortlist_size = max(self.shortlist, count + 3 + len(exclusions))
        options = SearchOptions(count, shortlist_size, selection, os.path.abspath(out) if out else None, exclusions)
        return pipeline.solve_questions(questions, top, options)
