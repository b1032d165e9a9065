"""`match` for the queries that the default reasoner hands to a reasoner whose scores are not calibrated.

Each is a logistic regression, fitted on clip-b32 to first answers with the right ones removed for half of the queries.
"""

from torch import Tensor

from reasoners import Reasoner
from reasoners.vector.facets import TOTAL_WEIGHT_NO_REFERENCES, Facets

TEXT_SLOPE, TEXT_OFFSET = 4.6, -4.2  # on three dev sets, with the labels of A and B as their `text:` terms
EDIT_SLOPE, EDIT_OFFSET = 1.6, -8.0  # on KiVA-adults' dev trials and on edited photos


def compute_text_match(reasoner: Reasoner, scores: Tensor) -> Tensor:
    """Return the match for the `scores` of `facets`, whose range grows with the sum of its facets' weights."""
    assert isinstance(reasoner, Facets)
    total_weight = reasoner.weights.sum() if reasoner.direction.reference_count else TOTAL_WEIGHT_NO_REFERENCES
    return (TEXT_SLOPE * scores / total_weight + TEXT_OFFSET).sigmoid()


def compute_edit_match(_: Reasoner, scores: Tensor) -> Tensor:
    """Return the match for the `scores` of `correspondence`, where B is an edit of A."""
    return (EDIT_SLOPE * scores + EDIT_OFFSET).sigmoid()
