"""The id and the candidate order of each exported problem.

An id is a hash of the problem and a rotation of its shuffled candidates. Both can be computed again from the data set,
so answers are scored without the exported directory, and an id of another data set or split is recognised as unknown.
"""

import hashlib
import re
import string
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vasr.core.problems import Problems
from vasr.data.photos.names import to_name_key

LETTERS = string.ascii_uppercase
# The prefix keeps a spreadsheet from reading an id as a number.
EXPORT_ID = "p[0-9a-f]{14}"
EXPORT_ID_PATTERN = re.compile(rf"(?<![a-z0-9]){EXPORT_ID}(?![a-z0-9])", re.IGNORECASE)
HASH_BYTES = 6


class ExportEntry(NamedTuple):
    id: str
    row: int
    order: np.ndarray  # [k], the candidate index of each letter


class ExportIds:
    """Assigns and resolves the ids of a split's problems."""

    def __init__(self, problems: Problems) -> None:
        self._answers = problems.answer.numpy()
        self._candidate_count = count = problems.task.candidates
        occurrences: Counter[str] = Counter()
        digests = []
        for key in _iterate_problem_keys(problems):
            occurrences[key] += 1
            content = f"{occurrences[key]}\0{key}".encode(errors="replace")
            digests.append(hashlib.shake_256(content).digest(HASH_BYTES + 4 * (count + 1)))
        self._hashes = [digest[:HASH_BYTES].hex() for digest in digests]
        self._row_by_hash = {value: row for row, value in enumerate(self._hashes)}
        sort_keys = np.frombuffer(b"".join(digest[HASH_BYTES:] for digest in digests), "<u4").reshape(-1, count + 1)
        self._ranks = sort_keys[:, 0].argsort(kind="stable").argsort()
        self._shuffles = sort_keys[:, 1:].argsort(1, kind="stable")

    def list_entries(self) -> list[ExportEntry]:
        """Return the problems sorted by id, with rotations that make each letter the answer equally often."""
        answer_positions = (self._shuffles == self._answers[:, None]).argmax(1)
        rotations = (self._ranks - answer_positions) % self._candidate_count
        return sorted(
            ExportEntry(f"p{self._hashes[row]}{rotation:02x}", row, np.roll(self._shuffles[row], rotation))
            for row, rotation in enumerate(rotations.tolist())
        )

    def resolve_id(self, export_id: str) -> tuple[int, np.ndarray] | None:
        """Return the row and the order of a lower-case id, or None if it is not from this split."""
        row, rotation = self._row_by_hash.get(export_id[1:-2]), int(export_id[-2:], 16)
        if row is None or rotation >= self._candidate_count:
            return None
        return row, np.roll(self._shuffles[row], rotation)


def _iterate_problem_keys(problems: Problems) -> Iterator[str]:
    """Yield a text for each problem that is independent of its table's format and of the size of its panels."""
    if problems.names:
        keys = [to_name_key(name) for name in problems.names]
        for context, candidates in zip(problems.context.tolist(), problems.candidates.tolist(), strict=True):
            yield "\0".join(keys[cell] for cell in (*context, *candidates))
    else:  # generated data sets have the same file names, and differ in their answers and rules
        for name, answer, rules in zip(problems.ids, problems.answer.tolist(), problems.rules.numpy(), strict=True):
            yield f"{name}\0{answer}\0{np.packbits(rules).tobytes().hex()}"
