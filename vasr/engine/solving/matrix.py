"""Solve one matrix from image files or from an npz file. With the default reasoner, torch is never imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from embeddings.images.decode import ImageDecodeError
from embeddings.images.memory import ImageLike, is_path
from embeddings.images.source import DirectorySource
from embeddings.runtime.errors import UserError, require_positive
from vasr.core import outputs
from vasr.core.files import write_image
from vasr.core.results import Hidden
from vasr.data.matrices.dataset import GRIDS, MatrixDataset
from vasr.data.matrices.reading import Matrix, read_matrix
from vasr.data.matrices.rendering import DrawnCell, DrawnRule, draw_solved_matrix
from vasr.data.panels.families import FAMILIES
from vasr.data.pixels import fit_image
from vasr.engine.solving.solutions import Answer, Solution

if TYPE_CHECKING:
    from reasoners import Reasoner

DEFAULT_REASONER = MatrixDataset.default_reasoner


@dataclass(frozen=True)
class MatrixSolution(Solution):
    """An answer's `image` is the candidate's path or, if it has no file of its own, its index from 0."""

    relations: list[str]  # that the best answer satisfies, if the reasoner describes them
    grid: str  # "2×2" or "3×3"
    candidate_count: int
    answer_indices: Hidden[list[int]]  # the candidate of each entry of `ranking`
    cells: Hidden[list[DrawnCell]]  # the context, then the candidates
    rules: Hidden[list[DrawnRule]]

    @property
    def candidate_images(self) -> list[Image.Image]:
        return [cell.image for cell in self.cells[-self.candidate_count :]]

    def _can_draw(self) -> bool:
        return True

    def picture(self) -> Image.Image:
        """Draw the matrix with its objects and its best answer, the candidates, and each rule."""
        context, candidates = self.cells[: -self.candidate_count], self.cells[-self.candidate_count :]
        return draw_solved_matrix(context, candidates, self.answer_indices[0], self.rules)


class MatrixScores(NamedTuple):
    reasoner: str
    scores: np.ndarray  # [candidate_count]
    temperature: float | None  # None if the scores are not calibrated
    rules: list[DrawnRule]
    outlines: Sequence[Sequence[np.ndarray]] = ()  # for each cell, if the reasoner segments objects


def solve_matrix(
    matrix: ImageLike | Sequence[ImageLike],
    candidates: ImageLike | Sequence[ImageLike] = (),
    *,
    run: str | Path | None = None,
    reasoner: str | None = None,
    option: Mapping[str, Any] | None = None,
    top: int | None = None,
    out: str | Path | None = None,
) -> MatrixSolution:
    """Rank the candidates of a matrix. `matrix` and `candidates` are as for `read_matrix`, or one Raven npz file."""
    require_positive(top=top)
    panels, choices = _list_images(matrix), _list_images(candidates)
    outputs.IMAGE.check_destination(out, [*panels, *choices])
    is_npz = any(is_path(panel) and Path(str(panel)).suffix.lower() == ".npz" for panel in panels)
    problem = _read_npz(panels, choices) if is_npz else read_matrix(panels, choices)
    images = np.stack([fit_image(image) for image in (*problem.context, *problem.candidates)])
    context_count, candidate_count = len(problem.context), len(problem.candidates)
    if run is None and reasoner in (None, DEFAULT_REASONER) and not option:
        result = _score_objects(images[:context_count], images[context_count:])
    else:
        result = _score_with_torch(problem, run, reasoner, option)

    answers = list(map(Answer, problem.labels, result.scores.tolist(), _compute_probabilities(result)))
    order = np.argsort(-result.scores, kind="stable").tolist()[:top]
    ranking = [answers[index] for index in order]
    captions = [""] * context_count + [f"{index}: {answer.format_score()}" for index, answer in enumerate(answers)]
    cells = list(map(DrawnCell, map(Image.fromarray, images), result.outlines or [()] * len(images), captions))
    relations, grid = [rule.text for rule in result.rules], "{}×{}".format(*GRIDS[context_count])
    solution = MatrixSolution(
        result.reasoner, None, ranking, [], "; ".join(relations) or None, relations, grid, candidate_count,
        answer_indices=order, cells=cells, rules=result.rules,
    )  # fmt: skip
    if out:
        write_image(out, solution.picture())
    return solution


def _compute_probabilities(result: MatrixScores) -> list[float | None]:
    if result.temperature is None:
        return [None] * len(result.scores)
    weights = np.exp((result.scores - result.scores.max()) / result.temperature)
    return (weights / weights.sum()).tolist()


def _list_images(images: Any) -> list[Any]:
    """Return one image, or a sequence or a four-dimensional array of them, as a list."""
    return list(images) if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4 else [images]


def _read_npz(files: list[Any], candidates: list[Any]) -> Matrix:
    """Return the panels of an npz file in RAVEN's format. Only its pixels are read."""
    from vasr.data.panels.npz import read_raven_panels
    from vasr.data.panels.published_files import MAX_BYTES

    if len(files) + len(candidates) > 1:
        raise UserError(
            f"An npz file holds a matrix and its candidates, and {len(files) + len(candidates)} files were given. "
            "Give that file alone."
        )
    try:
        panels = list(read_raven_panels(DirectorySource(".").read_file(str(Path(files[0]).expanduser()), MAX_BYTES)))
    except ImageDecodeError as error:
        raise UserError(f"Cannot use {files[0]} as a Raven matrix's npz file: {error}.") from error
    count = FAMILIES["raven"].candidates
    return Matrix(panels[:-count], panels[-count:], list(map(str, range(count))))


def _score_objects(context: np.ndarray, candidates: np.ndarray) -> MatrixScores:
    from reasoners.objects.solver import solve_problem

    solution = solve_problem(context, candidates)
    rules = [DrawnRule(rule.text, rule.groups) for rule in solution.rules]
    return MatrixScores(DEFAULT_REASONER, solution.scores, None, rules, solution.outlines)


def _score_with_torch(
    problem: Matrix, location: str | Path | None, name: str | None, option: Mapping[str, Any] | None
) -> MatrixScores:
    """Score with the run at `location`, or else with the training-free reasoner `name`."""
    import torch

    name, reasoner, temperature = _load_reasoner(problem, location, name, option)
    context, candidates = (
        torch.from_numpy(np.stack([fit_image(image, reasoner.task.shape) for image in images]))
        for images in (problem.context, problem.candidates)
    )
    with torch.no_grad():
        scores = reasoner(context[None], candidates[None])[0]
        relations = reasoner.describe_relations(context, candidates[scores.argmax()])
    rows = np.arange(reasoner.task.panels).reshape(reasoner.task.rows, -1).tolist()
    return MatrixScores(name, scores.double().numpy(), temperature, [DrawnRule(text, rows) for text in relations])


def _load_reasoner(
    problem: Matrix, location: str | Path | None, name: str | None, option: Mapping[str, Any] | None
) -> "tuple[str, Reasoner, float | None]":
    """Return a reasoner's name, the reasoner in eval mode, and the temperature of its scores."""
    from reasoners import Task
    from vasr.data.base import make_placeholder_task
    from vasr.engine.registry import create_training_free, find_reasoner
    from vasr.engine.runs.run import Run

    layout = *GRIDS[len(problem.context)], len(problem.candidates)
    if location is None:
        name = name or DEFAULT_REASONER
        task = make_placeholder_task(*layout, "pixels" if "pixels" in find_reasoner(name).reads else "images")
        return name, create_training_free(name, task, option, None).eval(), None
    run = Run.load(location, [name])
    run.check_request(name, option)
    if run.task.cell not in ("pixels", "images"):
        raise UserError(f"--run {run.directory} reads {run.task.cell}; a matrix file needs a run that reads pixels.")
    return run.name, run.load_reasoner(Task(*layout, run.task.cell, run.task.shape)), run.temperature
