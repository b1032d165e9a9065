"""The two perception losses: supervised by symbols, or by answers and rule vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.perception import rules
from reasoners.perception.layouts import COMPONENTS, CONTEXT, FIRST_LEVELS, LAYOUTS, LINES, MAX_COMPONENTS, MAX_SLOTS
from reasoners.perception.reader import LayoutReader, Reading, SlotReader, make_one_hot_mask
from reasoners.symbolic import symbols

# `compute_rule_loss` evaluates a layout if its prior exceeds MIN_PRIOR, and otherwise with this probability.
MIN_PRIOR, EXPLORATION_RATE = 0.05, 0.3
STRAY_INK_PENALTY = 100.0  # in nats, for a layout with all the ink outside its slots


def compute_symbol_loss(reading: Reading, lines: Tensor | None, cells: Tensor) -> Tensor:
    """Return the mean loss per panel of predicted logits against ground-truth symbols.

    Args:
        reading: The logits of each slot.
        lines: The logits [b, panels, lines] of the mesh, or None without a mesh.
        cells: The ground-truth symbols [b, panels, entities, 8].
    """
    cells = cells.long()
    is_line = cells[..., symbols.SLOT_COUNT] == len(LINES)
    is_shape = (cells[..., symbols.SLOT] > 0) & ~is_line
    slot_indices = (cells[..., symbols.COMPONENT] * MAX_SLOTS + cells[..., symbols.SLOT_INDEX]) * is_shape
    filled = (make_one_hot_mask(slot_indices, MAX_COMPONENTS * MAX_SLOTS) & is_shape[..., None]).any(2)
    loss = F.binary_cross_entropy_with_logits(reading.filled.flatten(2), filled.float(), reduction="sum")
    for attribute, logits in enumerate(reading.levels):
        levels = cells[..., symbols.ATTRIBUTES][..., attribute] - FIRST_LEVELS[attribute]
        index = (slot_indices * logits.shape[-1] + levels) * is_shape
        loss = loss - (logits.log_softmax(-1).flatten(2).gather(2, index) * is_shape).sum()
    if lines is not None:
        drawn = (make_one_hot_mask(cells[..., symbols.SLOT_INDEX], len(LINES)) & is_line[..., None]).any(2)
        loss = loss + F.binary_cross_entropy_with_logits(lines, drawn.float(), reduction="sum")
    return loss / cells.shape[:2].numel()


def compute_rule_loss(
    reader: SlotReader, layouts: LayoutReader, ink: Tensor, answer: Tensor, rule_vectors: Tensor
) -> tuple[Tensor, Tensor, Reading]:
    """Compute the loss without symbols, from the constraint that a solved matrix follows its rules under some layout.

    As in expectation maximisation, the posterior over layouts weights the slot reader's loss, and is the layout
    reader's target.

    Args:
        reader: The slot reader.
        layouts: The layout reader.
        ink: [b, 8 + k, side, side], from 0 (white) to 1.
        answer: Candidate indices [b].
        rule_vectors: [b, ≥ 40].

    Returns:
        The loss, each problem's most probable layout [b], and the logits of that layout's slots.
    """
    # [b, components, rules, attributes]
    rule_masks = rule_vectors[:, : MAX_COMPONENTS * 4 * 5].unflatten(1, (MAX_COMPONENTS, 4, 5))
    layout_logits = layouts(ink[:, :CONTEXT]).float()
    component_counts = rule_masks.flatten(2).amax(2).sum(1)
    is_compatible = torch.stack([component_counts == len(layout) for layout in LAYOUTS], dim=1)
    prior = layout_logits.detach().masked_fill(~is_compatible, -torch.inf).softmax(1)
    is_evaluated = is_compatible & ((prior > MIN_PRIOR) | (torch.rand_like(prior) < EXPLORATION_RATE))
    outputs = reader(ink, is_evaluated)

    answer_outputs = outputs[torch.arange(len(answer), device=answer.device), CONTEXT + answer]
    likelihoods = _compute_log_likelihoods(
        reader, torch.cat([outputs[:, :CONTEXT], answer_outputs[:, None]], dim=1), rule_masks
    )
    # Exclude Constant: it does not constrain a grid's entities, so it would favour the grid layouts.
    evidence = likelihoods.detach()[..., rules.CONSTANT + 1 :].sum(-1)
    evidence = evidence - STRAY_INK_PENALTY * layouts.compute_stray_ink(ink)
    posterior = (evidence + prior.clamp(min=MIN_PRIOR).log() / 2).masked_fill(~is_evaluated, -torch.inf).softmax(1)
    layout = posterior.argmax(1)
    reading = reader.select_layout(outputs, layout)

    panel_likelihood = (posterior * likelihoods.sum(-1)).sum(1).mean() / (CONTEXT + 1)
    return (
        F.cross_entropy(layout_logits, posterior) - panel_likelihood - rules.compute_level_entropy(*reading),
        layout,
        reading,
    )


def _compute_log_likelihoods(reader: SlotReader, solved: Tensor, rule_masks: Tensor) -> Tensor:
    """Return log-likelihoods [b, layouts, 4] by rule type, from the reader's outputs for the nine `solved` panels."""
    *component_outputs, _ = solved.split([*(len(component.slots) for component in COMPONENTS), 1], dim=2)
    totals = []
    for layout in LAYOUTS:
        outputs = [component_outputs[COMPONENTS.index(component)] for component in layout]
        parts = [
            rules.compute_component_log_likelihood(
                output[..., 0], reader.compute_level_logits(output), rule_masks[:, index]
            )
            for index, output in enumerate(outputs)
        ]
        totals.append(torch.stack(parts).sum(0))
    return torch.stack(totals, dim=1)
