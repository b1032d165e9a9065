"""A change given in words: "C, but with long sleeves".

The probability that a candidate is right is P(it shows the words) · P(it keeps the rest of C). Neither factor needs the
words to be in a vocabulary. The facet that they belong to is recognised by being constant among the reference images
that show them, and is left out of the second factor.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.vector.facet_encoder import FacetEncoder, LinearClassifier
from reasoners.vector.words import LOGIT_SCALE

POSITIVE_THRESHOLD, POSITIVE_SHARPNESS = 1.5, 3.0  # on standard scores: the references that show the words
TOP_QUANTILE, TOP_SHARE = 0.97, 0.6  # lower the threshold for frequent words, whose standard scores cannot be high
ITERATION_COUNT = 3
SHRINKAGE = 0.5  # of the variances, towards their mean
MAX_POSITIVE_SCORE = 2.0  # standard scores are clipped here, so that no single reference defines the positive class
VARIATION_POWER = 4
WEIGHT_SMOOTHING = 0.1  # added to the sum of the facet weights, so that uninformative facets give similarity 0
USER_FACET_SLOPE, USER_FACET_BIAS = 5.0, -1.0  # logit that a user's facet is kept, from its cosine similarity
EPSILON = 1e-6


class Coefficients(NamedTuple):
    """Logistic regressions on `compute_presence_features` and `compute_retention_features`; each ends in its bias."""

    presence: tuple[float, ...]
    retention: tuple[float, ...]


# The output of scripts/fit_word_change.py.
SELF_TRAINED_COEFFICIENTS = Coefficients((0.38, 0.78, -2.72), (10.03, 2.1, -3.51))
ZERO_SHOT_COEFFICIENTS = Coefficients((-0.29, 1.56, -1.35), (7.17, 1.77, 0.29))


def apply_coefficients(features: Tensor, coefficients: Tensor) -> Tensor:
    """Return log probabilities [...] from `features` [..., n] and `coefficients` [n + 1]."""
    return F.logsigmoid(features @ coefficients[:-1] + coefficients[-1])


def _standardise(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + EPSILON)


class WordChange:
    """Scores candidates for one change, and any C.

    Args:
        encoder: fitted on a gallery's sample or, without a gallery, on C and the candidates.
        text_offset: [width], the unit text vector of the words minus that of a neutral phrase.
    """

    def __init__(self, encoder: FacetEncoder, text_offset: Tensor) -> None:
        self.encoder = encoder
        self.coefficients = SELF_TRAINED_COEFFICIENTS if encoder.is_self_trained else ZERO_SHOT_COEFFICIENTS
        text_weight = LOGIT_SCALE * text_offset
        references = F.normalize(encoder.references, dim=-1)
        text_scores = _standardise(references @ text_weight)
        weight = self._fit_discriminant(text_scores) if encoder.is_self_trained else text_weight
        bias = -references.mean(0) @ weight
        self.detectors = LinearClassifier(torch.stack([text_weight, weight]), torch.stack([bias * 0, bias]))

        positives = (2 * text_scores.clamp(max=MAX_POSITIVE_SCORE)).softmax(0)
        self.direction = F.normalize(positives @ encoder.describe_images(encoder.references), dim=-1)
        # 1 − the mean similarity of two different positives: 0 for a facet that the words determine.
        self_weight = positives.square().sum()
        squared_norms = torch.stack([(positives @ facet).square().sum() for facet in encoder.reference_facets])
        self.variation = 1 - ((squared_norms - self_weight) / (1 - self_weight + EPSILON)).clamp(0, 1)

    def _fit_discriminant(self, text_scores: Tensor) -> Tensor:
        """Return a weight vector [width], self-trained from `text_scores` [n], with unit variance on the references."""
        points = self.encoder.basis(self.encoder.references)
        variances = points.var(0).lerp(points.var(0).mean(), SHRINKAGE) + EPSILON
        scores = text_scores
        for _ in range(ITERATION_COUNT):
            threshold = (TOP_SHARE * scores.quantile(TOP_QUANTILE)).clamp(max=POSITIVE_THRESHOLD)
            weight = (POSITIVE_SHARPNESS * (scores - threshold)).sigmoid() @ points / variances
            weight = weight / ((points @ weight).std() + EPSILON)
            scores = _standardise(text_scores + points @ weight)
        return weight @ self.encoder.basis.axes

    def compute_presence_features(self, vectors: Tensor) -> Tensor:
        """Return [..., 2] for image vectors [..., width]: the text logit, and the score relative to the references."""
        return self.detectors.compute_logits(vectors)

    def compute_retention_features(self, c: Tensor, candidates: Tensor) -> Tensor:
        """Return [q, n, 2] for `c` [q, width] and `candidates` [n, width]: facet and overall similarity."""
        count = self.encoder.general_count
        weights = (self.encoder.weights * self.variation**VARIATION_POWER)[:count]
        weights = weights / (weights.sum() + WEIGHT_SMOOTHING) * self.encoder.reliabilities[:count].square()
        facet_similarity = self._compare_facets(c, candidates)[..., :count] @ weights
        first, second = (self.encoder.describe_images(vectors) for vectors in (c, candidates))
        first, second = (
            F.normalize(x - (x @ self.direction)[:, None] * self.direction, dim=-1) for x in (first, second)
        )
        return torch.stack([facet_similarity, first @ second.T], dim=-1)

    def _compare_facets(self, c: Tensor, candidates: Tensor) -> Tensor:
        pairs = zip(self.encoder.encode_images(c), self.encoder.encode_images(candidates), strict=True)
        return torch.stack([first @ second.T for first, second in pairs], dim=-1)

    def predict_presence(self, vectors: Tensor) -> Tensor:
        """Return the probability [...] that each image, judged alone, shows the words."""
        features = self.compute_presence_features(vectors)
        return apply_coefficients(features, torch.tensor(self.coefficients.presence)).exp()

    def score_candidates(self, c: Tensor, candidates: Tensor) -> Tensor:
        """Return the log probability [q, n] that each of `candidates` [n, width] is `c` [q, width] after the change.

        Each user facet that the words do not determine is a further factor, so it never replaces a general one.
        """
        presence, retention = map(torch.tensor, self.coefficients)
        scores = apply_coefficients(self.compute_presence_features(candidates), presence)
        scores = scores + apply_coefficients(self.compute_retention_features(c, candidates), retention)
        count = self.encoder.general_count
        logits = USER_FACET_SLOPE * self._compare_facets(c, candidates)[..., count:] + USER_FACET_BIAS
        return scores + F.logsigmoid(logits) @ self.variation[count:] ** VARIATION_POWER

    def compute_search_targets(self, c: Tensor) -> Tensor:
        """Return vectors [q, width] whose nearest neighbours in an index are a shortlist for `score_candidates`."""
        towards_words = torch.tensor(self.coefficients.presence[:-1]) @ self.detectors.weight
        towards_c = F.normalize(c, dim=-1) - self.encoder.basis.mean
        return 2 * F.normalize(towards_words, dim=-1) + F.normalize(towards_c, dim=-1)
