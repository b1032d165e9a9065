from dataclasses import replace

import numpy as np
import open_clip
import pytest
import tokenizers
import torch
from safetensors.numpy import load_file

import vasr
from embeddings.backbones.names import parse_backbone
from embeddings.backbones.text import TextTower
from embeddings.cache import bundled_text
from embeddings.cache.vectors import Cache
from embeddings.text import TextEmbedder, hash_phrase
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import make_phrases
from scripts.synthetic import write_noise_images, write_random_clip

PHRASES = ["red", "a photo of a dog in the snow", "Crème brûlée, 2 × 靴", "very " * 200, "red"]
TEMPLATED = ["a photo of a dog", "a photo of a cat", "a drawing of a dog", "the photo of a dog"]


def test_vectors_match_open_clip_in_any_batch(tiny_clip_backbone):
    model = open_clip.create_model(f"local-dir:{tiny_clip_backbone}").eval()
    with torch.no_grad():
        expected = model.encode_text(open_clip.get_tokenizer(f"local-dir:{tiny_clip_backbone}")(PHRASES)).numpy()
    embedder = TextEmbedder(parse_backbone(tiny_clip_backbone), Cache())
    single_phrase = embedder(PHRASES[1:2])
    np.testing.assert_allclose(embedder(PHRASES), expected, atol=1e-5)
    np.testing.assert_array_equal(embedder(PHRASES)[1], single_phrase[0])


def test_phrases_with_shared_prefixes_match_open_clip(tiny_clip_backbone):
    model = open_clip.create_model(f"local-dir:{tiny_clip_backbone}").eval()
    with torch.no_grad():
        expected = model.encode_text(open_clip.get_tokenizer(f"local-dir:{tiny_clip_backbone}")(TEMPLATED)).numpy()
    np.testing.assert_allclose(
        TextEmbedder(parse_backbone(tiny_clip_backbone), Cache())(TEMPLATED), expected, atol=1e-5
    )


def test_cached_phrases_load_no_model_and_are_listed_and_removed_with_their_backbone(tiny_clip_backbone, monkeypatch):
    first = TextEmbedder(parse_backbone(tiny_clip_backbone), Cache())(PHRASES)
    monkeypatch.setattr("embeddings.backbones.text.TextTower", lambda *_: pytest.fail("The tower was loaded"))
    np.testing.assert_array_equal(TextEmbedder(parse_backbone(tiny_clip_backbone), Cache())(PHRASES[::-1]), first[::-1])
    assert [(space.pooling, space.vectors) for space in vasr.cache().spaces] == [("text", 4)]
    assert vasr.cache(prune=True).removed == 0
    assert vasr.cache(remove=[str(tiny_clip_backbone)]).removed == 4


def test_first_answer_uses_bundled_vectors_that_match_the_tower(tmp_path, monkeypatch):
    request, phrases = parse_backbone("clip-b32"), make_phrases(GENERAL_FACETS)[::40]
    tower = TextTower(replace(request, pooling="text"), "cpu")
    monkeypatch.setattr("embeddings.backbones.text.TextTower", lambda *_: pytest.fail("The tower was loaded"))
    a, b, c, *_ = sorted(write_noise_images(tmp_path / "images", 6).glob("*/*"))
    assert vasr.solve(a, b, c, gallery=tmp_path / "images", backbone="clip-b32").ranking
    embedder = TextEmbedder(request, Cache())
    assert embedder.features == tower.features
    np.testing.assert_allclose(embedder(phrases), tower(phrases), atol=1e-4)

    monkeypatch.setattr(bundled_text, "_hash_weights_file", lambda *_: "of other weights")
    assert bundled_text.copy_bundled_vectors(request, Cache(tmp_path / "other")) is None


@pytest.mark.parametrize("preset", ["clip-b32", "siglip2-b16"])
def test_bundle_holds_the_general_facets(preset):
    digests = load_file(bundled_text.DIRECTORY / f"{preset}.safetensors")["digests"]
    assert set(map(bytes, digests)) == set(map(hash_phrase, make_phrases(GENERAL_FACETS)))


def test_siglip_tower_uses_local_tokenizer_and_full_padding(tmp_path):
    text = {"no_causal_mask": True, "proj_bias": True, "pool_type": "last", "vocab_size": 4, "context_length": 6}
    directory = write_random_clip(
        tmp_path / "model", **text, hf_tokenizer_name="any", tokenizer_kwargs={"clean": "canonicalize"}
    )
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<pad>": 1, "red": 2, "hat": 3}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    with torch.no_grad():
        model = open_clip.create_model(f"local-dir:{directory}").eval()
        expected = model.encode_text(torch.tensor([[2, 3, 1, 1, 1, 1], [3] * 6])).numpy()
    np.testing.assert_allclose(
        TextEmbedder(parse_backbone(directory), Cache())(["Red, HAT!", "hat " * 9]), expected, atol=1e-5
    )
