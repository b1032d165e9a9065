import pytest
import torch
import torch.nn.functional as F

from reasoners.ops.kernels import linear


@pytest.mark.parametrize(("inputs", "outputs"), [(300, 100), (100, 300)])
def test_tuned_linear_matches_torch(inputs, outputs):
    tensors = [torch.randn(shape, requires_grad=True) for shape in ((20, inputs, 30), (outputs, inputs), (outputs,))]
    results = [f(tensors[0].transpose(1, 2), *tensors[1:]).relu_() for f in (linear, F.linear)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().mean(), tensors) for y in results), atol=1e-4, rtol=1e-4
    )
