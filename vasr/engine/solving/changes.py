"""The changes that a gallery can show, such as colour: black → red, each with an example analogy."""

from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch

from embeddings.cache.index import normalize_rows
from embeddings.text import TextEmbedder
from vasr.data.photos.columns import to_column_key
from vasr.data.photos.labels import BLANKS, CONFIDENCE, GROUP, LABELLED_BY
from vasr.engine.solving.examples import MIN_IMAGE_COUNT
from vasr.engine.solving.labelling import TEMPLATES, embed_vocabulary, fit_labellers, propose_facets
from vasr.engine.solving.snapshot import GallerySnapshot

SAMPLE_SIZE = 2048
MAX_CHANGES, MAX_WORDS_PER_FACET = 24, 8
MAX_IMAGES_PER_WORD = 128  # the most confident ones, among which an example is chosen
MIN_WORD_PROBABILITY = 0.5
MIN_RELATIVE_PROBABILITY = 0.8  # of the word's highest probability
MIN_AGREEMENT = 0.4  # the probability that A and B have the same word of a facet
MIN_SEPARATION = 0.7  # the balanced accuracy with which the vectors must tell two words apart
NON_LABEL_KEYS = frozenset(map(to_column_key, (GROUP, LABELLED_BY, "split")))


class Change(NamedTuple):
    facet: str
    before: str
    after: str
    rows: list[int]  # of A, B and C


class Facet(NamedTuple):
    words: list[str]  # most frequent first
    probabilities: np.ndarray  # [image_count, word_count]
    is_predicted: bool = False


def find_changes(gallery: GallerySnapshot) -> list[Change]:
    """Return changes of the table's columns and, unless two of those have any, of the text tower's facets."""
    rows = range(min(len(gallery), SAMPLE_SIZE))  # sorted by digest, so a random sample
    if len(rows) < MIN_IMAGE_COUNT:
        return []
    sample = gallery.get_vectors(rows).astype(np.float32)
    vectors = normalize_rows(normalize_rows(sample) - normalize_rows(sample).mean(0))
    facets = _read_table_facets([gallery.get_image(row).labels or {} for row in rows])
    by_facet = [_list_facet_changes(name, facets, vectors) for name in facets]
    if gallery.text_embedder and sum(map(bool, by_facet)) < 2:
        table_keys = set(map(to_column_key, facets))
        text_facets = _predict_facets(torch.from_numpy(sample), gallery.text_embedder)
        facets |= {name: facet for name, facet in text_facets.items() if to_column_key(name) not in table_keys}
        by_facet = [_list_facet_changes(name, facets, vectors) for name in facets]
    return [change for changes in zip_longest(*by_facet) for change in changes if change][:MAX_CHANGES]


def _read_table_facets(labels: list[dict[str, str]]) -> dict[str, Facet]:
    """Return the columns in which at least two words recur. Numbers, such as prices, are not words."""
    facets = {}
    for name in labels[0]:
        if to_column_key(name) in NON_LABEL_KEYS or name.endswith(CONFIDENCE.format("")):
            continue
        cells = [row[name] for row in labels]
        counts = Counter(cell for cell in cells if cell.casefold() not in BLANKS and any(map(str.isalpha, cell)))
        words = [word for word, count in counts.most_common(MAX_IMAGES_PER_WORD) if count > 1]
        if len(words) > 1:
            facets[name] = Facet(words, (np.array(cells)[:, None] == np.array(words)).astype(np.float32))
    return facets


def _predict_facets(sample: torch.Tensor, text_embedder: TextEmbedder) -> dict[str, Facet]:
    """Return the facets that `vasr label` would propose, most informative first, with its probabilities."""
    vocabulary = {name: proposal.words for name, proposal in propose_facets(sample, text_embedder).items()}
    labellers = fit_labellers(embed_vocabulary(vocabulary, text_embedder, TEMPLATES), sample) if vocabulary else {}
    return {name: Facet(vocabulary[name], labeller(sample).numpy(), True) for name, labeller in labellers.items()}


def _list_facet_changes(name: str, facets: dict[str, Facet], vectors: np.ndarray) -> list[Change]:
    """Return a change to each frequent word, from the most frequent word that the vectors tell apart from it."""
    words, probabilities, is_predicted = facets[name]
    members = {}
    for word, column in zip(words[:MAX_WORDS_PER_FACET], probabilities.T, strict=False):
        indices = np.argsort(-column, kind="stable")[:MAX_IMAGES_PER_WORD]
        threshold = max(MIN_WORD_PROBABILITY, MIN_RELATIVE_PROBABILITY * column.max())
        if len(confident := indices[column[indices] > threshold]) > 1:
            members[word] = confident
    # The dot product of two rows is the images' cosine, plus the expected number of other facets that they share.
    others = [facet.probabilities for other, facet in facets.items() if other != name]
    context = np.hstack([vectors, *others])
    changes = []
    for after in [*members][1:] + [*members][:1]:
        for before in members:
            groups = vectors[members[before]], vectors[members[after]]
            if before == after or _compute_separation(*groups) < MIN_SEPARATION:
                continue
            a, b, _ = rows = _choose_example(context, members[before], members[after])
            # A predicted word may only stand for another subject, so the main other facet must stay the same.
            if not (is_predicted and others) or others[0][a] @ others[0][b] >= MIN_AGREEMENT:
                changes.append(Change(name, before, after, rows))
                break
    return changes


def _compute_separation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the leave-one-out balanced accuracy of the nearest mean, for two groups of vectors [count, width]."""
    accuracies = []
    for group, other in ((first, second), (second, first)):
        means = (group.sum(0) - group) / (len(group) - 1)
        accuracies.append(np.mean(((group - means) ** 2).sum(1) < ((group - other.mean(0)) ** 2).sum(1)))
    return float(np.mean(accuracies))


def _choose_example(context: np.ndarray, before: np.ndarray, after: np.ndarray) -> list[int]:
    """Return A and B, which are the most alike, and a C that differs from A and also has a counterpart in `after`."""
    similarities = context[before] @ context[after].T
    a, b = np.unravel_index(similarities.argmax(), similarities.shape)
    c_scores = np.delete(similarities, b, axis=1).max(1) - context[before] @ context[before[a]]
    c_scores[a] = -np.inf
    return [int(before[a]), int(after[b]), int(before[c_scores.argmax()])]
