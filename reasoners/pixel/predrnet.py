"""PredRNet: the predictive reasoning network (Yang et al. 2023). Tensors are channels-last."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import Task, check_positive_options
from reasoners.ops.conv import Conv2d, build_conv_bn_relu
from reasoners.ops.kernels import Linear, apply_adaptive_pool
from reasoners.ops.torch_norm import BatchNorm2d
from reasoners.pixel.panels import WithRuleHead, Z, build_completed_grids, scale_panels

ENCODER_CHANNELS = (1, 32, 64, 96, 128)
CHANNELS = 32  # of the reasoning blocks
EXPANSION = 4
POOLED = 1024


def build_conv_bn(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Conv2d(inputs, outputs, kernel=1), BatchNorm2d(outputs))


class EncoderBlock(nn.Module):
    """A residual block of three layers, which halves the size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            build_conv_bn_relu(inputs, outputs, stride=2),
            build_conv_bn_relu(outputs, outputs),
            build_conv_bn_relu(outputs, outputs),
        )
        self.skip = build_conv_bn(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.path(x) + self.skip(F.avg_pool2d(x, 2))


class PredictiveBlock(nn.Module):
    """Predicts the last panel from the context, then convolves the context together with the prediction error."""

    def __init__(self, context_count: int) -> None:
        super().__init__()
        context_conv = nn.Conv2d(CHANNELS, CHANNELS, (context_count, 1), bias=False)
        self.predict = nn.Sequential(context_conv, BatchNorm2d(CHANNELS), nn.ReLU(inplace=True))
        hidden = EXPANSION * CHANNELS
        self.path = nn.Sequential(build_conv_bn_relu(CHANNELS, hidden), build_conv_bn_relu(hidden, CHANNELS))
        self.skip = build_conv_bn(CHANNELS, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [n, 32, panels, positions] to the same shape."""
        context, candidate = x.split([x.shape[2] - 1, 1], dim=2)
        error = candidate.relu() - self.predict(context)
        return self.path(torch.cat([context, error], dim=2)) + self.skip(x)


class PredRNet(WithRuleHead):
    """A residual panel encoder followed by `blocks` predictive reasoning blocks."""

    def __init__(self, task: Task, blocks: int = 1) -> None:
        super().__init__(task)
        check_positive_options(blocks=blocks)
        self.encoder = nn.Sequential(*(EncoderBlock(*sizes) for sizes in pairwise(ENCODER_CHANNELS)))
        self.reduce = build_conv_bn(ENCODER_CHANNELS[-1], CHANNELS)
        self.blocks = nn.Sequential(*(PredictiveBlock(task.panels - 1) for _ in range(blocks)))
        self.project = nn.Sequential(
            Linear(POOLED, POOLED, bias=False), nn.BatchNorm1d(POOLED), nn.ReLU(inplace=True), Linear(POOLED, Z)
        )

    def embed_candidates(self, context: Tensor, candidates: Tensor) -> Tensor:
        b, k = candidates.shape[:2]
        panels = scale_panels(context, candidates).flatten(0, 1)[:, None]
        x = self.reduce(self.encoder(panels)).flatten(2).transpose(1, 2)  # [b · all panels, positions, channels]
        grids = build_completed_grids(x.unflatten(0, (b, -1)), k).permute(0, 3, 1, 2)
        x = apply_adaptive_pool(self.blocks(grids).flatten(1), POOLED)
        return self.project(x).unflatten(0, (b, k))
