"""References to images, and detection of copies among a query's terms and answers."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from embeddings.cache.thumbnails import load_thumbnails
from embeddings.cache.vectors import Cache
from embeddings.images.decode import ImageDecodeError
from embeddings.images.duplicates import LUMA, Thumbnail, is_copy, resize_square
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest
from vasr.core.files import to_public_name

EDGE_GRID = 16  # side of the grid on which the edge descriptor is computed
EDGE_COUNT = 2 * EDGE_GRID * (EDGE_GRID - 1) + 1
EDGE_BIAS = np.array([20], np.float32)  # appended to the descriptor, so that a flat image has a nonzero norm
MIN_QUERY_COSINE = 0.75  # of two descriptors, above which the thumbnails are compared
MIN_ANSWER_COSINE = 0.9  # the same between answers, which are numerous and similar
MAX_COMPARISONS = 8  # earlier answers whose thumbnails a new answer is compared with
RESIZE_GRID, MAX_RESIZE_ERROR = 8, 6  # a plain resize changes no cell's luma by more than this many levels
MAX_CACHED_IMAGES = 30_000  # at 5 kB each


class ImageRef(NamedTuple):
    label: str  # its name in results
    digest: Digest
    source: ImageSource | None  # None if only its vector is known
    name: str  # in `source`
    text: str = ""  # for a text term
    labels: dict[str, str] | None = None  # its row in the gallery's table

    def read_bytes(self) -> bytes:
        """Return the bytes that have `digest`. Raise if the file has been deleted or overwritten."""
        assert self.source
        try:
            data = self.source.read_file(self.name)
        except ImageDecodeError as error:
            raise UserError(f"Cannot use {format_public_name(self.name)}: {error}.") from error
        if self.source.hash_file(self.name, data) != self.digest:
            raise UserError(f"Cannot use {format_public_name(self.name)}: it has been overwritten. Choose it again.")
        return data


def format_public_name(name: str) -> str:
    """Return an image's name without local directories, as valid UTF-8."""
    return to_public_name(name).encode(errors="replace").decode()


class CopyFinder:
    """Runs `is_copy` on many pairs. Cached edge descriptors reject most pairs before the full comparison."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._thumbnails: dict[Digest, tuple[bytes, np.ndarray]] = {}
        self._compare = functools.lru_cache(MAX_CACHED_IMAGES)(_compare_thumbnails)

    @property
    def is_full(self) -> bool:
        return len(self._thumbnails) > MAX_CACHED_IMAGES

    def load_thumbnails(self, images: Iterable[ImageRef]) -> None:
        """Load the thumbnails of `images` in one batch per source, which is much faster than one at a time."""
        names: dict[ImageSource, dict[Digest, str]] = defaultdict(dict)
        for image in images:
            if image.source and image.digest not in self._thumbnails:
                names[image.source][image.digest] = image.name
        for source, missing in names.items():
            for digest, encoded in load_thumbnails(source, missing, self.cache).items():
                self._thumbnails[digest] = encoded, _compute_edges(Thumbnail.decode_bytes(encoded))

    def is_copy(self, image: ImageRef, originals: Sequence[ImageRef], same_tone: bool = False) -> bool:
        """Return whether `image` is a copy of any of `originals`, whose thumbnails must be loaded.

        With `same_tone`, a brighter or darker version is not a copy.
        """
        if any(image.digest == original.digest for original in originals):
            return True
        self.load_thumbnails([image])
        if image.digest not in self._thumbnails:
            return False
        encoded, edges = self._thumbnails[image.digest]
        others = [self._thumbnails[original.digest] for original in originals if original.digest in self._thumbnails]
        candidates = [other for other, other_edges in others if edges @ other_edges > MIN_QUERY_COSINE]
        return any(self._compare(encoded, other, same_tone) for other in candidates)

    def get_edges(self, image: ImageRef) -> np.ndarray:
        """Return a loaded image's edge descriptor, or zeros if it has no thumbnail."""
        return (
            self._thumbnails[image.digest][1] if image.digest in self._thumbnails else np.zeros(EDGE_COUNT, np.float32)
        )

    def find_copy(
        self, image: ImageRef, others: Sequence[ImageRef], other_edges: np.ndarray, same_tone: bool
    ) -> int | None:
        """Return the index of a copy of `image` among `others`, whose `get_edges` are the rows of `other_edges`."""
        cosines = other_edges @ self.get_edges(image)
        candidate_indices = np.flatnonzero(cosines > MIN_ANSWER_COSINE)
        for index in candidate_indices[np.argsort(-cosines[candidate_indices])][:MAX_COMPARISONS].tolist():
            if self._compare(self._thumbnails[image.digest][0], self._thumbnails[others[index].digest][0], same_tone):
                return index
        return None


def _compare_thumbnails(first: bytes, second: bytes, same_tone: bool) -> bool:
    one, other = Thumbnail.decode_bytes(first), Thumbnail.decode_bytes(second)
    if same_tone and np.abs(resize_square(one.pixels - other.pixels, RESIZE_GRID) @ LUMA).max() > MAX_RESIZE_ERROR:
        return False
    return is_copy(one, other)


def _compute_edges(thumbnail: Thumbnail) -> np.ndarray:
    """Return the luma differences between adjacent cells as a unit vector. All flat images have the same one."""
    grey = resize_square(thumbnail.pixels, EDGE_GRID) @ LUMA
    differences = np.concatenate([(grey[1:] - grey[:-1]).ravel(), (grey[:, 1:] - grey[:, :-1]).ravel(), EDGE_BIAS])
    return differences / np.sqrt(differences @ differences)
