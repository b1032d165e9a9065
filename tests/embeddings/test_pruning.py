"""`cache --prune` and `cache --remove` delete exactly the stale or named entries."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import vasr
from embeddings.cache.vectors import Cache
from tests.embeddings.conftest import get_counts


def test_pruning_and_removing(image_directory, tiny_backbone, run_cli):
    vasr.embed(image_directory, backbone=tiny_backbone, precision="fp32")
    (image_directory / "0/0.jpg").unlink()
    assert vasr.cache(prune=True, dry_run=True).spaces[0].vectors == 6
    (features,) = vasr.cache(prune=True).spaces
    assert features.vectors == 5
    assert get_counts(vasr.embed(image_directory, backbone=tiny_backbone)) == (0, 5, 0)
    assert features.id in run_cli("cache")[1]
    assert "Removed 5 vectors" in run_cli("cache", "--remove", features.id)[1]
    assert vasr.embed(image_directory, backbone=tiny_backbone).embedded == 5


@pytest.mark.parametrize("scenario", ["renamed", "unmounted", "zip"])
def test_prune_skips_missing_directory_unless_given_explicitly(
    run_cli, image_directory, tiny_backbone, tmp_path, scenario
):
    source = (
        Path(shutil.make_archive(str(image_directory), "zip", image_directory))
        if scenario == "zip"
        else image_directory / "0"
    )
    vasr.embed(source, backbone=tiny_backbone)
    source.rename(tmp_path / "elsewhere")
    if scenario == "unmounted":
        source.mkdir()
    assert vasr.cache(prune=True).removed == 0
    assert "Removed 6 vectors" in run_cli("cache", "--prune", source)[1]


def test_prune_deletes_overwritten_vector_but_no_user_file(image_directory, tiny_backbone, cache_directory):
    vasr.embed(image_directory, backbone=tiny_backbone)
    Image.new("RGB", (9, 9)).save(image_directory / "0/0.jpg")
    vasr.embed(image_directory, backbone=tiny_backbone)
    for name in ("indexes/mine.faiss", "stores/mine/notes.txt"):
        (cache_directory / name).parent.mkdir(parents=True)
        (cache_directory / name).write_text("mine")
    assert vasr.cache(prune=image_directory).removed == 1
    assert sorted(path.name for path in cache_directory.glob("*/**/*.*")) == ["mine.faiss", "notes.txt"]


@pytest.mark.parametrize("resolution_ns", [0, 10**12], ids=["with signatures", "without signatures"])
@pytest.mark.parametrize("destination", ["0/2024/may", "sibling", "."])
def test_prune_keeps_moved_files_and_drops_overwritten_ones(
    image_directory, tiny_backbone, monkeypatch, destination, resolution_ns
):
    monkeypatch.setattr("embeddings.images.source.TIMESTAMP_RESOLUTION_NS", resolution_ns)
    vasr.embed(image_directory, backbone=tiny_backbone)
    (image_directory / destination).mkdir(parents=True, exist_ok=True)
    for name in ("0.jpg", "1.jpg"):
        (image_directory / "0" / name).rename(image_directory / destination / name)
    (image_directory / "0/2.jpg").rename(image_directory / "0/renamed.jpg")
    for name in ("1.jpg", "3.jpg"):  # the first one's old content was moved; the second one's is gone
        Image.new("RGB", (9, 9)).save(image_directory / "0" / name)
    assert vasr.cache(prune=True, dry_run=True).removed == 1
    assert vasr.cache(prune=True).removed == 1
    assert get_counts(vasr.embed(image_directory, backbone=tiny_backbone)) == (1, 6, 0)


@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_prune_deletes_members_removed_from_archive(image_directory, tiny_backbone, archive_format):
    archive = shutil.make_archive(str(image_directory), archive_format, image_directory)
    vasr.embed(archive, backbone=tiny_backbone)
    (image_directory / "0/0.jpg").unlink()
    (image_directory / "0/1.jpg").rename(image_directory / "renamed.jpg")
    shutil.make_archive(str(image_directory), archive_format, image_directory)
    assert vasr.cache(prune=True).removed == 1
    assert get_counts(vasr.embed(archive, backbone=tiny_backbone)) == (0, 5, 0)


def test_prune_and_remove_erase_thumbnails(image_directory, tiny_backbone, cache_directory):
    paths = sorted(image_directory.glob("0/*"))
    vasr.solve(*paths[:2], Image.radial_gradient("L"), gallery=image_directory, backbone=tiny_backbone)
    assert Cache().count_thumbnails() == 7
    paths[5].unlink()
    (space,) = vasr.cache(prune=True).spaces
    assert Cache().count_thumbnails() == 5
    vasr.cache(remove=[space.id])
    assert b"JFIF" not in (cache_directory / "vectors.sqlite").read_bytes()
