"""GPU constraints, checked without a GPU through fake CUDA tensors and mocked failures."""

import logging
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vasr
from embeddings.backbones import encoder, linears
from embeddings.backbones import names as backbone_names
from embeddings.runtime import device
from reasoners.ops import chunks, kernels
from scripts.synthetic import write_noise_images
from tests.reasoners.cases import CASES, make_case
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.engine.scoring.batches import get_batch_size, score_problems

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")


class GpuConstraints(TorchDispatchMode):
    """Fails on operators that some GPU backend lacks or computes incorrectly."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        on_gpu = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.device.type == "cuda"]
        assert all(x.dtype != torch.float64 for x in on_gpu), f"{op} gives float64, which MPS lacks"
        if "avg_pool" in str(op):
            assert "adaptive" not in str(op), "MPS pools adaptively only by whole factors"
            assert not any(args[3] if len(args) > 3 else ()), "padded pooling has a wrong gradient on CUDA"
        return result


@contextmanager
def use_fake_cuda(monkeypatch):
    """Yield a function that moves a tensor to a fake GPU, where mixing devices or reading a value raises."""
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    with FakeTensorMode(), GpuConstraints(), chunks.set_compilation(False):
        yield lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=CUDA)


def move_module(module, to_gpu):
    for part in module.modules():
        for name, parameter in part.named_parameters(recurse=False):
            setattr(part, name, torch.nn.Parameter(to_gpu(parameter), requires_grad=False))
        for name, buffer in part.named_buffers(recurse=False):
            setattr(part, name, to_gpu(buffer))


@pytest.mark.parametrize(
    ("name", "cell", "grid", "options"),
    [(*case, {}) for case in CASES if case[2] != "vap" and case[0] != "objects"]  # OpenCV runs on the host
    + [("pixel-induction", "pixels", "raven", {"supervision": "answers"})],
)
def test_loss_and_scores_run_on_gpu_without_synchronising(monkeypatch, name, cell, grid, options):
    model, batch = make_case(name, cell, grid, **options)
    with use_fake_cuda(monkeypatch) as to_gpu:
        move_module(model, to_gpu)
        batch = type(batch)(*map(to_gpu, batch))
        with torch.autocast("cuda", torch.bfloat16):
            loss = model.train().loss(batch)
        scores = model.eval()(batch.context, batch.candidates)
    assert (loss.device, loss.shape, scores.device, scores.shape) == (CUDA, (), CUDA, batch.candidates.shape[:2])


def test_encoder_runs_on_gpu(monkeypatch, tiny_backbone):
    monkeypatch.setattr(linears, "is_kernel_available", lambda _: False)  # selects the layers that a GPU uses
    model = encoder.Encoder(backbone_names.parse_backbone(tiny_backbone), "bf16", "cpu")
    with use_fake_cuda(monkeypatch) as to_gpu:
        move_module(model.network, to_gpu)
        model.device, model.scale, model.shift = CUDA, to_gpu(model.scale), to_gpu(model.shift)
        vectors = model.forward(torch.empty(5, 32, 32, 3, dtype=torch.uint8, device=CUDA))
    assert (vectors.device, vectors.dtype, vectors.shape) == (CUDA, torch.float32, (5, 64))


@pytest.mark.parametrize("length", [16, 25, 33, 7])
def test_pooling_matrix_matches_adaptive_pooling(length):
    x = torch.randn(2, 3, length)
    torch.testing.assert_close(
        x @ kernels.make_pooling_matrix(length, 16, CPU), torch.nn.functional.adaptive_avg_pool1d(x, 16)
    )


def test_unusable_gpu_is_skipped_with_warning(monkeypatch, caplog):
    def create_ones(*size, device=None, original=torch.ones):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return original(*size, device=device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", create_ones)
    monkeypatch.setattr(device, "has_working_gpu", device.has_working_gpu.__wrapped__)
    with caplog.at_level(logging.WARNING):
        assert device.choose_device(None) == CPU
    assert "no kernel image" in caplog.text
    with pytest.raises(vasr.UserError, match="no kernel image"):
        device.choose_device("cuda")


def test_encoder_falls_back_if_compilation_fails(monkeypatch, tiny_backbone, caplog):
    def raise_compiler_error(*_):
        raise RuntimeError("Failed to find C compiler")

    model, pixels = (
        encoder.Encoder(backbone_names.parse_backbone(tiny_backbone), device="cpu"),
        torch.zeros(2, 32, 32, 3, dtype=torch.uint8),
    )
    expected = model.forward(pixels)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: raise_compiler_error)
    model.compile_network()
    assert "Failed to find C compiler" in caplog.text
    assert torch.equal(model.forward(pixels), expected)


def test_scoring_batch_is_bounded_and_halved_on_out_of_memory(photo_dataset, warm_cache_options):
    problems = open_dataset(photo_dataset, DataConfig(**warm_cache_options)).load_problems("test")

    class MemoryLimited(vasr.Reasoner):
        def forward(self, context, candidates):
            if len(context) > 20:
                raise torch.OutOfMemoryError
            return candidates[..., 0]

    assert torch.equal(
        score_problems(MemoryLimited(problems.task), problems, CPU),
        problems.cells.gather_rows(problems.candidates)[..., 0],
    )
    for name in ("pong", "copinet", "dcnet"):
        model, _ = make_case(name, "pixels", "raven")
        assert get_batch_size(model, CUDA) <= model.recipe.batch_size


def test_embed_falls_back_without_private_kernels(monkeypatch, tiny_backbone, tmp_path):
    def embed_images(name, **options):
        vasr.embed(
            images, backbone=tiny_backbone, device="cpu", cache=tmp_path / name, export=tmp_path / "v.npz", **options
        )
        return np.load(tmp_path / "v.npz")["vectors"]

    images = write_noise_images(tmp_path / "images", 4)
    expected = embed_images("tuned", precision="fp32")
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    monkeypatch.setattr(torch.ops, "onednn", None)
    monkeypatch.setattr(linears, "is_kernel_available", linears.is_kernel_available.__wrapped__)
    assert not kernels._has_onednn_linear()
    np.testing.assert_allclose(embed_images("plain", fast=True), expected, atol=1e-4)
