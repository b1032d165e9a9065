"""Token merging: average similar patch tokens partway through a ViT, so that later blocks process fewer tokens.

The idea, and weighting attention by a token's size, are from Bolya et al., "Token Merging: Your ViT But Faster" (2023).
This variant makes a few large merges, merges the tokens that receive the least attention first, and weights each
member of a merged token by its attention.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from embeddings.backbones.block import Block
from embeddings.backbones.precision import EARLY_MERGED, MAX_MERGED, MERGED

Schedule = tuple[tuple[float, float], ...]  # (fraction of the depth, exponent): there, n patches become n ** exponent

# A cached vector's error depends on these values, so a new schedule needs a new precision.
SCHEDULES: dict[str, Schedule] = {
    MERGED: ((0.5, 0.92), (0.75, 0.77)),
    EARLY_MERGED: ((0.34, 0.96), (0.5, 0.9), (0.67, 0.8), (0.84, 0.66)),
    MAX_MERGED: ((0.34, 0.92), (0.5, 0.827), (0.67, 0.696), (0.84, 0.534)),
}
MIN_PATCHES = 16  # smaller grids are not merged
MIN_ATTENTION = 1e-12  # avoids division by zero for a token whose attention underflows


class MergingBlocks(nn.Module):
    """A ViT's blocks with token merging. The first `prefix_count` tokens, such as the class token, are never merged."""

    def __init__(self, blocks: Sequence[Block], prefix_count: int, schedule: Schedule) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(blocks)
        self.outputs = nn.ModuleList(nn.Identity() for _ in blocks)  # for hooks that read a block's unmerged tokens
        self.prefix_count = prefix_count
        self.exponents = {int(depth * len(blocks)): exponent for depth, exponent in schedule}

    def forward(self, x: Tensor, **_: Any) -> Tensor:
        """Map [b, tokens, width] to the same shape. Each patch position holds the token that it was merged into."""
        patch_count = x.shape[1] - self.prefix_count
        sizes = torch.ones(x.shape[:2])  # patches per token
        token_indices = torch.arange(x.shape[1]).expand(len(x), -1)
        log_sizes = None
        for i, block in enumerate(self.blocks):
            x, query, key = block.apply_attention(x, log_sizes)
            if i in self.exponents and patch_count >= MIN_PATCHES and not block.class_token_only:
                target_count = round(patch_count ** self.exponents[i])
                attention = self._compute_pooling_attention(query, key, sizes)
                target = self._compute_merge_targets(block.norm2(x), attention, target_count)
                x, sizes = _merge_tokens(x, sizes, attention, target, self.prefix_count + target_count)
                token_indices = target.gather(1, token_indices)
                log_sizes = sizes.log()[:, None, None]
            x = block.apply_mlp(x)
            is_complete = block.class_token_only or log_sizes is None
            output = self.outputs[i](x if is_complete else x[torch.arange(len(x))[:, None], token_indices])
        return output

    def _compute_pooling_attention(self, query: Tensor, key: Tensor, sizes: Tensor) -> Tensor:
        """Return the attention [b, tokens] that each token receives from the class token, or from the mean query.

        Args:
            query: [b, heads, tokens, head_width].
            key: [b, heads, tokens, head_width].
            sizes: Patches per token, [b, tokens].
        """
        pooling_query = query[:, :, :1] if self.prefix_count else query.mean(2, keepdim=True)
        logits = (pooling_query * key).sum(-1).float() / math.sqrt(key.shape[-1]) + sizes.log()[:, None]
        return logits.softmax(-1).mean(1).clamp(min=MIN_ATTENTION)

    def _compute_merge_targets(self, normed: Tensor, attention: Tensor, target_count: int) -> Tensor:
        """Return each token's index after the merge, [b, tokens].

        Args:
            normed: The normalised tokens, [b, tokens, width].
            attention: From `_compute_pooling_attention`.
            target_count: The number of patch tokens after the merge.
        """
        importance = attention[:, self.prefix_count :].sqrt()
        directions = F.normalize(normed[:, self.prefix_count :], dim=-1)
        distance = 1 - (directions @ directions.mT).float()  # [b, patches, patches]
        # Retain the tokens with the highest product of importance and distance to the nearest more important token.
        rank = importance.argsort(dim=1, stable=True).argsort(dim=1)
        nearest_above = distance.masked_fill(rank[:, :, None] >= rank[:, None], math.inf).amin(2)
        retained = (nearest_above * importance).topk(target_count, dim=1).indices

        target = distance.gather(2, retained[:, None].expand(-1, distance.shape[1], -1)).argmin(2)
        target.scatter_(1, retained, torch.arange(target_count).expand_as(retained))  # a tie must not merge it
        return torch.cat([torch.arange(self.prefix_count).expand(len(normed), -1), target + self.prefix_count], dim=1)


def _merge_tokens(x: Tensor, sizes: Tensor, weights: Tensor, target: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `count` tokens and their sizes. Each has the weighted mean direction and norm of its members.

    Args:
        x: [b, tokens, width].
        sizes: Patches per token, [b, tokens].
        weights: Each token's weight in the mean, [b, tokens].
        target: Each token's index after the merge, [b, tokens].
        count: The number of tokens after the merge.
    """
    rows = (target + count * torch.arange(len(x))[:, None]).flatten()

    def sum_by_target(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(x) * count, *values.shape[2:]).index_add_(0, rows, values.flatten(0, 1))
        return sums.unflatten(0, (len(x), count))

    weighted = x * (weights / sum_by_target(weights).gather(1, target))[..., None]
    norms = sum_by_target(weighted.norm(dim=-1, keepdim=True))
    return F.normalize(sum_by_target(weighted), dim=-1).mul_(norms), sum_by_target(sizes)
