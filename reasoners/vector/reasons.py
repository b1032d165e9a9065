"""How an answer differs from C, in words. Each image is classified alone; A, B and the reasoner play no part."""

from typing import NamedTuple

import torch
from torch import Tensor

from reasoners.base import Explanation
from reasoners.vector.facet_encoder import FacetEncoder
from reasoners.vector.taxonomy import list_terms
from reasoners.vector.word_change import WordChange
from reasoners.vector.words import Vocabulary, compute_information, compute_shared_information

# Chosen on train and dev images, for the most statements at a precision above 90%.
TEMPERATURE, ZERO_SHOT_TEMPERATURE = 2.1, 1.2
MIN_PROBABILITY = 0.61
MIN_SPECIFIC_PROBABILITY = 0.93  # of a word that has a broader term: close words are confidently confused
MIN_USER_PROBABILITY = 0.75  # a user's facet has few words, so they get high probabilities
MIN_FACET_WEIGHT = 0.3
MAX_OVERLAP = 0.8  # Bhattacharyya coefficient of two images' word probabilities, above which no change is stated
MAX_SHARED_INFORMATION = 0.5  # the fraction of a general facet's information that a user's facet may repeat
MIN_PRESENCE, MAX_PRESENCE_IN_C = 0.6, 0.3  # probabilities that the answer and C show the words of a change
MIN_VARIATION = 0.6  # `WordChange.variation` below which a facet is taken to be that of the change's words
CHANGE_KEY = "change"  # in `Explanation.changed`, for the words of a change that belong to no facet


class FacetTerms(NamedTuple):
    """The terms that can describe an image in one facet, the most specific first."""

    names: list[str]
    covered_words: list[set[str]]
    membership: Tensor  # [2, n], pairs of a word's index and that of a term which covers it
    thresholds: Tensor  # [term_count]

    @classmethod
    def from_terms(cls, terms: dict[str, set[str]], words: list[str], min_probability: float) -> "FacetTerms":
        names = sorted(terms, key=lambda name: len(terms[name]))
        groups = [terms[name] for name in names]
        grouped_words = {word for group in groups if len(group) > 1 for word in group}
        thresholds = [
            MIN_SPECIFIC_PROBABILITY if len(group) == 1 and group <= grouped_words else min_probability
            for group in groups
        ]
        rows = {word: row for row, word in enumerate(words)}
        indices = torch.tensor([(rows[word], column) for column, group in enumerate(groups) for word in group])
        return cls(names, groups, indices.T, torch.tensor(thresholds))

    def select_terms(self, probabilities: Tensor) -> list[int | None]:
        """Return the index of each image's most specific certain term, from word `probabilities` [n, word_count]."""
        words, terms = self.membership
        totals = probabilities.new_zeros(len(probabilities), len(self.names)).index_add_(
            1, terms, probabilities[:, words]
        )
        has_term, indices = (totals >= self.thresholds).max(1)
        return [index if found else None for found, index in zip(has_term.tolist(), indices.tolist(), strict=True)]


class Explainer:
    """States the facets that C and an answer differ in and share.

    An uncertain word of a general facet is replaced by a broader term, and a facet without a certain term is omitted.
    `general_facets` and `user_facets` are the words of the facets that `encoder` was given. A user's facet supersedes a
    general one that has the same name or mostly the same information.
    """

    def __init__(self, encoder: FacetEncoder, general_facets: Vocabulary, user_facets: Vocabulary) -> None:
        self.encoder = encoder
        count = encoder.general_count
        self.terms = [
            FacetTerms.from_terms(list_terms(name, general_facets[name]), general_facets[name], MIN_PROBABILITY)
            for name in encoder.names[:count]
        ]
        for words in map(user_facets.__getitem__, encoder.names[count:]):
            self.terms.append(FacetTerms.from_terms({word: {word} for word in words}, words, MIN_USER_PROBABILITY))
        self.temperature = TEMPERATURE if encoder.is_self_trained else ZERO_SHOT_TEMPERATURE
        labels = [classifier.compute_logits(encoder.references).softmax(-1) for classifier in encoder.classifiers]
        user_names = {name.casefold() for name in encoder.names[count:]}
        self.facet_indices = list(range(count, len(encoder.names)))
        for index, name in enumerate(encoder.names[:count]):
            limit = MAX_SHARED_INFORMATION * compute_information(labels[index])
            is_repeated = any(compute_shared_information(labels[index], other) > limit for other in labels[count:])
            if encoder.weights[index] >= MIN_FACET_WEIGHT and not is_repeated and name.casefold() not in user_names:
                self.facet_indices.append(index)

    def explain_answers(self, c: Tensor, answers: Tensor) -> list[Explanation]:
        """Return an explanation, possibly empty, for each of `answers` [k, width], given `c` [width]."""
        vectors = torch.cat([c[None], answers])
        explanations = [Explanation({}, {}) for _ in answers]
        for facet in self.facet_indices:
            name, terms = self.encoder.names[facet], self.terms[facet]
            probabilities = (self.encoder.classifiers[facet].compute_logits(vectors) / self.temperature).softmax(-1)
            before, *afters = terms.select_terms(probabilities)
            overlaps = (probabilities[1:] * probabilities[0]).sqrt().sum(-1).tolist()
            for explanation, after, overlap in zip(explanations, afters, overlaps, strict=True):
                if before is None or after is None:
                    continue
                if terms.covered_words[before] & terms.covered_words[after]:
                    explanation.kept[name] = terms.names[max(before, after)]  # the broader term covers the other
                elif overlap < MAX_OVERLAP:
                    explanation.changed[name] = terms.names[before], terms.names[after]
        return explanations

    def explain_word_change(self, c: Tensor, answers: Tensor, change: WordChange, text: str) -> list[Explanation]:
        """Return `explain_answers`'s result for a `change` whose words are `text`.

        Unless its explanation already has `text` as a word, an answer that shows it while C does not gets the entry
        `changed[CHANGE_KEY] = ("", text)`. That supersedes the entry of a facet that the words determine.
        """
        explanations = self.explain_answers(c, answers)
        # Without references, `predict_presence` only compares the candidates, which is too weak for a statement.
        if not self.encoder.is_self_trained or change.predict_presence(c) > MAX_PRESENCE_IN_C:
            return explanations
        superseded = {self.encoder.names[i] for i in self.facet_indices if change.variation[i] < MIN_VARIATION}
        for index in (change.predict_presence(answers) >= MIN_PRESENCE).nonzero()[:, 0].tolist():
            changed, kept = explanations[index]
            stated_words = [*kept.values(), *(word for pair in changed.values() for word in pair)]
            if text.casefold() in map(str.casefold, stated_words):
                continue
            others = {name: pair for name, pair in changed.items() if name not in superseded}
            explanations[index] = Explanation({CHANGE_KEY: ("", text)} | others, kept)
        return explanations
