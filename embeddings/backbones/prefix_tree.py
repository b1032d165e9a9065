"""Run CLIP's causal text tower once for each distinct prefix of a set of phrases.

A token's output depends only on the tokens before it, and CLIP pools at a phrase's last token. So the padding can be
dropped, and phrases that start with the same template can share its tokens.
"""

from typing import Any

import torch
from torch import Tensor, nn


def has_causal_tower(model: Any) -> bool:
    """Return whether `encode_with_shared_prefixes` supports this open_clip model."""
    return getattr(model, "attn_mask", None) is not None and model.text_pool_type == "argmax"


def encode_with_shared_prefixes(model: Any, tokens: Tensor) -> Tensor:
    """Return `model.encode_text` [n, width] for `tokens` [n, length], whose last column holds the end token."""
    nodes: dict[tuple[int, ...], int] = {}  # prefix -> index
    paths = [
        [nodes.setdefault(tuple(row[: end + 1]), len(nodes)) for end in range(len(row))] for row in tokens.tolist()
    ]
    # The nodes form one sequence, in which each attends to its ancestors. Those have lower indices.
    is_visible = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
    for path in map(torch.tensor, paths):
        is_visible[path[:, None], path] = True
    device = model.positional_embedding.device
    mask = torch.where(is_visible.tril(), 0.0, -torch.inf).to(device)
    token_ids, positions = torch.tensor([(prefix[-1], len(prefix) - 1) for prefix in nodes], device=device).T
    x = model.token_embedding(token_ids) + model.positional_embedding[positions]
    pooled = model.ln_final(model.transformer(x[None], attn_mask=mask)[0, [path[-1] for path in paths]])
    projection = model.text_projection
    if projection is None:
        return pooled
    return projection(pooled) if isinstance(projection, nn.Module) else pooled @ projection
