"""Generalisation of `induction`: trained, against untrained and against an oracle that knows the training rules."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

import reasoners
import vasr
from reasoners.perception.layouts import CONTEXT
from tests.vasr.data.raven_oracle import known_rules_fitted
from vasr.core.config import DataConfig
from vasr.core.metrics import compute_correctness
from vasr.core.problems import Problems, TensorCells
from vasr.data import open_dataset
from vasr.data.raven.kinds import KINDS
from vasr.data.raven.omission import TEST_SPLITS
from vasr.data.raven.rules import RULE_NAMES
from vasr.engine.runs.run import Run
from vasr.engine.scoring.batches import score_problems

COLOR_COUNT = 10  # levels of the Color attribute
COLOR = 3  # the column of a symbol cell
OMISSIONS = (["Progression"], ["Progression", "Arithmetic"], ["Distribute_Three"])
# Written after the model was frozen, so they did not affect its design. Each gives the third Color level.
NEW_RELATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "the mirror of the first, 9 − a": lambda a, b: 9 - a,
    "the darker of the two, max(a, b)": torch.maximum,
}


def load_symbols(data: Path, split: str, **options: Any) -> Problems:
    return open_dataset(data, DataConfig(**options)).load_problems(split, ("symbols",))


def print_accuracies(title: str, run: Run, problems: Problems, trained_rules: list[str] | None) -> None:
    models = {"trained": run.load_reasoner(), "untrained": reasoners.build_reasoner("induction", problems.task)}
    scores = {name: score_problems(model, problems, torch.device("cpu")) for name, model in models.items()}
    if trained_rules:
        cells = problems.cells.gather_rows(torch.cat([problems.context, problems.candidates], dim=1))
        scores["oracle"] = torch.tensor([known_rules_fitted(trained_rules, problem) for problem in cells])
    accuracies = (f"{name} {compute_correctness(values, problems).mean():6.1%}" for name, values in scores.items())
    print(f"{title:62} n = {len(problems):5,}  ", "  ".join(accuracies), flush=True)


def apply_colour_relation(problems: Problems, relation: Callable[[Tensor, Tensor], Tensor]) -> Problems:
    """Return the Center problems, with their Color levels redrawn to follow `relation`."""
    center = problems.select_rows(torch.from_numpy(problems.tags["configuration"] == "center_single").nonzero()[:, 0])
    cells = center.cells.gather_rows(torch.cat([center.context, center.candidates], dim=1))
    colors = cells[:, :, 0, COLOR]
    n = len(cells)
    generator = torch.Generator().manual_seed(0)
    a, b = torch.randint(COLOR_COUNT, (2, n, 3), generator=generator)
    grid = torch.stack([a, b, relation(a, b)], dim=-1).flatten(1)
    context, correct = grid.split(CONTEXT, dim=1)
    incorrect = (correct + torch.randint(1, COLOR_COUNT, (n, 1), generator=generator)) % COLOR_COUNT
    was_correct = colors[:, CONTEXT:] == colors[range(n), CONTEXT + center.answer][:, None]
    colors.copy_(torch.cat([context, torch.where(was_correct, correct, incorrect)], dim=1))
    rows = torch.arange(colors.numel()).view_as(colors)
    return replace(
        center, cells=TensorCells(cells.flatten(0, 1)), context=rows[:, :CONTEXT], candidates=rows[:, CONTEXT:]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", type=Path, help="an I-RAVEN directory with XML, from another generator")
    published = parser.parse_args().published
    with TemporaryDirectory() as scratch:

        def generate_and_train(name: str, kind: str, count: int, omit: list[str]) -> tuple[Path, Run]:
            data = Path(scratch, name)
            vasr.generate(kind, count=count, omit=omit, size=16, out=data)  # the pixels are not used
            result = vasr.train(data, reasoner="induction", out=data.with_suffix(".run"))
            matrices = len(load_symbols(data, "train"))
            print(f"{name}: trained on {matrices:,} matrices in {result.seconds:.0f} s")
            return data, Run.load(result.run)

        for omit in OMISSIONS:
            data, run = generate_and_train(f"without {', '.join(omit)}", "i-raven", 5000, omit)
            trained_rules = [name for name in RULE_NAMES if name not in omit]
            for test in TEST_SPLITS:
                print_accuracies(f"  {test}", run, load_symbols(data, test), trained_rules)
            if published:
                for test in ("same", "different"):
                    problems = load_symbols(published, test, omit=omit, cache=scratch)
                    print_accuracies(f"  {test}, from the other generator", run, problems, trained_rules)
            for title, relation in NEW_RELATIONS.items():
                print_accuracies(
                    f"  Color is {title}",
                    run,
                    apply_colour_relation(load_symbols(data, "same"), relation),
                    trained_rules,
                )
        for kind in (kind for kind, held_out in KINDS.items() if held_out):
            data, run = generate_and_train(kind, kind, 500, [])
            print_accuracies("  test", run, load_symbols(data, "test"), None)


if __name__ == "__main__":
    main()
