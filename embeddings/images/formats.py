"""Detect image files and open them with Pillow."""

import functools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from PIL import Image, ImageFile, UnidentifiedImageError

from embeddings.images import raw
from embeddings.images.repair import JPEG_SIGNATURE, PNG_SIGNATURE

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 million
COMMON_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF")
# Formats for which Pillow runs an external program, has no decoder, or matches non-image data.
REFUSED_FORMATS = ("EPS", "WMF", "MPEG", "BUFR", "GRIB", "HDF5", "IM", "IMT", "IPTC", "SPIDER")
NEW_SUBFILE_TYPE = 254  # a TIFF tag
REDUCED_RESOLUTION = 1  # its bit for a thumbnail


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


PILLOW_SUFFIXES = _parse_suffixes(
    "jpg jpeg jpe jfif png webp tif tiff gif bmp avif heic heif jp2 j2k ppm pgm pbm pnm qoi"
)
# A file with one of these is an image even if it is damaged. Any other file is one if Pillow can open it.
SUFFIXES = raw.SUFFIXES | PILLOW_SUFFIXES
# Image formats that mostly cannot be read.
UNSUPPORTED_SUFFIXES = _parse_suffixes("raw x3f jxl jxr wdp exr hdr svg svgz eps ai wmf emf xcf kra psb psd bpg dcm")
# Archives that may hold images, and are not opened where a directory or another archive holds them.
SKIPPED_ARCHIVE = re.compile(r"\.(tar\.(?:zstd?|lz4?|lzma|br|z)|tzst|tbz2?|txz|zip|7z|rar)$", re.IGNORECASE)


class ThumbnailOnlyError(UnidentifiedImageError):
    """Pillow can read the file's preview, but not the full image."""


class _PillowSettings:
    """Applies our values of Pillow's global settings while any thread is in the context, then restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reader_count = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.reader_count:
                self.saved_settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS
                ImageFile.LOAD_TRUNCATED_IMAGES = False
            self.reader_count += 1
        try:
            yield
        finally:
            with self.lock:
                self.reader_count -= 1
                if not self.reader_count:
                    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = self.saved_settings


use_pillow_settings = _PillowSettings()


def get_suffix(name: str) -> str:
    """Return the name's extension in lower case, with its dot."""
    return name[name.rfind(".") :].lower()


def get_unsupported_kind(name: str) -> str | None:
    """Return a kind such as "JXL" or "TAR.ZST" for a file that may hold images that cannot be read, else None."""
    if get_suffix(name) in UNSUPPORTED_SUFFIXES or (raw.has_raw_suffix(name) and not raw.is_rawpy_installed()):
        return get_suffix(name)[1:].upper()
    archive = SKIPPED_ARCHIVE.search(name)
    return archive.group(1).upper() if archive else None


def describe_unsupported(counts: dict[str, int]) -> str:
    """Return a message about the skipped files, with a trailing space. Upper-case keys of `counts` are extensions."""
    message = f"Skipped, by kind: {', '.join(f'{count:,} {kind}' for kind, count in counts.items())}. "
    if any(f".{kind.lower()}" in raw.SUFFIXES for kind in counts):
        message += f"To read camera RAW files, {raw.INSTALL_REMEDY}. "
    if any(f".{kind.lower()}" in UNSUPPORTED_SUFFIXES for kind in counts):
        message += "Export such images as JPEG or TIFF. "
    if any(SKIPPED_ARCHIVE.search(f".{kind}") for kind in counts):
        message += "Unpack such archives, or repack them as .tar. "
    return message if counts else ""


@functools.cache
def _list_formats() -> list[str]:
    """Return the formats to try, the common ones first."""
    with suppress(ImportError):  # benchmarks also run on machines without pillow-heif
        from pillow_heif import register_heif_opener

        register_heif_opener()
    Image.init()
    return sorted((name for name in Image.ID if name not in REFUSED_FORMATS), key=lambda n: n not in COMMON_FORMATS)


def open_image(stream: IO[bytes]) -> Image.Image:
    """Open the first frame that is not a thumbnail, without loading it. Call this under `use_pillow_settings`."""
    try:
        image = Image.open(stream, formats=("JPEG", "PNG"))  # which need no further imports
    except UnidentifiedImageError:
        image = Image.open(stream, formats=_list_formats())
    while getattr(image, "tag_v2", {}).get(NEW_SUBFILE_TYPE, 0) & REDUCED_RESOLUTION:
        try:
            image.seek(image.tell() + 1)
        except (EOFError, SyntaxError) as error:
            raise ThumbnailOnlyError from error
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def read_pixel_count(stream: IO[bytes]) -> int:
    """Return the number of pixels that a file's header states, or 0 if it has no valid header."""
    with suppress(Exception), use_pillow_settings():  # each of Pillow's plugins raises different exception types
        width, height = open_image(stream).size
        return width * height
    with suppress(Exception):  # and so does LibRaw
        if raw_file := raw.open_raw(stream):
            with raw_file:
                return raw_file.sizes.width * raw_file.sizes.height
    return 0


def is_image(stream: IO[bytes]) -> bool:
    """Return whether the content of `stream` is an image that Pillow can read."""
    header = stream.read(8)
    if header.startswith((JPEG_SIGNATURE, PNG_SIGNATURE[:4])):  # if it is damaged, `decode_image` reports that
        return True
    stream.seek(0)
    try:
        with use_pillow_settings():
            image = open_image(stream)
            if image.format not in COMMON_FORMATS:  # short signatures give false positives
                image.load()
    except Image.DecompressionBombError:  # trust the header only for TIFF, GIF and WebP
        return header.startswith((b"II", b"MM", b"GIF", b"RIFF"))
    except Exception:  # each of Pillow's plugins raises different exception types
        return False
    return True
