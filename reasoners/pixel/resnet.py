"""ResNet modules shared by CoPINet and DCNet. Tensors are [n, channels, height, width], in channels-last memory."""

import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import WHITE, Batch, Reasoner, Recipe
from reasoners.ops import images
from reasoners.ops.conv import Conv2d
from reasoners.ops.norm import BatchNorm
from reasoners.ops.torch_norm import BatchNorm2d

CHANNELS = 64  # of the stem; each block doubles them
CONTEXT = 8  # the number of context panels
EPS = 1e-5  # of a batch norm


def build_conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = Conv2d(inputs, outputs, kernel, stride)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def build_conv_bn(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, eps: float = EPS) -> nn.Sequential:
    return nn.Sequential(build_conv(inputs, outputs, kernel, stride), BatchNorm2d(outputs, eps))


class Stem(nn.Module):
    """A 7×7 convolution at stride 2, batch norm, ReLU and max-pooling."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv = build_conv(inputs, CHANNELS, images.KERNEL, images.STRIDE)
        # The authors' pixels range to 255 and ours to 1, so variances and epsilon are divided by 255².
        self.bn = BatchNorm(CHANNELS, eps=EPS / WHITE**2)
        self.bn.running_var /= WHITE**2

    def forward(self, x: Tensor) -> Tensor:
        return images.apply_conv_bn_relu_pool(x, self.conv, self.bn)


class Block(nn.Module):
    """ResNet's basic block, which halves the size and doubles the channels."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            build_conv_bn(inputs, 2 * inputs, stride=2), nn.ReLU(inplace=True), build_conv_bn(2 * inputs, 2 * inputs)
        )
        self.skip = build_conv_bn(inputs, 2 * inputs, kernel=1, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.skip(x)).relu_()


def group_by_problem(x: Tensor, batch_size: int) -> Tensor:
    """Reshape [b·n, c, h, w] to [b, n, h, w, c], so that elementwise operations preserve channels-last memory."""
    return x.permute(0, 2, 3, 1).unflatten(0, (batch_size, -1))


def flatten_problems(x: Tensor) -> Tensor:
    """Reshape [b, n, h, w, c] to [b·n, c, h, w]: the inverse of `group_by_problem`."""
    return x.flatten(0, 1).contiguous().permute(0, 3, 1, 2)


class Contrastive(Reasoner):
    """Base class of CoPINet and DCNet: 3×3 grids of pixels, with a binary loss for each candidate."""

    reads = ("pixels",)
    grid = (3, 3)
    recipe = Recipe(epochs=100, batch_size=32, stop_after=10, cpu_bf16=True)

    def loss(self, batch: Batch) -> Tensor:
        scores = self(batch.context, batch.candidates).float()
        return F.binary_cross_entropy_with_logits(scores, F.one_hot(batch.answer, scores.shape[1]).float())
