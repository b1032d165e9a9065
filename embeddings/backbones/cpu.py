"""Select the x86 CPU kernel for each layer of a network, by precision."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from embeddings.backbones.block import Block, replace_patch_embeddings
from embeddings.backbones.linears import PackedLinear, QuantisedLinear, QuantisedPatchLinear, replace_linears
from embeddings.backbones.precision import MAX_MERGED
from embeddings.runtime.device import has_bf16


def apply_cpu_kernels(
    network: Any, blocks: list[Block], precision: str, mean: Sequence[float], std: Sequence[float]
) -> None:
    """Replace the network's linear layers in place with packed ones. Norms and the residual stream stay in fp32.

    `mean` and `std` are those by which the network's input was normalised.
    """
    use_bf16 = precision != "fp32" and has_bf16(torch.device("cpu"))
    make_float_linear: Any = functools.partial(PackedLinear, dtype=torch.bfloat16 if use_bf16 else torch.float32)
    embeddings = replace_patch_embeddings(network) if blocks else []
    if precision.startswith("int8"):
        for embedding in embeddings:
            if embedding.channel_count == len(mean):  # a hybrid ViT embeds a CNN's features instead of pixels
                embedding.linear = QuantisedPatchLinear(embedding.linear, embedding.size, mean, std)
        if precision != MAX_MERGED:  # this one layer would cause a quarter of the quantisation error
            blocks[0].down = make_float_linear(blocks[0].down)
        replace_linears(nn.ModuleList(blocks), QuantisedLinear)
        for module in network.modules():
            if type(module).__name__ == "AttentionPoolLatent":  # SigLIP's pooling, which projects every token
                module.kv = QuantisedLinear(module.kv)
    for block in blocks:
        replace_linears(block, make_float_linear)
        if use_bf16:
            block.attention = _compute_bf16_attention
    replace_linears(network, make_float_linear, keep_weights=True)


def _compute_bf16_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Compute attention with oneDNN matmuls. The CPU kernel of `scaled_dot_product_attention` is no faster in bf16."""
    query, key, value = (x.to(torch.bfloat16, memory_format=torch.contiguous_format) for x in (query, key, value))
    logits = (query @ key.mT).mul_(query.shape[-1] ** -0.5)
    if bias is not None:
        logits += bias.bfloat16()
    return logits.softmax(-1) @ value
