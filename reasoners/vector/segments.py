"""Vectors that are concatenations of segments. The number of torch calls hardly depends on the segment count."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

MIN_SQUARED_NORM = 1e-24  # the square of `F.normalize`'s minimum norm


class Segments(nn.Module):
    """Consecutive segments of the last dimension. Neighbours of equal width share one matrix product."""

    segment_indices: Tensor  # [sum(widths)]

    def __init__(self, widths: Sequence[int], device: torch.device | None = None) -> None:
        super().__init__()
        self.widths = list(widths)
        self._groups = [(len(list(group)), width) for width, group in groupby(widths)]
        self._group_sizes = [count * width for count, width in self._groups]
        indices = torch.tensor([index for index, width in enumerate(widths) for _ in range(width)], device=device)
        self.register_buffer("segment_indices", indices, persistent=False)

    def sum_segments(self, values: Tensor) -> Tensor:
        """Return [..., segment_count] for `values` [..., sum(widths)]."""
        sums = values.new_zeros(*values.shape[:-1], len(self.widths))
        return sums.scatter_add_(-1, self.segment_indices.expand_as(values), values)

    def compute_means(self, values: Tensor) -> Tensor:
        return self.sum_segments(values) / values.new_tensor(self.widths)

    def repeat_segments(self, values: Tensor) -> Tensor:
        """Return [..., sum(widths)] for `values` [..., segment_count]."""
        return values.gather(-1, self.segment_indices.expand(*values.shape[:-1], -1))

    def normalise_segments(self, values: Tensor) -> Tensor:
        return values * self.repeat_segments(self.sum_segments(values.square()).clamp_(min=MIN_SQUARED_NORM).rsqrt_())

    def compute_softmax(self, logits: Tensor) -> Tensor:
        return torch.cat([segment.softmax(-1) for segment in logits.split(self.widths, dim=-1)], dim=-1)

    def compare_context(self, context: Tensor) -> Tensor:
        """Return the dot products BC, AB and AC, [b, segment_count, 3], for `context` [b, 3, sum(widths)]."""
        a, b, c = context.unbind(1)
        return self.sum_segments(torch.stack([b * c, a * b, a * c], dim=1)).mT

    def compare_candidates(self, context: Tensor, candidates: Tensor) -> Tensor:
        """Return the dot products [b, 3, segment_count, k] of `context` [b, 3, ·] with [b, k, ·] or [k, ·]."""
        is_shared = candidates.ndim == 2 or len(candidates) == 1
        terms, others = (context.flatten(0, 1), candidates.flatten(0, -2)) if is_shared else (context, candidates)
        groups = zip(self._groups, *(x.split(self._group_sizes, dim=-1) for x in (terms, others)), strict=True)
        products = [
            first.unflatten(-1, shape).transpose(-2, -3) @ second.unflatten(-1, shape).movedim(-3, -1)
            for shape, first, second in groups
        ]
        return torch.cat(products, dim=-3).transpose(-2, -3).reshape(len(context), 3, len(self.widths), -1)
