"""Pre-norm transformer layers with a key-value cache for decoding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.ops.kernels import Linear

HEADS = 8

KeyValue = tuple[Tensor, Tensor]  # each [b, heads, length, width / heads]


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)

    def compute_keys_and_values(self, x: Tensor) -> KeyValue:
        key, value = self.key_value(x).unflatten(-1, (2, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return key, value

    def forward(self, normed: Tensor, memory: KeyValue, mask: Tensor | None, causal: bool = False) -> Tensor:
        query = self.query(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        attended = F.scaled_dot_product_attention(query, *memory, mask, is_causal=causal)
        return self.out(attended.transpose(1, 2).flatten(2))


def build_feed_forward(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), Linear(width, hidden), nn.GELU(), Linear(hidden, width))


class EncoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.mlp = build_feed_forward(width, 2 * width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = self.attention.norm(x)
        x = x + self.attention(normed, self.attention.compute_keys_and_values(normed), mask)
        return x + self.mlp(x)


class DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = Attention(width)  # self-attention; stored weights have this name
        self.cross = Attention(width)
        self.mlp = build_feed_forward(width, 4 * width)

    def forward(self, x: Tensor, past: KeyValue | None, memory: KeyValue, mask: Tensor) -> tuple[Tensor, KeyValue]:
        """Return the output [b, n, width] and the updated self-attention cache.

        Args:
            x: [b, n, width]: whole sequences without a `past`, and one position with it.
            past: The self-attention keys and values of earlier positions.
            memory: The encoder's keys and values.
            mask: The padding mask of `memory`.
        """
        normed = self.own.norm(x)
        key, value = self.own.compute_keys_and_values(normed)
        if past:
            key, value = torch.cat([past[0], key], dim=2), torch.cat([past[1], value], dim=2)
        x = x + self.own(normed, (key, value), None, causal=not past)
        x = x + self.cross(self.cross.norm(x), memory, mask)
        return x + self.mlp(x), (key, value)
