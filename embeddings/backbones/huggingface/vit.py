"""Move the weights of a `transformers` ViT into timm's, which has the fast kernels, patch layers and descriptors."""

from typing import Any

import torch
from torch import nn

# For each model type: the path of its blocks, the names of a block's attention and two norms, and its final norm.
_DINOV2 = ("encoder.layer", "attention", "norm1", "norm2", "layernorm")
_CLIP = ("encoder.layers", "self_attn", "layer_norm1", "layer_norm2", "post_layernorm")
MODULE_NAMES = {
    "vit": ("layers", "attention", "layernorm_before", "layernorm_after", "layernorm"),
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "clip_vision_model": _CLIP,
    "siglip_vision_model": _CLIP,
}


def can_convert(tower: Any) -> bool:
    config = tower.config
    has_plain_blocks = config.model_type in MODULE_NAMES and not getattr(config, "use_swiglu_ffn", False)
    return has_plain_blocks and getattr(config, "vision_use_head", True)


def convert_to_timm(tower: Any, projection: nn.Linear | None, size: tuple[int, int]) -> nn.Module:
    """Return a `VisionTransformer` for images of `size` with the weights of `tower` and `projection`."""
    from timm.models.vision_transformer import VisionTransformer

    config = tower.config
    blocks_path, attention_name, *norm_names, final_norm_name = MODULE_NAMES[config.model_type]
    (conv,) = (module for module in tower.embeddings.modules() if isinstance(module, nn.Conv2d))
    # The tokens of a blank image are the convolution's bias and the position embeddings, resampled as the library does.
    options = {} if config.model_type.startswith("dinov2") else {"interpolate_pos_encoding": True}
    tokens = tower.embeddings(torch.zeros(1, 3, *size), **options)
    prefix_count = tokens.shape[1] - (size[0] // conv.kernel_size[0]) * (size[1] // conv.kernel_size[1])
    network: Any = VisionTransformer(
        img_size=size,
        patch_size=config.patch_size,
        num_classes=0,
        global_pool="token" if prefix_count else "map",
        embed_dim=config.hidden_size,
        depth=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        init_values=1.0 if config.model_type.startswith("dinov2") else None,
        class_token=prefix_count > 0,
        reg_tokens=max(prefix_count - 1, 0),
        no_embed_class=True,
        weight_init="skip",
        device="meta",
    )
    network.patch_embed.proj.weight, network.patch_embed.proj.bias = conv.weight, None
    for name, part in zip(
        ("cls_token", "reg_token", "pos_embed"),
        tokens.tensor_split([min(prefix_count, 1), prefix_count], 1),
        strict=True,
    ):
        if part.numel():
            setattr(network, name, nn.Parameter(part.clone()))
    network.norm_pre = getattr(tower, "pre_layrnorm", nn.Identity())  # sic
    for block, source in zip(network.blocks, tower.get_submodule(blocks_path), strict=True):
        block.norm1, block.norm2 = (getattr(source, name) for name in norm_names)
        _move_attention(getattr(source, attention_name), block.attn)
        block.mlp.fc1, block.mlp.fc2 = source.mlp.fc1, source.mlp.fc2
        block.mlp.act = _convert_activation(config.hidden_act, source.mlp.activation_fn)
        if hasattr(source, "layer_scale1"):
            block.ls1.gamma, block.ls2.gamma = source.layer_scale1.lambda1, source.layer_scale2.lambda1
    network.norm = getattr(tower, final_norm_name)
    network.attn_pool = None if prefix_count else tower.head
    network.head = projection or nn.Identity()
    return network


def _move_attention(source: Any, target: Any) -> None:
    layers = source.q_proj, source.k_proj, source.v_proj
    target.qkv.weight = nn.Parameter(torch.cat([layer.weight for layer in layers]))
    target.qkv.bias = None if layers[0].bias is None else nn.Parameter(torch.cat([layer.bias for layer in layers]))
    target.proj = source.o_proj if hasattr(source, "o_proj") else source.out_proj


def _convert_activation(name: str, activation: nn.Module) -> nn.Module:
    """Return the class that the fast blocks recognise, if there is one."""
    from timm.layers.activations import QuickGELU

    known = {"gelu": nn.GELU(), "gelu_pytorch_tanh": nn.GELU("tanh"), "quick_gelu": QuickGELU()}
    return known.get(name, activation)
