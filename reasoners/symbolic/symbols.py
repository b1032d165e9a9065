"""Panels as symbols. A cell is uint8 [entities, 8], with rows of zeros after the last entity.

The text form of an entity is five tokens: its slot, then its Type, Size, Color and Angle levels. The
other three columns are derived from the slot token.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SLOT = 0
ATTRIBUTES = slice(1, 5)
TEXT = slice(0, 5)
COMPONENT = 5
SLOT_INDEX = 6  # from 0, among the component's slots
SLOT_COUNT = 7  # of the component
COLUMNS = 8
VALUES = (40, 7, 6, 10, 8)  # the vocabulary size of each token; slot 0 means "no entity"
COMPONENTS = 3
MAX_SLOTS = 12  # per component


def tokenize_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return the tokens [..., 5 · entities] of `cells` [..., entities, ≥ 5], padded with -1, and their counts [...]."""
    offsets = torch.tensor((0, *VALUES[:-1])).cumsum(0).to(cells.device, non_blocking=True)
    present = cells[..., SLOT] > 0
    text = (cells[..., TEXT].long() + offsets).masked_fill(~present[..., None], -1)
    return text.flatten(-2), present.sum(-1) * len(VALUES)


def get_max_length(lengths: Tensor, limit: int) -> int:
    """Return the maximum of `lengths` on a CPU. On a GPU return `limit`, to avoid a synchronisation."""
    return int(lengths.max()) if lengths.device.type == "cpu" else limit


def compute_edit_distance(cells: Tensor, other_cells: Tensor) -> Tensor:
    """Return the token-level Levenshtein distance between cells [..., entities, ≥ 5]. Leading dimensions broadcast."""
    first, first_length = tokenize_cells(cells)
    second, second_length = tokenize_cells(other_cells)
    steps = torch.arange(second.shape[-1] + 1, device=cells.device)
    row = steps.expand(*torch.broadcast_shapes(first_length.shape, second_length.shape), -1)
    for i in range(get_max_length(first_length, first.shape[-1])):
        substituted = row[..., :-1] + (first[..., i, None] != second)
        next_row = torch.cat([row[..., :1] + 1, torch.minimum(row[..., 1:] + 1, substituted)], dim=-1)
        next_row = (next_row - steps).cummin(-1).values + steps  # all runs of insertions at once
        row = torch.where((i < first_length)[..., None], next_row, row)
    return row.gather(-1, second_length.expand(row.shape[:-1])[..., None]).squeeze(-1)


def score_by_edit_distance(predicted: Tensor, candidates: Tensor) -> Tensor:
    """Return negated edit distances [b, k] from `predicted` [b, entities, ≥ 5] to `candidates` [b, k, entities, 8]."""
    return -compute_edit_distance(predicted[:, None], candidates).float()


def compute_text_metrics(predicted: Tensor, reference: Tensor) -> Tensor:
    """Return token accuracy, F1 and token error rate [b, 3] of `predicted` against `reference` [b, entities, ≥ 5]."""
    text, length = tokenize_cells(predicted)
    truth, true_length = tokenize_cells(reference)
    accuracy = ((text == truth) & (truth >= 0)).sum(-1) / true_length
    bags = (F.one_hot(t + 1, sum(VALUES) + 1)[..., 1:].sum(1) for t in (text, truth))
    f1 = 2 * torch.minimum(*bags).sum(-1) / (length + true_length)
    return torch.stack([accuracy, f1, compute_edit_distance(predicted, reference) / true_length], dim=-1)
