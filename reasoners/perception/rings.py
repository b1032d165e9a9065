"""Features of a slot: concentric rings around its centre, each described by a Fourier series.

The rings' means encode a shape's size and shade. The magnitude of the n-th harmonic indicates n corners, and is
invariant to rotation.
"""

import math

import torch
from torch import Tensor, nn

from reasoners.ops.kernels import linear
from reasoners.perception.layouts import Slot

RINGS, HARMONICS = 16, 8
FEATURES = RINGS * (1 + 3 * HARMONICS)
DRAWN_SIDE = 160  # of the published panels, in which shapes are centred on whole pixels
MIN_RING_WIDTH = 0.75  # in pixels, so that every ring covers some
HARMONIC_GAIN = 4.0  # the harmonics are this much smaller than the means


class Rings(nn.Module):
    """A fixed filter bank for one `slot` of panels that are `side` pixels wide."""

    filters: Tensor

    def __init__(self, slot: Slot, side: int) -> None:
        super().__init__()
        centre = [(int(fraction * DRAWN_SIDE) + 0.5) / DRAWN_SIDE * side for fraction in slot[:2]]
        radius = slot[2] * side / 2
        self.rows, self.columns = (
            slice(max(int(coordinate - radius - 1), 0), math.ceil(coordinate + radius + 1)) for coordinate in centre
        )
        y = (torch.arange(side)[self.rows] + 0.5 - centre[0])[:, None]
        x = torch.arange(side)[self.columns] + 0.5 - centre[1]
        distances, angles = torch.hypot(y, x).flatten(), torch.atan2(y, x).flatten()

        width = max(radius / (RINGS - 1), MIN_RING_WIDTH)
        rings = (1 - (distances - torch.linspace(0, radius, RINGS)[:, None]).abs() / width).clamp(min=0)
        rings = rings / rings.sum(1, keepdim=True).clamp(min=1e-6)
        phases = torch.arange(1, HARMONICS + 1)[:, None] * angles
        waves = torch.cat([phases.cos(), phases.sin()])[:, None]  # [2 · harmonics, 1, pixels]
        # Subtract each wave's mean over the ring, so that uniform ink gives zero even on a ring of few pixels.
        harmonics = HARMONIC_GAIN * rings * (waves - (rings * waves).sum(-1, keepdim=True))
        self.register_buffer("filters", torch.cat([rings, harmonics.flatten(0, 1)]), persistent=False)

    def forward(self, ink: Tensor) -> Tensor:
        """Map `ink` [..., side, side] to [..., FEATURES]: ring means, then harmonic magnitudes, cosines, sines."""
        coefficients = linear(ink[..., self.rows, self.columns].flatten(-2), self.filters)
        means, cosines, sines = coefficients.split([RINGS, RINGS * HARMONICS, RINGS * HARMONICS], dim=-1)
        return torch.cat([means, (cosines.square() + sines.square()).sqrt(), cosines, sines], dim=-1)
