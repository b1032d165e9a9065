"""Which files in a directory are embedded, and which are reported as failures."""

import os
import shutil

import numpy as np
from PIL import Image

import vasr
from tests.embeddings.conftest import embed_and_export, get_counts


def test_unusual_names_are_embedded_and_system_files_skipped(image_directory, tiny_backbone, tmp_path):
    names = ["a b/é 写.jpg", "other/é 写.jpg", "no extension", "wrong.png", "new\nline.jpg", os.fsdecode(b"\xff.jpg")]
    _, before = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    for i, name in enumerate(names):
        (image_directory / name).parent.mkdir(exist_ok=True)
        (image_directory / f"0/{i}.jpg").rename(image_directory / name)
    for name in (
        ".hidden.jpg",
        "._a.jpg",
        "__MACOSX/a.jpg",
        ".thumbs/a.jpg",
        "Thumbs.db",
        "notes.txt",
        "test results.csv",
    ):
        (image_directory / name).parent.mkdir(exist_ok=True)
        (image_directory / name).write_text("not an image")
    (image_directory / "loop").symlink_to(image_directory)
    result, after = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    assert (result.images, result.failed) == (6, 0)
    assert all(np.array_equal(after[name], before[f"0/{i}.jpg"]) for i, name in enumerate(names))


def test_undecodable_files_are_reported_without_shifting_vectors(image_directory, tiny_backbone, tmp_path):
    _, clean = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone, cache=tmp_path / "clean")
    (image_directory / "0/1.jpg").write_bytes((image_directory / "0/1.jpg").read_bytes()[:700])
    (image_directory / "0/3.jpg").write_bytes(b"")
    (image_directory / "gone.jpg").symlink_to("nowhere")
    Image.new("RGB", (60_000, 1)).save(image_directory / "strip.png")
    result, vectors = embed_and_export(image_directory, tmp_path, backbone=tiny_backbone)
    assert list(result.failures) == ["0/1.jpg", "0/3.jpg", "gone.jpg"]
    assert get_counts(result) == (5, 0, 3)
    assert all(np.array_equal(vectors[f"0/{i}.jpg"], clean[f"0/{i}.jpg"]) for i in (0, 2, 4, 5))


def test_unlistable_directory_is_reported_as_failure(image_directory, tiny_backbone, monkeypatch):
    (image_directory / "private").mkdir()
    access = os.access  # permission bits would not stop root, who may be running this
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith("private") and access(path, mode))
    result = vasr.embed(image_directory, backbone=tiny_backbone)
    assert (result.embedded, list(result.failures)) == (6, ["private/"])


def test_recycle_bins_circular_symlink_and_unsupported_formats_are_skipped(run_cli, image_directory, tiny_backbone):
    for name in ("#recycle", "@Recycle", "#snapshot"):
        shutil.copytree(image_directory / "0", image_directory / name)
    (image_directory / "self").symlink_to("self")
    for suffix in ("jp2", "ppm", "tga", "pcx"):
        Image.open(image_directory / "0/0.jpg").save(image_directory / f"other.{suffix}")
    for name in ("a.JXL", "b.jxl", "c.exr"):
        (image_directory / name).write_bytes(b"\0\0\0\x18ftypcrx " + bytes(100))
    (image_directory / "notes.txt").write_text("P1 is the first pathway")
    result = vasr.embed(image_directory, backbone=tiny_backbone)
    assert (result.images, result.failed, result.unsupported) == (10, 0, {"EXR": 1, "JXL": 2})
    assert "1 EXR, 2 JXL" in run_cli("embed", image_directory, "--backbone", tiny_backbone)[1]
