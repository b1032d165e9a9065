"""Join images' descriptors to their pooled vectors, for a reasoner that `reads_descriptors`."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from embeddings.backbones.spec import FeatureSpec
from embeddings.embedder import Embedder
from embeddings.runtime.errors import UserError
from reasoners import Task
from vasr.data.base import make_photo_task
from vasr.engine.solving.copies import ImageRef
from vasr.engine.solving.snapshot import GallerySnapshot


class DescriptorReader:
    """Reads descriptors for the images whose pooled vectors have `features`. Without any, vectors pass unchanged."""

    def __init__(self, gallery: GallerySnapshot | None, embedder: Embedder, features: FeatureSpec) -> None:
        self.gallery = gallery
        self.embedder = embedder
        self.features = features

    @cached_property
    def width(self) -> int:
        """The number of descriptor values for each image; 0 for imported embeddings, layers and joined backbones."""
        if self.gallery is not None:
            return self.gallery.descriptor_features.backbone.width if self.gallery.descriptor_features else 0
        return self.embedder.get_descriptor_width()

    def make_task(self, candidate_count: int) -> Task:
        return make_photo_task(candidate_count, self.features.backbone, self.width)

    def extend_gallery_rows(self, vectors: Tensor, rows: Sequence[int]) -> Tensor:
        """Return `vectors` [len(rows), pooled width] joined to the descriptors of the gallery's `rows`."""
        assert self.gallery is not None
        return self.gallery.join_descriptors(vectors, rows)

    def extend_images(self, vectors: Tensor, images: Sequence[ImageRef]) -> Tensor:
        """Return `vectors` [len(images), pooled width] joined to the descriptors of `images`, none of which is text."""
        if not self.width:
            return vectors
        if self.gallery is not None:
            rows = [row for image in images if (row := self.gallery.find_row(image.digest)) is not None]
            if len(rows) == len(images):
                return self.gallery.join_descriptors(vectors, rows)
        batches = [np.empty((0, self.width), np.float16)]
        for source, group in groupby(images, lambda image: image.source):
            refs = list(group)
            features = self.embedder.embed_missing_descriptors(source, {ref.digest: ref.name for ref in refs})
            if not features:
                raise UserError(
                    f"{refs[0].label} has no descriptors in the cache at {self.embedder.cache.directory}, which is "
                    "read-only. Give a writable --cache, or --reasoner direction."
                )
            batches.append(self.embedder.cache.read_vectors(features, [ref.digest for ref in refs]))
        return torch.cat([vectors, torch.from_numpy(np.concatenate(batches))], dim=1)
