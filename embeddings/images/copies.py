"""Group the copies in a large set of images, using only their thumbnails."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from embeddings.images.duplicates import LUMA, Thumbnail, is_copy, is_copy_or_crop, resize_square
from embeddings.images.neighbours import find_neighbours
from embeddings.runtime.progress import create_progress_bar

GRID = 12  # cells per side in the grey part of a signature
COLOUR_GRID = 4  # cells per side in its colour part
BLUR_SIGMA = 3  # in thumbnail pixels
RIDGE = 1e-3  # regularises the least-squares fit for a uniform image
NEIGHBOUR_COUNT = 8  # candidates per image
MAX_WARPED_DISTANCE_RATIO = 0.55  # test for a crop if a zoom and shift reduce the distance below this fraction
MAX_RESIDUAL = 0.25  # squared signature distance of a copy or crop, after a small zoom and shift
MAX_MISSES = 2  # failed comparisons per image, after which its less likely candidates are skipped
BATCH_SIZE = 128  # images whose candidates are ranked together


def group_copies(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Return [len(thumbnails)]: for each image, the lowest index among itself and its transitive copies."""
    first_indices = np.arange(len(thumbnails))
    if len(thumbnails) < 2:
        return first_indices
    from scipy.cluster.hierarchy import DisjointSet

    signatures = np.stack([_compute_signature(Thumbnail.decode_bytes(thumbnail)) for thumbnail in thumbnails])
    all_candidates = _iter_candidates(signatures, find_neighbours(signatures, NEIGHBOUR_COUNT + 1))
    groups = DisjointSet(range(len(thumbnails)))  # incremental, so that a pair already in one group is not compared
    rejected: set[tuple[int, int]] = set()
    for image, candidates in enumerate(create_progress_bar("Comparing", len(thumbnails), "images", all_candidates)):
        miss_count = 0
        for other, is_warped in candidates:
            if miss_count == MAX_MISSES or groups.connected(image, other):
                continue
            pair = (Thumbnail.decode_bytes(thumbnails[index]) for index in (image, other))
            if (other, image) not in rejected and (is_copy_or_crop if is_warped else is_copy)(*pair):
                groups.merge(image, other)
            else:
                rejected.add((image, other))
                miss_count += 1
    for group in groups.subsets():
        first_indices[list(group)] = min(group)
    return first_indices


def _compute_signature(thumbnail: Thumbnail) -> np.ndarray:
    """Return a unit vector of low-resolution luma and chroma, which is nearly invariant to brightness."""
    grey = resize_square(cv2.GaussianBlur(thumbnail.pixels @ LUMA, (0, 0), BLUR_SIGMA), GRID).ravel()
    colour = resize_square(thumbnail.pixels, COLOUR_GRID).reshape(-1, 3)
    signature = np.concatenate([grey - grey.mean(), (colour[:, ::2] - colour[:, 1:2]).ravel(), [1]], dtype=np.float32)
    return signature / np.linalg.norm(signature)


def _iter_candidates(signatures: np.ndarray, nearest: np.ndarray) -> Iterator[list[tuple[int, bool]]]:
    """Yield each image's neighbours that may be copies, likeliest first, and whether each seems zoomed or shifted."""
    for start in range(0, len(signatures), BATCH_SIZE):
        candidates = nearest[start : start + BATCH_SIZE]
        distances, residuals = _compute_distances(signatures[start : start + BATCH_SIZE, None], signatures[candidates])
        is_warped = residuals < MAX_WARPED_DISTANCE_RATIO * distances
        for row, columns in enumerate(
            zip(residuals.tolist(), candidates.tolist(), is_warped.tolist(), strict=True), start
        ):
            ranked = sorted(zip(*columns, strict=True))
            yield [
                (other, is_warped)
                for residual, other, is_warped in ranked
                if residual < MAX_RESIDUAL and other not in (row, -1)
            ]


def _compute_distances(signatures: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return squared distances [n, k] from [n, 1, d] to [n, k, d], before and after the best zoom and shift."""
    shape = others.shape[:2]
    grey = ((signatures + others) / 2)[..., : GRID**2].reshape(*shape, GRID, GRID)
    gradient_y, gradient_x = np.gradient(grey, axis=(2, 3))
    position = np.linspace(-1, 1, GRID, dtype=np.float32)
    # The signature's derivative under a shift and a zoom along each axis. Least squares gives the four coefficients.
    motions = np.stack([gradient_y, gradient_x, gradient_y * position[:, None], gradient_x * position], axis=2).reshape(
        *shape, 4, -1
    )
    difference = others - signatures
    projections = motions @ difference[..., : GRID**2, None]
    coefficients = np.linalg.solve(motions @ motions.swapaxes(2, 3) + RIDGE * np.eye(4, dtype=np.float32), projections)
    distances = np.square(difference).sum(2)
    return distances, distances - (coefficients * projections).sum((2, 3))
