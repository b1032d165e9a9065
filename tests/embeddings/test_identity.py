"""A resized backbone has the same identity on every CPU, and matches what was stored under its resampled weights."""

import os
import shutil
from dataclasses import asdict, replace

import pytest

import vasr
from embeddings.backbones.names import parse_backbone
from embeddings.backbones.spec import BackboneSpec
from embeddings.cache.vectors import Cache
from scripts.synthetic import write_noise_images
from tests.conftest import spawn_command

GENERIC_CPU = {"ATEN_CPU_CAPABILITY": "default"}


def use_resampled_hash(monkeypatch):
    """Identify a resized backbone by its resampled weights, as older caches and runs do."""
    write_record = Cache.write_backbone_record
    monkeypatch.setattr("embeddings.backbones.loading._compute_portable_hash", lambda _, loaded_hash: loaded_hash)
    monkeypatch.setattr(
        Cache,
        "write_backbone_record",
        lambda cache, key, record: write_record(cache, key, {k: v for k, v in record.items() if k != "hashes"}),
    )


def list_feature_ids(cache):
    return [features.id for features in Cache(cache).list_spaces()]


@pytest.mark.slow
def test_identity_is_equal_across_cpu_kernels(tiny_backbone, tmp_path):
    images = write_noise_images(tmp_path / "images", 2)
    backbone = f"dinov2-s+{tiny_backbone}@56"
    vasr.embed(images, backbone=backbone, precision="fp32", cache=tmp_path / "native")
    options = ("--backbone", backbone, "--precision=fp32", "--cache", tmp_path / "generic")
    spawn_command("embed", images, *options, env=os.environ | GENERIC_CPU)
    assert list_feature_ids(tmp_path / "generic") == list_feature_ids(tmp_path / "native")

    # What older caches and runs hold for dinov2-s with AVX2, and under GENERIC_CPU.
    features = Cache(tmp_path / "generic").list_spaces()[0]
    assert features.id == "ac2be9685e2e-fp32"
    assert replace(features.backbone, weights="1ef661ca3611b760203b117b9b66f885") == features.backbone
    assert replace(features.backbone, weights="0" * 32) != features.backbone


@pytest.mark.parametrize("template", ["{0}@56", "{0}@56+{0}"])
def test_cache_and_run_with_resampled_hash_still_match(photo_dataset, tiny_backbone, tmp_path, monkeypatch, template):
    backbone = template.format(tiny_backbone)
    with monkeypatch.context() as patch:
        use_resampled_hash(patch)
        vasr.embed(photo_dataset / "images", backbone=backbone)
        vasr.train(photo_dataset, backbone=backbone, reasoner="concat", max_steps=1, out=tmp_path / "run")
    stored_ids = list_feature_ids(None)

    images = shutil.copytree(photo_dataset / "images", tmp_path / "images")
    write_noise_images(images / "new", 1)
    assert vasr.embed(images, backbone=backbone).embedded == 1
    assert list_feature_ids(None) == stored_ids
    expected = vasr.eval(photo_dataset, run=tmp_path / "run").accuracy
    for _ in range(2):  # loads the weights, then uses the cache's record
        assert vasr.eval(photo_dataset, run=tmp_path / "run", cache=tmp_path / "new_cache").accuracy == expected
    assert list_feature_ids(tmp_path / "new_cache") != stored_ids


def test_other_size_is_another_backbone(tiny_backbone, tmp_path):
    images = write_noise_images(tmp_path / "images", 2)
    counts = [vasr.embed(images, backbone=f"{tiny_backbone}{size}").embedded for size in ("", "@56", "@48", "@56")]
    assert counts == [2, 2, 2, 0]


def test_existing_directory_name_is_not_parsed_as_size(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model@2").mkdir()
    assert (parse_backbone(tmp_path / "model@2").size, parse_backbone(tmp_path / "model@3").size) == (None, 3)


def test_equivalent_hashes_are_not_stored_or_hashed():
    spec = BackboneSpec("name", "weights", "{}", "{}", "pooled", 4)
    extended = replace(spec, equivalent_weights=("other",))
    assert (asdict(extended), extended.id) == (asdict(spec), spec.id)
    assert extended == replace(spec, weights="other") != spec
