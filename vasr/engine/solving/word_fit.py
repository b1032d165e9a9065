"""Detect images that no word of a facet describes, which a softmax over its words cannot do."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.vector.words import compute_word_logits

# Tuned on train and dev images of four collections, with clip-b32.
MIN_MARGIN = -4.5  # standard deviations of an image's logits over the general words: backbones differ in scale
TOP_FRACTION, MIN_TOP_COUNT = 0.05, 3  # of the sample: the images that a word describes best


class WordFit(NamedTuple):
    """Compares an image's logit for its word with two references, and adds the two margins.

    One is the image's best logit among general words of the same kind, such as all colours. The other is the word's
    logit on the images that it describes best. The first alone would reject broad words, such as "animal" for a dog;
    the second alone would accept a word that describes no image.
    """

    word_vectors: Tensor  # [word_count, width]
    general_vectors: Tensor  # [general_word_count, width]
    top_logits: Tensor  # [word_count]
    min_margin: float

    def __call__(self, vectors: Tensor, choices: Tensor) -> Tensor:
        """Return whether the word at index `choices` [n] fits each of `vectors` [n, width]."""
        logits = compute_word_logits(vectors, self.word_vectors).gather(1, choices[:, None])[:, 0]
        general_logits = compute_word_logits(vectors, self.general_vectors).amax(1)
        return (logits - general_logits) + (logits - self.top_logits[choices]) >= self.min_margin


def create_word_fit(word_vectors: Tensor, general_facets: list[Tensor], sample: Tensor) -> WordFit:
    """Return the check for a facet's `word_vectors`, given each general facet's and a `sample` [n, width]."""
    all_general_vectors = torch.cat(general_facets)
    mean = all_general_vectors.mean(0)
    centred = F.normalize(word_vectors - mean, dim=1)

    def compute_similarity(general_vectors: Tensor) -> float:
        return float((centred @ F.normalize(general_vectors - mean, dim=1).T).amax(1).mean())

    top_count = min(len(sample), max(MIN_TOP_COUNT, int(TOP_FRACTION * len(sample))))
    top_logits = compute_word_logits(sample, word_vectors).topk(top_count, dim=0).values.mean(0)
    deviation = float(compute_word_logits(sample, all_general_vectors).std(1).mean())
    return WordFit(word_vectors, max(general_facets, key=compute_similarity), top_logits, MIN_MARGIN * deviation)
