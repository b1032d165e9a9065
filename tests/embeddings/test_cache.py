"""Cache hits, invalidation, corruption and migration."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import vasr
from embeddings.images import source
from scripts.synthetic import write_noise_images, write_random_backbone
from tests.embeddings.conftest import embed_and_export, get_counts


@pytest.fixture
def wait_for_signature(monkeypatch):
    """Shorten the timestamp resolution, and return a function that waits until signatures are trusted."""
    monkeypatch.setattr(source, "TIMESTAMP_RESOLUTION_NS", 20_000_000)
    return lambda: time.sleep(0.03)


def test_renamed_copied_and_zipped_images_are_cache_hits(image_directory, tiny_backbone, tmp_path):
    _, before = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    (image_directory / "0/1.jpg").rename(image_directory / "renamed.JPG")
    shutil.copy(image_directory / "0/2.jpg", image_directory / "2.jpg")
    for path in (image_directory, shutil.make_archive(str(image_directory), "zip", image_directory)):
        result, after = embed_and_export(path, tmp_path, backbone=tiny_backbone)
        assert get_counts(result) == (0, 7, 0)
        assert np.array_equal(after["renamed.JPG"], before["0/1.jpg"])


@pytest.mark.parametrize("wait", [True, False])
def test_changed_content_with_same_size_and_mtime_is_cache_miss(tmp_path, tiny_backbone, wait_for_signature, wait):
    path = tmp_path / "images/a.bmp"
    path.parent.mkdir()
    vectors = []
    for colour in ("red", "blue"):
        Image.new("RGB", (32, 32), colour).save(path)
        os.utime(path, ns=(10**18, 10**18))
        if wait:
            wait_for_signature()
        vectors.append(embed_and_export(path.parent, tmp_path, backbone=tiny_backbone)[1]["a.bmp"])
    assert not np.allclose(*vectors)


def test_other_weights_preprocessing_pooling_or_precision_give_new_vectors(image_directory, tmp_path):
    backbone = write_random_backbone(tmp_path / "model")

    def count_embedded(**options):
        return vasr.embed(image_directory, backbone=backbone, device="cpu", **options).embedded

    assert [count_embedded(precision="fp32"), count_embedded()] == [6, 0]
    assert count_embedded(pooling="logits") == 6
    assert count_embedded(precision="bf16") == 6
    assert count_embedded(fast=True) == 6
    write_random_backbone(backbone, seed=1)
    assert count_embedded() == 6
    config = json.loads((backbone / "config.json").read_text())
    config["pretrained_cfg"]["crop_pct"] = 0.5
    (backbone / "config.json").write_text(json.dumps(config))
    assert [count_embedded(), count_embedded()] == [6, 0]
    assert len(vasr.cache().spaces) == 6


def test_cached_embed_with_undecodable_file_imports_no_heavy_library(image_directory, tiny_backbone):
    (image_directory / "bad.jpg").write_text("not an image")
    vasr.embed(image_directory, backbone=tiny_backbone)
    program = "import sys, vasr; print(vasr.embed(sys.argv[1], backbone=sys.argv[2]).cached, *sys.modules)"
    command = [sys.executable, "-c", program, image_directory, tiny_backbone]
    cached_count, *modules = subprocess.check_output(command, text=True).split()
    assert cached_count == "6"
    assert {"embeddings.embedder", "embeddings.images.shards"} <= set(modules)
    assert not {"torch", "pandas", "cv2"} & set(modules)


@pytest.mark.slow
def test_training_needs_neither_images_nor_weights(dataset_copy, tmp_path, cache_directory):
    backbone = write_random_backbone(tmp_path / "model")
    vasr.embed(dataset_copy, backbone=backbone, precision="bf16")
    expected = vasr.train(dataset_copy, reasoner="concat", epochs=1, out=tmp_path / "here", backbone=backbone)
    shutil.rmtree(backbone)
    shutil.rmtree(dataset_copy / "images")
    data = dataset_copy.rename(tmp_path / "tables")
    cache = cache_directory.rename(tmp_path / "carried")
    assert vasr.cache(prune=True, cache=cache).removed == 0
    result = vasr.train(data, reasoner="concat", epochs=1, out=tmp_path / "there", backbone=backbone, cache=cache)
    assert result.dev_accuracy == expected.dev_accuracy


def test_newer_or_corrupt_cache_is_rejected(cache_directory):
    vasr.cache()
    sqlite3.connect(cache_directory / "vectors.sqlite").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(vasr.UserError, match="newer vasr"):
        vasr.cache()
    (cache_directory / "vectors.sqlite").write_bytes(b"x" * 5000)
    with pytest.raises(vasr.UserError, match="damaged"):
        vasr.cache()


def test_corrupt_vector_is_reported_and_recomputed(image_directory, tiny_backbone, tmp_path, cache_directory):
    _, before = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    file = cache_directory / "vectors.sqlite"
    part = before["0/3.jpg"].tobytes()[40:48]
    file.write_bytes(file.read_bytes().replace(part, bytes(8)))
    with pytest.raises(vasr.UserError, match=r"vectors\.sqlite is damaged: 1 of its vectors"):
        embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    np.testing.assert_equal(embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)[1], before)


def test_lookup_respects_sqlite_variable_limit(tiny_backbone, tmp_path, monkeypatch):
    def connect(*arguments, real_connect=sqlite3.connect, **options):
        connection = real_connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 9)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)
    assert len(embed_and_export(write_noise_images(tmp_path / "many", 30), tmp_path, backbone=tiny_backbone)[1]) == 30


def test_format_1_migration_deletes_only_misdecoded_vectors(image_directory, tiny_backbone, tmp_path, cache_directory):
    grey = np.asarray(Image.open(image_directory / "0/0.jpg").convert("L"), np.uint16)
    Image.fromarray(grey * 16).save(image_directory / "twelve.tif")
    Image.fromarray(grey * 250).save(image_directory / "sixteen.tif")
    vasr.embed(image_directory, backbone=tiny_backbone)
    with sqlite3.connect(cache_directory / "vectors.sqlite") as connection:
        connection.execute("UPDATE vectors SET vector = ?", [np.ones(64, "<f4").tobytes()])
        connection.executescript(
            "DROP TABLE thumbnails; DROP TABLE replaced; DROP TABLE unchecked; PRAGMA user_version = 1"
        )
    result, vectors = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    assert [name for name, vector in vectors.items() if (vector != 1).any()] == ["twelve.tif"]
    assert (result.embedded, vasr.embed(image_directory, backbone=tiny_backbone).embedded) == (1, 0)
