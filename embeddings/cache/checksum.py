"""The stored form of a vector: little-endian floats, followed by their CRC-32."""

import zlib

import numpy as np

from embeddings.backbones.spec import DESCRIPTORS, BackboneSpec
from embeddings.cache.migrations import verify_format_1_blob

CHECKSUM_BYTES = 4


def get_stored_dtype(backbone: BackboneSpec) -> np.dtype:
    """Return float32, or float16 for patches and descriptors, which are many times as large."""
    return np.dtype("<f2" if backbone.patches or backbone.pooling == DESCRIPTORS else "<f4")


def get_stored_size(backbone: BackboneSpec) -> int:
    """Return the size in bytes of one image's features, without the checksum."""
    return backbone.width * get_stored_dtype(backbone).itemsize


def append_checksum(values: bytes) -> bytes:
    return values + zlib.crc32(values).to_bytes(CHECKSUM_BYTES)


def verify_blob(blob: object, size: int) -> bytes | memoryview | None:
    """Return the `size` bytes of a stored vector's values, or None if it is damaged."""
    if not isinstance(blob, bytes):
        return None
    if len(blob) == size:
        return verify_format_1_blob(blob)
    values = memoryview(blob)[:size]
    return values if zlib.crc32(values).to_bytes(CHECKSUM_BYTES) == blob[size:] else None
