"""The date on which a photo was taken, from its EXIF data."""

import re
from contextlib import suppress
from datetime import datetime
from typing import IO

from PIL import ExifTags, Image

from embeddings.images import raw
from embeddings.images.formats import open_image, use_pillow_settings

# `DateTime` is not among them: it is the time of the last edit.
DATE_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized)


def read_date_taken(stream: IO[bytes]) -> str:
    """Return the camera's local time as "YYYY-MM-DD HH:MM:SS", or "" if the file has no valid one."""
    with suppress(Exception):  # LibRaw and each of Pillow's plugins raise different exception types
        exif = _read_exif(stream)
        tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
        return next(filter(None, (_parse_exif_date(tags.get(tag)) for tag in DATE_TAGS)), "")
    with suppress(Exception):
        if raw_file := raw.open_raw(stream):
            with raw_file:
                timestamp = raw_file.other.timestamp
                return str(timestamp) if timestamp.timestamp() > 0 else ""
    return ""


def _read_exif(stream: IO[bytes]) -> Image.Exif:
    is_tiff = stream.read(4) in (b"II*\0", b"MM\0*")  # as most RAW files are, whose pixels Pillow cannot open
    stream.seek(0)
    if is_tiff:
        exif = Image.Exif()
        exif.load_from_fp(stream)
        return exif
    with use_pillow_settings():
        return Image.Image.getexif(open_image(stream))  # PNG's override would decode the pixels


def _parse_exif_date(value: object) -> str:
    with suppress(ValueError, TypeError):  # a camera whose clock is not set writes zeros or blanks
        return str(datetime(*map(int, re.findall(r"\d+", str(value))[:6])))  # type: ignore[arg-type]
    return ""
