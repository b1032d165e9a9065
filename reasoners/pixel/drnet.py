"""DRNet: the dual-stream reasoning network (Zhao et al. 2024). A ViT and a CNN encode each panel in parallel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from reasoners.base import Batch, Reasoner, Recipe, Task
from reasoners.ops.chunks import split_rows
from reasoners.ops.kernels import Linear, cast_to_min_fp32, linear
from reasoners.pixel.panels import SIZE, build_completed_grids, scale_panels
from reasoners.pixel.relbase import FRAME, SEQUENCE, SequenceEncoder, build_dense_layer, build_frame_encoder

PATCH = 20
WIDTH = FRAME
DEPTH = 16
HEADS = 8
FLIP_PROBABILITY = 0.3  # of mirroring a training problem's panels, independently for each axis
CHUNK_SIZE = 128  # panels per ViT call on a CPU
STORED_CHUNK_COUNT = 4  # chunks whose activations a CPU stores, 1 GB each; the rest are checkpointed


def compute_unscaled_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return `softmax(queries @ keys.mT) @ values`. On a CPU its backward pass is far slower in bf16 than in fp32."""
    if queries.device.type == "cpu":
        queries, keys, values = map(cast_to_min_fp32, (queries, keys, values))
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)


class Layer(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = Linear(WIDTH, 3 * WIDTH)
        self.attention_out = Linear(WIDTH, WIDTH)
        self.expand = nn.Sequential(nn.LayerNorm(WIDTH), Linear(WIDTH, 4 * WIDTH), nn.GELU())
        self.contract = Linear(4 * WIDTH, WIDTH)

    def apply_attention(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).unflatten(-1, (3, HEADS, -1)).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        attended = compute_unscaled_attention(queries, keys, values).transpose(1, 2).flatten(2)
        # The authors scale by the square root of the width after the softmax, not before it.
        return linear(attended, self.attention_out.weight * WIDTH**-0.5, self.attention_out.bias)

    def forward(self, x: Tensor, pool: bool = False) -> Tensor:
        """Return [n, tokens, 400] or, with `pool`, the token mean [n, 400], taken before the last linear layer."""
        x = x + self.apply_attention(self.attention_norm(x))
        hidden = self.expand(x)
        if pool:
            x, hidden = x.mean(1), hidden.mean(1)
        return x + self.contract(hidden)


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.randn((SIZE // PATCH) ** 2 + 1, WIDTH))
        self.embed_patch = Linear(PATCH**2, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(DEPTH))
        self.norm = nn.LayerNorm(WIDTH)

    def encode_chunk(self, panels: Tensor) -> Tensor:
        patches = self.embed_patch(F.pixel_unshuffle(panels, PATCH).flatten(2).transpose(1, 2))
        x = torch.cat([self.class_token.expand(len(panels), -1, -1), patches], dim=1) + self.positions
        for depth, layer in enumerate(self.layers, 1):
            x = layer(x, pool=depth == len(self.layers))
        return self.norm(x)

    def forward(self, panels: Tensor) -> Tensor:
        """Return [n, 400] for `panels` [n, 1, 80, 80]. Without checkpointing, the recipe's batch would take 30 GB."""
        chunks = split_rows(panels, CHUNK_SIZE)
        recomputed = [
            checkpoint(self.encode_chunk, chunk, use_reentrant=False) for chunk in chunks[:-STORED_CHUNK_COUNT]
        ]
        return torch.cat([*recomputed, *map(self.encode_chunk, chunks[-STORED_CHUNK_COUNT:])])


def apply_random_flips(panels: Tensor) -> Tensor:
    """Randomly mirror `panels` [b, n, h, w], using the same flips for all panels of a problem."""
    for axis in (2, 3):
        should_flip = torch.rand(len(panels), 1, 1, 1, device=panels.device) < FLIP_PROBABILITY
        panels = torch.where(should_flip, panels.flip(axis), panels)
    return panels


class DRNet(Reasoner):
    """Fuses ViT and CNN panel features, then scores each completed grid. `flips` enables flip augmentation."""

    reads = ("pixels",)
    recipe = Recipe(epochs=401, batch_size=256, learning_rate=3e-4, stop_after=20, cpu_bf16=True)

    def __init__(self, task: Task, flips: bool = True) -> None:
        super().__init__(task)
        self.flips = flips
        self.vit = ViT()
        self.cnn = build_frame_encoder(nn.ReLU)
        self.sequences = SequenceEncoder(task.panels, nn.ReLU)
        self.score = nn.Sequential(build_dense_layer(SEQUENCE, 512), build_dense_layer(512, 256), Linear(256, 1))
        self.fuse = nn.Linear(2, 1)

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        b, k = candidates.shape[:2]
        ink = 1 - scale_panels(context, candidates).flatten(0, 1)[:, None]
        x = self.fuse(torch.stack([self.vit(ink), self.cnn(ink)], dim=-1)).view(b, -1, FRAME)
        return self.score(self.sequences(build_completed_grids(x, k))).view(b, k)

    def loss(self, batch: Batch) -> Tensor:
        if self.flips and self.training:
            panels = apply_random_flips(torch.cat([batch.context, batch.candidates], dim=1))
            context, candidates = panels.split([self.task.panels - 1, batch.candidates.shape[1]], dim=1)
            batch = batch._replace(context=context, candidates=candidates)
        return super().loss(batch)
