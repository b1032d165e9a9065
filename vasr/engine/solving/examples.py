"""Find example analogies in a gallery, for the start page of `serve`."""

from itertools import combinations, permutations

import numpy as np
import torch

from embeddings.cache.index import normalize_rows
from vasr.engine.solving.labelling import FacetProposal, propose_facets
from vasr.engine.solving.snapshot import GallerySnapshot

MAX_WORDS_PER_FACET = 8
MIN_IMAGE_COUNT = 4
MAX_EXAMPLES = 20


def find_examples(gallery: GallerySnapshot) -> list[list[int]]:
    """Return the rows of A, B and C, and of D if the backbone has a text tower. Confident examples come first."""
    if len(gallery) < MIN_IMAGE_COUNT:
        return []
    sample = torch.from_numpy(gallery.sample)
    if gallery.text_embedder:
        proposals = list(propose_facets(sample, gallery.text_embedder).values())
        if len(proposals) > 1 and (grids := _find_confident_grids(sample, *proposals[:2])):
            return grids
    # B and C are similar to A, but distant enough not to be its duplicates.
    vectors = normalize_rows(gallery.sample)
    nearest = np.argsort(-vectors @ vectors[0], kind="stable")
    return [[0, int(nearest[len(nearest) // 20 + 1]), int(nearest[len(nearest) // 10 + 2])]]


def _find_confident_grids(sample: torch.Tensor, fixed: FacetProposal, changed: FacetProposal) -> list[list[int]]:
    """Return the rows of 2×2 grids over two facets' words, sorted by the confidence of their weakest cell."""
    first, second = (facet.general(sample)[:, facet.word_indices[:MAX_WORDS_PER_FACET]] for facet in (fixed, changed))
    best = (first[:, :, None] * second[:, None]).max(0)  # the best image for each pair of words
    confidences, rows = best.values.tolist(), best.indices.tolist()
    grids = [
        [(i, j) for i in fixed_words for j in changed_words]
        for fixed_words in combinations(range(len(rows)), 2)
        for changed_words in permutations(range(len(rows[0])), 2)
    ]
    grids = [grid for grid in grids if len({rows[i][j] for i, j in grid}) == len(grid)]
    grids.sort(key=lambda grid: -min(confidences[i][j] for i, j in grid))
    return [[rows[i][j] for i, j in grid] for grid in grids[:MAX_EXAMPLES]]
