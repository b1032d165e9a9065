"""RelBase (Spratley et al. 2020). DRNet reuses its two encoders. Tensors are channels-last."""

from torch import Tensor, nn

from reasoners.base import Task
from reasoners.ops.conv import Conv2d, conv2d
from reasoners.ops.kernels import Linear, apply_adaptive_pool
from reasoners.ops.torch_norm import BatchNorm2d
from reasoners.pixel.panels import WithRuleHead, Z, build_completed_grids, scale_panels

KERNEL = 7
FRAME = 16 * 5 * 5  # a panel's features: channels, height and width
POOLED = 16
SEQUENCE = 64 * POOLED  # a grid's features
SPATIAL_DROPOUT = 0.1
DROPOUT = 0.5

Activation = type[nn.ELU] | type[nn.ReLU]


def build_path(convs: "list[Conv2d] | list[RowConv]", activation: Activation, dropout: nn.Module) -> nn.Sequential:
    """Return a residual block's main path: each of `convs`, followed by the activation, batch norm and `dropout`."""
    return nn.Sequential(
        *(nn.Sequential(conv, activation(), BatchNorm2d(conv.out_channels), dropout) for conv in convs)
    )


class FrameBlock(nn.Module):
    """A residual block on a panel's map, which divides each side by four."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: Activation) -> None:
        super().__init__()

        convs = [Conv2d(*sizes, KERNEL, stride=2, bias=True) for sizes in ((inputs, hidden), (hidden, outputs))]
        self.path = build_path(convs, activation, nn.Dropout2d(SPATIAL_DROPOUT, inplace=True))
        self.down = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(3, 2, 1))
        self.skip = Conv2d(inputs, outputs, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.path(x) + self.skip(self.down(x))


class RowConv(nn.Conv1d):
    """A 1-D convolution on [n, channels, 1, length]: only 2-D operations have a channels-last path."""

    def forward(self, input: Tensor) -> Tensor:
        return conv2d(input, self.weight.unsqueeze(2), self.bias)


class PositionDropout(nn.Dropout):
    """Drops all the channels of a position together, on [n, channels, 1, length]."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input.new_ones(len(input), 1, *input.shape[2:])) if self.training else input


class SequenceBlock(nn.Module):
    """A residual block along the panels' features, [n, channels, 1, length]."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: Activation) -> None:
        super().__init__()

        convs = [RowConv(inputs, hidden, KERNEL), RowConv(hidden, outputs, KERNEL)]
        self.path = build_path(convs, activation, PositionDropout(SPATIAL_DROPOUT))
        self.skip = RowConv(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.path(x) + self.skip(x)


def build_frame_encoder(activation: Activation) -> nn.Sequential:
    """Return a network from panels [n, 1, 80, 80] to their features [n, 400]."""
    return nn.Sequential(FrameBlock(1, 64, 64, activation), FrameBlock(64, 64, 16, activation), nn.Flatten())


class SequenceEncoder(nn.Module):
    """Encodes a completed grid, with its panels as the channels of 1-D convolutions."""

    def __init__(self, panels: int, activation: Activation) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            SequenceBlock(panels, 64, 128, activation),
            nn.MaxPool2d((1, 6), (1, 4), (0, 1)),
            SequenceBlock(128, 128, 64, activation),
        )

    def forward(self, grids: Tensor) -> Tensor:
        """Return [n, 1024], for grids [n, panels, 400]."""
        return apply_adaptive_pool(self.blocks(grids.unsqueeze(2)).squeeze(2), POOLED).flatten(1)


def build_dense_layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Linear(inputs, outputs), nn.ELU(), nn.BatchNorm1d(outputs), nn.Dropout(DROPOUT))


class RelBase(WithRuleHead):
    """A frame encoder for each panel, then a sequence encoder for each completed grid."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.frames = build_frame_encoder(nn.ELU)
        self.sequences = SequenceEncoder(task.panels, nn.ELU)
        self.project = nn.Sequential(build_dense_layer(SEQUENCE, 512), Linear(512, Z))

    def embed_candidates(self, context: Tensor, candidates: Tensor) -> Tensor:
        b, k = candidates.shape[:2]
        panels = scale_panels(context, candidates).flatten(0, 1)[:, None]
        grids = build_completed_grids(self.frames(panels).unflatten(0, (b, -1)), k)
        return self.project(self.sequences(grids)).unflatten(0, (b, k))
