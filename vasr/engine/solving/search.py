"""Find a query's best answers in a gallery, excluding copies of its terms and of other answers."""

from collections.abc import Callable, Sequence
from itertools import batched, takewhile
from typing import NamedTuple

import numpy as np
import torch

from embeddings.cache.thumbnails import load_thumbnails
from embeddings.runtime.errors import UserError
from vasr.engine.solving.copies import EDGE_COUNT, ImageRef
from vasr.engine.solving.originals import OriginalFinder, read_pixel_counts
from vasr.engine.solving.query import Query
from vasr.engine.solving.rankers import PRECOMPUTE_BATCH_SIZE, Ranker
from vasr.engine.solving.snapshot import GallerySnapshot, Selection


class SearchOptions(NamedTuple):
    top: int
    shortlist_size: int
    selection: Selection | None  # the rows that pass `where`
    output_path: str | None  # of `out`, which may be in the gallery from an earlier call and is never an answer
    exclusions: Sequence[ImageRef] = ()  # neither they nor their copies are answers


class SearchResult(NamedTuple):
    """One query's answers, best first."""

    rows: list[int]  # of the gallery, or indices into the query's candidates
    images: list[ImageRef]
    scores: list[float]
    excluded: list[str]
    probabilities: list[float] | None = None


class GallerySearch:
    """Serves one batch of queries."""

    def __init__(self, gallery: GallerySnapshot) -> None:
        self.gallery = gallery
        self.copies = gallery.resources.get_copy_finder()

    def __call__(self, ranker: Ranker, queries: list[Query], options: SearchOptions) -> list[SearchResult]:
        """Return each query's top answers. The shortlist is doubled while excluding copies leaves too few."""
        allowed = None if options.selection is None else torch.tensor(list(options.selection))
        rows, scores = ranker.score_rows(queries, options.shortlist_size, allowed)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        rows = rows.gather(1, order)
        top_images = map(self.gallery.get_image, rows[:, : options.top + 3].unique().tolist())
        self.copies.load_thumbnails(
            [*(image for query in queries for image in query.examples), *top_images, *options.exclusions]
        )

        results = []
        for query, query_rows, query_scores in zip(queries, rows.numpy(), scores.numpy(), strict=True):
            is_scored = query_scores > -torch.inf
            ranked = self._apply_verdicts(query, query_rows[is_scored], query_scores[is_scored], options.selection)
            result = self._select_answers(query, *ranked, options)
            has_unscored_rows = is_scored.sum() < len(options.selection or self.gallery)
            if len(result.rows) < options.top and has_unscored_rows and options.shortlist_size < len(self.gallery):
                (result,) = self(ranker, [query], options._replace(shortlist_size=2 * options.shortlist_size))
            if not result.rows:
                reasons = ", or is marked as wrong" * bool(query.verdicts) + ", or is excluded" * bool(
                    options.exclusions
                )
                raise UserError(
                    f"Every image to search in --gallery is A, B, C or a copy of one{reasons}. Add other images."
                )
            results.append(result)
        return results

    def precompute_images(self, should_stop: Callable[[], bool]) -> None:
        """Read each image's size, and then cache its thumbnail, which queries would do on demand."""
        gallery, cache = self.gallery, self.gallery.embedder.cache
        for rows in takewhile(lambda _: not should_stop(), batched(range(len(gallery)), PRECOMPUTE_BATCH_SIZE)):
            read_pixel_counts(gallery, list(rows))
        if gallery.source and cache.writable:
            for rows in takewhile(lambda _: not should_stop(), batched(range(len(gallery)), PRECOMPUTE_BATCH_SIZE)):
                load_thumbnails(gallery.source, {gallery.digests[row]: gallery.names[row] for row in rows}, cache)

    def _apply_verdicts(
        self, query: Query, rows: np.ndarray, scores: np.ndarray, selection: Selection | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Drop the rejected answers from the sorted `rows`, and put the confirmed ones first, with the best score."""
        verdicts = {self.gallery.find_row(digest): correct for digest, correct in query.verdicts.items()}
        judged_rows = [row for row in verdicts if row is not None]
        confirmed = np.array([row for row in judged_rows if verdicts[row] and row in (selection or (row,))], int)
        is_unjudged = ~np.isin(rows, judged_rows)
        confirmed_scores = scores[:1].repeat(len(confirmed))
        return np.concatenate([confirmed, rows[is_unjudged]]), np.concatenate([confirmed_scores, scores[is_unjudged]])

    def _select_answers(
        self, query: Query, rows: np.ndarray, scores: np.ndarray, options: SearchOptions
    ) -> SearchResult:
        """Return the top `rows`, which are sorted by score, skipping copies of the terms and of larger images."""
        # If B is a copy of A, the requested change may be one of tone, so the answer is such a copy of C.
        pairs = zip(query.examples[:-1:2], query.examples[1:-1:2], strict=False)
        same_tone = any(a.digest != b.digest and self.copies.is_copy(b, [a]) for a, b in pairs)
        originals = OriginalFinder(self.gallery, rows.tolist())
        self.copies.load_thumbnails(
            map(self.gallery.get_image, originals.prefetch_neighbours(originals.rows[: options.top + 3]))
        )
        result = SearchResult([], [], [], [])
        edges = np.empty((min(options.top, len(rows)), EDGE_COUNT), np.float32)  # of the answers so far
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            image = self.gallery.get_image(row, options.selection)
            if image.label == options.output_path or self.copies.is_copy(image, options.exclusions, same_tone):
                continue
            is_confirmed = image.digest in query.verdicts
            if self.copies.is_copy(image, query.examples, same_tone) and not is_confirmed:
                result.excluded.append(image.label)
                continue
            larger = [self.gallery.get_image(other) for other in originals.list_larger(row)]
            self.copies.load_thumbnails(larger)
            if self.copies.is_copy(image, larger, same_tone) and not is_confirmed:
                continue
            count = len(result.rows)
            index = self.copies.find_copy(image, result.images, edges[:count], same_tone)
            if index is not None:  # a copy of equal size, or one that `list_larger` missed
                is_larger = originals.get_pixel_count(row) > originals.get_pixel_count(result.rows[index])
                if not is_larger or result.images[index].digest in query.verdicts:
                    continue
                del result.rows[index], result.images[index], result.scores[index]
                edges[index : count - 1] = edges[index + 1 : count]
            edges[len(result.rows)] = self.copies.get_edges(image)
            result.rows.append(row)
            result.images.append(image)
            result.scores.append(score)
            if len(result.rows) == options.top:
                break
        return result
