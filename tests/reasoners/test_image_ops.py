"""The tuned convolution and batch norm against torch's."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from reasoners.ops import conv, torch_norm, winograd


def make_images(*shape):
    torch.manual_seed(0)
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


def assert_close_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradient = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, inputs, gradient) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("height", "width", "kernel", "stride", "uses_winograd"),
    [
        (3, 3, 3, 1, True),
        (6, 5, 3, 1, True),
        (5, 6, 3, 2, True),
        (13, 7, 3, 1, True),
        (21, 10, 7, 2, True),
        (12, 12, 3, 2, False),
        (7, 6, 1, 2, False),
    ],
)
def test_convolution_matches_torch(monkeypatch, height, width, kernel, stride, uses_winograd):
    for name, value in {"MIN_VALUES": 0, "MIN_DEPTH": 0, "CHUNK_VALUES": 1000}.items():
        monkeypatch.setattr(winograd, name, value)
    x, layer = make_images(5, 4, height, width), conv.Conv2d(4, 6, kernel, stride, bias=True)
    assert winograd.should_use_winograd(x, layer.weight, stride) == uses_winograd
    assert not winograd.should_use_winograd(x.bfloat16(), layer.weight, stride)
    expected = F.conv2d(x, layer.weight, layer.bias, stride, kernel // 2)
    assert_close_with_gradients(layer(x), expected, [x, *layer.parameters()])


def test_batch_norm_matches_torch(monkeypatch):
    monkeypatch.setattr(torch_norm, "CHUNK_VALUES", 100)
    x, norm, torch_norm_layer = make_images(5, 4, 3, 3), torch_norm.BatchNorm2d(4), nn.BatchNorm2d(4)
    norm.weight = torch_norm_layer.weight = nn.Parameter(torch.randn(4))
    norm.bias = torch_norm_layer.bias = nn.Parameter(torch.randn(4))
    assert_close_with_gradients(norm(x), torch_norm_layer(x), [x, *norm.parameters()])
    torch.testing.assert_close(norm.state_dict(), torch_norm_layer.state_dict())


def test_batch_norm_mean_is_precise_on_uniform_background():
    norm = torch_norm.BatchNorm2d(2, momentum=1.0)
    norm(torch.full((2048, 40, 40, 2), 0.7).permute(0, 3, 1, 2))
    assert norm.running_mean.tolist() == pytest.approx([0.7, 0.7], abs=1e-5)
