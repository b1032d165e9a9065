"""Score a training-free reasoner on problems, with the descriptors, patches and images that it asks for."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from embeddings.runtime.errors import UserError
from reasoners import EDIT_REASONER, OBJECT_REASONER, Batch, Reasoner
from reasoners.objects.analogy.inference import MIN_FITTING_SCORE, Analogy
from vasr.core import distributed
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.registry import create_reasoner, create_training_free, find_reasoner
from vasr.engine.scoring.batches import get_batch_size, map_batches, score_problems
from vasr.engine.scoring.routing import select_routes

log = logging.getLogger("vasr")


def add_reasoner_inputs(dataset: Dataset, name: str, problems: Problems) -> Problems:
    """Return `problems` with descriptors in their cells, if the reasoner `name` reads them and they are available."""
    return dataset.add_descriptors(problems) if find_reasoner(name).reads_descriptors else problems


def prepare_reasoner(
    dataset: Dataset,
    name: str,
    option: Mapping[str, Any] | None,
    problems: Problems,
    load_references: Callable[[], Problems | None],
) -> Reasoner:
    """Return a reasoner for `problems` that has observed the cells of `load_references()`, if it observes any."""

    def sample_references() -> Tensor | None:
        references = load_references()
        if references is not None and references.task.shape != problems.task.shape:
            references = add_reasoner_inputs(dataset, name, references)
        if references is None or references.task.shape != problems.task.shape:
            log.info("There is no train split with the features that %s reads, so it runs without its statistics", name)
            return None
        return references.sample_cells()

    return create_training_free(name, problems.task, option, dataset.text_embedder, sample_references)


def rescore_routed_problems(dataset: Dataset, reasoner: Reasoner, problems: Problems, scores: Tensor) -> Tensor:
    """Return `scores` [problem_count, k], with another reasoner's for the problems that `reasoner` hands over."""
    if not reasoner.reads_descriptors:
        return scores
    device = distributed.get_device(dataset.config.device)
    routes = map_batches(
        lambda batch: torch.stack(select_routes(reasoner, batch.context), dim=1).float(),
        2,
        problems.to(device),
        device,
        get_batch_size(reasoner, device),
    )
    is_edit, has_objects = routes.bool().unbind(1)
    rows, object_scores = _score_objects(dataset, problems, has_objects.nonzero()[:, 0], device)
    scores = scores.index_copy(0, rows, object_scores)
    rows = is_edit.index_fill(0, rows, False).nonzero()[:, 0]
    if not len(rows):
        return scores
    try:
        edits = dataset.replace_cells_with_patches(problems.select_rows(rows))
        edit_reasoner = create_reasoner(EDIT_REASONER, edits.task)
    except UserError as error:  # the backbone has no grid of patches, or the images are on another machine
        log.warning("B is an edit of A in %s problems, but %s cannot score them. %s", len(rows), EDIT_REASONER, error)
        return scores
    return scores.index_copy(0, rows, score_problems(edit_reasoner, edits, device))


def _score_objects(dataset: Dataset, problems: Problems, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return those of `rows` that `OBJECT_REASONER` solves, and their scores [row_count, k].

    It solves a problem if a change of objects explains the example, and some candidate repeats it.
    """
    no_results = rows[:0], torch.empty(0, problems.task.candidates)
    if not len(rows):
        return no_results
    try:
        scenes = dataset.replace_cells_with_images(problems.select_rows(rows))
    except UserError as error:  # the images are on another machine
        log.warning("%s problems may be about objects, but %s cannot score them. %s", len(rows), OBJECT_REASONER, error)
        return no_results
    reasoner = create_reasoner(OBJECT_REASONER, scenes.task)

    def score_explained(batch: Batch) -> Tensor:
        scores = torch.full(batch.candidates.shape[:2], -torch.inf, device=device)
        if indices := [
            index for index, images in enumerate(batch.context.cpu()) if Analogy(*images.numpy()).is_explained
        ]:
            scores[indices] = reasoner(batch.context[indices], batch.candidates[indices])
        return scores

    scores = map_batches(score_explained, scenes.task.candidates, scenes, device, get_batch_size(reasoner, device))
    is_solved = scores.amax(1) > MIN_FITTING_SCORE
    return rows[is_solved], scores[is_solved]
