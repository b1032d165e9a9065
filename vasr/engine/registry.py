"""Find, check and build reasoners by name, and report incompatibilities as `UserError`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import torch

import reasoners
from embeddings.runtime.errors import UserError
from embeddings.text import TextEmbedder
from reasoners import DEFAULT_REASONER, IncompatibleReasonerError, Reasoner, Task
from vasr.core.config import TrainConfig
from vasr.data.base import TEXT_TOWER_REMEDY, Dataset, make_placeholder_task


class Trainability(Enum):
    """Whether a reasoner has weights to train."""

    TRAINABLE = auto()
    TRAINING_FREE = auto()
    UNKNOWN = auto()  # a user's reasoner, which is not built until the real task is known


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except IncompatibleReasonerError as error:
        raise UserError(f"Cannot use the reasoner {name!r}: {error}.") from error


def find_reasoner(name: str) -> type[Reasoner]:
    with _translate_errors(name):
        return reasoners.find_reasoner_class(name)


def create_reasoner(name: str, task: Task, options: Mapping[str, Any] | None = None, seed: int = 0) -> Reasoner:
    """Return a new reasoner whose weights depend only on `seed`. The caller's random state is preserved."""
    with _translate_errors(name), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return reasoners.build_reasoner(name, task, options)


def build_reasoner(config: TrainConfig, task: Task, problem_count: int) -> Reasoner:
    """Return a new reasoner to train, with its recipe adapted to `config` and the training `problem_count`."""
    reasoner = create_reasoner(config.reasoner, task, config.option, config.seed)
    if reasoner.family and reasoner.trainable and not task.rules:
        raise UserError(
            f"{config.reasoner} trains on the rules of {reasoner.family.title()} matrices, and this data has none. "
            "Train it on data from `vasr generate`, and score that run here with `vasr eval --run`."
        )
    recipe = reasoner.recipe
    batch_size = config.batch_size or recipe.batch_size
    epochs_for_min_steps = math.ceil(recipe.min_steps / math.ceil(problem_count / batch_size))
    reasoner.recipe = replace(
        recipe,
        epochs=config.epochs or max(recipe.epochs, epochs_for_min_steps),
        batch_size=batch_size,
        learning_rate=config.learning_rate or recipe.learning_rate,
    )
    return reasoner


def create_training_free(
    name: str,
    task: Task,
    options: Mapping[str, Any] | None,
    text_embedder: TextEmbedder | None,
    get_sample: Callable[[], torch.Tensor | None] = lambda: None,
) -> Reasoner:
    """Return a training-free reasoner that is ready to score.

    Args:
        get_sample: returns the cells [sample_size, width] that the reasoner takes its statistics from, or None if
            there are none. It is called only if the reasoner overrides `observe`.
    """
    if options and options.get("facets") and not text_embedder:
        raise UserError(f"--facet needs a backbone that reads text. {TEXT_TOWER_REMEDY}")
    reasoner = create_reasoner(name, task, options)
    require_training_free(name, _get_trainability(reasoner))
    observe_phrases(reasoner, text_embedder)
    if reasoner.overrides_observe and (sample := get_sample()) is not None:
        reasoner.observe(sample)
    return reasoner


def observe_phrases(reasoner: Reasoner, text_embedder: TextEmbedder | None) -> None:
    """Pass the text embeddings of its phrases to a reasoner that `reads_text` or `accepts_text`."""
    if reasoner.reads_text or (reasoner.accepts_text and text_embedder):
        assert text_embedder
        reasoner.observe_text(_embed_phrases(reasoner, text_embedder))


def _embed_phrases(reasoner: Reasoner, text_embedder: TextEmbedder) -> torch.Tensor:
    try:
        return torch.from_numpy(text_embedder(reasoner.phrases()))
    except UserError as error:
        raise UserError(
            f"The reasoner needs the text tower of {text_embedder.request.name}. {error} "
            "To do without the text tower, name a reasoner that reads no text, such as `direction`."
        ) from error


def check_text_embedder(name: str, text_embedder: TextEmbedder | None) -> None:
    if find_reasoner(name).reads_text and not text_embedder:
        raise UserError(f"{name} needs a backbone that reads text. {TEXT_TOWER_REMEDY}")


def can_read_phrases(name: str, text_embedder: TextEmbedder | None) -> bool:
    """Return whether the backbone has a text tower, and cache the reasoner's phrases if it has.

    A tower that fails to load raises, so which reasoners run never depends on the network or on what is downloaded.
    """
    if text_embedder:
        _embed_phrases(create_reasoner(name, make_placeholder_task(2, 2, 2, "vectors")), text_embedder)
    return text_embedder is not None


def get_default_reasoner(text_embedder: TextEmbedder | None) -> str:
    """Return the default's name, after caching its phrases: a text tower that cannot load then fails early."""
    can_read_phrases(DEFAULT_REASONER, text_embedder)
    return DEFAULT_REASONER


def apply_facets(
    reasoner: str | None, option: Mapping[str, Any] | None, facets: Mapping[str, Sequence[str]] | None
) -> tuple[str | None, Mapping[str, Any] | None]:
    """Return the reasoner's name and options with `facets` added. They need a text tower."""
    return (reasoner or DEFAULT_REASONER, {**(option or {}), "facets": facets}) if facets else (reasoner, option)


def supports_dataset(name: str, dataset: Dataset, split: str) -> bool:
    """Return whether the reasoner `name` can read `split` of `dataset`. No image is embedded."""
    reasoner = find_reasoner(name)
    is_readable = any(cell in reasoner.reads for cell in dataset.list_cell_kinds())
    if not is_readable or reasoner.grid not in (None, dataset.get_layout(split)[:2]):
        return False
    if reasoner.family and not (reasoner.family == dataset.family and "symbols" in dataset.list_cell_kinds()):
        return False
    return not reasoner.reads_text or can_read_phrases(name, dataset.text_embedder)


def check_reasoner(name: str, task: Task, options: Mapping[str, Any] | None = None) -> Trainability:
    """Raise `UserError` if the reasoner or its `options` are incompatible with `task`, which may be a placeholder."""
    reasoner = find_reasoner(name)
    with _translate_errors(name):
        reasoner.check_task(task)
        reasoners.check_options(reasoner, options or {})
    return (
        _get_trainability(create_reasoner(name, task, options)) if name in reasoners.REGISTRY else Trainability.UNKNOWN
    )


def _get_trainability(reasoner: Reasoner) -> Trainability:
    return Trainability.TRAINABLE if reasoner.trainable else Trainability.TRAINING_FREE


def check_reasoner_on_dataset(
    name: str, dataset: Dataset, split: str, options: Mapping[str, Any] | None = None
) -> Trainability:
    """Apply `check_reasoner` to `split` of `dataset`, before any image is embedded."""
    trainability = check_reasoner(name, dataset.make_placeholder_task(split, find_reasoner(name).reads), options)
    if find_reasoner(name).reads_text:
        check_text_embedder(name, dataset.text_embedder)
    return trainability


def require_training_free(name: str, trainability: Trainability) -> None:
    """Raise `UserError` if `trainability`, the result of a check above, shows that `name` needs a trained run."""
    if trainability is Trainability.TRAINABLE:
        raise UserError(f"{name} needs training: run `vasr train DATA --reasoner {name} --out RUN`, then give --run.")
