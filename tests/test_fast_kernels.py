"""The tuned CPU kernels are private to torch and have silent fallbacks, so these tests check that they run."""

import platform

import pytest
import torch
from torch.profiler import profile

import reasoners
import vasr
from embeddings.backbones.encoder import Encoder
from embeddings.backbones.names import parse_backbone
from reasoners.ops import chunks, kernels
from tests.reasoners.cases import make_cells

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86 CPU")


ONEDNN_LINEAR = "mkldnn::_linear_pointwise"


def profile_operators(function):
    """Return the function's result, and the names of the operators that it ran."""
    with profile() as profiler:
        result = function()
    return result, {event.name for event in profiler.events()}


@pytest.mark.parametrize("backbone", ["tiny_backbone", "tiny_clip_backbone"])
@pytest.mark.parametrize(("precision", "expected"), [("fp32", ONEDNN_LINEAR), ("int8", "onednn::qlinear_pointwise")])
def test_encoder_uses_packed_kernels(request, backbone, precision, expected):
    encoder = Encoder(parse_backbone(request.getfixturevalue(backbone)), precision, "cpu")
    _, operators = profile_operators(lambda: encoder.forward(torch.zeros(2, 32, 32, 3, dtype=torch.uint8)))
    assert expected in operators
    assert not {"aten::linear", "aten::conv2d"} & operators


@pytest.mark.parametrize(
    ("name", "cell", "shape", "batch_size", "tuned_operators"),
    [
        ("concat", "vectors", (256,), 64, {ONEDNN_LINEAR}),
        ("relbase", "pixels", (80, 80), 2, {ONEDNN_LINEAR, "_OneDnnLeftMultiply"}),  # the last is Winograd's
    ],
)
def test_reasoner_kernels_match_reference_kernels(name, cell, shape, batch_size, tuned_operators, monkeypatch):
    monkeypatch.setattr(kernels, "USES_ONEDNN_LINEAR", kernels._has_onednn_linear())  # as on a CPU with AVX-512
    torch.manual_seed(0)
    model = reasoners.build_reasoner(name, reasoners.Task(2, 2, 4, cell, shape)).eval()
    cells = make_cells(model.task, batch_size, 7).split([3, 4], dim=1)
    scores, operators = profile_operators(lambda: model(*cells))
    with vasr.use_reference_kernels():
        expected, reference_operators = profile_operators(lambda: model(*cells))
    assert tuned_operators <= operators
    assert not tuned_operators & reference_operators
    torch.testing.assert_close(scores, expected, atol=1e-5, rtol=1e-4)
    gradients = (torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in (scores, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_reference_kernels_are_not_compiled(monkeypatch):
    def double(x):
        return (2 * x,)

    def record_kernel(kernel, *_):
        compiled_kernels.append(kernel)
        return kernel

    compiled_kernels = []
    monkeypatch.setattr(chunks, "_optimise_kernel", record_kernel)  # real compilation is tested in test_pong.py
    with vasr.use_reference_kernels():
        chunks.run_chunked(double, 2, (torch.ones(4),))
    assert compiled_kernels == []
    chunks.run_chunked(double, 2, (torch.ones(4),))
    assert compiled_kernels == [double, double]
