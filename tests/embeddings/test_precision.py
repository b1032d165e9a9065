"""Which precision a request computes, and which cached ones it reuses."""

import platform

import pytest

import vasr
from embeddings.backbones import precision
from embeddings.backbones.names import parse_backbone
from embeddings.cache.vectors import Cache
from embeddings.embedder import Embedder
from scripts.synthetic import write_noise_images
from vasr.data.photos.layout import open_images

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86 CPU")


@pytest.fixture
def images(tmp_path):
    return write_noise_images(tmp_path / "images", 6, (40, 40))


@pytest.fixture
def confirmed_options(tiny_backbone, monkeypatch):
    """The options of a backbone that is quantised by default."""
    presets = {"auto": "int8-merged", "fast": "int8-early-merged"}
    monkeypatch.setattr(precision, "CONFIRMED_PRECISIONS", {parse_backbone(tiny_backbone).key: presets})
    return {"backbone": tiny_backbone, "device": "cpu"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "int8-merged"),
        ({"fast": True}, "int8-early-merged"),
        ({"precision": "fp32"}, "fp32"),
        ({"fast": True, "pooling": "patches"}, "int8"),
    ],
)
def test_confirmed_backbone_is_quantised(images, confirmed_options, options, expected):
    assert vasr.embed(images, **confirmed_options, **options).precision == expected


def test_other_backbone_neither_computes_nor_reuses_int8_by_default(images, tiny_backbone):
    assert vasr.embed(images, backbone=tiny_backbone, device="cpu", fast=True).precision == "int8-merged"
    result = vasr.embed(images, backbone=tiny_backbone, device="cpu")
    assert (result.embedded, result.precision in ("fp32", "bf16")) == (6, True)


@pytest.mark.parametrize(
    ("first", "second", "embedded"),
    [({"precision": "fp32"}, {}, 0), ({}, {"fast": True}, 0), ({"fast": True}, {}, 6), ({}, {"precision": "fp32"}, 6)],
)
def test_only_more_precise_vectors_are_reused(images, confirmed_options, first, second, embedded):
    vasr.embed(images, **confirmed_options, **first)
    assert vasr.embed(images, **confirmed_options, **second).embedded == embedded


def test_later_images_get_the_precision_of_the_cached_ones(images, confirmed_options):
    source = open_images(images)
    (*cached, new), _ = source.list_images()
    request = parse_backbone(confirmed_options["backbone"])
    Embedder(request, Cache(), "fp32", "cpu").embed_missing_images(source, cached)
    embedder = Embedder(request, Cache(), "auto", "cpu")
    assert embedder.embed_missing_images(source, cached).embedded == 0
    assert embedder.embed_missing_images(source, [new]).features.precision == "fp32"


def test_run_on_fast_vectors_is_evaluated_on_them(photo_dataset, confirmed_options, tmp_path):
    trained = vasr.train(photo_dataset, reasoner="direction", fast=True, out=tmp_path / "run", **confirmed_options)
    evaluated = vasr.eval(photo_dataset, run=tmp_path / "run", split="dev", device="cpu")
    assert trained.precision == evaluated.precision == "int8-early-merged"
