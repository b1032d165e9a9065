"""Convert any Pillow image mode to 8-bit sRGB on a white background."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

WHITE_14_BIT = 16383
WHITE_16_BIT = 65535
SENSOR_WHITES = (255, 1023, 4095, WHITE_14_BIT, WHITE_16_BIT)
HIGHLIGHT_QUANTILE = 0.99  # brighter pixels may be outliers
OVERSHOOT = 1.5  # factor by which sharpening or resampling may push a float image's highlights past white


def is_high_bit_depth_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def estimate_white_level(values: np.ndarray, mode: str) -> float:
    """Estimate the pixel value of white. Files rarely state it: a 12-bit camera writes 16-bit files."""
    peak = float(values.max())
    if mode == "F":
        highlight = np.quantile(values[::4, ::4], HIGHLIGHT_QUANTILE)
        if highlight <= OVERSHOOT:
            return 1
        if peak <= 255 * OVERSHOOT and highlight <= 255:
            return 255
    elif mode == "I" and peak <= 1:
        return 1
    elif peak > 255 and any(not (values % factor).any() for factor in (257, 256)):
        return max(WHITE_16_BIT, peak)  # scaled up from 8 bits, so a low peak means a dark image
    return next((white for white in SENSOR_WHITES if peak <= white), peak)


def to_float_array(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, np.float32))


def to_eight_bits(values: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray((values.clip(0, white) * (255 / white)).round().astype(np.uint8))


def to_rgb(image: Image.Image) -> Image.Image:
    """Return `image` in 8-bit sRGB, composited on white."""
    profile = image.info.get("icc_profile")
    if is_high_bit_depth_grey(image):  # Pillow's own conversion clips everything above 255 to white
        values = to_float_array(image)
        transparent = image.info.get("transparency")
        image = to_eight_bits(values, estimate_white_level(values, image.mode))
        if isinstance(transparent, int):
            image.putalpha(Image.fromarray(values != transparent))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _get_srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


@functools.lru_cache(maxsize=32)
def _get_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB, or None if it is sRGB, invalid or not for `mode`, as viewers do."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (source.profile.profile_description or "").lower():
            return None
        srgb = ImageCms.createProfile("sRGB")
        # Threads share the transform, and its one-pixel cache is not thread-safe.
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
