"""Confidence intervals for accuracy on new images.

Outcomes of problems that share an image are correlated, so the variance of the mean includes the covariance of every
such pair. That gives an effective sample size for Wilson's interval.
"""

import math
from typing import NamedTuple

import numpy as np

Z95 = 1.959964
MAX_PAIRS = 3_000_000  # limit on the problem pairs that `_compute_surplus` enumerates; above it, it subsamples


def compute_wilson_interval(accuracy: float, n: float, z: float = Z95) -> tuple[float, float]:
    """Return Wilson's interval for `n` independent problems, which is valid for small `n` and near 0 or 1."""
    centre = accuracy + z * z / (2 * n)
    spread = z * math.sqrt(accuracy * (1 - accuracy) / n + z * z / (4 * n * n))
    return max(0.0, (centre - spread) / (1 + z * z / n)), min(1.0, (centre + spread) / (1 + z * z / n))


def compute_accuracy_interval(correct: np.ndarray, content_hashes: np.ndarray, z: float = Z95) -> tuple[float, float]:
    """Return the confidence interval of the mean of `correct`.

    Args:
        correct: [n], from 0 to 1.
        content_hashes: [n, m], as in `Problems`. Problems that share a hash are treated as correlated.
        z: the normal quantile.
    """
    accuracy = float(correct.mean())
    design_effect = 1.0  # the variance of the sum, over its variance for independent problems
    if clustering := _estimate_clustering(correct, content_hashes, z):
        independent_variance = len(correct) * accuracy * (1 - accuracy)
        # With almost no errors, or almost no successes, correlation cannot be estimated; the prior assumes it is full.
        prior = 1 / (1 + independent_variance)
        effect = (clustering.sum_variance + prior * clustering.problems_per_image) / (independent_variance + prior)
        design_effect = float(np.clip(1 + (effect - 1) * clustering.inflation, 1, len(correct)))
    return compute_wilson_interval(accuracy, len(correct) / design_effect, z)


def compute_difference_interval(
    first: np.ndarray, second: np.ndarray, content_hashes: np.ndarray
) -> tuple[float, float]:
    """Return the interval of the gap between two accuracies on the same problems (Bonett and Price 2012).

    The covariance of problems that share an image is added to their variance. It comes from the disagreements alone,
    so it vanishes as `first` and `second` agree, and equal runs get the narrowest interval.
    """
    gaps, n = first - second, len(first)
    wins, losses = ((float(side.clip(0).sum()) + 1) / (n + 2) for side in (gaps, -gaps))
    variance = (wins + losses - (wins - losses) ** 2) / (n + 2)
    if clustering := _estimate_clustering(gaps, content_hashes, Z95):
        independent_variance = n * float(gaps.var())
        covariance = (clustering.sum_variance - independent_variance) * clustering.inflation
        variance += float(np.clip(covariance, 0, (n - 1) * independent_variance)) / (n + 2) ** 2
    spread = Z95 * math.sqrt(variance)
    return max(-1.0, wins - losses - spread), min(1.0, wins - losses + spread)


class Clustering(NamedTuple):
    sum_variance: float  # of the values' sum, with the covariances of problems that share an image
    problems_per_image: float
    inflation: float  # (Student's quantile / z)², as those covariances are estimated from few images


def _estimate_clustering(values: np.ndarray, content_hashes: np.ndarray, z: float) -> Clustering | None:
    """Estimate the effect of shared images on the sum of `values` [n]. Return None if no two problems share one."""
    n = len(values)
    residuals = values - values.mean()
    problem, image = _list_incidences(content_hashes)
    use_counts = np.bincount(image).astype(float)
    if not len(image) or use_counts.max() < 2:
        return None

    # Summing by image counts a pair that shares k images k times; the surplus is subtracted below.
    incidence_pairs = (use_counts * (use_counts - 1)).sum()
    products = np.square(np.bincount(image, residuals[problem])).sum() - np.square(residuals[problem]).sum()
    surplus_pairs, surplus_products = _compute_surplus(problem, image, residuals, incidence_pairs / 2)
    pairs = max(incidence_pairs - surplus_pairs, incidence_pairs / content_hashes.shape[1])
    # Residuals sum to zero, which biases the variance down by the fraction of all pairs that share an image.
    total = (np.square(residuals).sum() + products - surplus_products) / max(1 - pairs / n**2, 0.1)
    clusters = incidence_pairs**2 / np.square(use_counts * (use_counts - 1)).sum() * pairs / incidence_pairs
    student = 1 + (z * z + 1) / (4 * max(clusters - 1, 1))
    return Clustering(total, np.square(use_counts).sum() / use_counts.sum(), student**2)


def _list_incidences(content_hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (problem, image) pairs, each once, sorted by image and then by problem."""
    n, m = content_hashes.shape
    images = np.unique(content_hashes, return_inverse=True)[1].ravel()
    codes = np.sort(images * n + np.arange(n).repeat(m))
    image, problem = np.divmod(codes[np.diff(codes, prepend=-1) > 0], n)
    # An image that every problem has, such as a blank candidate, is part of the task and not of the sample.
    sampled = np.bincount(image)[image] < n
    return problem[sampled], image[sampled]


def _compute_surplus(
    problem: np.ndarray, image: np.ndarray, residuals: np.ndarray, pairs: float
) -> tuple[float, float]:
    """Return the surplus of ordered pairs and of residual products: k − 1 for a pair that shares k images."""
    n, fraction = len(residuals), min(1.0, math.sqrt(MAX_PAIRS / pairs))
    is_sampled = (np.random.default_rng(0).random(n) < fraction)[problem]
    problem, image = problem[is_sampled], image[is_sampled]
    # Pair each entry with the later entries of its image.
    entry = np.arange(len(image))
    later = np.searchsorted(image, image, side="right") - entry - 1
    partner = np.arange(later.sum()) - (later.cumsum() - later - entry - 1).repeat(later)
    codes = np.sort((problem * n).repeat(later) + problem[partner])
    first, second = np.divmod(codes[1:][codes[1:] == codes[:-1]], n)
    return 2 * len(first) / fraction**2, 2 * float(residuals[first] @ residuals[second]) / fraction**2
