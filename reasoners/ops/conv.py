"""2-D convolution with kernel selection. Images have shape [n, channels, height, width], in channels-last memory."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.ops import winograd
from reasoners.ops.torch_norm import BatchNorm2d


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
    """Equivalent to `F.conv2d` with a padding of half the kernel size."""
    x = x.contiguous(memory_format=torch.channels_last)
    if weight.shape[2:] == (1, 1) and stride > 1 and torch.backends.mkldnn.enabled:
        # oneDNN's strided 1×1 convolution is slow. Pooling with a 1×1 window selects the same pixels.
        return F.conv2d(F.avg_pool2d(x, 1, stride), weight, bias)
    if winograd.should_use_winograd(x, weight, stride):
        return winograd.conv2d(x, weight, bias, stride)
    return F.conv2d(x, weight, bias, stride, (weight.shape[2] // 2, weight.shape[3] // 2))


class Conv2d(nn.Conv2d):
    """A square convolution whose output size is the input size divided by the stride."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = False) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=bias)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, input: Tensor) -> Tensor:
        return conv2d(input, self.weight, self.bias, self.stride[0])


def build_conv_bn_relu(inputs: int, outputs: int, stride: int = 1, bias: bool = False) -> nn.Sequential:
    """Return a 3×3 convolution from `inputs` to `outputs` channels, batch norm and ReLU."""
    return nn.Sequential(Conv2d(inputs, outputs, stride=stride, bias=bias), BatchNorm2d(outputs), nn.ReLU(inplace=True))
