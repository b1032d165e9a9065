"""`vasr compare`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from embeddings.backbones.custom import Backbone
from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError, require_positive
from embeddings.runtime.process import is_main_process
from reasoners import CONTROLS, OBJECT_REASONER, OPT_IN_REASONERS, REGISTRY
from vasr.commands.train import check_train_config
from vasr.core import distributed
from vasr.core.config import DataConfig, TrainConfig, to_list
from vasr.core.files import to_file_name
from vasr.core.reasoner_names import to_reasoner_name
from vasr.data import open_dataset
from vasr.data.base import Dataset
from vasr.engine.evaluation.answers.assignment import assign_answers, name_answer_files, separate_answer_files
from vasr.engine.evaluation.comparison import CompareResult, make_rows
from vasr.engine.evaluation.comparison_runner import ComparisonRunner
from vasr.engine.evaluation.comparison_tables import check_table_paths, resolve_names
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.evaluation.settings import Setting, SettingGrid
from vasr.engine.evaluation.sweep import check_sweep
from vasr.engine.registry import Trainability, check_reasoner_on_dataset, find_reasoner, supports_dataset
from vasr.engine.runs.directory import read_existing_config
from vasr.engine.runs.run import Run, find_runs


class TrainingPlan(NamedTuple):
    """The arguments of `ComparisonRunner.add_reasoners` for one data set and one backbone."""

    dataset: Dataset
    settings: dict[str, list[Setting]]  # by reasoner
    directory: Path
    may_train: bool


def compare(
    data: Any,
    *,
    reasoners: Any = None,
    backbone: Any = None,
    option: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    runs: Sequence[str | Path] | None = None,
    seeds: int = 1,
    seed: int = 0,
    split: str | None = None,
    out: str | Path | None = None,
    table: str | Path | Sequence[str | Path] | None = None,
    sweep_table: str | Path | Sequence[str | Path] | None = None,
    names: Mapping[Any, str] | None = None,
    epochs: int | Mapping[str, int] | None = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    log_with: str | None = None,
    init: str | Path | None = None,
    include_seen: bool = False,
    **options: Any,
) -> CompareResult:
    """Embed, train and score several reasoners and the controls. With `out`, the runs are saved and can be resumed.

    `data` and `backbone` may be lists. `reasoners` are names or classes, and default to every compatible built-in one,
    or to none if `runs` are given: finished runs, or tables of answers. An `option` applies to each reasoner that has
    it; "relation.rank" applies to one. `epochs` is one limit for all, or a limit by reasoner name. `init` applies to
    its run's reasoner. Problems that use a training image are excluded unless `include_seen`.

    `sweep` lists values of options, or of epochs, max_steps, batch_size and learning_rate. Every combination is trained
    with every seed, and only the one with the best mean dev accuracy is scored on `split`.

    `table` and `sweep_table` are files to write: .csv, .md or .tex. `names` renames rows, backbones and data sets.
    """
    require_positive(seeds=seeds)
    if sweep_table and not sweep:
        raise UserError("--sweep-table needs --sweep, whose settings it lists. Add one, as in --sweep rank=64,128.")
    requested = list(dict.fromkeys(map(to_reasoner_name, to_list(reasoners))))
    sources = _assign_names(list(data) if isinstance(data, list | tuple) else [data])  # a dict is one data set
    if not sources:
        raise UserError("data is empty, expected at least one data set.")
    run_locations, answer_paths = separate_answer_files(to_list(runs))
    check_table_paths([*to_list(table), *to_list(sweep_table)], answer_paths)
    answer_files = name_answer_files(answer_paths)
    finished_runs = [Run.load(location, requested) for location in find_runs(run_locations)]
    init_name = Run.load(init, requested).name if init else None
    finished_names = {run.name for run in finished_runs} - {init_name}
    requested = [name for name in requested if name in REGISTRY or name not in finished_names]
    requested += [init_name] if init_name and init_name not in requested else []
    use_all = not (requested or finished_runs or answer_files)
    shared_config = TrainConfig("", seed, None, max_steps, batch_size, learning_rate, log_with)
    grid = SettingGrid(list(REGISTRY) if use_all else requested, shared_config, seeds, epochs, option, sweep)
    backbones = _assign_names(list(dict.fromkeys(to_list(backbone)))) or {"": None}
    data_configs = {name: DataConfig(backbone=spec, **options) for name, spec in backbones.items()}
    check_train_config(shared_config, DataConfig())
    if init_name:
        grid.inits[init_name] = init
        for setting in grid.list_settings(init_name):
            data_configs = {
                name: check_train_config(setting.configs[0], config) for name, config in data_configs.items()
            }
    elif finished_runs and not backbone:  # the controls then use the first run's backbone
        data_configs[""] = finished_runs[0].resolve_data_config(data_configs[""])
    known_names = [*requested, *answer_files, *sources, *backbones, *REGISTRY]
    names = resolve_names(names or {}, known_names, answer_files, finished_runs)

    with distributed.open_workspace(out) as directory:
        datasets = {
            (name, backbone_name): open_dataset(source, config)
            for name, source in sources.items()
            for backbone_name, config in data_configs.items()
        }
        has_rows = bool(finished_runs or answer_files) or any(item.has_split("train") for item in datasets.values())
        runners: dict[str, ComparisonRunner] = {}
        plans: dict[str, list[TrainingPlan]] = {name: [] for name in sources}
        for (name, backbone_name), dataset in datasets.items():  # everything is checked before anything is embedded
            runner = runners.setdefault(name, ComparisonRunner(split or dataset.selected_split or "test", include_seen))
            subdirectories = [
                part for part, alternatives in ((name, sources), (backbone_name, backbones)) if len(alternatives) > 1
            ]
            trainabilities = _select_reasoners(requested, grid, dataset, runner, use_all)
            if not dataset.has_split("train"):
                trainabilities = _select_training_free(trainabilities, requested, dataset, strict=not has_rows)
                runner.notes.append("There is no train split, so only the training-free reasoners are compared.")
            plan = _make_plan(dataset, trainabilities, grid, directory.joinpath(*map(to_file_name, subdirectories)))
            runner.notes += check_sweep(plan.settings, dataset, runner.split)
            plans[name].append(plan)
        settings = (setting for group in plans.values() for plan in group for setting in plan.settings.values())
        grid.check_all_swept([alternatives[0] for alternatives in settings])
        splits = {name: (plans[name][0].dataset, runner.split) for name, runner in runners.items()}
        answers = assign_answers(answer_files, splits, include_seen)

        rows, notes, sweep_rows = [], [], []
        for name, runner in runners.items():
            _add_finished_runs(runner, finished_runs, sources[name], DataConfig(**options))
            for plan in plans[name]:
                runner.add_reasoners(*plan)
            for scored in answers[name]:
                runner.add_answers(scored, plans[name][0].dataset)
            runner.evaluate_retrieval(plans[name][0].dataset)
            rows += make_rows(name, runner.entries, runner.counted)
            sweep_rows += [replace(row, data=name) for row in runner.sweep]
            notes += [f"{name}: {note}" if len(runners) > 1 else note for note in runner.notes]

    result = CompareResult.from_rows(runner.split, rows, notes, sweep_rows, names)
    if is_main_process():
        for path in to_list(table):
            result.write(path)
        for path in to_list(sweep_table):
            result.write_sweep(path)
    return result


def _assign_names(sources: list[Any]) -> dict[str, Any]:
    """Return data sets or backbones by the base names of their paths, numbered where two are equal."""

    def get_name(source: Any) -> str:
        if isinstance(source, Backbone):
            return source.name
        return os.path.basename(os.path.abspath(source)) if is_path(source) else "data"

    names = list(map(get_name, sources))
    distinct = [name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]
    return dict(zip(distinct, sources, strict=True))


def _add_finished_runs(runner: ComparisonRunner, runs: list[Run], source: Any, requested_config: DataConfig) -> None:
    evaluators: dict[str, SplitEvaluator] = {}  # shared by the runs with the same data config
    for run in runs:
        config = run.resolve_data_config(requested_config)
        if (key := repr(config)) not in evaluators:
            evaluators[key] = SplitEvaluator(open_dataset(source, config), runner.split, runner.include_seen)
        runner.add_run(evaluators[key], run)


def _select_reasoners(
    requested: list[str],
    grid: SettingGrid,
    dataset: Dataset,
    runner: ComparisonRunner,
    use_all: bool,
) -> dict[str, Trainability]:
    """Return the `requested` reasoners and the compatible defaults, with their trainability. No image is embedded."""
    defaults = [name for name in REGISTRY if name not in OPT_IN_REASONERS] if use_all else CONTROLS
    compatible = [name for name in defaults if supports_dataset(name, dataset, runner.split)]
    if dataset.has_split("train") and dataset.config.pooling != "patches":  # a training set's patches take gigabytes
        compatible = [name for name in compatible if find_reasoner(name).reads != ("patches",)]
    if dataset.has_split("train") and dataset.default_reasoner != OBJECT_REASONER:  # it would take most of the time
        compatible = [name for name in compatible if name != OBJECT_REASONER]
    return {
        name: check_reasoner_on_dataset(name, dataset, runner.split, setting.configs[0].option)
        for name in (*requested, *compatible)
        for setting in grid.list_settings(name, is_trainable=False)
    }


def _make_plan(
    dataset: Dataset, trainabilities: dict[str, Trainability], grid: SettingGrid, directory: Path
) -> TrainingPlan:
    settings = {
        name: grid.list_settings(name, is_trainable=value is not Trainability.TRAINING_FREE)
        for name, value in trainabilities.items()
    }
    for alternatives in settings.values():
        for setting in alternatives:  # raises now if a run's directory has other contents
            read_existing_config(setting.list_run_directories(directory)[0])
    may_train = any(value is not Trainability.TRAINING_FREE for value in trainabilities.values())
    return TrainingPlan(dataset, settings, directory, may_train)


def _select_training_free(
    trainabilities: dict[str, Trainability], requested: list[str], dataset: Dataset, strict: bool
) -> dict[str, Trainability]:
    """Return the reasoners that need no train split. With `strict`, that must include every `requested` one."""
    selected: dict[str, Trainability] = {
        name: value for name, value in trainabilities.items() if value is not Trainability.TRAINABLE
    }
    if strict and (rejected := [name for name in requested if name not in selected]):
        raise UserError(f"{dataset.source} has no train split, which {rejected[0]} needs. Omit it, or add the split.")
    if strict and not selected:
        raise UserError(f"{dataset.source} has no train split, and every compatible reasoner needs one. Add the split.")
    return selected
