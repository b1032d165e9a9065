"""`Question` holds the terms as the caller passed them; `Query` holds their features."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest
from vasr.engine.solving.copies import ImageRef
from vasr.engine.solving.terms import MAX_TEXT_LENGTH, TEXT_PREFIX, is_text, parse_text_term

MAX_PAIRS = 100


class Question(NamedTuple):
    """Each term is an image or `text:WORDS`."""

    pairs: list[Any]  # A, B, A2, B2, …; or, for a change in words, only its text term
    c: Any
    candidates: list[Any]

    @classmethod
    def from_terms(
        cls, a: Any, b: Any, c: Any, candidates: Sequence[Any] = (), pairs: Iterable[Any] | None = ()
    ) -> "Question":
        if is_path(candidates) or isinstance(candidates, bytes):
            raise UserError(f"candidates must be a list of candidates, got one {type(candidates).__name__}.")
        extra_pairs = list(pairs or ())
        if len(extra_pairs) > MAX_PAIRS:
            raise UserError(f"pairs must have at most {MAX_PAIRS} entries, got {len(extra_pairs):,}.")
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in extra_pairs):
            raise UserError(f"pairs must be a list of pairs such as [(a2, b2), (a3, b3)], got {extra_pairs!r:.80}.")
        return cls([a, b, *(term for pair in extra_pairs for term in pair)], c, list(candidates))

    @classmethod
    def from_change(cls, c: Any, change: Any, candidates: Sequence[Any] = ()) -> "Question":
        if not isinstance(change, str) or not 0 < len(change.strip()) <= MAX_TEXT_LENGTH:
            raise UserError(
                f'change must be 1 to {MAX_TEXT_LENGTH:,} characters, such as "long sleeves"; got {change!r:.80}.'
            )
        text_term = parse_text_term(change if is_text(change) else TEXT_PREFIX + change)
        return cls.from_terms(None, None, c, candidates)._replace(pairs=[text_term])

    @property
    def terms(self) -> list[Any]:
        return [*self.pairs, self.c, *self.candidates]

    @property
    def labels(self) -> list[str]:
        """The name of each of `terms` if it has no path. A candidate is named by its index."""
        extra_labels = [f"{role}{number}" for number in range(2, len(self.pairs) // 2 + 1) for role in "AB"]
        return [*"AB"[-len(self.pairs) :], *extra_labels, "C", *map(str, range(len(self.candidates)))]


class Query(NamedTuple):
    examples: list[ImageRef]  # as `Question.pairs`, and C last
    candidates: list[ImageRef]
    example_cells: Tensor  # vectors or patches, [len(examples), width]
    candidate_cells: Tensor  # [len(candidates), width]
    verdicts: Mapping[Digest, bool] = MappingProxyType({})  # the user's feedback, by the answer's digest


def build_contexts(example_cells: Tensor, averaged: bool) -> Tensor:
    """Return A, B and C for each pair, [pair_count, 3, width], or for the mean pair if `averaged`.

    Averaging keeps the change that the pairs share, and attenuates the content of each.

    Args:
        example_cells: as in `Query`, [2 * pair_count + 1, width].
    """
    pairs = example_cells[:-1].unflatten(0, (-1, 2))
    if averaged:
        pairs = pairs.mean(0, keepdim=True)
    return torch.cat([pairs, example_cells[-1].expand(len(pairs), 1, -1)], dim=1)
