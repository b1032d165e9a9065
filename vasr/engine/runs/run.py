"""A finished run: a directory with a reasoner's config and weights."""

import logging
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor

from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache.vectors import Cache
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest
from reasoners import REGISTRY, Reasoner, Task
from vasr.core import hub
from vasr.core.config import DataConfig
from vasr.core.files import read_json
from vasr.core.reasoner_names import to_reasoner_name
from vasr.data.base import open_embedder
from vasr.data.photos.imported import UNKNOWN_BACKBONE
from vasr.engine.registry import create_reasoner, find_reasoner
from vasr.engine.runs import local_state
from vasr.engine.runs.behaviour import Fingerprint, make_scoring_probe
from vasr.engine.runs.config import CONFIG_FILE, RunConfig, read_config
from vasr.engine.runs.embedding_signature import SIGNATURE_FILE, check_embedding_signature
from vasr.engine.runs.migrations import check_format_1_weights
from vasr.engine.splits.train_overlap import TrainingContent
from vasr.engine.tensor_file import load_tensors

log = logging.getLogger("vasr")

METRICS_FILE, PREDICTIONS_FILE, MODEL_CARD_FILE = "metrics.json", "predictions.csv", "README.md"
WEIGHTS_FILE, CHECKPOINT_FILE, TRAINED_ON_FILE = (
    "weights.safetensors",
    "checkpoint.safetensors",
    "trained-on.safetensors",
)
BEHAVIOUR_FILE = "behaviour.json"


@dataclass(frozen=True)
class Run:
    directory: Path
    config: RunConfig
    weights: dict[str, Tensor]
    temperature: float  # softmax(scores / temperature) is calibrated on the dev split
    score_fingerprint: Fingerprint | None = None  # of `weights` under the code that trained them; from format 3

    @classmethod
    def load(cls, location: str | Path, trusted: Collection[str | None] = ()) -> "Run":
        """Load a run from a directory or from the Hub.

        Args:
            trusted: the reasoners that the user gave. No other name in the run's config is ever imported.
        """
        directory = hub.resolve_hub_path(
            location, "model", [CONFIG_FILE, WEIGHTS_FILE, METRICS_FILE, TRAINED_ON_FILE, SIGNATURE_FILE]
        )
        config = read_config(directory)
        if not (directory / WEIGHTS_FILE).exists():
            raise UserError(f"The run at {directory} has not finished. Repeat its `vasr train` command to resume it.")
        weights, metadata = load_tensors(directory / WEIGHTS_FILE)
        run = cls(directory, config, weights, metadata["temperature"], metadata.get("score_fingerprint"))
        trusted = list(map(to_reasoner_name, trusted))
        if run.name in trusted:
            return run
        new_names = [name for name in trusted if name and run.score_fingerprint and is_possible_rename(run.name, name)]
        for name in new_names:
            renamed = replace(run, config=replace(config, reasoner=name))
            if renamed._reproduces_scores:
                return renamed
        if _needs_import(run.name):
            raise UserError(
                f"The run at {location} needs the reasoner {run.name!r}, and importing that runs its code. "
                "If you trust it, name it too, with --reasoner, by that name or as path/file.py:Class."
                + "".join(f" {name!r} gives other scores, so it is not that reasoner renamed." for name in new_names)
            )
        return run

    @property
    def name(self) -> str:
        return self.config.reasoner

    @property
    def digest(self) -> str:
        return compute_digest((self.directory / WEIGHTS_FILE).read_bytes()).hex()

    @property
    def task(self) -> Task:
        return self.config.task

    @property
    def backbone(self) -> BackboneSpec | None:
        return self.config.backbone

    def check_request(self, reasoner: str | None, option: Mapping[str, Any] | None) -> None:
        """Raise `UserError` if the user's `reasoner` or `option` conflicts with the run."""
        if to_reasoner_name(reasoner) not in (None, self.name):
            raise UserError(
                f"The run at {self.directory} has the reasoner {self.name}, but --reasoner is {reasoner}. Omit it."
            )
        if option:
            raise UserError(
                f"--option is {dict(option)}, but a run uses the options that it was trained with. Omit it."
            )

    def load_training_content(self) -> TrainingContent:
        """Return the stored hashes of its training data. `migrations.load_training_content` supports every format."""
        return TrainingContent.load(self.directory / TRAINED_ON_FILE)

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.directory / METRICS_FILE)

    @property
    def has_unverified_code(self) -> bool:
        """Whether its reasoner is a user's, and there is no fingerprint to detect an edit with."""
        return self.score_fingerprint is None and self.name not in REGISTRY

    @cached_property
    def _reproduces_scores(self) -> bool:
        if self.score_fingerprint is None:
            if self.has_unverified_code:
                log.info("The run at %s stores no fingerprint of %s, which must be unedited", self.directory, self.name)
            return True
        probe = make_scoring_probe(self.name, self.task, self.config.options, self.weights)
        return probe.matches(self.score_fingerprint)

    def make_code_changed_error(self) -> UserError:
        return UserError(
            f"The code of {self.name} has changed since the run at {self.directory} was trained: its weights give "
            "other scores now. Restore the code, or train again with another --out."
        )

    def get_local_path(self, key: str) -> str | None:
        """Return the path of "data", "images", "embeddings" or "backbone"; None if it is unknown on this machine."""
        if key in self.config.local:
            return local_state.load_local_paths(str(self.config.id)).get(key)
        return self.config.paths[key]

    def resolve_data_config(self, requested: DataConfig, for_new_images: bool = False) -> DataConfig:
        """Return `requested`, with the run's backbone or embeddings if it names neither.

        Args:
            for_new_images: prefer the backbone to the run's imported embeddings, which lack those images.
        """
        config = replace(requested, omit=requested.omit or self.config.omit)
        expected = self.backbone
        if expected is None:
            if config.backbone:
                raise UserError(
                    f"--backbone is {config.backbone}, but the run at {self.directory} reads {self.task.cell}. Omit it."
                )
            return config
        if config.embeddings is not None:
            return config
        embeddings_path = not config.backbone and self.get_local_path("embeddings")
        if embeddings_path and (expected.weights == UNKNOWN_BACKBONE or not for_new_images):
            return replace(config, embeddings=embeddings_path)
        if expected.weights == UNKNOWN_BACKBONE:
            raise UserError(
                f"The run at {self.directory} was trained on {UNKNOWN_BACKBONE}. Give them with --embeddings."
            )
        config = replace(
            config,
            backbone=config.backbone or self.get_local_path("backbone") or self._find_cached_backbone(expected, config),
            pooling=config.pooling or expected.pooling_without_layers,
            layers=config.layers or expected.layers,
        )
        precision = self.config.precision or ""
        is_default = not config.fast and not config.precision
        if is_default and precision.startswith("int8") and precision not in open_embedder(config).accepted_precisions:
            config = replace(config, precision=precision)  # whose vectors are probably cached
        self._check_backbone(open_embedder(config, self.task.cell).backbone)  # before any image is embedded
        return config

    def _find_cached_backbone(self, expected: BackboneSpec, config: DataConfig) -> str:
        for features in Cache(config.cache).list_spaces():
            if features.backbone == expected:
                return features.backbone.name
        raise UserError(
            f"The run at {self.directory} needs the backbone {expected.name}. Give its directory as --backbone."
        )

    def _check_backbone(self, actual: BackboneSpec) -> None:
        expected = self.backbone
        if expected and actual != expected:
            parts = ("weights", "preprocessing", "pooling", "width")
            values = {part: (getattr(actual, part), getattr(expected, part)) for part in (*parts, "architecture")}
            differing = {part: pair for part, pair in values.items() if pair[0] != pair[1]}
            details = "; ".join(f"{part} is {actual}, expected {value}" for part, (actual, value) in differing.items())
            raise UserError(
                f"The run at {self.directory} was trained on vectors from {expected.name}, and those from "
                f"{actual.name} differ in {', '.join(differing)} ({details}). "
                "Use the run's backbone, or train a new run."
            )

    def check_task(self, task: Task, ignored: Collection[str] = ()) -> None:
        """Raise `UserError` if `task` differs from the run's in a parameter that is not `ignored`."""
        actual, expected = _get_task_parameters(task), _get_task_parameters(self.task)
        if differences := [
            f"{name} is {actual[name]}, expected {value}"
            for name, value in expected.items()
            if name not in ignored and actual.get(name, value) != value
        ]:
            remedy = "Train a run on this data"
            if task.cell == self.task.cell == "pixels" and task.shape != self.task.shape:
                remedy = f"Generate or pack the data with --size {self.task.width}, or train a run on this data"
            raise UserError(f"The data does not match the run at {self.directory}: {'; '.join(differences)}. {remedy}.")

    def load_reasoner(
        self, task: Task | None = None, features: FeatureSpec | None = None, any_candidate_count: bool = False
    ) -> Reasoner:
        """Return the trained reasoner in eval mode, or raise `UserError` if its code or the inputs have changed.

        Args:
            task: the task to score, which must match the run's.
            features: the vectors to score, which must come from the run's backbone.
            any_candidate_count: accept another candidate count even for a `positional` reasoner.
        """
        reasoner = create_reasoner(self.name, self.task, self.config.options)
        if features:
            self._check_backbone(features.backbone)
            check_embedding_signature(self.directory, features, self.get_local_path("embeddings"))
        if task is not None:
            needs_count = reasoner.positional and not any_candidate_count
            self.check_task(task, ["rule vector length"] if needs_count else ["rule vector length", "candidate count"])
        try:
            reasoner.load_state_dict(self.weights)
        except RuntimeError as error:
            raise UserError(
                f"The weights at {self.directory} do not fit the current code of {self.name}: {error} "
                "Restore the code, or train again."
            ) from error
        check_format_1_weights(self, reasoner, self.directory / WEIGHTS_FILE)
        if not self._reproduces_scores:
            raise self.make_code_changed_error()
        return reasoner.eval()


def find_runs(locations: Iterable[str | Path]) -> list[str | Path]:
    """Return `locations`, with each directory of runs replaced by the runs in it."""
    runs: list[str | Path] = []
    for location in locations:
        configs = [] if Path(location, CONFIG_FILE).exists() else Path(location).glob(f"*/{CONFIG_FILE}")
        runs += sorted(path.parent for path in configs) or [location]
    return runs


def _needs_import(reasoner: str) -> bool:
    """Return whether resolving the name `reasoner` would import a user's code."""
    module, colon, name = reasoner.partition(":")
    return bool(colon) and name not in getattr(sys.modules.get(module), "__dict__", ())


def is_possible_rename(old_name: str, new_name: str) -> bool:
    """Return whether both are users' `module:Class` names, and `old_name` no longer exists. It is not imported."""
    if ":" not in old_name or ":" not in new_name or old_name == new_name:
        return False
    find_reasoner(new_name)
    module = old_name.partition(":")[0]
    if module in sys.modules:
        return _needs_import(old_name)
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):  # `find_spec` would import a parent package
        if (prefix := ".".join(parts[:depth])) not in sys.modules:
            return not prefix or find_spec(prefix) is None
    return False


def _get_task_parameters(task: Task) -> dict[str, object]:
    size_name = {"vectors": "vector width", "pixels": "panel size"}.get(task.cell, f"shape of the {task.cell}")
    return {
        "input type": task.cell,
        "grid": f"{task.rows}×{task.columns}",
        "candidate count": task.candidates,
        size_name: "×".join(map(str, task.shape)),
        "rule vector length": task.rules,
        "patch layout": task.patches,
    }
