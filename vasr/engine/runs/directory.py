"""Lock a run directory for training, and check that an existing run in it can be resumed."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from embeddings.runtime.atomic import TEMPORARY_FILE_PATTERN
from embeddings.runtime.errors import UserError
from embeddings.runtime.process import is_main_process
from vasr.core import distributed
from vasr.core.files import read_json, write_json
from vasr.core.locks import acquire_file_lock
from vasr.engine.runs.behaviour import make_training_probe
from vasr.engine.runs.config import CONFIG_FILE, RunConfig, read_config, strip_local_paths
from vasr.engine.runs.run import BEHAVIOUR_FILE, CHECKPOINT_FILE, WEIGHTS_FILE, Run, is_possible_rename

# The config keys that must be equal for a run to resume, and their names in messages. Paths, versions and precision
# may change.
RESUME_FIELDS = {key: key for key in ("reasoner", "options", "seed", "init", "recipe", "task", "backbone")}
RESUME_FIELDS |= {"fingerprint": "data", "holdout": "dev split", "problems": "problem count"}


@contextmanager
def lock_run_directory(directory: Path, config: RunConfig, trainable: bool) -> Iterator[None]:
    """Lock `directory` and write `config`. It must be empty, or hold a run with equal config and behaviour."""
    with ExitStack() as stack:
        if is_main_process():
            previous = read_existing_config(directory)
            if previous:
                _check_resumable(directory, previous, config, trainable)
            stack.enter_context(acquire_file_lock(directory / ".lock", wait=False))
            for temporary_file in directory.glob(TEMPORARY_FILE_PATTERN):
                temporary_file.unlink()
            write_json(directory / CONFIG_FILE, strip_local_paths(config, previous.id if previous else None).to_json())
            if trainable and not (_has_progress(directory) and (directory / BEHAVIOUR_FILE).exists()):
                probe = make_training_probe(config.reasoner, config.task, config.options)
                write_json(directory / BEHAVIOUR_FILE, probe.fingerprint)
        distributed.require_same_on_all_processes(config.fingerprint, "data set")
        config_bytes = (directory / CONFIG_FILE).read_bytes() if (directory / CONFIG_FILE).exists() else None
        distributed.require_same_on_all_processes(
            (config_bytes, (directory / CHECKPOINT_FILE).exists()), f"directory at {directory}"
        )
        yield


def copy_renamed_run(directory: Path, config: RunConfig) -> None:
    """Create `directory` as a copy of a sibling that holds the same run under its class's former name."""
    if directory.exists() or ":" not in config.reasoner or not is_main_process():
        return
    for path in sorted(directory.parent.glob(f"*/{BEHAVIOUR_FILE}")):
        with suppress(UserError):
            previous = read_config(path.parent)
            if is_possible_rename(previous.reasoner, config.reasoner):
                _check_resumable(path.parent, previous, config, trainable=True)
                with TemporaryDirectory(prefix=".", dir=directory.parent) as staging:
                    shutil.copytree(path.parent, Path(staging, "run")).rename(directory)
                return


def read_existing_config(directory: Path) -> RunConfig | None:
    """Return the config in `directory`; None if that is absent or empty. Raise `UserError` for other contents."""
    if (directory / CONFIG_FILE).exists():
        return read_config(directory)
    if directory.is_file() or any(not path.name.startswith(".") for path in directory.glob("*")):
        raise UserError(f"{directory} holds files that are not a run. Choose a new or empty directory for --out.")
    return None


def choose_holdout(directory: Path, may_train: bool) -> str:
    """Return how to hold out a dev split for the run in `directory`; see `TrainingSplits.holdout`.

    An existing run resumes with its original method. A training-free reasoner cannot memorise shared images.
    """
    previous = read_existing_config(directory)
    return (previous and previous.holdout) or ("copies" if may_train else "random")


def _has_progress(directory: Path) -> bool:
    return (directory / CHECKPOINT_FILE).exists() or (directory / WEIGHTS_FILE).exists()


def _check_resumable(directory: Path, previous: RunConfig, config: RunConfig, trainable: bool) -> None:
    name = config.reasoner
    fingerprint = read_json(directory / BEHAVIOUR_FILE) if (directory / BEHAVIOUR_FILE).exists() else None
    actual, expected = config.to_json(), previous.to_json()
    if fingerprint and is_possible_rename(previous.reasoner, name):
        expected["reasoner"] = name
    if config.recipe.schedule != "cosine":  # only a cosine schedule depends on the epoch count
        expected["recipe"]["epochs"] = config.recipe.epochs
    if previous.backbone == config.backbone:  # which ignores their names
        expected["backbone"] = actual["backbone"]
    if changed := [key for key in RESUME_FIELDS if actual[key] != expected[key]]:
        details = "; ".join(_describe_difference(RESUME_FIELDS[key], actual[key], expected[key]) for key in changed)
        raise UserError(
            f"{directory} holds a run with another {', '.join(RESUME_FIELDS[key] for key in changed)} "
            f"({details}). Repeat its settings to resume it, or choose another --out."
        )
    if not (trainable and _has_progress(directory)):
        return
    if fingerprint and not make_training_probe(name, config.task, config.options).matches(fingerprint):
        raise UserError(
            f"The code of {name} has changed since the run at {directory} was trained: its initial weights, "
            "scores or loss differ now. Restore the code, or train again: delete that directory, or choose "
            "another --out."
        )
    if (directory / WEIGHTS_FILE).exists():
        Run.load(directory, [name]).load_reasoner()  # raises if the trained weights give other scores now
        if not (directory / CHECKPOINT_FILE).exists():
            raise UserError(f"The run at {directory} has no {CHECKPOINT_FILE} to resume from. Choose another --out.")


def _describe_difference(name: str, actual: Any, expected: Any) -> str:
    if isinstance(actual, dict) and isinstance(expected, dict):
        keys = [key for key in expected | actual if actual.get(key) != expected.get(key)]
        return "; ".join(_describe_difference(f"{name}.{key}", actual.get(key), expected.get(key)) for key in keys)
    return f"{name} is {json.dumps(actual)}, expected {json.dumps(expected)}"
