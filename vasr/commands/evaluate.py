"""`vasr eval`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from embeddings.runtime.errors import UserError
from embeddings.runtime.process import is_main_process
from vasr.core import distributed, outputs
from vasr.core.config import DataConfig
from vasr.core.reasoner_names import to_reasoner_name
from vasr.data import open_dataset
from vasr.engine.evaluation.answers.scoring import score_answers
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.evaluation.results import EvalResult
from vasr.engine.evaluation.retrieval import evaluate_retrieval
from vasr.engine.registry import (
    apply_facets,
    check_reasoner_on_dataset,
    create_training_free,
    find_reasoner,
    get_default_reasoner,
    require_training_free,
)
from vasr.engine.runs.run import Run
from vasr.engine.scoring.predictions import write_predictions, write_submission


def eval(
    data: Any,
    *,
    run: str | Path | None = None,
    reasoner: Any = None,
    answers: Any = None,
    option: Mapping[str, Any] | None = None,
    facets: Mapping[str, Sequence[str]] | None = None,
    split: str | None = None,
    gallery: bool = False,
    labels: Any = None,
    predictions: str | Path | None = None,
    submission: str | Path | None = None,
    include_seen: bool = False,
    **options: Any,
) -> EvalResult:
    """Score a trained `run`, a training-free `reasoner` or a table of `answers`, on a split (by default `test`).

    On photos, the default reasoner is that of `solve`. With `gallery`, each answer is also retrieved from all the
    split's images, and any image with the expected `labels` is correct. They default to the data set's labels.csv.

    `answers` is a file or a DataFrame with a problem id and a choice or scores in each row, such as the replies to
    `export`, or a `predictions` file. A missing or unparsable answer counts as wrong.

    Problems that use one of the run's training images, or a copy of one, are excluded unless `include_seen`. A run of
    a custom `module:Class` needs that name as `reasoner` too, unless the module is already imported. The other options
    are the fields of `DataConfig`.
    """
    if answers is not None:
        unused = {"run": run, "reasoner": reasoner, "option": option, "facet": facets, "gallery": gallery}
        unused |= {"labels": labels is not None, "predictions": predictions, "submission": submission}
        if conflicts := [name for name, value in unused.items() if value]:
            raise UserError(f"--answers scores a finished table, so it excludes --{conflicts[0]}. Omit one of them.")
        dataset = open_dataset(data, DataConfig(**options))
        return score_answers(answers, dataset, split or dataset.selected_split or "test", include_seen).summarize()
    if labels is not None and not gallery:
        raise UserError("--labels needs --gallery: it defines which gallery images are correct answers. Add --gallery.")
    reasoner, option = apply_facets(to_reasoner_name(reasoner), option, facets)
    if (
        predictions
        and submission
        and Path(predictions).expanduser().resolve() == Path(submission).expanduser().resolve()
    ):
        raise UserError(f"--predictions and --submission are both {predictions}. Give two different files.")
    outputs.PREDICTIONS.check_destination(predictions)
    outputs.SUBMISSION.check_destination(submission)
    loaded_run = None if run is None else Run.load(run, [reasoner])
    config = DataConfig(**options)
    dataset = open_dataset(data, loaded_run.resolve_data_config(config) if loaded_run else config)
    split = split or dataset.selected_split or "test"
    reasoner = reasoner or (None if loaded_run else dataset.default_reasoner)
    if not (loaded_run or reasoner or dataset.has_photos):
        raise UserError(
            f"{dataset.source} has no default reasoner. Give either --run RUN, or a training-free --reasoner."
        )
    name = loaded_run.name if loaded_run else reasoner or get_default_reasoner(dataset.text_embedder)
    reads = (loaded_run.task.cell,) if loaded_run else find_reasoner(name).reads
    if gallery and not (dataset.has_photos and dataset.choose_cell_kind(reads) == "vectors"):
        raise UserError(
            f"--gallery is for photos and a reasoner that reads vectors, got {name} on {dataset.source}. Omit it."
        )
    if loaded_run:
        loaded_run.check_request(reasoner, option)
        check_reasoner_on_dataset(name, dataset, split, loaded_run.config.options)
    else:
        require_training_free(name, check_reasoner_on_dataset(name, dataset, split, option))

    dataset = dataset.apply_default_layers(find_reasoner(name).layers)
    label_codes = dataset.load_labels(split, labels) if gallery else None
    evaluator = SplitEvaluator(dataset, split, include_seen)
    scored = evaluator(loaded_run) if loaded_run else evaluator.score_training_free(name, option)
    result, problems, scores = scored.summarize(), scored.problems, scored.scores
    if predictions and is_main_process():
        write_predictions(predictions, problems, scores, scored.temperature, excluded=scored.excluded)
    if submission and is_main_process():
        write_submission(submission, scores)
    if gallery and result.labelled:
        # As in `solve`, a training-free reasoner takes its statistics from the images that it searches.
        retrieval_reasoner = (
            scored.reasoner
            if loaded_run
            else create_training_free(name, problems.task, option, dataset.text_embedder, problems.sample_cells)
        )
        device = distributed.get_device(dataset.config.device)
        result = replace(
            result,
            **asdict(evaluate_retrieval(retrieval_reasoner, problems.select_rows(scored.counted), label_codes, device)),
        )
        if not label_codes:
            result.notes.append(
                "There are no labels, so D alone counts as correct. Give a table of them with --labels."
            )
    return result
