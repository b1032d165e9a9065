"""`vasr demo`: the main commands on sample data, with no account or data set."""

import logging
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from embeddings.runtime.errors import UserError
from vasr.commands.build import build
from vasr.commands.compare import compare
from vasr.core import distributed
from vasr.core.config import DataConfig
from vasr.core.outputs import IMAGE
from vasr.data import open_dataset
from vasr.data.panels.rendering import write_sheet
from vasr.data.photos.samples import LOOKS, PHOTOS, find_sample_directory, write_gallery, write_labelled_crops
from vasr.engine.evaluation.comparison import CompareResult
from vasr.engine.runs.run import Run
from vasr.engine.scoring.batches import score_problems
from vasr.engine.solving.solver import Solver
from vasr.engine.solving.terms import is_text

log = logging.getLogger("vasr")

ANALOGY_COUNT = 1920
EPOCHS = {"relation": 24, "pong": 4}  # their default recipes would take five minutes
MATRIX_COUNT, RAVEN_STEPS = 10_000, 200
DRAWN_MATRIX_COUNT = 8
CAVEAT = "Training is shortened, most of all for PoNG. The metrics are for crops of four held-out photos."
QUESTIONS = (
    ("cat-plain.jpg", "cat-outline.jpg", "coffee-plain.jpg"),
    ("coffee-outline.jpg", "cat-outline.jpg", "coffee-blueprint.jpg"),
    ("text:colour photograph", "text:line drawing", "rocket-plain.jpg"),
)


@dataclass(frozen=True)
class DemoResult(CompareResult):
    solved: list[str]  # descriptions of the analogies that were solved without training


def demo(
    task: str = "photos", *, out: str | Path | None = None, max_steps: int | None = None, **options: Any
) -> CompareResult:
    """Solve analogies among sample photos, then train and compare the reasoners; or, for "raven", train PoNG."""
    if task not in ("photos", "raven"):
        raise UserError(f"task must be photos or raven, got {task!r}. Run `vasr demo` or `vasr demo raven`.")
    if task == "photos":
        find_sample_directory()  # raises before `out` is created
    with distributed.open_workspace(out) as directory:
        if task == "raven":
            return _run_raven_demo(
                directory, directory / "solved.png" if out else Path("raven-solved.png"), max_steps, options
            )
        solved = _solve_examples(directory, options)
        log.info("Making analogies from %d photos in %d looks", len(PHOTOS), len(LOOKS))
        build(
            write_labelled_crops(directory / "photos"),
            out=directory / "data",
            count=ANALOGY_COUNT,
            cache=options.get("cache"),
        )
        result = compare(directory / "data", out=directory / "runs", epochs=EPOCHS, max_steps=max_steps, **options)
    result = replace(result, notes=[*result.notes, CAVEAT, *_list_next_steps(out)])
    return DemoResult(**vars(result), solved=solved)


def _solve_examples(directory: Path, options: dict[str, Any]) -> list[str]:
    """Solve `QUESTIONS` without training, draw the first, and return a description of each."""
    IMAGE.check_destination(directory / "solved.png")
    gallery = write_gallery(directory / "gallery")
    solver = Solver(gallery, **options)
    lines: list[str] = []
    for question in QUESTIONS:
        if solver.reader.text_embedder or not any(map(is_text, question)):
            a, b, c = (term if is_text(term) else gallery / term for term in question)
            solution = solver.solve(a, b, c, top=5, out=None if lines else directory / "solved.png")
            explanation = f"\n  {solution.explanation}" if solution.explanation else ""
            lines.append("{} : {} :: {} : ".format(*question) + Path(solution.ranking[0].image).name + explanation)
    return lines


def _list_next_steps(out: str | Path | None) -> list[str]:
    if out is None:
        return ["To keep the images and the runs, pass --out demo."]
    image_path, runs, gallery = (shlex.quote(str(Path(out, name))) for name in ("solved.png", "runs", "gallery"))
    return [
        f"The first analogy is drawn in {image_path}.",
        f"For a report on the runs: vasr report {runs} --out report.html",
        f"To solve interactively: vasr serve {gallery}",
    ]


def _run_raven_demo(directory: Path, image_path: Path, max_steps: int | None, options: dict[str, Any]) -> CompareResult:
    from vasr.commands.generate import generate
    from vasr.data.panels.store import Store

    IMAGE.check_destination(image_path)
    generate("i-raven", count=MATRIX_COUNT, configurations=["center"], out=directory / "data")
    result = compare(
        directory / "data", reasoners=["pong"], out=directory / "runs", max_steps=max_steps or RAVEN_STEPS, **options
    )
    run = Run.load(directory / "runs/pong-0")
    test = open_dataset(directory / "data", run.resolve_data_config(DataConfig(**options))).load_problems("test")
    drawn, store = test.select_rows(torch.arange(min(DRAWN_MATRIX_COUNT, len(test)))), Store(directory / "data")
    confidences, choices = (
        (score_problems(run.load_reasoner(), drawn, torch.device("cpu")) / run.temperature).softmax(1).max(1)
    )
    columns = torch.cat([drawn.context, drawn.candidates], dim=1), drawn.answer, choices, confidences
    entries = [
        (store.read_panels(cells), answer, choice, f"{'right' if choice == answer else 'wrong'}, {confidence:.0%} sure")
        for cells, answer, choice, confidence in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_sheet(image_path, entries)
    return replace(result, notes=[*result.notes, f"The first test matrices, with PoNG's answers, are in {image_path}."])
