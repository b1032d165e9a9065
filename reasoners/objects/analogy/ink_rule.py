"""The rule that the ink which B adds to A is added to C, and likewise removed. It needs no segmentation."""

import cv2
import numpy as np

from reasoners.objects.analogy import costs
from reasoners.objects.analogy.changes import Change, Evidence
from reasoners.objects.analogy.panel import Panel

SIDE = 128
MAX_DISPLACEMENT, MAX_GAP = 3, 8  # in pixels: of a stroke between images; of a stroke where it crosses another
RULE_COST, REPLACEMENT_COST = 4.0, 2.0  # the second if ink is both added and removed
CONFLICT_COST = 25.0  # if C differs from A wherever A changes
ERROR_WEIGHT = 1.5
CHANGE_NOISE, INK_NOISE = 0.05, 0.01  # the expected error, as shares of the changed ink and of C's ink
MIN_VISIBLE_CHANGE = 4  # times the expected error
COLOUR_TOLERANCE = 0.2
OTHER_INK = Change("ink", "", "ink that does not follow the example")


def _dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


def _find_ink(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks [SIDE, SIDE] of the ink, and of the pixels near it."""
    ink = cv2.resize(255 * panel.foreground.mask, (SIDE, SIDE), interpolation=cv2.INTER_AREA) > 100
    return ink, _dilate_mask(ink, MAX_DISPLACEMENT)


def _compute_ink_colour(panel: Panel) -> np.ndarray:
    return np.array(cv2.mean(panel.image, panel.foreground.mask)[:3]) / 255


class InkRule:
    is_exact = False

    def __init__(self, a: Panel, b: Panel, c: Panel) -> None:
        (ink_a, near_a), (ink_b, near_b), (ink_c, near_c) = map(_find_ink, (a, b, c))
        added, removed = ink_b & ~near_a, ink_a & ~near_b
        self.required = added | (ink_c & ~near_a) | (ink_c & near_b & near_a)
        self.allowed = _dilate_mask(self.required, MAX_GAP) & (near_b | near_c)
        self.allowed &= ~removed | _dilate_mask(ink_c & ~near_a, MAX_GAP)
        visible_change = self._count_errors(ink_c, near_c)
        self.noise = 2 + CHANGE_NOISE * visible_change + INK_NOISE * ink_c.sum()
        self.colours = list(map(_compute_ink_colour, (a, b, c)))
        words = [word for word, mask in (("added", added), ("removed", removed)) if mask.sum() > self.noise]
        self.changes = [Change("ink", "", f"the same ink {' and '.join(words)}")] if words else []
        conflict_share = ((added & near_c).sum() + (removed & ~near_c).sum()) / (added.sum() + removed.sum() + 1)
        if visible_change < MIN_VISIBLE_CHANGE * self.noise and a.figures and b.figures:
            conflict_share = 1  # the other rules see finer differences
        self.example_cost = RULE_COST + REPLACEMENT_COST * (len(words) == 2) + CONFLICT_COST * conflict_share**2
        self.example_cost += CONFLICT_COST * (ink_a & ~near_b & ~near_c).sum() / (ink_a.sum() + 1)

    def _count_errors(self, ink: np.ndarray, near: np.ndarray) -> int:
        return int(np.count_nonzero(self.required & ~near) + np.count_nonzero(ink & ~self.allowed))

    def evaluate_candidate(self, candidate: Panel) -> Evidence:
        error = self._count_errors(*_find_ink(candidate))
        cost = self.example_cost + costs.compute_error_cost(error, 2 * self.noise) * ERROR_WEIGHT
        cost += costs.compute_colour_cost([*self.colours, _compute_ink_colour(candidate)], COLOUR_TOLERANCE)
        return Evidence(float(cost), self.changes if error < MIN_VISIBLE_CHANGE * self.noise else [OTHER_INK])
