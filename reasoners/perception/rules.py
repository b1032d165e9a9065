"""The likelihood that predicted attribute levels follow a matrix's annotated rules.

Only this module encodes the four RAVEN rules. It is used for training with `supervision=answers`, never for scoring.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

CONSTANT, PROGRESSION, ARITHMETIC, DISTRIBUTE = range(4)  # a rule vector is [components, rules, attributes]
NUMBER, POSITION, TYPE, SIZE, COLOR = range(5)
STEPS = (-2, -1, 1, 2)
EPS = 1e-30


def compute_rule_probabilities(levels: Tensor, offset: int) -> Tensor:
    """Return the probability [..., 4] that a matrix follows each rule.

    Args:
        levels: Level probabilities [..., 9, levels] of one attribute in the nine panels.
        offset: The value of level 0 under Arithmetic.
    """
    count = levels.shape[-1]
    grid = levels.unflatten(-2, (3, 3))
    first, second, third = grid.unbind(-2)  # each [..., rows, levels]
    constant = (first * second * third).sum(-1).prod(-1)

    def shift_levels(x: Tensor, distance: int) -> Tensor:
        return F.pad(x, (-distance, distance))

    progression = sum(
        (first * shift_levels(second, step) * shift_levels(third, 2 * step)).sum(-1).prod(-1) for step in STEPS
    )

    level = torch.arange(count, device=levels.device)
    sums = (level[:, None, None] + level[:, None] + offset == level).float().flatten(0, 1)  # [x · y, x + y]

    def compute_sum_probability(x: Tensor, y: Tensor, total: Tensor) -> Tensor:
        return (((x[..., :, None] * y[..., None, :]).flatten(-2) @ sums) * total).sum(-1).prod(-1)

    # The direction of the learned scale is unidentified, so allow both.
    orientations = ((first, second, third), tuple(x.flip(-1) for x in (first, second, third)))
    arithmetic = sum(compute_sum_probability(a, b, c) + compute_sum_probability(c, b, a) for a, b, c in orientations)

    distribute = torch.zeros_like(constant)
    different = (level[:, None] != level).float()
    top, middle, bottom = grid.unbind(-3)
    for direction in (1, -1):  # the two Latin squares: each of three different levels fills a diagonal
        x, y, z = (top * middle.roll(direction, -2) * bottom.roll(-direction, -2)).unbind(-2)
        pairs = x[..., :, None] * y[..., None, :] * different
        others = (z[..., None, :] * different) @ different  # the sum of z over the levels that are neither
        distribute = distribute + (pairs * others).sum((-2, -1))
    return torch.stack([constant, progression, arithmetic, distribute], dim=-1)  # type: ignore[list-item]


def compute_component_log_likelihood(filled: Tensor, level_logits: list[Tensor], rules: Tensor) -> Tensor:
    """Return the log-likelihoods [b, 4] of one component's rules, summed over attributes for each rule type.

    Args:
        filled: Logits [b, 9, slots] for the nine panels of the solved matrix.
        level_logits: For Type, Size and Color, logits [b, 9, slots, levels].
        rules: A mask [b, 4 rules, 5 attributes].
    """
    weights = filled.sigmoid() + 1e-6
    weights = weights / weights.sum(-1, keepdim=True)
    total = filled.new_zeros(rules.shape[:2])
    for attribute, logits in zip((TYPE, SIZE, COLOR), level_logits, strict=True):
        # A rule requires all entities of a panel to have the same level.
        shared = (weights[..., None] * logits.log_softmax(-1)).sum(2).exp()
        log_probabilities = (compute_rule_probabilities(shared, offset=int(attribute == SIZE)) + EPS).log()
        rule_mask = rules[:, :, attribute]
        if filled.shape[-1] > 1:  # except Constant, under which a grid's entities may differ
            rule_mask = F.pad(rule_mask[:, 1:], (1, 0))
        total = total + rule_mask * log_probabilities
    return total


def compute_level_entropy(filled: Tensor, level_logits: list[Tensor]) -> Tensor:
    """Return the entropy of the batch's mean level distribution, summed over the attributes.

    Rules are easier to satisfy with fewer distinct levels, so without this bonus adjacent levels collapse.
    """
    weights = filled.sigmoid().flatten()
    marginals = (weights @ logits.softmax(-1).flatten(0, -2) / weights.sum() for logits in level_logits)
    return torch.stack([-(marginal * (marginal + EPS).log()).sum() for marginal in marginals]).sum()
