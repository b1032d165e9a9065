"""Fixed-width descriptors from several depths of a ViT, and a thumbnail, from the pass that gives its pooled vector."""

import math
import threading
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from embeddings.backbones.merging import MergingBlocks
from embeddings.backbones.spec import LAYER_WIDTH, THUMBNAIL_SIDE

Summary = Literal["mean", "class", "grid"]

# Each of the LAYER_COUNT descriptors' summary of the tokens, and its block in twelfths of the depth. The weights of
# `adaptive` and stored caches depend on this order.
LAYER_DESCRIPTORS: tuple[tuple[Summary, int], ...] = (
    ("mean", 2),
    ("mean", 4),
    ("mean", 6),
    ("mean", 8),
    ("mean", 10),
    ("class", 6),
    ("class", 9),
    ("class", 11),
    ("grid", 4),
    ("grid", 8),
)
GRID_SIDE = 3


def list_block_outputs(network: Any) -> Sequence[nn.Module]:
    """Return, for each block of a plain ViT, the module whose output is that block's tokens."""
    network = network[0] if isinstance(network, nn.Sequential) else network
    network = getattr(network, "trunk", network)
    blocks = network.blocks if hasattr(network, "blocks") else network.transformer.resblocks
    return list(blocks[0].outputs if isinstance(blocks[0], MergingBlocks) else blocks)


def _pool_last_dimension(values: Tensor, width: int) -> Tensor:
    """Return `adaptive_avg_pool1d(values, width)`. A Mac's GPU supports that function only for whole factors."""
    return values @ _build_pooling_matrix(values.shape[-1], width, values.device)


@cache
@torch.inference_mode(False)  # the cached tensor must be usable outside that mode
def _build_pooling_matrix(size: int, width: int, device: torch.device) -> Tensor:
    inputs, outputs = torch.arange(size, device=device)[:, None], torch.arange(width, device=device)
    windows = ((inputs >= outputs * size // width) & (inputs < ((outputs + 1) * size + width - 1) // width)).float()
    return windows / windows.sum(0)


def _pool_images(images: Tensor, side: int) -> Tensor:
    return _pool_last_dimension(_pool_last_dimension(images, side).mT, side).mT


def summarise_tokens(tokens: Tensor, summary: Summary) -> Tensor:
    """Return one descriptor [b, LAYER_WIDTH] of a block's output.

    Args:
        tokens: [b, count, channels]: any class and register tokens, then a square grid of patches in row-major order.
        summary: "class" is the first token, or the mean patch without a class token. "grid" is the means of
            GRID_SIDE² regions minus their own mean, so it holds only the spatial arrangement.
    """
    side = math.isqrt(tokens.shape[1])
    prefix_count = tokens.shape[1] - side**2
    tokens = tokens[:, :1] if summary == "class" and prefix_count else tokens[:, prefix_count:]
    tokens = F.layer_norm(tokens.float(), tokens.shape[-1:])
    if summary != "grid":
        return _pool_last_dimension(tokens.mean(1), LAYER_WIDTH)
    channels = _pool_last_dimension(tokens, LAYER_WIDTH // GRID_SIDE**2)
    regions = _pool_images(channels.mT.unflatten(-1, (side, side)), GRID_SIDE).flatten(2).mT
    return (regions - regions.mean(1, keepdim=True)).flatten(1)


def make_thumbnails(pixels: Tensor) -> Tensor:
    """Return [b, 3 · THUMBNAIL_SIDE²], from 0 to 1, for the network's uint8 input [b, h, w, 3]."""
    return _pool_images(pixels.permute(0, 3, 1, 2).contiguous().float(), THUMBNAIL_SIDE).flatten(1) / 255


class DescriptorRecorder:
    """Summarises the outputs of `blocks` during a forward pass, separately for each thread. A CNN passes none."""

    def __init__(self, blocks: Sequence[nn.Module]) -> None:
        self._local = threading.local()
        self.layer_count = len(LAYER_DESCRIPTORS) if blocks else 0
        self.width = self.layer_count * LAYER_WIDTH + 3 * THUMBNAIL_SIDE**2
        for index, (summary, depth) in enumerate(LAYER_DESCRIPTORS[: self.layer_count]):
            # The last block may drop the patches, so it is used only if it is the only one.
            block = blocks[max(0, min(round(depth * len(blocks) / 12), len(blocks) - 1) - 1)]
            block.register_forward_hook(partial(self._record_descriptor, index, summary))

    def _record_descriptor(self, index: int, summary: Summary, _: nn.Module, __: object, tokens: Tensor) -> None:
        with torch.autocast(tokens.device.type, enabled=False):
            vars(self._local).setdefault("descriptors", {})[index] = summarise_tokens(tokens, summary)

    def build_rows(self, vectors: Tensor, pixels: Tensor) -> Tensor:
        """Return `vectors` joined to the descriptors of this thread's last pass, whose input was `pixels`."""
        layers = [self._local.descriptors[index] for index in range(self.layer_count)]
        return torch.cat([vectors, *layers, make_thumbnails(pixels)], dim=1)
