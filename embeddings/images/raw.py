"""Camera RAW files, which are read by LibRaw through the optional dependency rawpy."""

import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import IO, Any

from PIL import Image

SUFFIXES = frozenset((
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".k25", ".kdc", ".mef", ".mos", ".mrw",
    ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw",
))  # fmt: skip
COMPANION_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif")  # what a camera writes beside a RAW file
# TIFF, on which most formats are based; then Olympus, Panasonic, Canon's CRW and CR3, Fujifilm and Minolta.
SIGNATURE = re.compile(rb"II\*\0|MM\0\*|IIR[OS]|MMOR|IIU\0|II\x1a\0|....ftypcrx |FUJIFILM|\0MRM", re.DOTALL)
SIGNATURE_LENGTH = 12
INSTALL_REMEDY = "run `pip install rawpy` (the extra vasr[raw])"


def is_rawpy_installed() -> bool:
    return find_spec("rawpy") is not None


def has_raw_suffix(name: str) -> bool:
    return name[-4:].lower() in SUFFIXES


def drop_paired_raw_names(names: Sequence[str]) -> list[str]:
    """Return `names` without each RAW file that has a JPEG or HEIF file of the same stem in its directory."""
    if not any(map(has_raw_suffix, names)):
        return list(names)
    stems = {os.path.splitext(name)[0] for name in names if name.lower().endswith(COMPANION_SUFFIXES)}
    return [name for name in names if not (has_raw_suffix(name) and os.path.splitext(name)[0] in stems)]


def open_raw(stream: IO[bytes]) -> Any:
    """Return a `rawpy.RawPy`, or None if rawpy is not installed or `stream` is no RAW file that LibRaw supports."""
    stream.seek(0)
    if not SIGNATURE.match(stream.read(SIGNATURE_LENGTH)) or not is_rawpy_installed():
        return None
    import rawpy

    stream.seek(0)
    try:
        return rawpy.imread(stream)  # type: ignore[arg-type]
    except (rawpy.LibRawFileUnsupportedError, rawpy.LibRawIOError):
        return None


def develop_raw(raw_file: Any, size: int | None) -> Image.Image:
    """Return `open_raw`'s image in sRGB, upright, with the camera's white balance.

    It has half the resolution, which needs no demosaicing, if its shorter side is then at least `size`.
    """
    half_size = size is not None and min(raw_file.sizes.width, raw_file.sizes.height) // 2 >= size
    return Image.fromarray(raw_file.postprocess(use_camera_wb=True, half_size=half_size).squeeze()).convert("RGB")
