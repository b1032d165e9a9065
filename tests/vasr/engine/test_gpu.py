"""The GPU path. These need no network, FAISS or shared data."""

import numpy as np
import pytest
import torch

import reasoners
import vasr
from embeddings.backbones import encoder
from scripts.synthetic import write_noise_images, write_random_backbone
from tests.conftest import TORCHRUN, spawn_command
from tests.reasoners.reference_pong import ReferencePixelPoNG, ReferencePoNG
from tests.reasoners.test_pong import assert_matches_reference

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_pong_matches_reference(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = reasoners.build_reasoner("pong", reasoners.Task(2, 2, 4, "vectors", (1024,))).cuda()
    cells = torch.randn(256, 7, 1024, device="cuda").split([3, 4], dim=1)
    assert_matches_reference(model, ReferencePoNG().cuda(), cells, torch.float32, 1e-4)


def test_pixel_pong_matches_reference(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = reasoners.build_reasoner("pong", reasoners.Task(3, 3, 8, "pixels", (80, 80))).cuda()
    cells = torch.randint(256, (128, 16, 80, 80), dtype=torch.uint8, device="cuda").split(8, dim=1)
    assert_matches_reference(model, ReferencePixelPoNG().cuda(), cells, torch.float32, 2e-4)


def test_gpu_pixel_run_scores_on_cpu(tmp_path):
    vasr.generate("i-raven", count=100, out=tmp_path / "data")
    trained = vasr.train(tmp_path / "data", reasoner="pong", out=tmp_path / "run", epochs=2, device="cuda")
    on_cpu = vasr.eval(tmp_path / "data", run=tmp_path / "run", split="val", device="cpu")
    assert on_cpu.accuracy == pytest.approx(trained.dev_accuracy, abs=0.03)


@pytest.mark.parametrize("min_images_to_compile", [1, 10**9])
def test_gpu_vectors_match_cpu(tmp_path, monkeypatch, min_images_to_compile):
    monkeypatch.setattr(encoder, "MIN_IMAGES_TO_COMPILE", min_images_to_compile)
    backbone = write_random_backbone(tmp_path / "model", "vit_large_patch32_384", depth=3)
    images, vectors = write_noise_images(tmp_path / "images", 150, (400, 400)), {}
    for device in ("cpu", "cuda"):
        vasr.embed(images, backbone=backbone, device=device, cache=tmp_path / device, export=tmp_path / "v.npz")
        vectors[device] = torch.from_numpy(np.load(tmp_path / "v.npz")["vectors"])
    assert vasr.cache(cache=tmp_path / "cuda").spaces[0].precision == "bf16"
    assert torch.cosine_similarity(vectors["cpu"], vectors["cuda"]).min() > 0.999


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in reasoners.REGISTRY
        if "vectors" in reasoners.find_reasoner_class(name).reads and name != reasoners.DEFAULT_REASONER
    ],
)
def test_gpu_run_resumes_and_scores_on_cpu(photo_dataset, warm_cache_options, tiny_clip_backbone, tmp_path, name):
    options = (
        warm_cache_options | {"backbone": tiny_clip_backbone}
        if reasoners.find_reasoner_class(name).reads_text
        else warm_cache_options
    )
    for steps in (3, 6):
        trained = vasr.train(
            photo_dataset, reasoner=name, out=tmp_path / "run", max_steps=steps, device="cuda", **options
        )
    on_cpu = vasr.eval(
        photo_dataset, run=tmp_path / "run", split="dev", device="cpu", cache=warm_cache_options["cache"]
    )
    assert on_cpu.accuracy == pytest.approx(trained.dev_accuracy, abs=0.051)


def test_reproduce_estimates_and_measures(tmp_path):
    result = vasr.reproduce("a-i-raven", out=tmp_path, budget=0.001, seeds=1, reasoners=["pong"], device="cuda")
    measured_rows = [cell.row for cell in result.rows if cell.values]
    assert (result.estimate > 0, measured_rows) == (True, ["PoNG"] * 6)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_and_give_the_metrics_of_one(tmp_path):
    vasr.generate("i-raven", count=101, out=tmp_path / "data")  # 427 to train on: two unequal batches
    spawn_command(
        "train", tmp_path / "data", "--reasoner", "pong", "--epochs", 1, "--out", tmp_path / "run", launcher=TORCHRUN
    )
    arguments = "eval", tmp_path / "data", "--run", tmp_path / "run", "--split", "train"
    assert spawn_command(*arguments, launcher=TORCHRUN) == spawn_command(*arguments)
