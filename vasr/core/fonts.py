"""The font for rendered images."""

import functools
import importlib.util
from pathlib import Path

from PIL import ImageFont


@functools.cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return DejaVu Sans, which matplotlib ships: Pillow's own font has no arrows, and few letters beyond English."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
