"""Bayesian choice among the rules of each attribute, and the score that it gives each candidate.

Under "no rule", a cell repeats an earlier value or takes a new one. A rule replaces that distribution, for each cell
that it predicts, by a narrow one about its prediction. The noise level is unknown, and is marginalised. The posterior
uses the context alone, so no candidate's score depends on another candidate.
"""

from typing import NamedTuple

import numpy as np

from reasoners.objects.grid import get_side
from reasoners.objects.rules import Hypothesis, build_equality_rules
from reasoners.objects.weights import get_weights

# Distances and residuals are in units of an attribute's usual measurement error.
NOISE_SCALES = np.array([0.5, 1, 2, 4], np.float32)
NOISE_PRIORS = np.array([0.15, 0.55, 0.25, 0.05])
ACCEPTED_RESIDUALS = np.array([1.5, 2.3, 4, 8], np.float32)  # a candidate's, at each noise scale
MISMATCH = 30.0  # the distance between a value and a missing value
OUTLIER_RATE = 0.02  # of a cell's measurement, such as after a segmentation error
NOVELTY = 3.0  # the concentration parameter of the distribution under "no rule"
MIN_RANGE = 12.0
RULE_PRIOR = 0.3  # a factor on every rule's prior, because many attributes are tried
MIN_FIT = 0.01  # of a candidate that breaks a certain rule
CHANCE = 0.35  # that a candidate fits an attribute that has no rule


class Attributes(NamedTuple):
    """f attributes of n panels, of which c are the context, and their residuals under e rules other than equality."""

    names: list[tuple[str, str]]  # the attribute and the group of objects
    distances: np.ndarray  # [f, n, c]
    hypotheses: list[Hypothesis]
    residuals: np.ndarray  # [f, e, n]; NaN for a free cell
    is_allowed: np.ndarray | float = 1.0  # [f, e]: a factor on the prior
    spreads: np.ndarray | float = 1.0  # [e, n]: a residual's error, relative to that of a distance
    dimension: float = 1.0  # the larger it is, the less likely two values are to match by chance


class Inference(NamedTuple):
    names: list[tuple[str, str]]
    hypotheses: list[Hypothesis]
    equality_count: int  # the first hypotheses are those of `EqualityRules`
    support: np.ndarray  # [f, h, k]: the posterior of each rule times each candidate's fit to it
    extents: np.ndarray  # [f]: the largest distance in the context
    posterior: np.ndarray  # [f, h]
    penalties: np.ndarray  # [f, k]: minus the log-likelihood, relative to a candidate that fits every rule


def _compute_fit(residuals: np.ndarray) -> np.ndarray:
    """Return a heavy-tailed kernel [noise scales, ...] of `residuals`, which is 1 at 0."""
    scales = NOISE_SCALES.reshape(-1, *[1] * residuals.ndim)
    base = 1 / (1 + np.square(residuals.astype(np.float32) / scales) / 7)
    return np.square(np.square(base))


def _compute_acceptance(residuals: np.ndarray) -> np.ndarray:
    """Like `_compute_fit`, but flat near 0, so that measurement noise does not rank the candidates that fit."""
    scales = ACCEPTED_RESIDUALS.reshape(-1, *[1] * residuals.ndim)
    ratios = np.square(residuals.astype(np.float32) / scales)
    return 1 / (1 + ratios * ratios * ratios)


def infer_rules(attributes: Attributes) -> Inference:
    """Weigh the rules of each attribute by the context, and score the candidates."""
    count = attributes.distances.shape[-1]
    equality = build_equality_rules(get_side(count))
    similarity = _compute_fit(attributes.distances[:, :count])  # [s, f, c, c]

    extents = attributes.distances[:, :count].max((1, 2))
    value_range = np.minimum(extents, 2 * MISMATCH) + MIN_RANGE
    novel = np.minimum(2.5 * NOISE_SCALES[:, None] / value_range, 0.7) ** attributes.dimension
    repeated = np.tril(similarity, -1).sum(-1)
    null = (repeated + NOVELTY * novel[..., None]) / (np.arange(count) + NOVELTY)  # [s, f, c]

    predecessors = equality.predecessors.astype(np.float32)
    equal_fit = similarity.transpose(2, 0, 1, 3) @ predecessors[:, :count].transpose(1, 2, 0)[:, None]
    spreads = np.broadcast_to(attributes.spreads, attributes.residuals.shape[1:])
    residuals = attributes.residuals / spreads
    other_fit = _compute_fit(residuals[..., :count]) / spreads[:, :count].astype(np.float32)
    context_fit = np.concatenate([equal_fit.transpose(1, 2, 3, 0), other_fit], axis=2)
    is_free = np.isnan(context_fit)
    is_free[:, :, : len(predecessors)] = ~predecessors[:, :count].any(-1)
    ratios = np.where(is_free, 1, (1 - OUTLIER_RATE) * context_fit / null[:, :, None] + OUTLIER_RATE)

    hypotheses = equality.hypotheses + attributes.hypotheses
    priors = np.tile([hypothesis.prior for hypothesis in hypotheses], (len(attributes.names), 1))
    priors[:, len(predecessors) :] *= attributes.is_allowed
    importance = get_weights(attributes.names)[:, None]
    priors *= RULE_PRIOR * np.minimum(importance, 1.5) ** (2 if count > 3 else 4)
    densities = null / NOISE_SCALES[:, None, None] ** attributes.dimension
    null_weights = NOISE_PRIORS[:, None] * densities.prod(-1, dtype=float)
    weights = null_weights[..., None] * priors * ratios.prod(-1, dtype=float)  # [s, f, h]
    total = null_weights.sum(0) + weights.sum((0, 2))

    candidate_fit = np.concatenate(
        [
            (_compute_acceptance(attributes.distances[:, count:]) @ predecessors[:, -1].T).swapaxes(2, 3),
            _compute_acceptance(residuals[..., count:]),
        ],
        axis=2,
    )
    candidate_fit[:, :, np.flatnonzero(~predecessors[:, -1].any(-1))] = CHANCE
    support = (weights[..., None] * candidate_fit).sum(0) / total[:, None, None]
    posterior = weights.sum(0) / total[:, None]
    explained = posterior.sum(1, keepdims=True)
    floor = CHANCE * (1 - explained) + MIN_FIT
    penalties = importance * np.log((explained + floor) / (support.sum(1) + floor))
    return Inference(attributes.names, hypotheses, len(predecessors), support, extents, posterior, penalties)
