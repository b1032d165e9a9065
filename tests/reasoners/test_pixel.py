"""The stem of CoPINet and DCNet."""

import pytest
import torch
import torch.nn.functional as F

from reasoners.pixel.resnet import Stem


@pytest.mark.parametrize("channels", [1, 3])
def test_stem_matches_reference_on_unscaled_pixels(channels):
    torch.manual_seed(0)
    stem = Stem(channels).double()
    x = torch.rand(20, channels, 32, 32, dtype=torch.float64)
    stem.bn.weight.data.normal_()
    stem.bn.bias.data.normal_()
    mean, variance = torch.zeros(64).double(), torch.ones(64).double()
    for training in (True, False):
        expected = F.batch_norm(
            F.conv2d(255 * x, stem.conv.weight, None, 2, 3), mean, variance, stem.bn.weight, stem.bn.bias, training
        )
        outputs = stem.train(training)(x), F.max_pool2d(expected.relu(), 3, 2, 1)
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), list(stem.parameters())) for y in outputs))
