"""Backbones from a mock Hub: downloaded once, then loaded with no request; and remedies that work when followed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import open_clip
import pytest
import tokenizers
from huggingface_hub import constants, hf_hub_download

import vasr
from embeddings.backbones.names import parse_backbone
from embeddings.cache.vectors import Cache
from embeddings.text import TextEmbedder
from scripts.synthetic import write_noise_images, write_random_backbone, write_random_clip
from tests.mock_hub import connect_client, serve_hub

SIGLIP = "open_clip:tiny-siglip/test"
TIMM_MODEL = "test_vit.r160_in1k"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock Hub, which this process uses with an empty Hub cache. It has the backbone `SIGLIP`."""
    text_config = {"no_causal_mask": True, "pool_type": "last", "vocab_size": 4, "context_length": 6}
    text_config |= {"hf_tokenizer_name": "lab/siglip", "tokenizer_kwargs": {"clean": "canonicalize"}}
    directory = write_random_clip(tmp_path / "hub/siglip", **text_config)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<pad>": 1, "red": 2, "hat": 3}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    model_config = json.loads((directory / "open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny-siglip", model_config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny-siglip", {"test": {"hf_hub": "lab/siglip/"}})
    with serve_hub(tmp_path / "hub") as server:
        connect_client(server, tmp_path, monkeypatch)
        yield server


@pytest.fixture
def images(tmp_path):
    return write_noise_images(tmp_path / "images", 6) / "0"


def solve_analogy(images, **options):
    return vasr.solve(*sorted(images.iterdir())[:3], gallery=images, **options)


def run_advised_download(error, hub, directory):
    """Run the message's `hf download` command, with `directory` as any DIR."""
    arguments = shlex.split(re.search(r"`hf (download .*?)`", str(error))[1])
    arguments = [str(directory) if argument == "DIR" else argument for argument in arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(hub.root.parent / "other_home")}
    environment["HF_HUB_DISABLE_UPDATE_CHECK"] = "1"
    subprocess.run([sys.executable, "-m", "huggingface_hub.cli.hf", *arguments], env=environment, check=True)


@pytest.mark.parametrize(
    ("backbone", "reasoner"),
    [(SIGLIP, "adaptive"), (f"timm:{TIMM_MODEL}@32", "adaptive"), (f"timm:hf-hub:lab/{TIMM_MODEL}", "adaptive")],
)
def test_downloaded_backbone_loads_with_no_request(hub, images, tmp_path, backbone, reasoner):
    write_random_backbone(hub.root / TIMM_MODEL, TIMM_MODEL)
    expected = solve_analogy(images, backbone=backbone)
    assert hub.requests
    hub.requests.clear()
    actual = solve_analogy(images, backbone=backbone, cache=tmp_path / "empty_cache")
    assert hub.requests == []
    assert (actual.reasoner, actual.ranking) == (reasoner, expected.ranking)


def test_tokenizer_download_after_new_commit_keeps_weights_available(hub, images, tmp_path):
    vasr.embed(images, backbone=SIGLIP)
    hub.commit = "b" * 40
    TextEmbedder(parse_backbone(SIGLIP), Cache())(["red hat"])
    hub.is_down = True
    assert solve_analogy(images, backbone=SIGLIP, cache=tmp_path / "empty_cache").reasoner == "adaptive"


def test_newly_downloaded_revision_is_not_served_old_vectors(hub, images):
    write_random_backbone(hub.root / TIMM_MODEL, TIMM_MODEL)
    counts = [vasr.embed(images, backbone=f"timm:{TIMM_MODEL}").embedded for _ in range(2)]
    write_random_backbone(hub.root / TIMM_MODEL, TIMM_MODEL, seed=1)
    hub.commit = "b" * 40
    hf_hub_download(f"timm/{TIMM_MODEL}", "model.safetensors")
    assert [*counts, vasr.embed(images, backbone=f"timm:{TIMM_MODEL}").embedded] == [6, 0, 6]


@pytest.mark.parametrize("command", ["solve", "serve", "eval", "compare"])
def test_default_reasoner_is_not_replaced_when_tokenizer_download_fails(hub, images, photo_dataset, tmp_path, command):
    vasr.embed(images, backbone=SIGLIP)
    hub.is_down = True
    calls = {
        "solve": lambda: solve_analogy(images, backbone=SIGLIP),
        "serve": lambda: vasr.serve(images, backbone=SIGLIP, port=0, block=False).wait_until_ready(),
        "eval": lambda: vasr.eval(photo_dataset, backbone=SIGLIP),
        "compare": lambda: vasr.compare(photo_dataset, backbone=SIGLIP, out=tmp_path / "runs", max_steps=1),
    }
    with pytest.raises(vasr.UserError, match=r"Cannot download the tokenizer of .* from lab/siglip.*`direction`"):
        calls[command]()
    assert solve_analogy(images, backbone=SIGLIP, reasoner="direction").reasoner == "direction"


@pytest.mark.parametrize(("backbone", "reasoner"), [(SIGLIP, "adaptive"), (f"timm:{TIMM_MODEL}@32", "adaptive")])
def test_offline_remedy_gives_same_backbone(hub, images, tmp_path, monkeypatch, backbone, reasoner):
    write_random_backbone(hub.root / TIMM_MODEL, TIMM_MODEL)
    solve_analogy(images, backbone=backbone, cache=tmp_path / "online_cache")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "offline_hub_cache"))
    hub.is_down = True
    with pytest.raises(vasr.UserError, match="Cannot download the weights") as caught:
        solve_analogy(images, backbone=backbone)

    hub.is_down = False
    run_advised_download(caught.value, hub, tmp_path / "transfer")
    hub.is_down = True
    shutil.copytree(tmp_path / "transfer", re.search(r"into (.*), and repeat", str(caught.value))[1])
    assert solve_analogy(images, backbone=backbone).reasoner == reasoner
    assert Cache().list_spaces() == Cache(tmp_path / "online_cache").list_spaces()


def test_directory_without_tokenizer_gets_working_remedy(hub, images, tmp_path):
    directory = shutil.copytree(hub.root / "siglip", tmp_path / "my model", ignore=shutil.ignore_patterns("token*"))
    with pytest.raises(vasr.UserError, match=r"lacks tokenizer\.json") as caught:
        solve_analogy(images, backbone=directory)
    run_advised_download(caught.value, hub, None)
    assert solve_analogy(images, backbone=directory).reasoner == "adaptive"


def test_gated_repository_gets_working_remedy(hub, images, monkeypatch):
    write_random_backbone(hub.root / "gated")
    with pytest.raises(vasr.UserError, match=r"gated\. Accept its terms at https://huggingface.co/lab/gated, .*login"):
        vasr.embed(images, backbone="timm:hf-hub:lab/gated")
    monkeypatch.setenv("HF_TOKEN", "granted")
    assert vasr.embed(images, backbone="timm:hf-hub:lab/gated").embedded == 6


def test_offline_mode_is_named(hub, images, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(vasr.UserError, match="Unset HF_HUB_OFFLINE"):
        vasr.embed(images, backbone=SIGLIP)
