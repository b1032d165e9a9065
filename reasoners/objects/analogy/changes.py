"""Changes in words."""

import math
from typing import NamedTuple

import numpy as np

from reasoners.objects.analogy.alignment import Alignments
from reasoners.objects.analogy.costs import SCALE_TOLERANCE, STRETCH_TOLERANCE
from reasoners.objects.analogy.parts import Part

MIN_DEGREES, MIN_SHIFT = 8, 0.06  # the shift is a share of the image's side
MAX_SAME_SHAPE_MISFIT = 0.12
MIRRORS = {0: "flipped top to bottom", 180: "flipped left to right"}  # by the rotation that follows a flip in y
COLOURS = {
    "black": (0.05, 0.05, 0.05),
    "grey": (0.55, 0.55, 0.55),
    "white": (1, 1, 1),
    "red": (0.85, 0.15, 0.12),
    "orange": (0.95, 0.55, 0.1),
    "yellow": (0.92, 0.85, 0.15),
    "green": (0.2, 0.55, 0.15),
    "blue": (0.22, 0.25, 0.72),
    "purple": (0.6, 0.15, 0.65),
    "pink": (0.95, 0.6, 0.7),
    "brown": (0.5, 0.33, 0.18),
}


class Change(NamedTuple):
    """How the answer differs from C in one attribute. `before` is empty if `after` is a complete phrase."""

    attribute: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.attribute}: {self.before} → {self.after}" if self.before else self.after

    def qualify(self, part_name: str) -> "Change":
        """Return the change as one of the part `part_name`, which is empty if there is only one."""
        if not part_name:
            return self
        after = self.after if self.before else f"{part_name} {self.after}"
        return Change(f"{self.attribute} of {part_name}", self.before, after)


class Evidence(NamedTuple):
    """One rule's judgement of a candidate."""

    cost: float  # in nats
    changes: list[Change]


def describe_map(change: Alignments) -> list[Change]:
    if change.misfit > MAX_SAME_SHAPE_MISFIT:
        return [Change("shape", "", "another shape or orientation")]
    changes = []
    degrees = 5 * round(math.degrees(change.angle) / 5)
    if change.is_mirrored:
        axis = MIRRORS.get(180 * round(abs(degrees) / 180)) if abs((degrees + 90) % 180 - 90) < MIN_DEGREES else None
        changes.append(Change("orientation", "", axis or "mirrored in a slanted axis"))
    elif abs(degrees) >= MIN_DEGREES:
        direction = "" if abs(degrees) == 180 else " clockwise" if degrees > 0 else " anticlockwise"
        changes.append(Change("orientation", "", f"rotated {abs(degrees)}°{direction}"))
    if abs(change.stretch) > 2 * STRETCH_TOLERANCE:
        # Twice the angle of the more stretched axis, after the mirror and the rotation.
        axis_angle = np.angle(change.stretch) * (-1 if change.is_mirrored else 1) + 2 * change.angle
        larger, smaller = np.exp(change.log_scale + np.array([0.5, -0.5]) * abs(change.stretch))
        width, height = (larger, smaller) if math.cos(axis_angle) > 0 else (smaller, larger)
        is_aligned = abs(math.cos(axis_angle)) > 0.9
        text = f"width ×{width:.1f}, height ×{height:.1f}" if is_aligned else f"stretched ×{larger / smaller:.1f}"
        changes.append(Change("size", "", text))
    elif abs(change.log_scale) > SCALE_TOLERANCE:
        changes.append(Change("size", "", f"scaled ×{math.exp(change.log_scale):.1f}"))
    return changes


def describe_count(a: int, b: int, c: int, d: int) -> list[Change]:
    if c == d:
        return []
    rule = f" ({b - a:+})" if d - c == b - a else ""
    if not rule and a * d == b * c:
        rule = f" (×{b / a:.3g})" if b > a else f" (÷{a / b:.3g})"
    return [Change("count", str(c), f"{d}{rule}")]


def describe_colour(before: np.ndarray, after: np.ndarray, tolerance: float) -> list[Change]:
    if math.dist(after, before) <= tolerance:
        return []
    old, new = (min(COLOURS, key=lambda name: math.dist(COLOURS[name], colour)) for colour in (before, after))
    if old == new:
        return [Change("colour", "", "lighter" if after.sum() > before.sum() else "darker")]
    return [Change("colour", old, new)]


def name_part(part: Part, parts: list[Part]) -> str:
    """Return words that tell `part` from the other `parts` of its image."""
    if len(parts) == 1:
        return ""
    siblings = [other.position for other in parts if other.depth == part.depth]
    words = _name_direction(part.position - np.mean(siblings), "lower", "upper")
    if part.depth:
        words.append("inner" if part.depth == 1 else f"level-{part.depth + 1}")
    elif any(other.depth for other in parts):
        words.append("outer")
    return f"the {' '.join(words) or 'middle'} part"


def _name_direction(shift: complex, down: str, up: str) -> list[str]:
    axes = ((shift.imag, down, up), (shift.real, "right", "left"))
    return [positive if value > 0 else negative for value, positive, negative in axes if abs(value) > MIN_SHIFT]


def describe_shift(shift: complex) -> list[Change]:
    words = _name_direction(shift, "down", "up")
    return [Change("position", "", f"moved {' and '.join(words)}")] if words else []
