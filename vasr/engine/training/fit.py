"""Set up Accelerate around the trainer: the device, the precision and the trackers."""

import os
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from torch import Tensor

from embeddings.runtime.device import has_bf16
from embeddings.runtime.errors import UserError
from embeddings.runtime.process import get_world_size
from reasoners import Reasoner, Recipe
from vasr.core.config import TrainConfig
from vasr.core.problems import Problems
from vasr.engine.runs.run import CHECKPOINT_FILE
from vasr.engine.scoring.batches import score_problems
from vasr.engine.training.checkpoint import TrainState
from vasr.engine.training.trainer import Trainer

# Prefixes of the variables from which Accelerate detects a distributed job, or another program's launch settings.
LAUNCH_VARIABLES = (
    "LOCAL_RANK",
    "WORLD_SIZE",
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "ACCELERATE_",
)


def fit_reasoner(
    config: TrainConfig,
    reasoner: Reasoner,
    train: Problems,
    dev: Problems,
    device: torch.device,
    run_directory: Path | None = None,
) -> tuple[TrainState, Tensor]:
    """Train `reasoner` in place, and leave it with its best weights.

    Args:
        run_directory: receives the checkpoint and the trackers' logs. An existing checkpoint is resumed.

    Returns:
        The final state, and the dev scores [problem_count, candidate_count] of the best weights.
    """
    if len(train) < get_world_size():
        raise UserError(
            f"The train split has {len(train)} problems, expected at least one for each of the {get_world_size()} "
            "processes. Start fewer processes."
        )
    rng_devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(rng_devices, device_type=device.type if rng_devices else "cuda"), torch.enable_grad():
        torch.default_generator.manual_seed(config.seed)
        if reasoner.overrides_observe and not config.init:
            reasoner.observe(train.sample_cells())
        if not reasoner.trainable:
            return TrainState(), score_problems(reasoner, dev.to(device), device)
        with _create_isolated_accelerator(config, reasoner.recipe, device, run_directory) as accelerator:
            trainer = Trainer(
                reasoner, config.seed, train, dev, accelerator, run_directory and run_directory / CHECKPOINT_FILE
            )
            scores = trainer.fit(config.max_steps)
        return trainer.state, scores


@contextmanager
def hide_entries(mapping: MutableMapping[str, Any], prefix: str | tuple[str, ...] = "") -> Iterator[None]:
    """Remove the entries whose keys start with `prefix`. On exit, restore them and drop any new such entries."""

    def pop_entries() -> dict[str, Any]:
        return {key: mapping.pop(key) for key in list(mapping) if key.startswith(prefix)}

    hidden = pop_entries()
    try:
        yield
    finally:
        pop_entries()
        mapping.update(hidden)


@contextmanager
def _create_isolated_accelerator(
    config: TrainConfig, recipe: Recipe, device: torch.device, run_directory: Path | None
) -> Iterator[Accelerator]:
    """Yield an Accelerator that is independent of the caller's, whose global state is restored on exit."""
    is_single_process = get_world_size() == 1
    log_directory = run_directory and run_directory / "logs"
    with ExitStack() as stack:
        # Accelerate has no public way to set its singletons aside. If this private attribute goes, training still
        # works, but shares them with the caller.
        for singleton in (AcceleratorState, GradientState, *([PartialState] if is_single_process else [])):
            stack.enter_context(hide_entries(getattr(singleton, "_shared_state", {})))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        with hide_entries(os.environ, LAUNCH_VARIABLES if is_single_process else ()):
            accelerator = Accelerator(
                cpu=device.type == "cpu",
                mixed_precision="bf16" if (device.type != "cpu" or recipe.cpu_bf16) and has_bf16(device) else "no",
                log_with=config.log_with,
                project_dir=log_directory,
            )
        if run_directory:
            metadata = {"reasoner": config.reasoner, "seed": config.seed}
            accelerator.init_trackers("vasr", metadata, {"wandb": {"dir": log_directory, "name": run_directory.name}})
        for tracker in accelerator.trackers:
            stack.callback(tracker.finish)
        yield accelerator
