"""Adapt zero-shot word logits to unlabelled images, by regressing their own word probabilities on descriptors."""

from typing import NamedTuple

import torch
from torch import Tensor

from reasoners.ops.kernels import linear
from reasoners.vector.segments import Segments

# Tuned jointly on the train and dev images of three data sets.
ITERATION_COUNT = 6
RIDGE = 2.5  # relative to the mean squared norm of the centred descriptors
REGRESSION_WEIGHT = 5.5  # relative to the zero-shot logits
MIN_PRIOR = 1e-3
EPSILON = 1e-6


class LogitCorrection(NamedTuple):
    """`linear(descriptors, weight, bias)` is added to an image's zero-shot logits."""

    weight: Tensor  # [word_count, descriptor_width]
    bias: Tensor  # [word_count]
    reliabilities: Tensor  # [facet_count], the share of the probabilities' variance that the descriptors predict


def fit_logit_correction(logits: Tensor, descriptors: Tensor, facets: Segments, prior_weight: float) -> LogitCorrection:
    """Relabel each image repeatedly with the leave-one-out prediction, so that no image confirms its own word.

    Args:
        logits: [n, word_count], the zero-shot logits of the words of all `facets`.
        descriptors: [n, descriptor_width].
        prior_weight: of the logarithm of each word's frequency, which suppresses the words that the images lack.
    """
    mean = descriptors.mean(0)
    inputs = descriptors - mean
    gram = linear(inputs.T, inputs.T)
    gram.diagonal().add_(RIDGE * gram.trace() / len(inputs) + EPSILON)
    solution = linear(torch.cholesky_inverse(torch.linalg.cholesky(gram)), inputs)  # [descriptor_width, n]
    leverages = (inputs * solution.T).sum(1, keepdim=True)
    corrected_logits = logits
    for _ in range(ITERATION_COUNT):
        probabilities = facets.compute_softmax(corrected_logits)
        frequencies = probabilities.mean(0)
        targets, prior_logits = probabilities - frequencies, prior_weight * (frequencies + MIN_PRIOR).log()
        coefficients = linear(targets.T, solution)
        predictions = (linear(inputs, coefficients) - leverages * targets) / (1 - leverages)
        corrected_logits = logits + REGRESSION_WEIGHT * predictions + prior_logits
    residual, total = (facets.sum_segments(values.square().sum(0)) for values in (predictions - targets, targets))
    weight = REGRESSION_WEIGHT * coefficients
    return LogitCorrection(weight, prior_logits - weight @ mean, (1 - residual / (total + EPSILON)).clamp(min=0))
