"""LayerNorm and Linear over a query concatenated with each candidate, multiplying the query only once."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from reasoners.ops.kernels import cast_to_min_fp32, linear


def apply_joined_norm_linear(
    query: Tensor, candidates: Tensor, norm: nn.LayerNorm, weights: Iterable[Tensor], bias: Tensor
) -> Tensor:
    """Return `F.linear(norm(cat([query, candidate])), cat(weights, 1), bias)` for each candidate, [b, k, outputs].

    It uses W(g·(x − μ)/σ + b) = (W(g·x) − μ·Wg)/σ + Wb, where W(g·x) is the sum of the two parts' products.

    Args:
        query: [b, 1, q].
        candidates: [b, k, d].
        norm: A layer norm over q + d values, with gain g and shift b.
        weights: The column blocks of W, [outputs, q] and [outputs, d].
        bias: [outputs].
    """
    joined = torch.cat([query.expand(-1, candidates.shape[1], -1), candidates], dim=-1)
    mean = joined.mean(-1, keepdim=True)
    std = ((joined - mean).square().mean(-1, keepdim=True) + norm.eps).sqrt()
    sizes = [query.shape[-1], candidates.shape[-1]]
    parts = zip((query, candidates), norm.weight.split(sizes), norm.bias.split(sizes), weights, strict=True)
    products, constants = [], []
    for x, gain, shift, weight in parts:
        # Two extra rows give Wg and Wb from the same matrix product.
        rows = cast_to_min_fp32(linear(torch.cat([(x * gain).flatten(0, 1), gain[None], shift[None]]), weight))
        products.append(rows[:-2].unflatten(0, x.shape[:2]))
        constants.append(rows[-2:])
    w_gain, w_shift = constants[0] + constants[1]
    return (products[0] + products[1] - mean * w_gain) / std + (w_shift + bias)
