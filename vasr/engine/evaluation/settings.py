"""The training configs of each reasoner in a comparison: for each setting of a sweep, one for each seed."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from embeddings.runtime.errors import UserError
from reasoners import CONTROLS, get_option_defaults
from vasr.core.config import TrainConfig, to_list
from vasr.core.files import to_file_name
from vasr.core.reasoner_names import to_reasoner_name
from vasr.engine.registry import find_reasoner

TRAINING_SETTINGS = {"epochs": int, "max_steps": int, "batch_size": int, "learning_rate": float}


@dataclass(frozen=True)
class Setting:
    values: dict[str, Any]  # of what is swept; empty without a sweep
    configs: list[TrainConfig]  # one for each seed

    def list_run_directories(self, parent_directory: Path) -> list[Path]:
        values = {**(self.configs[0].option or {}), **self.values}
        parts = [self.configs[0].reasoner, *(f"{key}-{value}" for key, value in sorted(values.items()))]
        return [parent_directory / to_file_name("-".join([*parts, str(config.seed)])) for config in self.configs]


class SettingGrid:
    """Distributes the arguments `epochs`, `option` and `sweep` of `compare` over the reasoners `names`.

    Attributes:
        inits: the run that a reasoner starts from, by its name.
    """

    def __init__(
        self,
        names: list[str],
        shared_config: TrainConfig,
        seed_count: int,
        epochs: int | Mapping[str, int] | None,
        option: Mapping[str, Any] | None,
        sweep: Mapping[str, Sequence[Any]] | None,
    ) -> None:
        self.inits: dict[str, Any] = {}
        self._shared_config = shared_config if isinstance(epochs, Mapping) else replace(shared_config, epochs=epochs)
        self._seed_count = seed_count
        self._epochs = {to_reasoner_name(key): epochs[key] for key in epochs} if isinstance(epochs, Mapping) else {}
        self._options = _distribute_values(option or {}, names, "--option")
        self._axes = _distribute_values(sweep or {}, names, "--sweep")
        for key in (key.replace("-", "_") for key in sweep or {}):
            if key in (option or {}) or (key in TRAINING_SETTINGS and getattr(self._shared_config, key) is not None):
                raise UserError(f"{key} is in --sweep, and also has a fixed value. Omit one of them.")

    def list_settings(self, name: str, is_trainable: bool = True) -> list[Setting]:
        """Return every combination of the swept values. Without `is_trainable`, only options are swept."""
        defaults = get_option_defaults(find_reasoner(name))
        axes = {
            key: _parse_values(key, values, defaults)
            for key, values in self._axes.get(name, {}).items()
            if is_trainable or key in defaults
        }
        settings = []
        for combination in product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            option = self._options.get(name, {}) | {key: value for key, value in values.items() if key in defaults}
            overrides: dict[str, Any] = {"epochs": self._epochs.get(name, self._shared_config.epochs)}
            overrides |= {key: value for key, value in values.items() if key not in defaults}
            config = replace(self._shared_config, reasoner=name, option=option, init=self.inits.get(name), **overrides)
            settings.append(Setting(values, [replace(config, seed=config.seed + i) for i in range(self._seed_count)]))
        return settings

    def check_all_swept(self, settings: Sequence[Setting]) -> None:
        """Raise `UserError` if a swept name has no effect on any of `settings`, which are those that will run."""
        used = {key for setting in settings for key in setting.values}
        if unused := [key for axes in self._axes.values() for key in axes if key not in used]:
            raise UserError(f"--sweep {unused[0]} applies to none of the reasoners that are trained here. Omit it.")


def _distribute_values(values: Mapping[str, Any], names: list[str], flag: str) -> dict[str, dict[str, Any]]:
    """Return each reasoner's `values`. "relation.rank" overrides "rank", in whichever order they are given."""
    training_keys = list(TRAINING_SETTINGS) if flag == "--sweep" else []
    values_by_name: dict[str, dict[str, Any]] = {}
    for full_key, value in values.items():
        prefix, _, key = full_key.replace("-", "_").rpartition(".")
        # A custom reasoner is also addressed by its class alone, or by its file and class.
        addressed = [name for name in names if prefix in ("", name.replace("-", "_"))] or [
            name for name in names if ":" in name and name.rpartition(":")[2] == prefix.rpartition(":")[2]
        ]
        options_by_name = {name: get_option_defaults(find_reasoner(name)) for name in addressed}
        recipients = [
            name
            for name, options in options_by_name.items()
            if key in options or (key in training_keys and (name not in CONTROLS or len(addressed) == 1))
        ]
        if not recipients:
            available = dict.fromkeys(
                [*(key for options in options_by_name.values() for key in options), *training_keys]
            )
            raise UserError(
                f"None of the reasoners that are compared has the option {full_key!r} of {flag}. "
                + (f"Choose from {', '.join(available)}." if addressed and available else "Add one to --reasoners.")
            )
        for name in recipients:
            if prefix or key not in values_by_name.get(name, ()):
                values_by_name.setdefault(name, {})[key] = value
    return values_by_name


def _parse_values(key: str, values: Any, defaults: Mapping[str, Any]) -> list[Any]:
    """Return the distinct values to sweep. Text is parsed, unless the option takes text."""
    expected_type = type(defaults[key]) if key in defaults else TRAINING_SETTINGS[key]
    parsed: list[Any] = []
    for value in to_list(values):
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str) and expected_type is not str:
            with suppress(ValueError):
                text = {"True": "true", "False": "false", "None": "null"}.get(value, value)
                value = float(text) if expected_type is float else json.loads(text)
        if expected_type is float and type(value) is int:  # so that 1 and 1.0 name the same run
            value = float(value)
        if key not in defaults and type(value) is not expected_type:
            raise UserError(f"--sweep {key} takes values of type {expected_type.__name__}, got {value!r}.")
        if value not in parsed:
            parsed.append(value)
    if not parsed:
        raise UserError(f"--sweep {key} has no values. Give at least one.")
    return parsed
