"""Scaled copies of an image, for display."""

import io

from PIL import Image

from embeddings.images.decode import decode_image


def resize_longer_side(image: Image.Image, side: int) -> Image.Image:
    """Return a new image without metadata, whose longer side is `side` and whose shorter side is at least 1."""
    width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    resized.info = {}
    return resized


def encode_preview(data: bytes, max_side: int, quality: int = 85) -> bytes:
    """Return an image file as a JPEG of at most `max_side` pixels a side, without metadata such as its location."""
    image = decode_image(data, max_side * 2 // 3)  # `decode_image` keeps 1.5 times this
    file = io.BytesIO()
    resize_longer_side(image, min(max_side, max(image.size))).save(file, "JPEG", quality=quality)
    return file.getvalue()
