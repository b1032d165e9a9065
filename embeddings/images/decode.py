"""Decode an image file to 8-bit sRGB, as an image viewer displays it."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from embeddings.images import colour, raw, repair
from embeddings.images.formats import MAX_PIXELS, ThumbnailOnlyError, open_image, use_pillow_settings

# A JPEG is decoded at 1/2, 1/4 or 1/8 scale if the result is at least this many times the required size.
DRAFT_MARGIN = 1.5
# Part of every cache key and run. To invalidate only some files, see `cache.migrations.delete_outdated_vectors`.
VERSION = 1


class ImageDecodeError(Exception):
    """A file cannot be read or decoded. The message is a clause that gives the reason."""


def decode_image(data: bytes, size: int | None = None) -> Image.Image:
    """Return an RGB image with its EXIF orientation applied, composited on white.

    Args:
        data: The file's content.
        size: The shorter side that the caller needs. If given, a large JPEG may be decoded at reduced scale.
    """
    try:
        with use_pillow_settings():
            image = _load_or_repair(data, size)
        with suppress(Exception):  # viewers ignore damaged EXIF, for which Pillow raises many exception types
            ImageOps.exif_transpose(image, in_place=True)
        return colour.to_rgb(image)
    except Image.DecompressionBombError as error:
        raise ImageDecodeError(f"it has more than {MAX_PIXELS:,} pixels; scale it down") from error
    except ThumbnailOnlyError as error:
        raise ImageDecodeError(f"only its thumbnail can be read; {_get_remedy(data)}") from error
    except UnidentifiedImageError as error:
        if raw.SIGNATURE.match(data):
            raise ImageDecodeError(f"it is damaged, or in an unsupported format; {_get_remedy(data)}") from error
        raise ImageDecodeError("it is not an image in a known format" if data else "it is empty") from error
    except Exception as error:  # each of Pillow's codecs raises different exception types
        raise ImageDecodeError(f"it is damaged ({str(error).strip()})") from error


def _get_remedy(data: bytes) -> str:
    needs_rawpy = raw.SIGNATURE.match(data) and not raw.is_rawpy_installed()
    return f"if it is camera RAW, {raw.INSTALL_REMEDY}" if needs_rawpy else "export it as JPEG or TIFF"


def _load_or_repair(data: bytes, size: int | None) -> Image.Image:
    try:
        return _load_image(data, size)
    except (OSError, SyntaxError, ValueError):
        if raw_file := raw.open_raw(io.BytesIO(data)):
            with raw_file:
                if raw_file.sizes.width * raw_file.sizes.height > MAX_PIXELS:
                    raise Image.DecompressionBombError from None
                return raw.develop_raw(raw_file, size)
        if data.startswith(repair.PNG_SIGNATURE):
            stripped, profile = repair.strip_png(data)
            image = _load_image(stripped, size)
            image.info["icc_profile"] = profile
            return image
        if data.startswith(repair.JPEG_SIGNATURE):
            endings = repair.append_jpeg_endings(data)
            first, second = (_load_image(ended, None) for ended in endings)
            if first.tobytes() == second.tobytes() and ("progressive" not in first.info or repair.has_every_scan(data)):
                return _load_image(endings[0], size)
        raise


def _load_image(data: bytes, size: int | None) -> Image.Image:
    image = open_image(io.BytesIO(data))
    if size:
        image.draft(None, (round(size * DRAFT_MARGIN),) * 2)
    is_16_bit = is_16_bit_rgb(image)
    image.load()
    if is_16_bit and (rescaled := rescale_16_bit_rgb(image, data)):
        rescaled.info = image.info
        return rescaled
    return image


def is_16_bit_rgb(image: Image.Image) -> bool:
    """Return whether an image that is not yet loaded has 16 bits for each of red, green and blue."""
    return image.format in ("PNG", "TIFF") and image.mode == "RGB" and "RGB;16" in str(getattr(image, "tile", "")[:1])


def rescale_16_bit_rgb(image: Image.Image, data: bytes) -> Image.Image | None:
    """Rescale 10- to 14-bit values in a 16-bit file to 8 bits, else return None. Pillow keeps only the high byte."""
    if np.asarray(image).max() > colour.WHITE_14_BIT >> 8:
        return None
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.shape != (image.height, image.width, 3):
        return None
    white = colour.estimate_white_level(values, "I;16")
    return colour.to_eight_bits(values[..., ::-1], white) if white < colour.WHITE_16_BIT else None
