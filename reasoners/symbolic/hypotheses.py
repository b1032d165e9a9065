"""The hypotheses of `induction`: generic measures of a row, each of which may be invariant across the rows."""

import math
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.symbolic.symbols import ATTRIBUTES, COMPONENT, COMPONENTS, MAX_SLOTS, SLOT, SLOT_COUNT, SLOT_INDEX

# Linear forms of a row's three values, with small coprime integer weights.
FORMS = [w for w in product(range(-2, 3), repeat=3) if w[2] > 0 and math.gcd(*w) == 1]
# Truth tables from a slot's occupancy in the first two panels to its occupancy in the third.
TABLES = list(product((0, 1), repeat=4))
TOLERANCE = 1e-3
MIN_EXPONENT = -30.0  # avoids denormal numbers, which are slow on a CPU
# The inputs of the trust network. The defaults describe the hypothesis "third = second".
FEATURES: dict[str, Tensor | float] = {
    "vanishes": 1,  # whether the measure is zero
    "value": 0,  # log(1 + |measure|)
    "largest": 1,  # the largest absolute weight
    "terms": 2,  # the number of nonzero weights
    "balanced": 1,  # whether the weights sum to zero, which makes the measure independent of the scale's origin
    "repeated": 0,  # whether rows one and two are equal, in which case every measure holds trivially
    "unordered": 0,  # whether the row is compared as a multiset
}


class Hypotheses(NamedTuple):
    """m measures of each of q quantities."""

    holds_in_context: Tensor  # [b, q, m]: whether rows one and two agree; a probability for uncertain levels
    features: Tensor  # [b, q, m, len(FEATURES)]
    holds_with_candidate: Tensor  # [b, k, q, m]: whether row three agrees too, with each candidate


def _compute_membership(cells: Tensor) -> Tensor:
    """Return a mask [b, panels, entities, components] of each entity's component. Padding entities have none."""
    return F.one_hot(cells[..., COMPONENT].long(), COMPONENTS).float() * (cells[..., SLOT, None] > 0)


def compute_quantities(cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Summarise each of the c components of `cells` [b, panels, entities, 8].

    Returns:
        Numeric quantities [b, panels, q] (per component: the entity count, and each attribute's mean and variance),
        slot occupancy [b, panels, c, 12], and slot counts [b, c].
    """
    member = _compute_membership(cells)
    count = member.sum(2)[..., None]
    levels = cells[..., ATTRIBUTES].float()
    mean, square = ((member[..., None] * x[..., None, :]).sum(2) / count.clamp(min=1) for x in (levels, levels**2))
    slots = (member[..., None] * F.one_hot(cells[..., SLOT_INDEX].long(), MAX_SLOTS)[..., None, :]).amax(2).long()
    slot_counts = (member * cells[..., SLOT_COUNT, None]).amax((1, 2)).long()
    return torch.cat([count, mean, square - mean**2], dim=-1).flatten(2), slots, slot_counts


def propagate_variances(cells: Tensor, variances: Tensor, numbers: Tensor) -> Tensor:
    """Return the variance [b, panels, q] of each numeric quantity.

    Similar entities have correlated perception errors, so the variance of a mean is not divided by the entity count.

    Args:
        cells: Symbols [b, panels, entities, 8].
        variances: The variances [b, panels, entities, 4] of the entities' levels.
        numbers: The numeric quantities [b, panels, q], from `compute_quantities`.
    """
    member = _compute_membership(cells)
    mean_variance = (member[..., None] * variances[..., None, :]).sum(2) / member.sum(2)[..., None].clamp(min=1)
    spread = numbers.unflatten(2, (COMPONENTS, -1))[..., -variances.shape[-1] :].clamp(min=0)
    return torch.cat(
        [torch.zeros_like(mean_variance[..., :1]), mean_variance, 4 * spread * mean_variance], dim=-1
    ).flatten(2)


def split_matrix_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return rows one and two [b, ..., 3] of x [b, 8 + k, ...], and row three with each candidate [b, k, ..., 3]."""
    third = torch.stack(torch.broadcast_tensors(x[:, 6:7], x[:, 7:8], x[:, 8:]), dim=-1)
    return x[:, 0:3].movedim(1, -1), x[:, 3:6].movedim(1, -1), third


def _make_features(like: Tensor, **overrides: Tensor | float) -> Tensor:
    """Return features [*like.shape, len(FEATURES)], with the defaults of `FEATURES` replaced by `overrides`."""
    zeros = torch.zeros(like.shape, device=like.device)
    return torch.stack([zeros + value for value in (FEATURES | overrides).values()], dim=-1)


def _is_zero(x: Tensor, variance: Tensor | None) -> Tensor:
    """Return whether `x` is zero or, given its `variance`, the approximate probability of that for an integer."""
    if variance is None:
        return x.abs() < TOLERANCE
    excess = (x.abs() - TOLERANCE).clamp(min=0)
    exponent = (-excess.square() / (2 * variance + TOLERANCE**2)).clamp(min=MIN_EXPONENT)
    return exponent.exp() * (1 + math.tau * variance).rsqrt()


def _compute_soft_all(x: Tensor) -> Tensor:
    """Return the conjunction of booleans or probabilities along the last dimension, as their minimum."""
    return x.amin(-1, keepdim=True)


def make_numeric_hypotheses(numbers: Tensor, forms: Tensor, variances: Tensor | None = None) -> Hypotheses:
    """Return one hypothesis for each linear form, followed by "the rows are equal as multisets".

    Args:
        numbers: Numeric quantities [b, 8 + k, q].
        forms: `FORMS` as a tensor [len(FORMS), 3].
        variances: The variances of `numbers`, or None if they are exact.
    """

    def compare_rows(measures: list[Tensor], row_variances: list[Tensor] | None) -> tuple[Tensor, Tensor]:
        """Return whether the measures of row two, and of each completed row three, equal those of row one."""
        one, two, three = measures
        return (
            _is_zero(one - two, row_variances[0] + row_variances[1] if row_variances else None),
            _is_zero(three - one[:, None], row_variances[2] + row_variances[0][:, None] if row_variances else None),
        )

    rows = list(split_matrix_rows(numbers))
    row_variances = None if variances is None else list(split_matrix_rows(variances))
    with torch.autocast(numbers.device.type, enabled=False):
        measures = [row @ forms.T for row in rows]
        measure_variances = row_variances and [row @ forms.square().T for row in row_variances]
    in_context, with_candidate = compare_rows(measures, measure_variances)
    repeated = _compute_soft_all(
        _is_zero(rows[0] - rows[1], row_variances[0] + row_variances[1] if row_variances else None)
    )
    features = _make_features(
        in_context,
        vanishes=_is_zero(measures[0], measure_variances[0] if measure_variances else None),
        value=measures[0].abs().log1p(),
        largest=forms.abs().amax(1),
        terms=(forms != 0).sum(1),
        balanced=forms.sum(1) == 0,
        repeated=repeated,
    )

    sorted_rows = [row.sort(-1) for row in rows]
    sorted_variances = row_variances and [
        row.gather(-1, sorted_row.indices) for row, sorted_row in zip(row_variances, sorted_rows, strict=True)
    ]
    set_in_context, set_with_candidate = map(
        _compute_soft_all, compare_rows([sorted_row.values for sorted_row in sorted_rows], sorted_variances)
    )
    features = torch.cat([features, _make_features(set_in_context, repeated=repeated, unordered=1)], dim=-2)
    return Hypotheses(
        torch.cat([in_context, set_in_context], dim=-1),
        features,
        torch.cat([with_candidate, set_with_candidate], dim=-1),
    )


def make_slot_hypotheses(slots: Tensor, slot_counts: Tensor, tables: Tensor) -> Hypotheses:
    """Return one hypothesis for each truth table and each rotation of the second panel, then multiset equality.

    Args:
        slots: Slot occupancy [b, 8 + k, components, MAX_SLOTS].
        slot_counts: [b, components].
        tables: `TABLES` as a tensor [16, 4].
    """
    slot = torch.arange(MAX_SLOTS, device=slots.device)
    is_valid = slot < slot_counts[..., None]  # [b, c, slot]
    rotated = (slot - slot[:, None]) % slot_counts.clamp(min=1)[..., None, None]  # [b, c, rotation, slot]

    def check_row(row: Tensor) -> Tensor:
        """Return whether each table and rotation gives the third panel: [b, k, c, slot, 3] -> [b, k, c, m]."""
        a, b, c = row.unbind(-1)
        rotations = b[..., None, :].expand(*b.shape, -1).gather(-1, rotated[:, None].expand(*b.shape, -1))
        predicted = torch.cat([tables[:, 2 * a + b].movedim(0, -2), rotations], dim=-2)
        return ((predicted == c[..., None, :]) | ~is_valid[:, None, :, None]).all(-1)

    one, two, three = split_matrix_rows(slots)
    in_context = check_row(torch.stack([one, two], dim=1)).all(1) & F.pad(is_valid, (len(TABLES), 0), value=True)
    # Pack a panel's occupancy into one integer, so that a row can be sorted.
    one, two, codes = ((row << slot[:, None]).sum(-2).sort(-1).values for row in (one, two, three))
    set_in_context = (one == two).all(-1, keepdim=True)
    set_with_candidate = (codes == one[:, None]).all(-1, keepdim=True)
    in_context = torch.cat([in_context, set_in_context], dim=-1)
    with_candidate = torch.cat([check_row(three), set_with_candidate], dim=-1)
    unordered = torch.arange(in_context.shape[-1], device=slots.device) == in_context.shape[-1] - 1
    return Hypotheses(in_context, _make_features(in_context, unordered=unordered), with_candidate)
