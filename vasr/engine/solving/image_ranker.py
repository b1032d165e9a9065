"""The ranker of a reasoner that reads colour images, which are decoded for each query."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from reasoners.base import Explanation
from reasoners.objects.analogy.inference import MIN_FITTING_SCORE, Analogy
from vasr.data.pixels import IMAGE_SHAPE, fit_image
from vasr.engine.scoring import ranking
from vasr.engine.solving.copies import ImageRef
from vasr.engine.solving.query import Query
from vasr.engine.solving.rankers import ShortlistRanker

GALLERY_BATCH_SIZE = 64  # images in memory at a time


class ImageRanker(ShortlistRanker):
    def _get_source(self, image: ImageRef) -> ImageSource:
        if image.source is None:
            kind = "text" if image.text else "known only by its vector"
            raise UserError(f"{image.label} is {kind}, but {self.name} reads images. Pass an image file instead.")
        return image.source

    def _read_image(self, image: ImageRef) -> np.ndarray:
        try:
            decoded = decode_image(self._get_source(image).read_file(image.name), IMAGE_SHAPE[0])
        except ImageDecodeError as error:
            raise UserError(f"Cannot use {image.label}: {error}.") from error
        return fit_image(np.asarray(decoded))

    def _read_images(self, images: Sequence[ImageRef]) -> Tensor:
        return torch.from_numpy(np.stack(list(map(self._read_image, images))))

    def read_contexts(self, query: Query) -> Tensor:
        """Return A, B and C for each example pair, uint8 [pair_count, 3, *IMAGE_SHAPE]."""
        images = self._read_images(query.examples)
        return torch.stack([torch.cat([pair, images[-1:]]) for pair in images[:-1].split(2)])

    def score_candidates(self, query: Query) -> Tensor:
        reasoner = self.get_reasoner(len(query.candidates))
        return ranking.score_candidates(reasoner, self.read_contexts(query), self._read_images(query.candidates))

    def score_rows(self, queries: list[Query], shortlist_size: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        for query in queries:
            for image in query.examples:
                self._get_source(image)  # raises before the shortlist is searched
        return super().score_rows(queries, shortlist_size, allowed)

    def score_images(self, query: Query, images: Sequence[ImageRef]) -> Tensor:
        reasoner, contexts = self.get_reasoner(None), self.read_contexts(query)
        batches = map(self._read_images, batched(images, GALLERY_BATCH_SIZE))
        return torch.cat([ranking.score_candidates(reasoner, contexts, batch) for batch in batches])

    def explain_answers(self, query: Query, answers: Sequence[ImageRef]) -> list[Explanation] | None:
        reasoner = self.get_reasoner(len(query.candidates) or None)
        return reasoner.explain_answers(self.read_contexts(query)[0], self._read_images(answers))


class ObjectRanker(ImageRanker):
    """`OBJECT_REASONER`'s ranker, for the queries that the default reasoner hands over."""

    def can_solve(self, query: Query) -> bool:
        """Return whether a change of objects explains every example pair, and some answer repeats it."""
        try:
            if not all(Analogy(*context).is_explained for context in self.read_contexts(query).numpy()):
                return False
            scores = self.score_candidates(query) if query.candidates else self._score_nearest_rows(query)
        except UserError:  # the files are absent; the other reasoners can use cached features
            return False
        return bool((scores > MIN_FITTING_SCORE).any())

    def _score_nearest_rows(self, query: Query) -> Tensor:
        """Return the scores of a small shortlist, without the query's own images."""
        rows, scores = self.score_rows([query], min(GALLERY_BATCH_SIZE, len(self.gallery)), None)
        own_digests = {image.digest for image in query.examples}
        return scores[0, [self.gallery.digests[row] not in own_digests for row in rows[0].tolist()]]
