"""The perception networks: one classifies the layout, one each slot's content, and one the mesh's lines."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.ops.kernels import Linear, build_mlp
from reasoners.perception.layouts import COMPONENTS, LAYOUTS, LEVELS, LINES, MAX_COMPONENTS, MAX_SLOTS, OUTER
from reasoners.perception.rings import FEATURES, HARMONICS, RINGS, Rings

HIDDEN = 256
LAYOUT_POOLING = 4  # pooling window side, in pixels
INK_SATURATION = 1 / 16  # darker pixels count equally towards a layout; the lightest shade is twice this value
INK_GAIN, INK_THRESHOLD = (
    40.0,
    0.1,
)  # before training, a slot is filled if a ring's mean ink exceeds the threshold
MAX_INK_LOGIT = 5.0
ABSENT_LOGIT = -20.0  # for a slot that a layout lacks
STRIP_LENGTH, STRIP_WIDTH = 32, 5  # pixels sampled along and across a mesh line
INITIAL_PRECISION = 0.5  # of ordinal levels; low, so that neighbouring levels initially share the probability


class Reading(NamedTuple):
    """Logits for each slot of each component of a layout."""

    filled: Tensor  # [b, panels, components, slots]
    levels: list[Tensor]  # for Type, Size and Color, [b, panels, components, slots, levels]


def make_one_hot_mask(indices: Tensor, count: int) -> Tensor:
    """Return a boolean mask [..., count]. Unlike `F.one_hot`, it does not synchronise to validate `indices`."""
    return indices[..., None] == torch.arange(count, device=indices.device)


class LayoutReader(nn.Module):
    """Classifies a problem's layout from its context panels."""

    outside: Tensor  # [layouts, side²], 1 for pixels outside all slots

    def __init__(self, side: int) -> None:
        super().__init__()
        self.layers = build_mlp((side // LAYOUT_POOLING) ** 2, HIDDEN // 4, len(LAYOUTS))
        coordinates = (torch.arange(side) + 0.5) / side
        outside = torch.ones(len(LAYOUTS), side, side)
        for mask, layout in zip(outside, LAYOUTS, strict=True):
            for row, column, size in (slot for component in layout for slot in component.slots):
                mask[torch.hypot(coordinates[:, None] - row, coordinates - column) < size / 2 + 1 / side] = 0
        self.register_buffer("outside", outside.flatten(1), persistent=False)

    def compute_stray_ink(self, ink: Tensor) -> Tensor:
        """Return the fraction [b, layouts] of ink outside each layout's slots, ignoring ink common to all panels."""
        varying = (ink.mean(1) - ink.amin(1)).flatten(1)
        return varying @ self.outside.T / varying.sum(1, keepdim=True).clamp(min=1e-6)

    def forward(self, ink: Tensor) -> Tensor:
        """Return logits [b, layouts] from the mean occupancy of the context panels `ink` [b, 8, side, side]."""
        occupancy = (ink / INK_SATURATION).clamp(max=1).mean(1, keepdim=True)
        return self.layers(F.avg_pool2d(occupancy, LAYOUT_POOLING).flatten(1))


class SlotReader(nn.Module):
    """One network, shared by all slots, that predicts whether a slot is filled and its attribute levels.

    Args:
        side: The panel side in pixels.
        ordinal: Whether to regress each attribute as a scalar instead of classifying it. Used without symbols.
    """

    slots_of_layouts: Tensor  # [layouts, components, slots], indices into all slots, padded with `padding_slot`
    components_of_layouts: Tensor  # [layouts, all components], a mask

    def __init__(self, side: int, ordinal: bool) -> None:
        super().__init__()
        self.rings = nn.ModuleList(
            nn.ModuleList(Rings(slot, side) for slot in component.slots) for component in COMPONENTS
        )
        # Without symbols it gets only rotation-invariant features, which makes learning easier.
        self.feature_count = RINGS * (1 + HARMONICS) if ordinal else FEATURES
        self.first = Linear(self.feature_count, HIDDEN)
        # Without symbols, a component with a separate bias can converge to a different level scale. So only the outer
        # component, which contains another shape, gets one.
        self.bias_indices = [
            int(component is OUTER) if ordinal else index for index, component in enumerate(COMPONENTS)
        ]
        self.component_biases = nn.Parameter(torch.zeros(max(self.bias_indices) + 1, HIDDEN))
        self.output_count = len(LEVELS) if ordinal else sum(LEVELS)
        self.rest = nn.Sequential(
            nn.GELU(), Linear(HIDDEN, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, 1 + self.output_count)
        )
        self.log_precisions = nn.Parameter(torch.full((len(LEVELS),), INITIAL_PRECISION).log()) if ordinal else None

        starts = [sum(len(component.slots) for component in COMPONENTS[:i]) for i in range(len(COMPONENTS) + 1)]
        slots = torch.full((len(LAYOUTS), MAX_COMPONENTS, MAX_SLOTS), starts[-1])  # the padding slot
        for i, layout in enumerate(LAYOUTS):
            for j, component in enumerate(layout):
                slots[i, j, : len(component.slots)] = starts[COMPONENTS.index(component)] + torch.arange(
                    len(component.slots)
                )
        self.padding_slot = starts[-1]
        self.register_buffer("slots_of_layouts", slots, persistent=False)
        membership = [[component in layout for component in COMPONENTS] for layout in LAYOUTS]
        self.register_buffer("components_of_layouts", torch.tensor(membership), persistent=False)

    def forward(self, ink: Tensor, layouts: Tensor) -> Tensor:
        """Return outputs [b, panels, all slots + 1, 1 + output_count]. The last slot is padding.

        Args:
            ink: [b, panels, side, side].
            layouts: A mask [b, layouts]. The outputs for slots of other layouts are undefined.
        """
        needed = (layouts[:, :, None] & self.components_of_layouts).any(1)
        outputs = []
        for index in range(len(COMPONENTS)):
            if ink.device.type == "cpu":
                rows = needed[:, index].nonzero()[:, 0]
                output = self._read_component(ink[rows], index)
                outputs.append(output.new_zeros(len(ink), *output.shape[1:]).index_copy(0, rows, output))
            else:  # selecting rows would synchronise the GPU
                outputs.append(self._read_component(ink, index))
        padding = F.pad(outputs[0].new_full((*ink.shape[:2], 1, 1), ABSENT_LOGIT), (0, self.output_count))
        return torch.cat([*outputs, padding], dim=2).float()

    def _read_component(self, ink: Tensor, index: int) -> Tensor:
        features = torch.stack([rings(ink) for rings in self.rings[index]], dim=2)  # type: ignore[attr-defined]
        outputs = self.rest(
            self.first(features[..., : self.feature_count]) + self.component_biases[self.bias_indices[index]]
        )
        if len(COMPONENTS[index].slots) == 1:  # a component is never empty
            filled = torch.full_like(outputs[..., :1], -ABSENT_LOGIT)
        else:
            filled = INK_GAIN * (features[..., : RINGS - 1].amax(-1, keepdim=True) - INK_THRESHOLD)
            if self.log_precisions is None:  # symbols train a correction, as for a line that crosses an empty slot
                filled = filled.clamp(max=MAX_INK_LOGIT) + outputs[..., :1]
        return torch.cat([filled.to(outputs), outputs[..., 1:]], dim=-1)

    def select_layout(self, outputs: Tensor, layout: Tensor) -> Reading:
        """Select the logits of each problem's `layout` [b] from the `outputs` of `forward`."""
        slots = self.slots_of_layouts[layout]
        index = slots.flatten(1)[:, None, :, None].expand(-1, outputs.shape[1], -1, outputs.shape[-1])
        selected = outputs.gather(2, index).unflatten(2, slots.shape[1:])
        return Reading(selected[..., 0], self.compute_level_logits(selected))

    def compute_level_logits(self, outputs: Tensor) -> list[Tensor]:
        """Return logits [..., levels] for Type, Size and Color, from `outputs` [..., 1 + output_count]."""
        if self.log_precisions is None:
            return list(outputs[..., 1:].split(list(LEVELS), dim=-1))
        logits = []
        for i, count in enumerate(LEVELS):
            scale = torch.arange(count, device=outputs.device) - (count - 1) / 2
            logits.append(-self.log_precisions[i].exp() * (count / 2 * outputs[..., 1 + i, None] - scale).square())
        return logits


class MeshReader(nn.Module):
    """Detects each mesh line from a strip of pixels along it."""

    pixels: Tensor  # [lines, strip pixels], indices into a flattened panel

    def __init__(self, side: int) -> None:
        super().__init__()
        strips = []
        for top, left, bottom, right in LINES:
            along = torch.linspace(0, 1, STRIP_LENGTH)[:, None]
            across = torch.arange(STRIP_WIDTH) - STRIP_WIDTH // 2
            rows = (top + along * (bottom - top)) * side + across * (top == bottom)
            columns = (left + along * (right - left)) * side + across * (left == right)
            strips.append(rows.long().clamp(0, side - 1) * side + columns.long().clamp(0, side - 1))
        self.register_buffer("pixels", torch.stack(strips).flatten(1), persistent=False)
        self.first = Linear(STRIP_LENGTH * STRIP_WIDTH, HIDDEN // 2)
        self.line_biases = nn.Parameter(torch.zeros(len(LINES), HIDDEN // 2))
        self.rest = nn.Sequential(nn.GELU(), nn.Linear(HIDDEN // 2, 1))

    def forward(self, ink: Tensor) -> Tensor:
        """Return each line's logit: [b, panels, side, side] -> [b, panels, lines]."""
        return self.rest(self.first(ink.flatten(-2)[..., self.pixels]) + self.line_biases).squeeze(-1).float()
