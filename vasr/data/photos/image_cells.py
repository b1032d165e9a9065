"""Image files as cells, for reasoners that need no backbone."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from embeddings.cache.scan import scan_files
from embeddings.cache.vectors import Cache
from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.source import ImageSource
from embeddings.runtime.hashing import Digest

if TYPE_CHECKING:
    from vasr.core.problems import DecodedCells

FailureHandler = Callable[[dict[int, str]], None]  # raises if given any (image index -> reason)


def scan_images(source: ImageSource, names: Sequence[str], cache: Cache, reject_images: FailureHandler) -> list[Digest]:
    """Return the digest of each of `names`."""
    digests, failures = scan_files(source, names, cache)
    reject_images({index: failures[name] for index, name in enumerate(names) if name in failures})
    return list(filter(None, digests))


def open_image_cells(
    source: ImageSource, names: Sequence[str], shape: tuple[int, ...], reject_images: FailureHandler
) -> "DecodedCells":
    """Return cells whose row i is `fit_image` of the file `names[i]`."""
    from vasr.core.problems import DecodedCells
    from vasr.data.pixels import fit_image

    def read_cells(rows: list[int], shape: tuple[int, ...]) -> list[np.ndarray]:
        cells, failures = [], {}
        for row in rows:
            try:
                cells.append(fit_image(decode_image(source.read_file(names[row]), shape[0]), shape))
            except ImageDecodeError as error:
                failures[row] = str(error)
        reject_images(failures)
        return cells

    return DecodedCells(read_cells, shape)
