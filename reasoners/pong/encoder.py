"""PoNG's panel encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import WHITE, Task
from reasoners.ops import images
from reasoners.ops.chunks import split_rows
from reasoners.ops.kernels import Linear
from reasoners.ops.norm import BatchNorm

SIZE = 80
CHANNELS = 32
CELLS = 25  # of the 5×5 map that the blocks output
CONTENT = CHANNELS * CELLS


class Block(nn.Module):
    """Two layers of convolution, ReLU and batch norm, plus a skip path of two max-poolings and a 1×1 convolution."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(inputs, CHANNELS, images.KERNEL, images.STRIDE, images.PADDING)
        self.bn0 = BatchNorm(CHANNELS)
        self.conv1 = nn.Conv2d(CHANNELS, CHANNELS, images.KERNEL, images.STRIDE, images.PADDING)
        self.bn1 = BatchNorm(CHANNELS)
        self.skip = nn.Conv2d(inputs, CHANNELS, 1, bias=False)

    def forward(self, chunks: list[Tensor], inverse: Tensor) -> list[Tensor]:
        """Return chunks [n, 32, h / 4, w / 4].

        Args:
            chunks: Chunks [n, inputs, h, w] of the distinct images.
            inverse: For each panel of the batch, the index of its distinct image, from `deduplicate_images`.
        """
        x, pooled = images.apply_conv_relu_bn_and_pool(chunks, self.conv0, self.bn0, inverse)
        x = images.apply_conv_relu_bn(x, self.conv1, self.bn1, inverse)
        return images.add_skip(x, pooled, self.skip)


class PanelEncoder(nn.Module):
    """Encodes each panel as 800 content features and 25 position features."""

    coordinates: Tensor  # [panels, rows + columns]: each cell's one-hot row, then its one-hot column

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.block0 = Block(1)
        self.block1 = Block(CHANNELS)
        self.spatial = nn.Linear(CELLS, CELLS)
        self.ff_in = Linear(CONTENT, 2 * CONTENT)
        self.ff_norm = nn.LayerNorm(2 * CONTENT)
        self.ff_out = Linear(2 * CONTENT, CONTENT)
        self.position = nn.Linear(task.rows + task.columns, CELLS)
        rows = torch.eye(task.rows).repeat_interleave(task.columns, 0)
        columns = torch.eye(task.columns).repeat(task.rows, 1)
        self.register_buffer("coordinates", torch.cat([rows, columns], dim=1), persistent=False)

    def encode_content(self, panels: Tensor) -> Tensor:
        """Return the content features [n, 800] of uint8 `panels` [n, h, w]."""
        panels, inverse = images.deduplicate_images(panels)  # matrices repeat their panels
        x = panels[:, None].to(self.coordinates.dtype)
        if x.shape[-1] != SIZE:
            x = F.adaptive_avg_pool2d(x, SIZE).add(0.5).floor()  # rounded, to match a panel store of this size
        chunks = self.block0(split_rows(x / WHITE, images.CHUNK_SIZE), inverse)
        x = torch.cat(self.block1(chunks, inverse))
        x = self.spatial(x.flatten(2)).relu().flatten(1)
        x = x + self.ff_out(self.ff_norm(self.ff_in(x).relu()))
        return x.index_select(0, inverse)

    def forward(self, context: Tensor, candidates: Tensor) -> tuple[Tensor, ...]:
        """Encode uint8 [b, panels - 1, h, w] and [b, k, h, w] as [b, panels - 1, 825] and [b, k, 825]."""
        b, k = candidates.shape[:2]
        content = self.encode_content(torch.cat([context, candidates], dim=1).flatten(0, 1)).unflatten(0, (b, -1))
        # All candidates have the last cell's position.
        position = self.position(torch.cat([self.coordinates[:-1], self.coordinates[-1:].expand(k, -1)]))
        x = torch.cat([content, position.expand(b, -1, -1).to(content.dtype)], dim=-1)
        return x.split([context.shape[1], k], dim=1)
