"""The checks of `audit` that need no training."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from embeddings.cache.thumbnails import load_thumbnails
from embeddings.images.copies import group_copies
from embeddings.runtime.hashing import Digest
from vasr.core.problems import Problems
from vasr.data.base import Dataset

MAX_EXAMPLE_COUNT = 20
SKEW_THRESHOLD = 10.0  # by Chernoff's bound, uniform positions exceed it with probability below e⁻¹⁰ at any size
SPLIT_BY_IMAGE_ADVICE = "Keep each image in one split, and make the analogies within splits, as `vasr build` does."


@dataclass(frozen=True)
class Finding:
    kind: str  # leak, near-duplicate, repeat, position or shortcut
    what: str
    count: int
    examples: list[str]
    advice: str


def _make_findings(kind: str, message: str, examples: list[str], advice: str) -> Iterator[Finding]:
    if examples:
        yield Finding(kind, message.format(f"{len(examples):,}"), len(examples), examples[:MAX_EXAMPLE_COUNT], advice)


def find_shared_images(splits: dict[str, Problems]) -> Iterator[Finding]:
    """Find images that are in two splits. They are compared by content, whatever their names."""
    for (first, first_problems), (second, second_problems) in combinations(splits.items(), 2):
        first_names = dict(zip(first_problems.digests, first_problems.names, strict=True))
        pairs = [
            (name, first_names[digest])
            for digest, name in zip(second_problems.digests, second_problems.names, strict=True)
            if digest in first_names
        ]
        examples = [name if name == first_name else f"{name} = {first_name}" for name, first_name in pairs]
        yield from _make_findings(
            "leak", f"Images of {second} that are also in {first}: {{}}.", examples, SPLIT_BY_IMAGE_ADVICE
        )


def find_near_duplicates(dataset: Dataset, splits: dict[str, Problems]) -> Iterator[Finding]:
    """Find copies across splits whose bytes differ, which `find_shared_images` misses."""
    thumbnails: dict[Digest, bytes] = {}
    for split, problems in splits.items():
        source, files = dataset.list_split_images(split)
        thumbnails |= load_thumbnails(source, dict(zip(problems.digests, files, strict=True)), dataset.embedder.cache)
    group_by_digest = dict(zip(thumbnails, group_copies(list(thumbnails.values())).tolist(), strict=True))
    for (first, first_problems), (second, second_problems) in combinations(splits.items(), 2):
        first_names = {
            group_by_digest[digest]: name
            for digest, name in zip(first_problems.digests, first_problems.names, strict=True)
            if digest in group_by_digest
        }
        shared = set(first_problems.digests)
        examples = [
            f"{name} ≈ {first_names[group_by_digest[digest]]}"
            for digest, name in zip(second_problems.digests, second_problems.names, strict=True)
            if group_by_digest.get(digest) in first_names and digest not in shared
        ]
        message = f"Images of {second} with a near-duplicate in {first}: {{}}."
        yield from _make_findings(
            "near-duplicate", message, examples, "Inspect the pairs, and delete one image of each."
        )


def find_repeats(splits: dict[str, Problems]) -> Iterator[Finding]:
    """Find problems with the same context and candidates, and candidates that are listed twice."""
    index_by_digest: dict[bytes, int] = {}
    first_occurrences: dict[bytes, str] = {}
    for name, problems in splits.items():
        content = np.array([index_by_digest.setdefault(digest, len(index_by_digest)) for digest in problems.digests])
        candidates = np.sort(content[problems.candidates.numpy()], axis=1)
        repeated = []
        for id_, row in zip(problems.ids, np.hstack([content[problems.context.numpy()], candidates]), strict=True):
            location = f"{name} {id_}"
            if (first_location := first_occurrences.setdefault(row.tobytes(), location)) is not location:
                repeated.append(f"{location} = {first_location}")
        advice = "Delete the repeats: they count twice, and across splits they test memorisation."
        yield from _make_findings("repeat", f"Problems of {name} that repeat an earlier one: {{}}.", repeated, advice)
        with_duplicates = [f"{name} {id_}" for id_ in problems.ids[(np.diff(candidates) == 0).any(1)]]
        message = f"Problems of {name} that list one candidate twice: {{}}."
        yield from _make_findings("repeat", message, with_duplicates, "Replace one of the two with another distractor.")


def _compute_kl_divergence(fraction: float, chance: float) -> float:
    return sum(p * math.log(p / q) for p, q in ((fraction, chance), (1 - fraction, 1 - chance)) if p > 0)


def find_skewed_positions(splits: dict[str, Problems]) -> Iterator[Finding]:
    """Find splits whose answer indices are not uniformly distributed."""
    for name, problems in splits.items():
        answers, candidate_count = problems.answer[problems.answer >= 0], problems.task.candidates
        fractions = (torch.bincount(answers, minlength=candidate_count) / max(len(answers), 1)).tolist()
        if any(
            len(answers) * _compute_kl_divergence(fraction, 1 / candidate_count) > SKEW_THRESHOLD
            for fraction in fractions
        ):
            message = f"The answers of {name} are spread unevenly over the {candidate_count} positions."
            examples = [f"position {index}: {fraction:.0%}" for index, fraction in enumerate(fractions)]
            advice = "Shuffle each row's candidates. The trainer does so, but other code may learn the position."
            yield Finding("position", message, len(answers), examples, advice)
