"""Inference-only ViT layers that replace those of timm and open_clip, and skip tokens whose output is unused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

QUICK_GELU_SLOPE = 1.702  # QuickGELU(x) is SiLU(slope * x) / slope


@dataclass
class BlockLayers:
    """The layers of a library's block, under common names."""

    head_count: int
    qkv: tuple[Tensor, Tensor | None]  # weight [3 * width, width] and bias
    out: nn.Linear
    up: nn.Linear
    activation: nn.Module
    down: nn.Linear
    norms: tuple[nn.Module, nn.Module]  # before the attention and before the MLP
    layer_scales: tuple[nn.Module, nn.Module]  # after them


class Block(nn.Module):
    """A pre-norm block. With `class_token_only`, the other tokens serve only as keys and values."""

    def __init__(self, layers: BlockLayers, class_token_only: bool) -> None:
        super().__init__()
        self.head_count = layers.head_count
        self.class_token_only = class_token_only
        self.attention: Callable[..., Tensor] = F.scaled_dot_product_attention
        self.norm1, self.norm2 = layers.norms
        self.qkv = make_linear(*layers.qkv)

        # LayerScale and QuickGELU's slope are folded into the adjacent linear layers.
        attention_gain, mlp_gain = (getattr(scale, "gamma", 1.0) for scale in layers.layer_scales)
        quick_gelu = type(layers.activation).__name__ == "QuickGELU"
        slope = QUICK_GELU_SLOPE if quick_gelu else 1.0
        self.activation = nn.SiLU(inplace=True) if quick_gelu else layers.activation
        self.out = make_linear(layers.out.weight, layers.out.bias, attention_gain)
        self.up = make_linear(layers.up.weight, layers.up.bias, slope)
        self.down = make_linear(layers.down.weight / slope, layers.down.bias, mlp_gain)

    def forward(self, x: Tensor, **_: Any) -> Tensor:
        """Map [b, tokens, width] to the same shape, or to [b, 1, width] with `class_token_only`."""
        return self.apply_mlp(self.apply_attention(x)[0])

    def apply_attention(self, x: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Run the attention half of the block.

        Args:
            x: [b, tokens, width].
            bias: Added to the attention logits; broadcastable to [b, heads, queries, tokens].

        Returns:
            The updated tokens, and the queries and keys, each [b, heads, tokens, width / heads].
        """
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        if self.class_token_only:
            x, query = x[:, :1], query[:, :, :1]
        attended = self.attention(query, key, value, bias)
        return x + self.out(attended.transpose(1, 2).flatten(2)), query, key

    def apply_mlp(self, x: Tensor) -> Tensor:
        return x + self.down(self.activation(self.up(self.norm2(x))))


class PatchEmbedding(nn.Module):
    """A convolution with stride equal to its kernel size, as a linear layer on patches, to use the packed kernels."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.size, self.channel_count = conv.kernel_size, conv.in_channels
        self.linear: Any = make_linear(conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)

    def forward(self, images: Tensor) -> Tensor:
        """Map [b, 3, h, w] to [b, width, rows, columns]."""
        height, width = self.size
        patches = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 4, 5, 1)
        return self.linear(patches.flatten(3)).float().permute(0, 3, 1, 2)


def replace_patch_embeddings(network: nn.Module) -> list[PatchEmbedding]:
    """Replace a ViT's patch convolution in place, and return the new layers."""
    for parent in list(network.modules()):
        for name, conv in parent.named_children():
            if type(conv) is nn.Conv2d and (conv.stride, conv.padding, conv.dilation, conv.groups) == (
                conv.kernel_size,
                (0, 0),
                (1, 1),
                1,
            ):
                setattr(parent, name, PatchEmbedding(conv))
    return [module for module in network.modules() if isinstance(module, PatchEmbedding)]


def make_linear(weight: Tensor, bias: Tensor | None, gain: Tensor | float = 1.0) -> nn.Linear:
    """Return a frozen layer with this weight [out, in] and bias, whose outputs are multiplied by `gain`."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    if isinstance(gain, Tensor) or gain != 1:
        weight = (weight.T * gain).T.contiguous()
        bias = None if bias is None else bias * gain
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer
