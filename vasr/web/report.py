"""`vasr report`: score runs on the problems that they share, and write one self-contained page about them."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from embeddings.runtime.errors import UserError, require_positive
from embeddings.runtime.process import is_main_process
from vasr.core import metrics, outputs
from vasr.core.config import DataConfig, to_list
from vasr.core.files import to_public_name, write_text
from vasr.core.problems import Problems
from vasr.core.results import Result
from vasr.data import open_dataset
from vasr.engine.evaluation.answers.assignment import name_answer_files, separate_answer_files
from vasr.engine.evaluation.answers.scoring import AnswerScores, score_answers
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.evaluation.results import SplitScores
from vasr.engine.runs.run import Run, find_runs
from vasr.web.report_answers import describe_answers
from vasr.web.report_content import compute_gaps, describe_problems, describe_run
from vasr.web.report_page import render_page


@dataclass(frozen=True)
class ReportResult(Result):
    out: str
    runs: list[str]
    problems: int
    shown: int  # problems whose images are in the page


def report(
    runs: Sequence[str | Path] | str | Path,
    *,
    out: str | Path,
    data: Any = None,
    split: str | None = None,
    limit: int = 2000,
    reasoners: Sequence[str] | str = (),
    include_seen: bool = False,
    **options: Any,
) -> ReportResult:
    """Score runs, directories of runs or tables of answers on a split of the first run's data, and write a page.

    The metrics cover the problems that all runs share, without training overlap. `limit` of them, evenly spaced, are
    shown with their images. `reasoners` names each custom `module:Class` that a run needs.
    """
    require_positive(limit=limit)
    outputs.REPORT.check_destination(out)
    trusted_reasoners = to_list(reasoners)
    run_locations, answer_paths = separate_answer_files(to_list(runs))
    loaded_runs = [Run.load(directory, trusted_reasoners) for directory in find_runs(run_locations)]
    if not loaded_runs and not answer_paths:
        raise UserError("runs is empty. Pass at least one run.")
    if data is None and not loaded_runs:
        raise UserError(f"The answers {answer_paths[0]} name no data set. Give --data.")
    if data is None:
        data, split = loaded_runs[0].get_local_path("data"), split or "test"
        if data is None:
            raise UserError(
                f"Cannot find {loaded_runs[0].config.data}, which {loaded_runs[0].directory} trained on. Give --data."
            )
        options = {
            "variant": loaded_runs[0].config.variant,
            "images": loaded_runs[0].get_local_path("images"),
        } | options

    evaluators: dict[str, SplitEvaluator] = {}
    results: list[SplitScores | AnswerScores] = []
    for run in loaded_runs:
        config = run.resolve_data_config(DataConfig(**options))
        key = repr(
            (
                config.backbone,
                config.pooling,
                config.layers,
                config.fast,
                config.precision,
                config.omit,
                run.get_local_path("embeddings"),
            )
        )
        if key not in evaluators:
            dataset = open_dataset(data, config)
            split = split or dataset.selected_split or "test"
            evaluators[key] = SplitEvaluator(dataset, split, include_seen)
        dataset = evaluators[key].dataset
        results.append(evaluators[key](run))
    if not loaded_runs:
        dataset = open_dataset(data, DataConfig(**options))
    split = split or dataset.selected_split or "test"
    answer_files = name_answer_files(answer_paths)
    results += [score_answers(path, dataset, split, include_seen, name) for name, path in answer_files.items()]
    notes = [note for result in results for note in result.notes]
    valid_ids = [result.problems.ids[~result.excluded] for result in results]
    shared_ids = functools.reduce(np.intersect1d, valid_ids)
    if not len(shared_ids):
        raise UserError(f"These runs have no problem of {split} in common. Report them separately.")
    if any(len(ids) > len(shared_ids) for ids in valid_ids):
        notes.append(
            f"The runs have different {split} problems; all metrics are for the {len(shared_ids):,} in common."
        )

    labels, entries, correctness = _make_run_labels(loaded_runs, list(answer_files)), [], []
    shown_rows = torch.linspace(0, len(shared_ids) - 1, min(limit, len(shared_ids))).round().long()
    for index, (label, result) in enumerate(zip(labels, results, strict=True)):
        is_shared = _mask_ids(result.problems, shared_ids)
        problems, scores = result.problems.select_rows(is_shared), result.scores[is_shared]
        if isinstance(scores, metrics.Votes):
            entries.append(describe_answers(label, problems, scores, shown_rows))
        else:
            entries.append(describe_run(label, loaded_runs[index], problems, scores, shown_rows))
        correctness.append(metrics.compute_correctness(scores, problems))
    drawn = problems
    if problems.task.cell in ("symbols", "images") and not problems.names:  # their rows are not the store's panel ids
        panels = dataset.load_problems(split)
        drawn = panels.select_rows(_mask_ids(panels, shared_ids))
    content = {
        "title": f"{to_public_name(dataset.source)}, {split}",
        "n": len(problems),
        "answered": int((problems.answer >= 0).sum()),
        "task": asdict(problems.task),
        "notes": list(dict.fromkeys(notes)),
        "runs": entries,
        "gaps": compute_gaps(correctness, problems),
        **describe_problems(dataset, split, drawn.select_rows(shown_rows)),
    }
    if is_main_process():
        write_text(out, render_page(content), outputs.REPORT)
    return ReportResult(str(out), labels, len(problems), len(shown_rows))


def _mask_ids(problems: Problems, ids: np.ndarray) -> torch.Tensor:
    id_set = set(ids.tolist())  # `np.isin` is quadratic on arrays of objects
    return torch.tensor([problem_id in id_set for problem_id in problems.ids.tolist()])


def _make_run_labels(runs: list[Run], answer_names: list[str]) -> list[str]:
    """Return each run's directory name, numbered if it is repeated. The page must show no local path."""
    names = [run.directory.resolve().name for run in runs] + answer_names
    return [name if names.count(name) == 1 else f"{name} ({i})" for i, name in enumerate(names, 1)]
