"""The configs for reading data and for training. The command-line options are generated from their fields."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from embeddings.runtime.errors import UserError, require_positive
from vasr.core.reasoner_names import to_reasoner_name

TRACKERS = ("tensorboard", "wandb")


def make_option_field(help: str, default: Any = None, **argparse_settings: Any) -> Any:
    """Return a dataclass field that is also an option of the command line."""
    return field(default=default, metadata={"help": help, **argparse_settings})


@dataclass(frozen=True)
class DataConfig:
    """The keywords that every function which reads images or data takes."""

    backbone: Any = make_option_field(
        "clip-b32 (default), vit-l32 (default for VASR and panels), swin-l, dinov2-s, siglip2-b16, timm:NAME, "
        "open_clip:NAME/TAG, hf:OWNER/NAME, a directory; A+B concatenates two"
    )
    pooling: str | None = make_option_field(
        "the backbone's vector (default), its classifier's logits, or its grid of patches",
        choices=("pooled", "logits", "patches"),
    )
    layers: Sequence[int] | None = make_option_field(
        "also use these layers, counted from 1: their means, or their patches",
        nargs="+", action="extend", type=int, metavar="N",
    )  # fmt: skip
    fast: bool = make_option_field(
        "embed faster on a CPU and less accurately, by merging more patches, in int8", False, action="store_true"
    )
    precision: str | None = make_option_field(
        "of the backbone (default: the fastest that keeps its accuracy); fp32 is exact",
        choices=("fp32", "bf16", "int8"),
    )
    embeddings: Any = make_option_field("your own vectors, as npz or Parquet, in place of a backbone", metavar="FILE")
    cache: str | Path | None = make_option_field(
        "the cache directory (default: $VASR_CACHE, else the platform's)", metavar="DIR"
    )
    device: str | None = make_option_field("cpu, cuda or mps (default: a GPU where there is one)")
    images: Any = make_option_field(
        "the images' directory, zip or shards, if they are not beside the table", metavar="DIR"
    )
    variant: str | None = make_option_field(
        "VASR's random, difficult or gold tables; VAP's lbc (default) or normal files"
    )
    omit: Sequence[str] | str | None = make_option_field(
        "omit this Raven rule from train and val; the test splits are then same, different and only",
        nargs="+", action="extend", metavar="RULE",
    )  # fmt: skip
    share: float = 1.0  # the fraction of each split to read, which `reproduce --budget` sets

    def __post_init__(self) -> None:
        if self.embeddings is not None and (self.backbone or self.layers):
            raise UserError(
                "--embeddings takes the place of a backbone, so it excludes --backbone and --layers. Omit one."
            )
        if self.fast and self.precision not in (None, "int8"):
            raise UserError(f"--fast means int8, but --precision is {self.precision}. Omit one of them.")


@dataclass(frozen=True)
class TrainConfig:
    """The reasoner to train, and overrides of its recipe."""

    reasoner: str = field(
        metadata={"help": "relation, direction, pong, concat, arithmetic, …, module:Class or path/file.py:Class"}
    )
    seed: int = make_option_field("default: 0", 0, type=int, metavar="N")
    epochs: int | None = make_option_field("at most this many (default: the reasoner's recipe)", type=int, metavar="N")
    max_steps: int | None = make_option_field("stop at this step; a later call can resume", type=int, metavar="N")
    batch_size: int | None = make_option_field(
        "over all processes (default: the reasoner's recipe)", type=int, metavar="N"
    )
    learning_rate: float | None = make_option_field("default: the reasoner's recipe", type=float, metavar="RATE")
    log_with: str | None = make_option_field("also log each epoch to a tracker", choices=TRACKERS)
    init: str | Path | None = make_option_field(
        "start from this run's weights, to continue with other data or another learning rate", metavar="RUN"
    )
    option: Mapping[str, Any] | None = make_option_field(
        "an option of the reasoner; repeatable", action="keywords", metavar="KEY=VALUE"
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "reasoner", to_reasoner_name(self.reasoner))
        require_positive(
            epochs=self.epochs, max_steps=self.max_steps, batch_size=self.batch_size, learning_rate=self.learning_rate
        )
        if not 0 <= self.seed < 2**63:
            raise UserError(f"--seed must be between 0 and 2**63 - 1, got {self.seed}.")
        if self.log_with not in (None, *TRACKERS):
            raise UserError(f"--log-with must be one of {', '.join(TRACKERS)}, got {self.log_with!r}.")


def to_list(value: Any) -> list[Any]:
    """Return an argument that is one name, path or class, a sequence of them, or None, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def split_options(options: Mapping[str, Any]) -> tuple[TrainConfig, DataConfig]:
    """Distribute a function's keyword arguments over a `TrainConfig` and a `DataConfig`."""
    names = {train_field.name for train_field in fields(TrainConfig)}
    training = {name: value for name, value in options.items() if name in names}
    data = {name: value for name, value in options.items() if name not in names}
    return TrainConfig(**training), DataConfig(**data)
