"""`vasr.use_reference_kernels` runs the libraries' unmodified layers, and gives the same vectors."""

import platform

import numpy as np
import pytest
import torch
from torch.profiler import profile

import vasr
from embeddings.backbones.encoder import Encoder
from embeddings.backbones.names import parse_backbone
from embeddings.backbones.text import TextTower

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86 CPU")


def run_profiled(function, argument):
    """Return the result, and whether a packed kernel computed it."""
    with profile() as profiler:
        result = function(argument)
    return result, any(event.name.startswith(("mkldnn::", "onednn::")) for event in profiler.events())


@pytest.mark.parametrize("backbone_fixture", ["tiny_backbone", "tiny_clip_backbone"])
@pytest.mark.parametrize("precision", ["auto", "int8-merged"])
def test_encoder_uses_packed_kernels_only_outside_context(request, backbone_fixture, precision):
    backbone = parse_backbone(request.getfixturevalue(backbone_fixture))
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    with vasr.use_reference_kernels():
        reference = Encoder(backbone, precision, "cpu")
        expected, reference_is_packed = run_profiled(reference, pixels)
    actual, is_packed = run_profiled(Encoder(backbone, "fp32", "cpu"), pixels)
    assert (reference_is_packed, reference.blocks, reference.features.precision) == (False, [], "fp32")
    assert is_packed
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_text_tower_uses_packed_kernels_only_outside_context(tiny_clip_backbone):
    backbone = parse_backbone(tiny_clip_backbone)
    with vasr.use_reference_kernels():
        expected, reference_is_packed = run_profiled(TextTower(backbone, "cpu"), ["a red hat"])
    actual, is_packed = run_profiled(TextTower(backbone, "cpu"), ["a red hat"])
    assert (reference_is_packed, is_packed) == (False, True)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
