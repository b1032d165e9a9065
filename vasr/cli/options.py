"""Options that several commands share: the fields of `DataConfig` and `TrainConfig`, and a few others."""

from dataclasses import fields
from typing import Any

from vasr.core.config import DataConfig, TrainConfig

OPTIONS: dict[str, dict[str, Any]] = {
    f"--{field.name.replace('_', '-')}": dict(field.metadata)
    for config in (DataConfig, TrainConfig)
    for field in fields(config)
    if field.metadata
}
TRAIN_FLAGS = tuple(f"--{field.name.replace('_', '-')}" for field in fields(TrainConfig))
DATA_FLAGS = tuple(flag for flag in OPTIONS if flag not in TRAIN_FLAGS)
BACKBONE_FLAGS = ("--backbone", "--pooling", "--layers", "--fast", "--precision", "--cache", "--device")
OPTIONS |= {
    "data": {"help": "a directory, table or archive in its published layout, or hf:OWNER/NAME", "metavar": "DATA"},
    "--run": {"help": "a run directory from `vasr train`, or hf:OWNER/NAME"},
    "--split": {"help": "the split to score (default: test)"},
    "--size": {"help": "the side of a stored panel in pixels (default: 80)", "type": int, "metavar": "N"},
    "--include-seen": {"help": "also score problems that use a training image", "action": "store_true"},
    "--facet": {
        "help": "an attribute and its values, such as colour=black,red,blue; repeatable",
        "dest": "facets",
        "action": "word_lists",
        "metavar": "NAME=WORD,WORD…",
    },
    "--feedback": {"help": "learn from this table of right and wrong answers", "metavar": "F.csv"},
    "--json": {"help": "print the result as JSON", "action": "store_true"},
    "--quiet": {"help": "write only errors to stderr", "action": "store_true"},
}
LIST_OPTION: dict[str, Any] = {"nargs": "+", "action": "extend"}
