"""Score any number of candidates: a given list, a whole gallery, or shortlists of it."""

import numpy as np
import torch
from torch import Tensor

from reasoners import Reasoner
from reasoners.base import GALLERY_CHUNK_SIZE

MAX_SCORES = 1 << 17  # computed at a time; each needs a few dozen temporary values


@torch.no_grad()
def score_candidates(reasoner: Reasoner, contexts: Tensor, candidates: Tensor) -> Tensor:
    """Score the candidates of one query together, and average over its example pairs.

    Args:
        contexts: [pair_count, 3, width].
        candidates: [candidate_count, width].

    Returns:
        [candidate_count].
    """
    return torch.stack([_score_jointly(reasoner, context, candidates) for context in contexts]).mean(0)


def _score_jointly(reasoner: Reasoner, context: Tensor, candidates: Tensor) -> Tensor:
    count, group_size = len(candidates), reasoner.task.candidates
    if not reasoner.positional or count == group_size:
        return reasoner(context[None], candidates[None])[0]
    # A positional reasoner takes exactly `group_size` candidates, so score each at every position of a window.
    groups = (torch.arange(count)[:, None] + torch.arange(group_size)).to(context.device) % count
    log_probabilities = reasoner(context.expand(count, -1, -1), candidates[groups]).log_softmax(1)
    return context.new_zeros(count).index_add_(0, groups.flatten(), log_probabilities.flatten()) / group_size


@torch.no_grad()
def precompute_cells(reasoner: Reasoner, cells: Tensor) -> Tensor:
    """Return the precomputed form of `cells` [..., width], which `score_gallery` and `score_shortlists` take."""
    if reasoner.positional:
        return cells
    chunks = cells.flatten(0, -2).split(GALLERY_CHUNK_SIZE)
    return torch.cat([reasoner.precompute_cells(chunk) for chunk in chunks]).unflatten(0, cells.shape[:-1])


@torch.no_grad()
def score_gallery(reasoner: Reasoner, contexts: Tensor, gallery: Tensor) -> Tensor:
    """Score one gallery for every query.

    Args:
        contexts: precomputed, [query_count, 3, ...].
        gallery: precomputed, [gallery_size, ...].

    Returns:
        [query_count, gallery_size].
    """
    if reasoner.positional:
        return torch.stack([_score_jointly(reasoner, context, gallery) for context in contexts])
    batches = contexts.split(MAX_SCORES // len(gallery) + 1)
    return torch.cat([reasoner.score_gallery(batch, gallery) for batch in batches])


@torch.no_grad()
def score_shortlists(reasoner: Reasoner, contexts: Tensor, candidates: Tensor, indices: Tensor) -> Tensor:
    """Score a separate shortlist for each query.

    Args:
        contexts: precomputed, [query_count, 3, ...].
        candidates: precomputed, [candidate_count, ...].
        indices: [query_count, shortlist_size], into `candidates`.

    Returns:
        [query_count, shortlist_size].
    """
    if reasoner.positional:
        pairs = zip(contexts, indices, strict=True)
        return torch.stack([_score_jointly(reasoner, context, candidates[shortlist]) for context, shortlist in pairs])
    batch_size = max(1, GALLERY_CHUNK_SIZE // indices.shape[1])
    batches = zip(contexts.split(batch_size), indices.split(batch_size), strict=True)
    return torch.cat([reasoner.score_precomputed(context, candidates[shortlist]) for context, shortlist in batches])


@torch.no_grad()
def find_matched_patches(reasoner: Reasoner, context: Tensor, answer: Tensor) -> np.ndarray | None:
    """Return `Reasoner.find_correspondences` as an array."""
    points = reasoner.find_correspondences(context, answer)
    return None if points is None else points.numpy()
