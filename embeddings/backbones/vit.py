"""Recognise the plain ViTs of timm and open_clip, and replace their blocks with the faster `Block`."""

from typing import Any

from torch import Tensor, nn

from embeddings.backbones.block import Block, BlockLayers, make_linear
from embeddings.backbones.merging import MergingBlocks, Schedule


def is_plain_vit(network: Any) -> bool:
    """Return whether `replace_vit_blocks` supports the architecture of `network`."""
    if _is_library_class(network, "open_clip", "TimmModel"):
        return is_plain_vit(network.trunk)
    if _is_library_class(network, "timm", "VisionTransformer"):
        return all(map(_get_timm_layers, network.blocks))
    return _is_library_class(network, "open_clip", "VisionTransformer") and all(
        map(_get_open_clip_layers, network.transformer.resblocks)
    )


def replace_vit_blocks(
    network: Any, all_tokens: bool = False, schedule: Schedule = ()
) -> tuple[nn.Module, list[Block]]:
    """Replace the blocks of a plain ViT in place. Any other architecture is returned unchanged.

    Args:
        network: A timm model, or the image tower of an open_clip model.
        all_tokens: Compute every token in the last block, even if pooling reads only the class token.
        schedule: Where to merge similar tokens between blocks, if at all.

    Returns:
        The module to call in place of `network`, and the new blocks.
    """
    if not is_plain_vit(network):
        return network, []
    if _is_library_class(network, "open_clip", "TimmModel"):
        return network, replace_vit_blocks(network.trunk, all_tokens, schedule)[1]
    if _is_library_class(network, "timm", "VisionTransformer"):
        blocks = network.blocks
        get_layers = _get_timm_layers
        pools_class_token = network.global_pool == "token" and network.attn_pool is None
    else:
        blocks = network.transformer.resblocks
        get_layers = _get_open_clip_layers
        pools_class_token = network.pool_type == "tok" and network.attn_pool is None
    for i in range(len(blocks)):  # one at a time, so that each old block's weights are freed
        layers = get_layers(blocks[i])
        assert layers
        blocks[i] = Block(layers, class_token_only=pools_class_token and not all_tokens and i == len(blocks) - 1)
    new_blocks = list(blocks)
    if schedule:
        del blocks[1:]
        blocks[0] = MergingBlocks(new_blocks, getattr(network, "num_prefix_tokens", 1), schedule)
    projection = getattr(network, "proj", None)
    # open_clip's projection is a bare matrix. As a linear layer it can use the packed kernels.
    if isinstance(projection, Tensor) and not all_tokens:
        network.proj = None
        network = nn.Sequential(network, make_linear(projection.T.contiguous(), None))
    return network, new_blocks


def _is_library_class(module: Any, library: str, name: str) -> bool:
    """Return whether a module is of exactly this class, without importing its library."""
    return type(module).__name__ == name and type(module).__module__.startswith(library)


def _get_timm_layers(block: Any) -> BlockLayers | None:
    """Return the layers of a timm block, or None if it has a component that `Block` lacks."""
    if not (
        _is_library_class(block, "timm", "Block")
        and _is_library_class(block.attn, "timm", "Attention")
        and _is_library_class(block.mlp, "timm", "Mlp")
    ):
        return None
    attention, mlp = block.attn, block.mlp
    extras = (attention.q_norm, attention.k_norm, attention.norm, mlp.norm, getattr(attention, "gate", None))
    has_extras = any(extra is not None and not isinstance(extra, nn.Identity) for extra in extras)
    if has_extras or attention.qkv.out_features != 3 * attention.qkv.in_features:
        return None
    qkv = attention.qkv.weight, attention.qkv.bias
    norms = block.norm1, block.norm2
    scales = block.ls1, block.ls2
    return BlockLayers(attention.num_heads, qkv, attention.proj, mlp.fc1, mlp.act, mlp.fc2, norms, scales)


def _get_open_clip_layers(block: Any) -> BlockLayers | None:
    if not _is_library_class(block, "open_clip", "ResidualAttentionBlock"):
        return None
    attention, mlp = block.attn, block.mlp
    qkv = attention.in_proj_weight, attention.in_proj_bias
    norms = block.ln_1, block.ln_2
    scales = block.ls_1, block.ls_2
    return BlockLayers(attention.num_heads, qkv, attention.out_proj, mlp.c_fc, mlp.gelu, mlp.c_proj, norms, scales)
