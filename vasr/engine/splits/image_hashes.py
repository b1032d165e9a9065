"""Perceptual hashes, which identify copies of an image without holding a viewable version of it.

A hash is 112 bytes: 256 sign bits of random projections of the coarse luminance, 256 of the fine detail, and 4×4 mean
colours. Runs store them, so the definition must never change.
"""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from embeddings.images.duplicates import LUMA, Thumbnail, resize_square
from vasr.engine.probe_inputs import generate_floats

BIT_COUNT = 256
COARSE_BYTES, DETAIL_BYTES, COLOUR_BYTES = slice(0, 32), slice(32, 64), slice(64, 112)
HASH_SIZE = 112
COARSE_SIDE, DETAIL_SIDE, COLOUR_SIDE = 8, 32, 4
CANDIDATE_COUNT = 8  # for each query
MAX_CANDIDATE_DISTANCE = 72  # coarse bits; it admits slight crops
MAX_COARSE_DISTANCE, MAX_DETAIL_DISTANCE = 24, 24  # bits, between copies
MAX_CHROMA_DIFFERENCE, MAX_LUMINANCE_DIFFERENCE = 8, 45  # of 255, between copies
MAX_DISTANCE_COUNT = 1 << 23  # computed at a time


def compute_image_hashes(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Return uint8 [len(thumbnails), HASH_SIZE]."""
    hashes = np.empty((len(thumbnails), HASH_SIZE), np.uint8)
    for row, thumbnail in zip(hashes, thumbnails, strict=True):
        pixels = Thumbnail.decode_bytes(thumbnail).pixels
        luminance = pixels @ LUMA
        blurred = cv2.GaussianBlur(luminance, (0, 0), 2.5)
        row[COARSE_BYTES] = _project_to_bits(resize_square(blurred, COARSE_SIDE))
        row[DETAIL_BYTES] = _project_to_bits(
            resize_square(cv2.GaussianBlur(luminance, (0, 0), 1) - blurred, DETAIL_SIDE)
        )
        row[COLOUR_BYTES] = resize_square(pixels, COLOUR_SIDE).round().ravel()
    return hashes


def find_candidate_pairs(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return [pair_count, 2] indices of a query hash and a reference hash whose images may be copies."""
    pairs = [np.empty((0, 2), int)]
    if not len(references):
        return pairs[0]
    reference_signs = _unpack_signs(references)
    count, batch_size = min(CANDIDATE_COUNT, len(references)), MAX_DISTANCE_COUNT // len(references) + 1
    for start in range(0, len(queries), batch_size):
        similarities = _unpack_signs(queries[start : start + batch_size]) @ reference_signs.T
        nearest = np.argpartition(similarities, -count)[:, -count:]
        distances = (BIT_COUNT - np.take_along_axis(similarities, nearest, 1)) / 2
        rows, columns = np.nonzero(distances <= MAX_CANDIDATE_DISTANCE)
        pairs.append(np.stack([start + rows, nearest[rows, columns]], axis=1))
    return np.concatenate(pairs)


def match_image_hashes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return for each row of two [n, HASH_SIZE] arrays whether the images are copies with the same framing."""
    differing_bits = np.bitwise_count(first ^ second)
    difference = (first[:, COLOUR_BYTES].astype(float) - second[:, COLOUR_BYTES]).reshape(-1, COLOUR_SIDE**2, 3)
    luminance = difference.mean(2, keepdims=True)
    return (
        (differing_bits[:, COARSE_BYTES].sum(1) <= MAX_COARSE_DISTANCE)
        & (differing_bits[:, DETAIL_BYTES].sum(1) <= MAX_DETAIL_DISTANCE)
        & (np.abs(difference - luminance).max((1, 2)) <= MAX_CHROMA_DIFFERENCE)
        & (np.abs(luminance).max((1, 2)) <= MAX_LUMINANCE_DIFFERENCE)
    )


@functools.cache
def _get_projection(width: int) -> np.ndarray:
    return generate_floats("image hash", BIT_COUNT, width).numpy()


def _project_to_bits(values: np.ndarray) -> np.ndarray:
    return np.packbits(_get_projection(values.size) @ (values - values.mean()).ravel() > 0)


def _unpack_signs(hashes: np.ndarray) -> np.ndarray:
    return 2 * np.unpackbits(hashes[:, COARSE_BYTES], axis=1).astype(np.float32) - 1
