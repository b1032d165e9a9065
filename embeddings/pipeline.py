"""Encode image files in batches, overlapping decoding with the forward pass."""

import math
from collections.abc import Generator, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest
from embeddings.runtime.threads import count_process_cores, create_torch_pool, prefetch_map

if TYPE_CHECKING:
    from embeddings.backbones.encoder import Encoder


Errors = dict[Digest, str]  # image -> reason
EncodedBatch = tuple[list[tuple[Digest, np.ndarray]], Errors]


def encode_images(
    encoder: "Encoder", source: ImageSource, images: Sequence[tuple[Digest, str]]
) -> Generator[EncodedBatch, None, None]:
    """Yield the vectors and the errors of each batch of `images`, which are (digest, name in `source`)."""
    thread_count, batch_size = count_process_cores(), encoder.batch_size
    if encoder.device.type == "cpu" and images:  # every thread gets the same number of batches
        batch_count = thread_count * math.ceil(len(images) / (thread_count * batch_size))
        batch_size = math.ceil(len(images) / batch_count)

    def encode_batch(source_and_batch: tuple[ImageSource, Sequence[tuple[Digest, str]]]) -> EncodedBatch:
        preloaded, batch = source_and_batch
        pixels = encoder.allocate_batch(len(batch))
        errors: Errors = {}
        for row, (digest, name) in zip(pixels.numpy(), batch, strict=False):
            try:
                data = _read_verified(preloaded, name, digest)
                row[:] = encoder.preprocess_image(decode_image(data, encoder.loaded.decode_size))
            except ImageDecodeError as error:
                errors[digest] = str(error)
        rows = zip(batch, encoder(pixels), strict=False)
        vectors = [(digest, vector) for (digest, _), vector in rows if digest not in errors]
        if not np.isfinite([vector for _, vector in vectors]).all():
            raise UserError(
                f"--backbone {encoder.features.backbone.name} gives vectors that are not finite. Check its weights."
            )
        return vectors, errors

    jobs = ((source.preload_files([name for _, name in batch]), batch) for batch in batched(images, batch_size))
    with create_torch_pool(thread_count) as pool:
        yield from prefetch_map(pool, encode_batch, jobs, 2 * thread_count)


def _read_verified(source: ImageSource, name: str, expected_digest: Digest) -> bytes:
    data = source.read_file(name)
    if source.hash_file(name, data) != expected_digest:
        raise ImageDecodeError("it changed while it was being read; run this again")
    return data
