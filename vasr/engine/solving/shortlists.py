"""Choose the rows of a gallery that a query scores.

A small gallery is scored exhaustively. In a large one, a query scores a fixed sample and the nearest neighbours of a
target such as C + B − A, and then the neighbours of the best of those. The second step follows the scores, so the
result is not limited to what vector arithmetic retrieves.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from vasr.engine.solving.snapshot import GallerySnapshot

MAX_EXHAUSTIVE_SIZE = 2048  # images
SAMPLE_SIZE = 512  # images of a larger gallery that every query scores
EXPANSION_COUNT = 8  # top-scoring images whose neighbours are scored next
MAX_OVERSAMPLING = 16  # a filtered search retrieves up to this multiple of the shortlist size

# Takes gallery rows (None: those of `list_sample_rows`), and each query's indices into them, [query_count, n] (None:
# all of them). Returns scores [query_count, n].
ScoreRows = Callable[[list[int] | None, Tensor | None], Tensor]


def list_sample_rows(gallery: GallerySnapshot) -> list[int]:
    return list(range(min(len(gallery), _get_sample_size(len(gallery)))))


def score_shortlisted_rows(
    gallery: GallerySnapshot, score_rows: ScoreRows, targets: Tensor, shortlist_size: int, allowed: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Score the sample and two shortlists for each query.

    Args:
        targets: pooled vectors whose neighbours are the first shortlist, [query_count, width].
        allowed: the rows that may be answers, [allowed_count]; None for all.

    Returns:
        The scored rows and their scores, both [query_count, row_count]. Repeated and filtered rows score −inf.
    """
    sample = None if allowed is None else allowed[: max(_get_sample_size(len(allowed)), shortlist_size)]
    scores = score_rows(None if sample is None else sample.tolist(), None)
    rows = (torch.arange(scores.shape[1]) if sample is None else sample).expand_as(scores)
    if scores.shape[1] == len(gallery if allowed is None else allowed):
        return rows, scores

    def add_nearest(targets: Tensor) -> tuple[Tensor, Tensor]:
        nearest, is_allowed = find_nearest(gallery, targets, shortlist_size, allowed)
        if len(nearest) == 1:  # avoids a copy of the encodings
            new_scores = score_rows(nearest[0].tolist(), None)
        else:
            unique_rows, inverse = nearest.unique(return_inverse=True)
            new_scores = score_rows(unique_rows.tolist(), inverse)
        new_scores = new_scores.where(is_allowed & ~_is_in(nearest, rows), -torch.inf)
        return torch.cat([rows, nearest], 1), torch.cat([scores, new_scores], 1)

    rows, scores = add_nearest(targets)
    unique_rows, inverse = rows.gather(1, scores.topk(EXPANSION_COUNT).indices).unique(return_inverse=True)
    top_means = F.normalize(torch.from_numpy(gallery.get_vectors(unique_rows.tolist())), dim=-1)[inverse].mean(1)
    # Averaging pulls `top_means` towards the gallery mean; extrapolate away from it.
    return add_nearest(2 * top_means - torch.from_numpy(gallery.mean_embedding[0]))


def find_nearest(
    gallery: GallerySnapshot, targets: Tensor, count: int, allowed: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the rows nearest to `targets`, `allowed` ones first, and their mask; both [target_count, count]."""
    oversampling = 1 if allowed is None else min(MAX_OVERSAMPLING, len(gallery) // len(allowed) + 1)
    rows = torch.from_numpy(gallery.index.search(targets.numpy(), count * oversampling))
    if allowed is None:
        return rows, torch.ones_like(rows, dtype=torch.bool)
    is_allowed, order = torch.isin(rows, allowed).sort(dim=1, descending=True, stable=True)
    return rows.gather(1, order[:, :count]), is_allowed[:, :count]


def _get_sample_size(image_count: int) -> int:
    return image_count if image_count <= MAX_EXHAUSTIVE_SIZE else SAMPLE_SIZE


def _is_in(rows: Tensor, others: Tensor) -> Tensor:
    """Return whether each of `rows` [query_count, n] occurs in the same query's `others` [query_count, m]."""
    sorted_others = others.sort(dim=1).values.contiguous()
    indices = torch.searchsorted(sorted_others, rows).clamp(max=sorted_others.shape[1] - 1)
    return sorted_others.gather(1, indices) == rows
