import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

import vasr
from embeddings.backbones.encoder import Encoder
from embeddings.backbones.names import parse_backbone
from embeddings.cache.vectors import Cache
from embeddings.text import TextEmbedder

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
VISION = SIZES | {"image_size": 32, "patch_size": 8, "intermediate_size": 48}
TEXT = SIZES | {"intermediate_size": 48, "vocab_size": 8, "max_position_embeddings": 8, "eos_token_id": 7}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
# For each: the model, its processor, and the library's own vector.
MODELS = {
    "fine-tuned vit": lambda: (
        hf.ViTForImageClassification(hf.ViTConfig(**VISION, num_labels=3)),
        hf.ViTImageProcessor(size=SQUARE),
        lambda model, x: model.vit(x).last_hidden_state[:, 0],
    ),
    "dinov2": lambda: (
        hf.Dinov2Model(hf.Dinov2Config(**SIZES, image_size=56, patch_size=8)),
        hf.BitImageProcessor(**CROPPED),
        lambda model, x: model(x).pooler_output,
    ),
    "registers": lambda: (
        hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**SIZES, image_size=56, patch_size=8)),
        hf.BitImageProcessor(**CROPPED),
        lambda model, x: model(x).pooler_output,
    ),
    "clip": lambda: (
        hf.CLIPModel(hf.CLIPConfig(vision_config=VISION, text_config=TEXT, projection_dim=16)),
        hf.CLIPImageProcessor(**CROPPED),
        lambda model, x: model.get_image_features(x).pooler_output,
    ),
    "siglip": lambda: (
        hf.SiglipModel(hf.SiglipConfig(vision_config=VISION, text_config=TEXT)),
        hf.SiglipImageProcessor(size=SQUARE),
        lambda model, x: model.get_image_features(x).pooler_output,
    ),
    "resnet": lambda: (
        hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")),
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}),
        lambda model, x: model(x).pooler_output.flatten(1),
    ),
}


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    for index, shape in enumerate([(40, 70, 3), (91, 50, 3), (20, 20, 3)]):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, shape, np.uint8)).save(
            tmp_path / f"images/{index}.png"
        )
    return tmp_path / "images"


def open_images(directory):
    return [Image.open(path).convert("RGB") for path in sorted(directory.iterdir())]


def save_model(name, directory):
    torch.manual_seed(0)
    model, processor, compute_vectors = MODELS[name]()
    for parameter in model.eval().requires_grad_(False).parameters():  # biases and layer scales start constant
        parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model, processor, compute_vectors


def embed_images(directory, **options):
    vasr.embed(directory, export=directory.parent / "vectors.npz", **options)
    return np.load(directory.parent / "vectors.npz")["vectors"]


@pytest.mark.parametrize("name", MODELS)
def test_directory_gives_the_librarys_vectors(name, images, tmp_path):
    model, processor, compute_vectors = save_model(name, tmp_path / "model")
    expected = compute_vectors(model, processor(open_images(images), return_tensors="pt").pixel_values)
    np.testing.assert_allclose(
        embed_images(images, backbone=tmp_path / "model", precision="fp32"), expected, atol=2e-3, rtol=2e-3
    )
    if name != "resnet":
        encoder = Encoder(parse_backbone(f"{tmp_path / 'model'}@48", "patches", [1]), "fp32", "cpu")
        assert (len(encoder.blocks), encoder.features.backbone.patches[1:3]) == (2, (6, 6))


def test_logits_are_the_fine_tuned_classifiers(images, tmp_path):
    model, processor, _ = save_model("fine-tuned vit", tmp_path / "model")
    expected = model(**processor(open_images(images), return_tensors="pt")).logits
    actual = embed_images(images, backbone=tmp_path / "model", pooling="logits", precision="fp32")
    np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_text_tower_gives_the_librarys_vectors(name, tmp_path):
    model = save_model(name, tmp_path)[0]
    assert not parse_backbone(tmp_path).has_text_tower
    words = ["a", "b", "c", "a</w>", "b</w>", "c</w>", "<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[])
    tokenizer.save_pretrained(tmp_path)
    assert parse_backbone(tmp_path).has_text_tower
    phrases = ["a", "ab c", "abc " * 9]
    tokens = tokenizer(phrases, padding="max_length", truncation=True, max_length=8, return_tensors="pt").input_ids
    expected = model.get_text_features(tokens).pooler_output
    np.testing.assert_allclose(TextEmbedder(parse_backbone(tmp_path), Cache())(phrases), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.slow
def test_advice_for_a_hub_name_gives_the_librarys_vectors(photo_dataset, tmp_path):
    (images := tmp_path / "images").mkdir()
    shutil.copy(photo_dataset / "images/cat/plain/0.jpg", images)
    advice = set()
    for prefix in ("", "timm:", "timm:hf-hub:", "open_clip:", "https://huggingface.co/"):
        with pytest.raises(vasr.UserError) as error:
            vasr.embed(images, backbone=f"{prefix}facebook/dinov2-small")
        advice.add(re.search(r"rite --backbone (\S+)\.$", str(error.value))[1])
    (backbone,) = advice
    (actual,) = embed_images(images, backbone=backbone, precision="fp32")
    extract_features = hf.pipeline("image-feature-extraction", "facebook/dinov2-small", device="cpu")
    expected = extract_features(str(images / "0.jpg"), pool=True, return_tensors=True)
    assert torch.cosine_similarity(torch.tensor(actual), expected[0], dim=0) > 0.9999


def test_incomplete_directory_is_refused_by_cause(images, tmp_path, monkeypatch):
    directory = tmp_path / "model"
    save_model("dinov2", directory)

    def check_error(message):
        with pytest.raises(vasr.UserError, match=message):
            vasr.embed(images, backbone=directory)

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        check_error("pip install")
    weights = load_file(directory / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    check_error(r"lacks the weights layernorm\.bias")
    (directory / "preprocessor_config.json").unlink()
    check_error("AutoImageProcessor")
    (directory / "config.json").write_text(json.dumps({"model_type": "bert"}))
    check_error("is no image encoder")
