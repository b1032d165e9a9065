"""One published file: an npz of RAVEN or its descendants, PGM or VAP, or the XML beside one."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from embeddings.images.decode import ImageDecodeError
from vasr.data.panels.families import FAMILIES, PUBLISHED_SIZE, compute_rule_vector, detect_raven_family
from vasr.data.panels.published_files import MAX_BYTES
from vasr.data.raven.published import Symbols, pack_symbols, read_xml

META_MATRIX_SHAPES = ((8, 9), (12, 9))
RELATION_SHAPES = ((1, 12), (4, 12))


def read_npz(data: bytes, family: str) -> tuple[str, np.ndarray, int, np.ndarray]:
    """Return the family (a mesh is detected from the content), uint8 panels [n, 160, 160], the answer and the rules."""
    candidates = FAMILIES[family].candidates
    is_raven = family == "raven"
    with _open_npz(data) as archive:
        # Only these arrays: some copies of the data sets add pickled ones.
        panels = _read_panels(archive, family)
        answer = _read_array(archive, "target").item()
        encoded = _read_array(archive, "meta_matrix" if is_raven else "relation_structure_encoded")
        if answer not in range(candidates):
            raise ValueError(f"its target is {answer}, expected 0 to {candidates - 1}")
        if encoded.shape not in (META_MATRIX_SHAPES if is_raven else RELATION_SHAPES):
            raise ValueError(f"its rules have the shape {encoded.shape}")
        if is_raven:
            family = detect_raven_family(encoded)
        rules = compute_rule_vector(encoded, family)
    return family, panels, int(answer), rules


def read_raven_panels(data: bytes) -> np.ndarray:
    """Return uint8 [16, 160, 160], from an npz that needs only the array `image`."""
    with _open_npz(data) as archive:
        return _read_panels(archive, "raven")


@contextmanager
def _open_npz(data: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield archive
    except Exception as error:  # zipfile, zlib and numpy each raise their own kinds
        raise ImageDecodeError(f"it is damaged ({error})") from error


def _read_panels(archive: zipfile.ZipFile, family: str) -> np.ndarray:
    count, image = FAMILIES[family].panel_count, _read_array(archive, "image")
    shape = (count, PUBLISHED_SIZE, PUBLISHED_SIZE) if family == "raven" else (PUBLISHED_SIZE, PUBLISHED_SIZE, count)
    if image.shape != shape or image.dtype.kind not in "iu" or image.min() < 0 or image.max() > 255:
        raise ValueError(f"its image is {image.dtype} {image.shape}, not grey levels {shape}")
    # PGM's and VAP's declared shape is wrong: the panels are contiguous in memory, and a transpose gives noise.
    return image.astype(np.uint8, copy=False).reshape(count, PUBLISHED_SIZE, PUBLISHED_SIZE)


def read_symbols(xml: bytes) -> Symbols:
    try:
        return pack_symbols(*read_xml(io.BytesIO(xml)))
    except (SyntaxError, ValueError, LookupError, TypeError) as error:
        raise ImageDecodeError(f"it is damaged ({error})") from error


def _read_array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    if archive.getinfo(f"{key}.npy").file_size > MAX_BYTES:
        raise ValueError(f"its {key} is larger than {MAX_BYTES >> 20} MB")
    return np.load(io.BytesIO(archive.read(f"{key}.npy")))
