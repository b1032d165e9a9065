"""Deterministic subsampling of a table's rows."""

import numpy as np

MIN_PROBLEM_COUNT = 14  # in a subsampled split


def select_evenly_spaced(count: int, max_count: int) -> np.ndarray:
    """Return `min(count, max_count)` evenly spaced indices below `count`."""
    max_count = min(count, max_count)
    return np.arange(max_count) * count // max_count


def select_fraction(count: int, fraction: float) -> np.ndarray:
    """Return the indices of `fraction` of `count` rows, but at least `MIN_PROBLEM_COUNT`."""
    return select_evenly_spaced(count, max(MIN_PROBLEM_COUNT, round(count * fraction)))
