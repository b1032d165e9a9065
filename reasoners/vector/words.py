"""Facet vocabularies, and zero-shot classification of images over a facet's words with CLIP text vectors."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import IncompatibleReasonerError
from reasoners.ops.kernels import linear

Vocabulary = dict[str, list[str]]  # facet name -> words

TEMPLATES = ("a photo of a {word}", "{facet}: {word}")
LOGIT_SCALE = 100  # as in CLIP
MAX_FACETS, MAX_WORDS = 100, 20_000
EPS = 1e-12  # keeps a logarithm finite


def check_facets(facets: Mapping[str, Sequence[str]]) -> Vocabulary:
    """Validate a user's facets, and return them stripped, without empty words or case-insensitive duplicates."""
    example = "as in colour=black,red or, in Python, {'colour': ['black', 'red']}"
    if not isinstance(facets, Mapping) or any(isinstance(words, str) for words in facets.values()):
        raise IncompatibleReasonerError(f"facets are names, each with a list of words, {example}; got {facets!r:.200}")
    checked: Vocabulary = {}
    for raw_name, words in facets.items():
        name = str(raw_name).strip()
        distinct: dict[str, str] = {}
        for word in filter(None, (str(word).strip() for word in words)):
            distinct.setdefault(word.casefold(), word)
        if not name or len(distinct) < 2:
            raise IncompatibleReasonerError(
                f"the facet {name!r} needs a name and at least two different words, {example}; "
                f"got {list(distinct.values())}"
            )
        if name.casefold() in map(str.casefold, checked):
            raise IncompatibleReasonerError(f"the facet {name!r} is given twice")
        checked[name] = list(distinct.values())
    if len(checked) > MAX_FACETS:
        raise IncompatibleReasonerError(f"there may be {MAX_FACETS} facets at most, got {len(checked):,}")
    if (word_count := sum(map(len, checked.values()))) > MAX_WORDS:
        raise IncompatibleReasonerError(f"the facets may have {MAX_WORDS:,} words at most, got {word_count:,}")
    return checked


def make_phrases(vocabulary: Vocabulary, templates: Sequence[str] = TEMPLATES) -> list[str]:
    """Return every word formatted with every template. The phrases of one word are consecutive."""
    return [
        template.format(facet=facet, word=word).replace("_", " ")
        for facet, words in vocabulary.items()
        for word in words
        for template in templates
    ]


def compute_word_vectors(phrase_vectors: Tensor, templates: Sequence[str] = TEMPLATES) -> Tensor:
    """Return unit vectors [words, d]: the normalised mean of each word's `phrase_vectors` [words · templates, d]."""
    return F.normalize(F.normalize(phrase_vectors, dim=-1).unflatten(0, (-1, len(templates))).sum(1), dim=-1)


def compute_word_logits(vectors: Tensor, words: Tensor) -> Tensor:
    """Return logits [..., words], from image `vectors` [..., d] and unit text vectors `words` [words, d]."""
    return linear(LOGIT_SCALE * F.normalize(vectors, dim=-1), words)


def compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=EPS).log()).sum(-1)


def compute_information(probabilities: Tensor) -> Tensor:
    """Return the mutual information between image and word, in nats: [..., images, words] -> [...].

    It is high where each image has one dominant word, and that word differs between images.
    """
    return compute_entropy(probabilities.mean(-2)) - compute_entropy(probabilities).mean(-1)


def compute_shared_information(first: Tensor, second: Tensor) -> Tensor:
    """Return the mutual information between two facets' words over the same images, each [images, words]."""
    joint = first.T @ second / len(first)
    return compute_entropy(joint.sum(0)) + compute_entropy(joint.sum(1)) - compute_entropy(joint.flatten())


def choose_facets(probabilities: Sequence[Tensor], count: int, required_count: int = 0) -> dict[int, float]:
    """Greedily select the facets that best separate a set of images.

    A facet's gain is its information minus the largest information that it shares with a selected facet.

    Args:
        probabilities: For each facet, word probabilities [images, words].
        count: The maximum number of facets to select.
        required_count: The number of leading facets that are selected regardless of their gain.

    Returns:
        The gain in nats of each selected facet, by index, in order of selection.
    """
    information = torch.stack([compute_information(facet) for facet in probabilities])
    redundancy = torch.zeros_like(information)
    selected: dict[int, float] = {}
    for step in range(min(count, len(probabilities))):
        gains = information - redundancy
        gains[list(selected)] = -torch.inf
        best = step if step < required_count else int(gains.argmax())
        selected[best] = max(float(gains[best]), EPS)
        shared = torch.stack([compute_shared_information(probabilities[best], facet) for facet in probabilities])
        redundancy = torch.maximum(redundancy, shared)
    return selected
