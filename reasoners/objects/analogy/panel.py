"""One image of an analogy, with the descriptions that the rules ask for, each computed once."""

from functools import cached_property

import cv2
import numpy as np

from reasoners.objects.analogy.figures import Figure, find_figures
from reasoners.objects.analogy.foreground import extract_foreground
from reasoners.objects.analogy.parts import Part, find_parts

MAX_PART_COUNT = 9  # the time to match parts grows with the cube of their count


class Panel:
    def __init__(self, image: np.ndarray) -> None:
        """`image` is uint8 RGB [h, w, 3]."""
        self.image = image
        self.foreground = extract_foreground(image)

    @cached_property
    def figures(self) -> tuple[Figure, Figure] | None:
        return find_figures(self.foreground)

    @cached_property
    def parts(self) -> list[Part]:
        """At most MAX_PART_COUNT + 1 parts."""
        return find_parts(self.foreground, MAX_PART_COUNT + 1)

    def list_outlines(self, has_parts: bool) -> list[np.ndarray]:
        """Return the outline [n, 2] of each part, or else of each copy of the figure."""
        if has_parts or not self.figures:
            return [part.contour for part in self.parts]
        return [cv2.convexHull(copy.part.contour).reshape(-1, 2) for copy in self.figures[1].copies]
