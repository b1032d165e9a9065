"""Decide whether two images are copies: the same image resized, recompressed, brightened or darkened.

Embeddings cannot decide this: two sketches of a guitar can be closer than a photo and its thumbnail. So thumbnails are
compared. After one moderate tone curve, they must agree in colour and fine detail in every region. An object with
another colour, size, position, angle or count is not a copy.
"""

from typing import NamedTuple

import cv2
import numpy as np

from embeddings.images.decode import ImageDecodeError, decode_image

SIDE = 64  # of a thumbnail, in pixels
LUMA = np.array([0.114, 0.587, 0.299], np.float32)  # weights in OpenCV's BGR order
JPEG_QUALITY = 92
TONES = 16  # points of the fitted tone curve
MAX_GAIN = 1.5  # the largest factor by which the tone curve may multiply a level
LIFT_LIMITS = (35, 90)  # bounds on the increase that `MAX_GAIN` allows, in grey levels
TONE_TOLERANCE = 10  # grey levels, in either direction
MAX_CROP = 0.17  # fraction of a side
MAX_ROTATION = 0.03  # radians
MIN_FIT = 0.95  # the correlation of a crop with its original, once aligned
SHARP_RESOLUTION = 50  # pixels; a smaller image makes a blurred thumbnail
SHADE_GRID = 16  # cells per side
# Maximum differences between copies, tuned on edited photos, drawings and product images.
SHADE_LEVELS = 22  # in the cells with the largest error
COLOUR_LEVELS = 15
DETAIL_ERROR = 0.045  # see `_compute_relative_error`
BLURRED_DETAIL_ERROR = 0.07
CROP_DETAIL_ERROR = 0.02
COLOUR_ERROR = 0.08
MIN_HUE_COSINE = 0.985
MIN_CHROMA = 15  # weaker colours have no hue to compare


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # float32 [SIDE, SIDE, 3]
    resolution: int  # the shorter side of the original image, capped at 255

    @classmethod
    def decode_bytes(cls, stored: bytes) -> "Thumbnail":
        pixels = cv2.imdecode(np.frombuffer(stored[1:], np.uint8), cv2.IMREAD_COLOR)
        return cls(np.asarray(pixels, np.float32), resolution=stored[0])


def make_thumbnail(data: bytes) -> bytes:
    """Return the stored thumbnail of an image file: one byte of resolution, then a JPEG. b"" if it is undecodable."""
    try:
        image = decode_image(data, 2 * SIDE)
    except ImageDecodeError:
        return b""
    small = resize_square(np.asarray(image), SIDE)
    quality = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    full_colour = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    _, jpeg = cv2.imencode(".jpg", small[..., ::-1], quality + full_colour)
    return bytes([min(*image.size, 255)]) + jpeg.tobytes()


def is_copy(one: Thumbnail, other: Thumbnail) -> bool:
    """Return whether two thumbnails show the same image, with the same frame."""
    resolution = min(one.resolution, other.resolution)
    detail_error = DETAIL_ERROR if resolution >= SHARP_RESOLUTION else BLURRED_DETAIL_ERROR
    return _is_aligned_match(one.pixels, other.pixels, resolution, detail_error)


def is_copy_or_crop(one: Thumbnail, other: Thumbnail) -> bool:
    """Return whether two thumbnails show the same image, allowing a slight crop.

    Across splits a crop is leakage. In a gallery it is a valid answer, as it shows the object larger.
    """
    if is_copy(one, other):
        return True
    warp = _find_crop(one.pixels @ LUMA, other.pixels @ LUMA)
    if warp is None:
        return False
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(other.pixels, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    # Only the part that both images show is compared.
    first = np.ceil((1 - warp[:, 2]) / warp.diagonal()).clip(min=0).astype(int)
    last = ((SIDE - 2 - warp[:, 2]) / warp.diagonal()).clip(max=SIDE).astype(int)
    overlap = np.s_[first[1] + 1 : last[1] - 1, first[0] + 1 : last[0] - 1]
    resolution = min(one.resolution, other.resolution)
    return _is_aligned_match(one.pixels[overlap], aligned[overlap].clip(0, 255), resolution, CROP_DETAIL_ERROR)


def _find_crop(one: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """Return the affine warp [2, 3] that aligns two grey images, or None if no small zoom and shift does."""
    warp = np.eye(2, 3, dtype=np.float32)
    for side, steps in ((SIDE // 2, 8), (SIDE, 5)):  # most pairs fail at half size, which is four times as fast
        margin = side // 8  # only the middle is aligned, as the edges may be cut off in the other image
        middle = resize_square(one, side)[margin:-margin, margin:-margin]
        warp[:, 2] = 2 * warp[:, 2] + margin * warp[:, :2].sum(1)
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 1e-4
        try:
            correlation, _ = cv2.findTransformECC(middle, resize_square(other, side), warp, cv2.MOTION_AFFINE, criteria)
        except cv2.error:  # no alignment is found for flat or unrelated images
            return None
        warp[:, 2] -= margin * warp[:, :2].sum(1)
        displacements = np.abs(warp / [1, 1, side] - np.eye(2, 3))
        if (
            correlation < MIN_FIT
            or displacements.max() > MAX_CROP
            or max(displacements[0, 1], displacements[1, 0]) > MAX_ROTATION
        ):
            return None
    return warp


def resize_square(pixels: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def _is_aligned_match(one: np.ndarray, other: np.ndarray, resolution: int, detail_error: float) -> bool:
    """Return whether two aligned images agree in detail, luma and chroma after tone matching."""
    dark, bright = sorted((one, other), key=np.mean)
    dark = _apply_tone_curve(dark, bright)

    greys = dark @ LUMA, bright @ LUMA
    details = [cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 2.5) for grey in greys]
    if _compute_relative_error(details[0], details[1], floor=1) > detail_error:
        return False
    if _compute_worst_cell_error(resize_square(greys[0] - greys[1], SHADE_GRID)) > SHADE_LEVELS:
        return False

    # JPEG averages chroma over eight pixels, so a small image is compared on a coarser grid.
    cells = min(max(resolution // 8, 4), SHADE_GRID)
    fine = _compute_chroma(dark, cells), _compute_chroma(bright, cells)
    coarse = _compute_chroma(dark, 2), _compute_chroma(bright, 2)
    if _compute_worst_cell_error(np.abs(fine[0] - fine[1]).max(2)) > COLOUR_LEVELS:
        return False
    # Brightening and compression change the overall saturation, but not the hue.
    saturations = [float(np.linalg.norm(colours)) for colours in coarse]
    if (
        min(saturations) > MIN_CHROMA
        and (coarse[0] * coarse[1]).sum() < MIN_HUE_COSINE * saturations[0] * saturations[1]
    ):
        return False
    return _compute_relative_error(fine[0], fine[1], floor=8) < COLOUR_ERROR


def _compute_chroma(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return each cell's difference from grey, [side, side, 3]."""
    cells = resize_square(pixels, side)
    return cells - cells.mean(2, keepdims=True)


def _apply_tone_curve(dark: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """Return `dark` under the one tone curve, for all channels, that takes it nearest to `bright`."""
    before, after = resize_square(dark, SIDE // 2).ravel(), resize_square(bright, SIDE // 2).ravel()
    tone = (before * (TONES / 256)).astype(np.intp)
    counts = np.bincount(tone)
    inputs, outputs = (np.bincount(tone, values)[counts > 0] / counts[counts > 0] for values in (before, after))
    max_lift = ((MAX_GAIN - 1) * inputs + TONE_TOLERANCE).clip(*LIFT_LIMITS)
    lift = (np.maximum.accumulate(outputs) - inputs).clip(-TONE_TOLERANCE, max_lift)
    return dark + np.interp(np.arange(256), inputs, lift).astype(np.float32)[dark.astype(np.uint8)]


def _compute_relative_error(one: np.ndarray, other: np.ndarray, floor: float) -> float:
    """Return 0 for equal arrays and about 1 for uncorrelated ones. `floor` is the noise variance."""
    return float(np.square(one - other).mean() / (np.square(one).mean() + np.square(other).mean() + floor))


def _compute_worst_cell_error(errors: np.ndarray) -> float:
    """Return the mean of the three largest errors, in grey levels."""
    return float(np.sort(np.abs(errors), axis=None)[-3:].mean())
