"""Data sets and runs from a mock Hub on loopback, through the real client."""

import shutil

import pytest
from huggingface_hub import ModelCard, constants

import vasr
from tests.mock_hub import connect_client, serve_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (tmp_path / "hub").mkdir()
    with serve_hub(tmp_path / "hub") as server:
        connect_client(server, tmp_path, monkeypatch)
        yield server


def test_gated_dataset_needs_token_and_then_loads_offline(
    hub, photo_dataset, warm_cache_options, tmp_path, monkeypatch
):
    shutil.copytree(photo_dataset / "images", tmp_path / "vasr_images")
    shutil.make_archive(str(hub.root / "gated/vasr_images"), "zip", tmp_path, "vasr_images")
    shutil.copy(photo_dataset / "test.csv", hub.root / "gated/test_gold.csv")
    options = {"reasoner": "arithmetic", **warm_cache_options}
    with pytest.raises(vasr.UserError, match=r"huggingface\.co/datasets/lab/gated.*hf auth login"):
        vasr.eval("hf:lab/gated", **options)
    expected = vasr.eval(photo_dataset, **options).accuracy
    monkeypatch.setenv("HF_TOKEN", "granted")
    assert vasr.eval("hf:lab/gated", **options).accuracy == expected
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert vasr.eval("hf:lab/gated", **options).accuracy == expected


def test_unknown_repository_is_reported(hub, run_cli):
    status, _, error = run_cli("embed", "hf:lab/nothing")
    assert status == 2
    assert "no such repository" in error


def test_run_loads_from_hub_and_has_model_card(hub, photo_dataset, warm_cache_options):
    run, cache = hub.root / "solver", warm_cache_options["cache"]
    vasr.train(photo_dataset, reasoner="concat", out=run, epochs=1, **warm_cache_options)
    expected = vasr.eval(photo_dataset, run=run, cache=cache).accuracy
    assert vasr.eval(photo_dataset, run="hf:lab/solver", cache=cache).accuracy == expected
    card = ModelCard.load(run / "README.md")
    assert card.data.library_name == "vasr"
    assert "480 training problems" in card.text
    assert str(photo_dataset.parent) not in card.text


def test_download_is_not_retried_without_connection(hub, photo_dataset):
    hub.is_down = True
    with pytest.raises(vasr.UserError, match=r"from timm/vit_small_patch14_dinov2\.lvd142m"):
        vasr.embed(photo_dataset, backbone="dinov2-s")
    assert len(hub.requests) == 1
