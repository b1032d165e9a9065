"""Sampling analogies whose candidates do not reveal the answer.

Four candidates are sampled first, each with a context in which it would be correct. Then one of the four is chosen
uniformly. So the candidates carry no information about the answer, however skewed the labels are.
"""

import math
from itertools import permutations

import numpy as np

CANDIDATE_COUNT = 4
MAX_ROUNDS = 30  # of sampling, before concluding that the labels allow no more analogies
MIN_DRAWS = 2000  # in a round, as most draws fail where labels are sparse
MAX_CONTEXT_ATTEMPTS = 6  # to find a context for a candidate


class GroupSampler:
    """Samples one member from each of many groups at once. `group` [items] holds each item's group index."""

    def __init__(self, group: np.ndarray, rng: np.random.Generator) -> None:
        self.order, self.sizes, self.rng = group.argsort(kind="stable"), np.bincount(group), rng
        self.starts = self.sizes.cumsum() - self.sizes

    def sample_members(self, groups: np.ndarray) -> np.ndarray:
        return self.order[self.starts[groups] + self.rng.integers(self.sizes[groups])]


def is_all_distinct(x: np.ndarray) -> np.ndarray:
    return (np.diff(np.sort(x, axis=-1), axis=-1) != 0).all(-1)


class AttributePairSampler:
    """Samples analogies over two attributes: `changed` differs from A to B, and `fixed` from A to C.

    A cell is a pair of labels that some image has.
    """

    def __init__(self, changed: np.ndarray, fixed: np.ndarray, rng: np.random.Generator) -> None:
        self.rng, self.stride = rng, int(fixed.max()) + 1
        self.keys, cell = np.unique(changed * self.stride + fixed, return_inverse=True)
        self.changed, self.fixed = np.divmod(self.keys, self.stride)
        self.images, self.rows, self.columns = (GroupSampler(g, rng) for g in (cell, self.changed, self.fixed))

    def find_cells(self, changed: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Return the cells with these labels; -1 where no image has both."""
        key = changed * self.stride + fixed
        indices = np.searchsorted(self.keys, key).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == key, indices, -1)

    def sample_other_labels(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return for each cell a label of each attribute that occurs with its label of the other."""
        other_changed = self.changed[self.columns.sample_members(self.fixed[cells])]
        return other_changed, self.fixed[self.rows.sample_members(self.changed[cells])]

    def sample_candidates(self, n: int, difficult: bool) -> np.ndarray:
        """Return cells [≤ n, 4]: difficult ones form a 2×2 grid of labels, random ones are any four."""
        cells = self.rng.integers(len(self.keys), size=(n, CANDIDATE_COUNT))
        if difficult:
            other_changed, other_fixed = self.sample_other_labels(cells[:, 0])
            changed, fixed = self.changed[cells[:, 0]], self.fixed[cells[:, 0]]
            cells = self.find_cells(
                np.stack([changed, changed, other_changed, other_changed], 1),
                np.stack([fixed, other_fixed, fixed, other_fixed], 1),
            )
        return cells[(cells >= 0).all(1) & is_all_distinct(cells)]

    def sample_contexts(self, cells: np.ndarray, difficult: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells of A, B and C for each candidate [n, 4, 3], and where they exist [n, 4]."""
        changed, fixed = self.changed[cells], self.fixed[cells]
        a_changed, a_fixed = self.sample_other_labels(cells)
        if difficult:  # half of the time, the distractors' label is also A's
            a_changed, a_fixed = (
                np.where(self.rng.random(changed.shape) < 0.5, labels[:, ::-1], a)
                for labels, a in ((changed, a_changed), (fixed, a_fixed))
            )
        abc = self.find_cells(np.stack([a_changed, changed, a_changed], -1), np.stack([a_fixed, a_fixed, fixed], -1))
        return abc, (abc >= 0).all(-1) & (a_changed != changed) & (a_fixed != fixed)


class SingleAttributeSampler(AttributePairSampler):
    """Samples analogies over one attribute (`fixed` is all zeros): A and C share one label, B and D another."""

    def sample_candidates(self, n: int, difficult: bool) -> np.ndarray:
        return super().sample_candidates(n, False)

    def sample_contexts(self, cells: np.ndarray, difficult: bool) -> tuple[np.ndarray, np.ndarray]:
        a = self.rng.permuted(cells, axis=1) if difficult else self.rng.integers(len(self.keys), size=cells.shape)
        return np.stack([a, cells, a], -1), a != cells


def _sample_round(sampler: AttributePairSampler, n: int, difficult: bool, copy_groups: np.ndarray) -> np.ndarray:
    """Return up to n analogies as rows of image indices: A, B, C, the answer, then the four candidates.

    No analogy has two images of one copy group, since a copy of A, B or C is a trivial distractor.
    """
    rng, cells = sampler.rng, sampler.sample_candidates(n, difficult)
    candidates = sampler.images.sample_members(cells)
    contexts = np.full((len(cells), CANDIDATE_COUNT, 3), -1)
    for _ in range(MAX_CONTEXT_ATTEMPTS):
        unfinished = np.flatnonzero((contexts[..., 0] < 0).any(1))
        abc, exists = sampler.sample_contexts(cells[unfinished], difficult)
        images = sampler.images.sample_members(abc.clip(min=0))
        analogy = np.concatenate([images, candidates[unfinished, None].repeat(CANDIDATE_COUNT, axis=1)], axis=-1)
        is_accepted = exists & is_all_distinct(copy_groups[analogy]) & (contexts[unfinished, :, 0] < 0)
        updated = np.where(is_accepted[..., None], images, contexts[unfinished])
        contexts[unfinished] = updated
    finished = np.flatnonzero((contexts >= 0).all((1, 2)))
    answer = rng.integers(CANDIDATE_COUNT, size=len(finished))
    shuffled = rng.permuted(candidates[finished], axis=1)
    return np.concatenate([contexts[finished, answer], candidates[finished, answer, None], shuffled], axis=1)


def sample_analogies(
    codes: np.ndarray, copy_groups: np.ndarray, n: int, difficult: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `n` distinct analogies, and the index of the attribute that changes in each.

    Args:
        codes: [images, attributes], label codes; -1 for no label.
        copy_groups: [images], equal for copies of one image.

    Returns:
        Image indices [n, 8] (A, B, C, the answer, four candidates), and attribute indices [n].
    """
    samplers = []
    for pair in permutations(range(codes.shape[1]), min(codes.shape[1], 2)):
        labelled = np.flatnonzero((codes[:, pair] >= 0).all(1))
        if len(labelled):
            changed = codes[labelled, pair[0]]
            sampler = (
                AttributePairSampler(changed, codes[labelled, pair[1]], rng)
                if len(pair) == 2
                else SingleAttributeSampler(changed, np.zeros_like(changed), rng)
            )
            samplers.append((pair[0], labelled, sampler))
    rows = np.empty((0, 9), np.int64)  # the attribute is the last column
    for _ in range(MAX_ROUNDS):
        if len(rows) >= n or not samplers:
            break
        batches = [rows]
        for attribute, labelled, sampler in samplers:
            indices = labelled[
                _sample_round(sampler, max(2 * n // len(samplers), MIN_DRAWS), difficult, copy_groups[labelled])
            ]
            batches.append(np.column_stack([indices, np.full(len(indices), attribute)])[: math.ceil(n / len(samplers))])
        rows = np.concatenate(batches)
        _, first_indices = np.unique(rows[:, :4], axis=0, return_index=True)
        rows = rows[np.sort(first_indices)]
    rows = rng.permutation(rows)[:n]
    return rows[:, :-1], rows[:, -1]
