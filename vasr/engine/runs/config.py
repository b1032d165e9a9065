"""A run's `config.json`: what was trained, and on which data."""

import json
import secrets
from dataclasses import asdict, dataclass, field, fields, replace
from importlib import metadata
from pathlib import Path
from types import GenericAlias
from typing import Any, get_origin

from embeddings.backbones.spec import BackboneSpec
from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError, check_format
from reasoners import Recipe, Task
from reasoners.base import PatchLayout
from vasr.core.config import TrainConfig
from vasr.core.files import read_json, to_public_name
from vasr.core.version import __version__
from vasr.data.base import Dataset
from vasr.engine.runs.local_state import save_local_paths
from vasr.engine.runs.migrations import migrate_config
from vasr.engine.splits.holdout import TrainingSplits
from vasr.engine.tensor_file import make_damaged_file_error

FORMAT = 3
CONFIG_FILE = "config.json"


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The contents of `config.json`. Each field name is a stored key."""

    format: int
    reasoner: str
    options: dict[str, Any]
    seed: int
    init: str | None  # the digest of the weights that training started from
    recipe: Recipe
    task: Task
    backbone: BackboneSpec | None
    backbone_id: str | None
    precision: str | None  # of the training vectors
    data: str
    variant: str | None
    omit: list[str]
    images: str | None
    embeddings: str | None
    problems: dict[str, int]  # the sizes of "train" and "dev"
    fingerprint: dict[str, str]  # the content hashes of "train" and "dev"
    holdout: str | None  # as in `TrainingSplits`
    versions: dict[str, str] = field(default_factory=dict)
    id: str | None  # the key of the run's entry in the user's state directory
    local: list[str]  # the fields whose full paths are stored in that entry

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RunConfig":
        """Parse the output of `to_json`. Raise `KeyError` or `TypeError` for a missing or mistyped value."""
        backbone = BackboneSpec(**stored["backbone"]) if stored["backbone"] else None
        patches = PatchLayout(*backbone.patches) if backbone and backbone.patches else None
        task = Task(**stored["task"] | {"shape": tuple(stored["task"]["shape"]), "patches": patches})
        recipe = Recipe(**stored["recipe"])
        values: dict[str, Any] = {"versions": {}, **stored, "recipe": recipe, "task": task, "backbone": backbone}
        for item in fields(cls):
            expected_type: Any = get_origin(item.type) if isinstance(item.type, GenericAlias) else item.type
            if not isinstance(values[item.name], expected_type):
                raise TypeError(f"{item.name} is {values[item.name]!r}, expected {item.type}")
        return cls(**{item.name: values[item.name] for item in fields(cls)})

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, with lists for tuples. It omits the task's `family` and `patches`."""
        stored = json.loads(json.dumps(asdict(self)))
        del stored["task"]["family"], stored["task"]["patches"]
        return stored

    @property
    def paths(self) -> dict[str, str | None]:
        """The values that may be local paths, by field name."""
        backbone_name = self.backbone.name if self.backbone else None
        return {"data": self.data, "images": self.images, "embeddings": self.embeddings, "backbone": backbone_name}


def describe_run(
    config: TrainConfig, recipe: Recipe, dataset: Dataset, splits: TrainingSplits, init_digest: str | None
) -> RunConfig:
    """Return a new run's config, which still contains local paths."""
    train, dev, features = splits.train, splits.dev, splits.train.features
    run_config = RunConfig(
        format=FORMAT,
        reasoner=config.reasoner,
        options=dict(config.option or {}),
        seed=config.seed,
        init=init_digest,
        recipe=recipe,
        task=train.task,
        backbone=features.backbone if features else None,
        backbone_id=features.backbone.id if features else None,
        precision=features.precision if features else None,
        data=dataset.source,
        variant=dataset.config.variant,
        omit=dataset.list_omitted_rules(),
        images=_get_absolute_path(dataset.config.images),
        embeddings=_get_absolute_path(dataset.config.embeddings),
        problems={"train": len(train), "dev": len(dev)},
        fingerprint={"train": train.fingerprint, "dev": dev.fingerprint},
        holdout=splits.holdout,
        versions={"vasr": __version__} | {name: metadata.version(name) for name in ("torch", "accelerate")},
        id=None,
        local=[],
    )
    return RunConfig.from_json(run_config.to_json())  # so that it equals what will be read back


def _get_absolute_path(source: Any) -> str | None:
    return str(Path(source).expanduser().absolute()) if is_path(source) else None


def strip_local_paths(config: RunConfig, run_id: str | None) -> RunConfig:
    """Save the local paths in the user's state directory, and return `config` with only their public names."""
    run_id = run_id or secrets.token_hex(16)
    public: dict[str, Any] = {key: path and to_public_name(path) for key, path in config.paths.items()}
    local = {key: path for key, path in config.paths.items() if path != public[key]}
    save_local_paths(run_id, local)
    public["backbone"] = config.backbone and replace(config.backbone, name=public["backbone"])
    return replace(config, id=run_id, local=list(local), **public)


def read_config(directory: Path) -> RunConfig:
    """Read the config of the run in `directory`, in any supported format."""
    path = directory / CONFIG_FILE
    stored = read_json(path) if path.is_file() else None
    if not isinstance(stored, dict) or "reasoner" not in stored or type(stored.get("format")) is not int:
        raise UserError(
            f"{directory} is not a run: it has no valid {CONFIG_FILE}. "
            "Give the directory that `vasr train --out` wrote, or hf:OWNER/NAME."
        )
    check_format(stored["format"], FORMAT, f"The run at {directory}")
    try:
        return RunConfig.from_json(migrate_config(stored))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise make_damaged_file_error(path, f"it lacks {error}" if isinstance(error, KeyError) else error) from error
