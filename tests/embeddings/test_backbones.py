"""The tuned encoder against each library's unmodified model."""

import copy
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import skimage.data
import timm
import torch
from PIL import Image

import vasr
from embeddings.backbones.linears import QuantisedLinear, QuantisedPatchLinear
from embeddings.backbones.loading import load_backbone
from embeddings.backbones.merging import SCHEDULES
from embeddings.backbones.names import PRESETS, parse_backbone
from embeddings.backbones.vit import replace_vit_blocks
from scripts.synthetic import write_random_backbone

CLIP = ("ViT-B-32-quickgelu", "openai")
FAST = {"fast": True}


@pytest.fixture(scope="module")
def sample_images(tmp_path_factory):
    """Five images of different shapes."""
    directory = tmp_path_factory.mktemp("sample_images")
    for i, name in enumerate(("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")):
        Image.fromarray(getattr(skimage.data, name)()).resize((240 + 20 * i, 300 - 15 * i)).save(directory / f"{i}.png")
    return directory


def compute_vectors(directory, tmp_path, **options):
    options = {"precision": None if options.get("fast") else "fp32"} | options
    vasr.embed(directory, export=tmp_path / "vectors.npz", device="cpu", **options)
    return torch.from_numpy(np.load(tmp_path / "vectors.npz")["vectors"])


def compute_reference(model, transform, directory):
    with torch.no_grad():
        return model.eval()(torch.stack([transform(Image.open(path)) for path in sorted(directory.iterdir())]))


def compute_timm_reference(name, directory, size=None, **options):
    if size:
        options["img_size"] = size
    model = timm.create_model(name, pretrained=True, **options)
    config = timm.data.resolve_model_data_config(model)
    if size:
        config["input_size"] = (3, size, size)
    return compute_reference(model, timm.data.create_transform(**config), directory)


@pytest.mark.slow
def test_clip_in_every_precision_and_batch(sample_images, tmp_path, monkeypatch):
    model, transform = open_clip.create_model_from_pretrained(*CLIP)
    expected = compute_reference(model.visual, transform, sample_images)
    torch.testing.assert_close(
        compute_vectors(sample_images, tmp_path, backbone="clip-b32"), expected, atol=1e-4, rtol=0
    )
    # The plain architecture's name, with weights that need QuickGELU, is the same model.
    assert vasr.embed(sample_images, backbone="open_clip:ViT-B-32/openai", device="cpu").embedded == 0

    # Loading is checked above. From here on, copy the loaded model, which is several times as fast.
    loaded = load_backbone(parse_backbone("clip-b32"))
    monkeypatch.setattr("embeddings.backbones.encoder.load_backbone", lambda _: copy.deepcopy(loaded))
    (tmp_path / "one").mkdir()
    shutil.copy(sample_images / "3.png", tmp_path / "one")
    for i, (options, min_cosine) in enumerate(
        [({"precision": None}, 0.985), ({"precision": "int8"}, 0.99), (FAST, 0.97)]
    ):
        approximate = compute_vectors(
            sample_images, tmp_path, backbone="clip-b32", cache=tmp_path / f"all{i}", **options
        )
        assert torch.cosine_similarity(approximate, expected).min() > min_cosine
        single_image = compute_vectors(
            tmp_path / "one", tmp_path, backbone="clip-b32", cache=tmp_path / f"one{i}", **options
        )
        assert torch.equal(single_image, approximate[3:4])
    assert not torch.allclose(approximate, expected, atol=1e-3)


@pytest.mark.parametrize("changes", [{}, {"global_pool": "avg"}, {"global_pool": "map", "class_token": False}])
@pytest.mark.parametrize("precision", SCHEDULES)
def test_merging_identical_patches_is_exact(changes, precision):
    """Without positions, equal patches are equal tokens, and merging them is exact."""
    torch.manual_seed(0)
    settings = {"img_size": 64, "patch_size": 8, "embed_dim": 32, "depth": 4, "num_heads": 2, "pos_embed": "none"}
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0, **settings | changes).eval()
    tiles = torch.randn(5, 3, 8, 8)[torch.randint(5, (3, 8, 8))]
    images = tiles.permute(0, 3, 1, 4, 2, 5).reshape(3, 3, 64, 64)
    with torch.no_grad():
        expected = network(images)
        merging, blocks = replace_vit_blocks(network, schedule=SCHEDULES[precision])
        tokens = []
        blocks[-1].qkv.register_forward_hook(lambda _, inputs, __: tokens.append(inputs[0].shape[1]))
        torch.testing.assert_close(merging(images), expected, atol=1e-4, rtol=0)
    assert tokens[0] < 50


def test_quantised_patches_are_closer_than_rounded_weights():
    torch.manual_seed(0)
    mean, std = torch.tensor([0.48, 0.46, 0.41]), torch.tensor([0.27, 0.26, 0.28])
    pixels = torch.from_numpy(skimage.data.coffee()[:384, :384]).unfold(0, 32, 32).unfold(1, 32, 32)
    patches = ((pixels.movedim(2, -1) / 255 - mean) / std).flatten(2)
    layer = torch.nn.Linear(32 * 32 * 3, 64).requires_grad_(False)
    diffused, rounded = QuantisedPatchLinear(layer, (32, 32), mean.tolist(), std.tolist()), QuantisedLinear(layer)
    diffused_error, rounded_error = ((each(patches) - layer(patches)).norm() for each in (diffused, rounded))
    assert diffused_error < rounded_error / 2


def test_int8_does_not_overflow_without_vnni():
    program = (
        "import torch; from embeddings.backbones.linears import QuantisedLinear;"
        "layer = torch.nn.Linear(256, 64).requires_grad_(False); layer.weight.fill_(1); x = torch.ones(64, 256);"
        "torch.testing.assert_close(QuantisedLinear(layer)(x), layer(x), atol=0, rtol=0.01)"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


@pytest.mark.parametrize(("higher_precision", "options"), [("fp32", {}), ("int8", FAST)])
def test_mostly_cached_directory_continues_in_cached_precision(
    sample_images, tiny_backbone, tmp_path, higher_precision, options
):
    directory = shutil.copytree(sample_images, tmp_path / "photos")
    vasr.embed(directory, backbone=tiny_backbone, device="cpu", precision=higher_precision)
    Image.new("RGB", (40, 40), "red").save(directory / "new.png")
    assert vasr.embed(directory, backbone=tiny_backbone, device="cpu", **options).embedded == 1
    assert [space.precision for space in vasr.cache().spaces] == [higher_precision]


@pytest.mark.slow
def test_dinov2_matches_timm_at_preset_size(sample_images, tmp_path):
    expected = compute_timm_reference("vit_small_patch14_dinov2.lvd142m", sample_images, size=224)
    torch.testing.assert_close(
        compute_vectors(sample_images, tmp_path, backbone="dinov2-s"), expected, atol=1e-3, rtol=0
    )
    with pytest.raises(vasr.UserError, match="no classifier"):
        vasr.embed(sample_images, backbone="dinov2-s", pooling="logits")


@pytest.mark.parametrize(("pooling", "options"), [("pooled", {"num_classes": 0}), ("logits", {})])
def test_any_timm_model_by_name(sample_images, tmp_path, pooling, options):
    actual = compute_vectors(sample_images, tmp_path, backbone="timm:resnet18.a1_in1k", pooling=pooling)
    torch.testing.assert_close(
        actual, compute_timm_reference("resnet18.a1_in1k", sample_images, **options), atol=1e-3, rtol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("vit_large_patch32_384.orig_in21k_ft_in1k", {"depth": 2}),
        ("swin_large_patch4_window12_384.ms_in22k_ft_in1k", {"depths": (1, 1, 1, 1), "embed_dim": 48}),
        ("swinv2_tiny_window8_256", {"depths": (1, 1, 1, 1)}),
        (None, {"global_pool": "avg"}),
        (None, {"qk_norm": True}),
        (None, {"reg_tokens": 2, "init_values": 0.3, "qkv_bias": False}),
    ],
)
def test_local_architectures_match_timm(sample_images, tmp_path, architecture, changes):
    directory = write_random_backbone(tmp_path / "model", architecture, **changes)
    expected = compute_timm_reference(f"local-dir:{directory}", sample_images, num_classes=0)
    torch.testing.assert_close(
        compute_vectors(sample_images, tmp_path, backbone=directory), expected, atol=1e-4, rtol=0
    )


def test_hybrid_vit_runs_in_int8(sample_images, tmp_path):
    directory = write_random_backbone(tmp_path / "model", "vit_tiny_r_s16_p8_224", depth=2)
    expected = compute_vectors(sample_images, tmp_path, backbone=directory)
    actual = compute_vectors(sample_images, tmp_path, backbone=directory, precision="int8")
    assert torch.cosine_similarity(actual, expected).min() > 0.99


def test_presets_exist_in_timm():
    for name in ("vit-l32", "swin-l"):
        assert PRESETS[name].removeprefix("timm:") in timm.list_pretrained()


def test_missing_weights_raise_instead_of_random_initialisation(sample_images, tiny_backbone, tmp_path):
    (tmp_path / "timm").mkdir()
    shutil.copy(tiny_backbone / "config.json", tmp_path / "timm")
    (tmp_path / "clip").mkdir()
    (tmp_path / "clip/open_clip_config.json").write_text(json.dumps({"model_cfg": open_clip.get_model_config(CLIP[0])}))
    for backbone in (tmp_path / "timm", tmp_path / "clip", "open_clip:ViT-B-32", "timm:vit_huge_patch16_gap_224"):
        with pytest.raises(vasr.UserError, match=r"Cannot load a model|no pretrained model"):
            vasr.embed(sample_images, backbone=backbone)


def check_shapes(name):
    """Load a model without values, and pass an image through its preprocessing and its network."""
    with torch.device("meta"):
        loaded = load_backbone(parse_backbone(name))
        network, _ = replace_vit_blocks(loaded.network)
        image = Image.new("RGB", (301, 203))
        for transform in loaded.transforms:
            image = transform(image)
        assert image.size[::-1] == tuple(loaded.size)
        output = network(torch.zeros(2, 3, *loaded.size))
    assert (output.ndim, len(output)) == (2, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [module for module in timm.list_modules() if timm.list_models(module=module, pretrained=True)]
)
def test_each_family_of_timm(family, monkeypatch):
    monkeypatch.setattr("embeddings.backbones.loading.fetch_file", lambda *_: "unused")
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    names = timm.list_models(module=family, pretrained=True)
    check_shapes("timm:" + next((name for name in names if "tiny" in name or "small" in name), names[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        "RN50", "ViT-B-32", "convnext_base", "coca_ViT-B-32", "mammut_ViT-L-14", "EVA02-B-16", "ViT-B-16-SigLIP",
        "ViT-B-16-SigLIP2-naflex", "ViT-L-14-CLIPA", "MobileCLIP-S1", "MobileCLIP-B", "ViTamin-S", "PE-Core-T-16-384",
    ],
)  # fmt: skip
def test_each_family_of_open_clip(family, monkeypatch):
    monkeypatch.setattr("embeddings.backbones.loading.fetch_file", lambda *_: "unused")

    def create(name, pretrained, **options):
        model, _, transform = open_clip.create_model_and_transforms(name, device="meta", **options)
        return model, transform

    monkeypatch.setattr(open_clip, "create_model_from_pretrained", create)
    check_shapes(f"open_clip:{family}/{dict(open_clip.list_pretrained())[family]}")
