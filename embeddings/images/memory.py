"""Images passed from Python: paths, encoded bytes, PIL images and arrays."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from embeddings.images.colour import estimate_white_level, to_eight_bits, to_rgb
from embeddings.images.paths import resolve_unicode_path
from embeddings.images.source import DirectorySource, ImageSource
from embeddings.runtime.errors import UserError

ImageLike = str | Path | bytes | Image.Image | np.ndarray
CHANNELS = (1, 3, 4)


def is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


class MemorySource(ImageSource):
    """Images under arbitrary names. In-memory ones are encoded as files, so that they are cached by content too."""

    def __init__(self, images: Mapping[str, Any]) -> None:
        self.root = ""
        self._disk = DirectorySource(".")
        self._images = {
            name: os.path.abspath(resolve_unicode_path(os.path.expanduser(image))) if is_path(image) else image
            for name, image in images.items()
        }

    def list_files(self) -> list[str]:
        return list(self._images)

    def list_images(self) -> tuple[list[str], dict[str, int]]:
        return self.list_files(), {}

    def has_file(self, name: str) -> bool:
        image = self._images.get(name)
        return self._disk.has_file(image) if isinstance(image, str) else image is not None

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        image = self._images[name]
        return self._disk.get_key_and_signature(image) if isinstance(image, str) else ("", "")

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        image = self._images[name]
        if isinstance(image, str):
            return self._disk.open_file(image)
        data = to_bytes(image)
        return io.BytesIO(data), len(data)


def to_bytes(image: Any) -> bytes:
    """Return `image` as the content of an image file, losslessly."""
    if isinstance(image, Mapping) and image.get("bytes"):  # the image format of Hugging Face data sets
        return image["bytes"]
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    pil_image = _load_pixels(image) if isinstance(image, Image.Image) else _convert_array(np.asarray(image))
    file = io.BytesIO()
    to_rgb(ImageOps.exif_transpose(pil_image)).save(file, "PPM")
    return file.getvalue()


def _load_pixels(image: Image.Image) -> Image.Image:
    try:
        image.load()
    except (ValueError, AssertionError, AttributeError, OSError) as error:  # which one depends on Pillow's plugin
        stream = getattr(image, "fp", None)
        if stream is not None and not getattr(stream, "closed", False):
            raise
        raise UserError(
            "the PIL image or its file was closed; pass `image.copy()`, made while it is open, or the file's path"
        ) from error
    return image


def _convert_array(values: np.ndarray) -> Image.Image:
    """Convert an array [h, w], [h, w, c] or [c, h, w], with values in 0 to 255, 0 to 1 or a 16-bit range."""
    if values.ndim == 3 and values.shape[2] not in CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    has_image_shape = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in CHANNELS)
    if not has_image_shape or not values.size or values.dtype.kind not in "buif":
        raise UserError(
            "an image must be a path, bytes, a PIL image, or a numeric array of [height, width] or with 1, 3 or 4 "
            f"channels, got {values.dtype} of shape {values.shape}"
        )
    if values.dtype != np.uint8:
        if not values.min() >= -0.1:
            raise UserError(
                f"its values are negative or NaN (minimum {values.min():g}); pass the image before normalisation"
            )
        mode = "F" if values.dtype.kind == "f" else "I"
        values = values.astype(np.float32)
        return to_eight_bits(values, estimate_white_level(values, mode))
    return Image.fromarray(values)
