"""The results of `Solver`."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from embeddings.runtime.errors import UserError
from vasr.core.results import Hidden, Result
from vasr.data.photos.rendering import Tile, draw_solution
from vasr.engine.solving.copies import ImageRef

if TYPE_CHECKING:  # it imports torch, which a matrix does not need
    from reasoners.base import Explanation

MIN_MATCH = 0.5  # an answer with a lower `match` is more probably wrong than right


@dataclass(frozen=True)
class Answer:
    image: str  # its path or name; for an in-memory candidate, its index
    score: float
    probability: float | None = None  # only with a run and candidates; calibrated on the run's dev split
    # Only what the backbone's text tower is confident of, in C and in this image:
    explanation: str | None = None  # "colour: black → red; kept: shoe"
    changed: dict[str, tuple[str, str]] = field(default_factory=dict)  # facet -> (C's word or "", this image's)
    kept: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # its row, if the gallery is a table
    match: float | None = None  # the calibrated probability that it is right; None if the reasoner has none
    correct: bool | None = None  # the user's verdict, from feedback

    @classmethod
    def from_image(cls, image: ImageRef, score: float, explanation: "Explanation", **fields: Any) -> "Answer":
        parts = [
            f"{facet}: {before} → {after}" if before else f"now: {after}"
            for facet, (before, after) in explanation.changed.items()
        ]
        if explanation.kept:
            parts.append(f"kept: {', '.join(explanation.kept.values())}")
        text = "; ".join(parts) or None
        return cls(image.label, score, explanation=text, labels=image.labels or {}, **explanation._asdict(), **fields)

    def format_score(self) -> str:
        if self.match is not None:
            return f"match {self.match:.0%}"
        return f"score {self.score:.2f}" if self.probability is None else f"{self.probability:.0%}"


@dataclass(frozen=True)
class Solution(Result):
    reasoner: str
    backbone: str | None
    ranking: list[Answer]  # best first
    excluded: list[str]  # the gallery's copies of A, B or C, which were skipped
    explanation: str | None  # of the best answer
    _: KW_ONLY
    has_match: bool | None = None  # whether the best answer is probably right; None if the reasoner has no `match`
    example_images: Hidden[Sequence[ImageRef]] = ()  # as `Query.examples`
    answer_images: Hidden[Sequence[ImageRef]] = ()  # one for each entry of `ranking`
    matches: Hidden[np.ndarray | None] = None  # the patch correspondences that `picture` draws

    def __getstate__(self) -> dict[str, Any]:
        """Omit the images from copies and pickles, because they refer to open files."""
        return self.__dict__ | {"example_images": (), "answer_images": ()}

    def _list_rows(self) -> list[dict[str, Any]]:
        rows = []
        has_explanations = any(answer.explanation for answer in self.ranking)
        for rank, answer in enumerate(self.ranking, 1):
            row = {"rank": rank, "image": answer.image, "score": answer.score, "probability": answer.probability}
            if answer.match is not None:
                row["match"] = answer.match
            if has_explanations:
                row["explanation"] = answer.explanation
            reserved = {*row, "query"}
            rows.append(row | {f"{key}_label" if key in reserved else key: cell for key, cell in answer.labels.items()})
        return rows

    def _can_draw(self) -> bool:
        """Return False for an unpickled solution, or if only the vector of some image is known."""
        images = [*self.example_images, *self.answer_images]
        return bool(images) and all(image.source or image.text for image in images)

    def picture(self) -> Image.Image:
        """Draw A : B :: C : the best answer, and below them the other answers with their names and explanations."""
        if not self._can_draw():
            raise UserError("The solution has only vectors, so there is nothing to draw. Pass --images too.")
        examples = [Tile(image.source, image.name, image.text) for image in self.example_images]
        answers = []
        for image, answer in zip(self.answer_images, self.ranking, strict=True):
            score_text = answer.format_score()
            caption = image.text or (
                image.name if image.source and image.source.root else os.path.basename(image.label)
            )
            answers.append(Tile(image.source, image.name, image.text, caption, score_text, answer.explanation or ""))
        return draw_solution(examples, answers, self.matches, self.has_match)

    def _repr_html_(self) -> str:
        if not self._can_draw():
            return super()._repr_html_()
        buffer = io.BytesIO()
        self.picture().save(buffer, "JPEG", quality=85)
        data_url = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
        return f'<img alt="The analogy and its best answers" src="{data_url}">{super()._repr_html_()}'


class Solutions(list[Solution], Result):
    """The solutions of a batch, in the order of its queries."""

    def _list_rows(self) -> list[dict[str, Any]]:
        return [{"query": query} | row for query, solution in enumerate(self) for row in solution._list_rows()]
