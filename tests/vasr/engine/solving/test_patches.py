"""Patches, layers and joined backbones, and `correspondence` on them."""

import json
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image, ImageOps
from skimage import data as samples

import vasr
from embeddings.images.decode import decode_image
from reasoners.base import PatchLayout
from scripts.edits import write_edits
from scripts.synthetic import write_random_backbone
from tests.conftest import get_shared_path

DINO = {"backbone": "dinov2-s"}


class MeanPatch(vasr.Reasoner):
    reads = ("patches",)

    def __init__(self, task):
        super().__init__(task)
        self.project = torch.nn.Linear(task.patches.channels, 8)

    def forward(self, context, candidates):
        cells = self.task.patches.unpack(torch.cat([context, candidates], dim=1))
        means = self.project(cells.grid.mean((2, 3)))
        return torch.cosine_similarity(means[:, 3:], means[:, 2:3] + means[:, 1:2] - means[:, :1], dim=-1)


class FirstLayer(vasr.Reasoner):
    """Every score equals the width of its input."""

    layers = (1,)

    def forward(self, context, candidates):
        return torch.full(candidates.shape[:2], float(candidates.shape[-1]))


def embed_patches(images, **options):
    result = vasr.embed(images, pooling="patches", **options)
    layout = PatchLayout(*result.features.backbone.patches)
    return layout.unpack(torch.from_numpy(result.vectors).float()), result


def load_sample_image(name):
    return Image.fromarray(getattr(samples, name)()).convert("RGB")


def test_patches_match_timm_on_uncropped_image(tiny_backbone, tmp_path):
    load_sample_image("coffee").resize((90, 40)).save(tmp_path / "wide.png")
    cells, result = embed_patches([tmp_path / "wide.png"], backbone=tiny_backbone, precision="fp32")
    network = timm.create_model(f"local-dir:{tiny_backbone}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(network)
    squashed = decode_image((tmp_path / "wide.png").read_bytes()).resize(
        config["input_size"][1:], Image.Resampling.BICUBIC
    )
    pixels = (torch.from_numpy(np.array(squashed)) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    with torch.no_grad():
        tokens = network.forward_features(pixels.permute(2, 0, 1)[None])
    torch.testing.assert_close(cells.grid.flatten(1, 2), tokens[:, 1:], atol=5e-3, rtol=2e-3)
    torch.testing.assert_close(cells.vector, tokens[:, 0], atol=5e-3, rtol=2e-3)
    small = np.asarray(squashed.resize((64, 64), Image.Resampling.BILINEAR)) / 255
    assert np.abs(cells.picture[0].permute(1, 2, 0).numpy() - small).max() < 0.01
    with sqlite3.connect(result.cache_directory / "vectors.sqlite") as cache:
        assert cache.execute("SELECT length(vector) FROM vectors").fetchall() == [(2 * result.vectors.size + 4,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "layers", "layout"),
    [
        ("clip-b32", [6, 12], (512 + 2 * 768, 7, 7, 2 * 768, 64)),
        ("timm:resnet18.a1_in1k", [3, 4], (512 + 128 + 256, 14, 14, 128 + 256, 64)),
        ("dinov2-s+clip-b32", None, (384 + 512, 16, 16, 384 + 768, 64)),
    ],
)
def test_patch_layout_of_other_architectures(backbone, layers, layout):
    cells, result = embed_patches(
        [load_sample_image("cat"), load_sample_image("rocket")], backbone=backbone, layers=layers
    )
    assert result.features.backbone.patches == layout
    assert (cells.grid[0] - cells.grid[1]).abs().mean() > 0.1 * cells.grid.abs().mean()
    assert 0 <= cells.picture.min() + 0.01 < cells.picture.max() <= 1.01


def test_layer_vectors_are_patch_means(tiny_backbone):
    images = [load_sample_image("cat"), load_sample_image("rocket")]
    vectors = torch.from_numpy(vasr.embed(images, backbone=tiny_backbone, layers=[1]).vectors)
    cells, _ = embed_patches(images, backbone=tiny_backbone, layers=[1])
    torch.testing.assert_close(cells.vector, vectors, atol=1e-3, rtol=0)
    means = torch.nn.functional.normalize(cells.grid.mean((1, 2)))
    torch.testing.assert_close(vectors[:, -means.shape[1] :], means, atol=1e-3, rtol=0)
    for layers, message in (([40], "has no layer 40"), ([0], "counted from 1")):
        with pytest.raises(vasr.UserError, match=message):
            vasr.embed(images, backbone=tiny_backbone, layers=layers)


def test_joined_backbones_reuse_cached_components_and_train(photo_dataset, tiny_backbone, tmp_path):
    other = write_random_backbone(tmp_path / "other", embed_dim=48)
    component_vectors = [vasr.embed(photo_dataset, backbone=backbone).vectors for backbone in (tiny_backbone, other)]
    joined = vasr.embed(photo_dataset, backbone=f"{tiny_backbone}+{other}")
    assert joined.embedded == 0
    units = [vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in component_vectors]
    np.testing.assert_allclose(joined.vectors, np.concatenate(units, axis=1), atol=1e-6)
    trained = vasr.train(
        photo_dataset, reasoner="relation", backbone=f"{tiny_backbone}+{other}", max_steps=2, out=tmp_path / "run"
    )
    assert vasr.eval(photo_dataset, run=tmp_path / "run", split="dev").accuracy == trained.dev_accuracy
    assert str(tmp_path) not in (tmp_path / "run/config.json").read_text()


def test_custom_reasoner_trains_on_patches_and_run_stores_layers(photo_dataset, tiny_backbone, tmp_path):
    name, run = f"{__name__}:MeanPatch", tmp_path / "run"
    trained = vasr.train(photo_dataset, reasoner=name, backbone=tiny_backbone, layers=[1, 2], max_steps=3, out=run)
    assert vasr.eval(photo_dataset, run=run, split="dev").accuracy == trained.dev_accuracy
    images = sorted((photo_dataset / "images").rglob("*.jpg"))[:6]
    assert sum(answer.probability for answer in vasr.solve(*images[:3], images[3:], run=run).ranking) == pytest.approx(
        1
    )
    with pytest.raises(vasr.UserError, match="differ in pooling"):
        vasr.eval(photo_dataset, run=run, layers=[1])


def test_reasoner_layers_are_default_and_option_overrides_them(photo_dataset, tiny_backbone, tmp_path):
    name, images = f"{__name__}:FirstLayer", sorted((photo_dataset / "images").rglob("*.jpg"))[:5]
    width = vasr.embed(images, backbone=tiny_backbone).vectors.shape[1]
    for options, expected in (({}, 2 * width), ({"layers": [1, 2]}, 3 * width)):
        options |= {"reasoner": name, "backbone": tiny_backbone}
        assert vasr.solve(*images[:3], images[3:], **options).ranking[0].score == expected
        vasr.eval(photo_dataset, predictions=tmp_path / "scores.csv", **options)
        assert (pd.read_csv(tmp_path / "scores.csv").score_0 == expected).all()
    vasr.compare(
        photo_dataset, reasoners=["arithmetic", name], backbone=tiny_backbone, max_steps=1, out=tmp_path / "runs"
    )
    (run,) = (tmp_path / "runs").glob("*FirstLayer-0")
    assert vasr.solve(*images[:3], images[3:], run=run).ranking[0].score == 2 * width
    assert json.loads((tmp_path / "runs/arithmetic-0/config.json").read_text())["task"]["shape"] == [width]


def test_patches_are_merged_and_corruption_is_detected(tiny_backbone, tmp_path):
    images, first, second = [load_sample_image("cat")], tmp_path / "first", tmp_path / "second"
    expected, _ = embed_patches(images, backbone=tiny_backbone, cache=first)
    assert vasr.cache(cache=second, merge=[first]).merged == 1
    cells, result = embed_patches(images, backbone=tiny_backbone, cache=second)
    assert result.embedded == 0
    assert torch.equal(cells.grid, expected.grid)
    with sqlite3.connect(second / "vectors.sqlite") as cache:
        cache.execute("UPDATE vectors SET vector = zeroblob(length(vector))")
    with pytest.raises(vasr.UserError, match="damaged"):
        embed_patches(images, backbone=tiny_backbone, cache=second)


def test_patch_reasoner_rejects_imported_embeddings(photo_dataset, warm_cache_options, tmp_path):
    vasr.embed(photo_dataset, export=tmp_path / "exported.npz", **warm_cache_options)
    with pytest.raises(vasr.UserError, match="reads patches"):
        vasr.eval(photo_dataset, reasoner="correspondence", embeddings=tmp_path / "exported.npz")
    with pytest.raises(vasr.UserError, match="reads patches"):
        vasr.Solver(tmp_path / "exported.npz", reasoner="correspondence")


@pytest.mark.slow
def test_correspondence_distinguishes_edits(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("astronaut", "cat", "coffee", "rocket", "immunohistochemistry"):
        load_sample_image(name).save(tmp_path / "photos" / f"{name}.jpg")
    write_edits(tmp_path / "photos", tmp_path / "edits", count=2, seed=0)
    accuracies = {row.reasoner: row.accuracy for row in vasr.compare(tmp_path / "edits", **DINO).results}
    assert accuracies["correspondence"] >= 0.9 > accuracies["direction"]


@pytest.mark.slow
def test_correspondence_finds_mirrored_image_and_draws_matches(tmp_path):
    a, c = load_sample_image("astronaut"), load_sample_image("cat")
    gallery = {
        "mirrored": ImageOps.mirror(c),
        "flipped": ImageOps.flip(c),
        "turned": c.rotate(180),
        "other": load_sample_image("coffee"),
    }
    solver = vasr.Solver(gallery, reasoner="correspondence", **DINO)
    for solution in (
        solver.solve(a, ImageOps.mirror(a), c),
        solver.solve(a, ImageOps.mirror(a), c, [c, ImageOps.mirror(c)]),
    ):
        assert solution.ranking[0].image in ("mirrored", "1")
        before, after = solution.matches[:, :, 0], solution.matches[:, :, 1]
        assert np.abs(after - [1, 0] - before * [-1, 1]).max() < 0.07
    drawn = np.asarray(solution.picture())
    assert (drawn != np.asarray(replace(solution, matches=None).picture())).any(2).sum() > 1000


@pytest.mark.slow
def test_correspondence_falls_back_to_semantics_without_an_edit():
    face, cat = load_sample_image("astronaut").crop((120, 30, 340, 260)), load_sample_image("cat")
    candidates = [
        load_sample_image("rocket"),
        load_sample_image("coins"),
        ImageOps.grayscale(cat.crop((100, 0, 400, 250))),
        load_sample_image("camera"),
    ]
    a, b = load_sample_image("astronaut"), ImageOps.grayscale(face.rotate(20).crop((40, 60, 150, 200)))
    solution = vasr.solve(a, b, cat, candidates, reasoner="correspondence", **DINO)
    assert solution.ranking[0].image == "2"
    assert solution.matches is None


@pytest.mark.slow
def test_reproduce_kiva_subset(tmp_path):
    result = vasr.reproduce("kiva", data=get_shared_path("kiva") / "KiVA/Reflect", out=tmp_path)
    cells = {(cell.row, cell.column): cell for cell in result.rows if "adults" not in cell.table}
    assert cells["correspondence", "Reflect"].measured >= 0.9
    assert (cells["avoid-c", "All"].measured, cells["avoid-c", "All"].status) == (0.5, "scaled down")
    assert (cells["Adults", "All"].published, cells["Adults", "All"].measured) == (0.98, None)
    assert ("correspondence, outside dev", "All") not in cells
    assert "SCALED DOWN" in (tmp_path / "kiva.md").read_text()
    with pytest.raises(vasr.UserError, match="ey242/KiVA"):
        vasr.reproduce("kiva", out=tmp_path)
