"""Zero-shot labelling, adapted to the images by self-training.

Text embeddings give the initial soft labels, and a regression on the images refines them. The classifier thus learns
what "sketch" or "grey" looks like in these images.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from embeddings.text import TextEmbedder
from reasoners.vector import words
from reasoners.vector.direction import MIN_REFERENCES
from reasoners.vector.facet_encoder import LinearClassifier, make_zero_shot_classifier, self_train_classifiers
from reasoners.vector.facets import GENERAL_FACET_COUNT
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import Vocabulary, choose_facets, compute_word_vectors, make_phrases

TEMPLATES = (*words.TEMPLATES, "a photo of {word}", "{word}", "a {word} {facet}", "a picture whose {facet} is {word}")
PRIOR_WEIGHT = 0.4  # lower than for the general facets, as most of a user's words occur
TEMPERATURE = 1.8  # calibrates the self-trained confidences to the accuracy

MIN_INFORMATION = 0.6  # nats that a proposed facet must add, after the first two
MIN_WORD_FRACTION = 0.02  # of the images, for which a proposed word must be the most probable
MAX_PROPOSED_WORDS = 20


class Labeller(NamedTuple):
    classifier: LinearClassifier
    temperature: float = 1.0

    def __call__(self, vectors: Tensor) -> Tensor:
        """Return the word probabilities of `vectors` [image_count, width], as [image_count, word_count]."""
        return (self.classifier.compute_logits(vectors) / self.temperature).softmax(-1)


def embed_vocabulary(
    vocabulary: Vocabulary, text_embedder: TextEmbedder, templates: tuple[str, ...]
) -> dict[str, Tensor]:
    """Return each facet's word vectors, [word_count, width]."""
    vectors = compute_word_vectors(torch.from_numpy(text_embedder(make_phrases(vocabulary, templates))), templates)
    return dict(zip(vocabulary, vectors.split([len(facet_words) for facet_words in vocabulary.values()]), strict=True))


def fit_labellers(facets: dict[str, Tensor], sample: Tensor) -> dict[str, Labeller]:
    """Return a classifier for each facet's word vectors, adapted to `sample` [image_count, width]."""
    classifiers = [make_zero_shot_classifier(vectors, sample) for vectors in facets.values()]
    if len(sample) < MIN_REFERENCES or not facets:
        return dict(zip(facets, map(Labeller, classifiers), strict=True))
    classifiers = self_train_classifiers(classifiers, sample, PRIOR_WEIGHT)
    return {name: Labeller(classifier, TEMPERATURE) for name, classifier in zip(facets, classifiers, strict=True)}


class FacetProposal(NamedTuple):
    words: list[str]
    general: Labeller  # over all words of the general facet
    word_indices: Tensor  # of `words` in the general facet


def propose_facets(sample: Tensor, text_embedder: TextEmbedder) -> dict[str, FacetProposal]:
    """Return the general facets that vary in `sample`, each with the words that occur, most frequent first."""
    vectors = embed_vocabulary(GENERAL_FACETS, text_embedder, words.TEMPLATES)
    labellers = {name: Labeller(make_zero_shot_classifier(vectors, sample)) for name, vectors in vectors.items()}
    probabilities = [labeller(sample) for labeller in labellers.values()]
    proposals: dict[str, FacetProposal] = {}
    for facet, information in choose_facets(probabilities, GENERAL_FACET_COUNT).items():
        name = list(GENERAL_FACETS)[facet]
        counts, order = probabilities[facet].argmax(1).bincount().sort(descending=True, stable=True)
        indices = order[counts >= MIN_WORD_FRACTION * len(sample)][:MAX_PROPOSED_WORDS]
        if len(indices) > 1 and (information >= MIN_INFORMATION or len(proposals) < 2):
            proposals[name] = FacetProposal(
                [GENERAL_FACETS[name][index] for index in indices], labellers[name], indices
            )
    return proposals
