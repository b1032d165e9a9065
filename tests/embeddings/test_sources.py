"""Which files of a directory, a shard or a zip are images, what they are called, and what is counted as skipped."""

import io
import json
import tarfile
import unicodedata
import zipfile

import pandas as pd
import pytest
from PIL import Image

import vasr
from embeddings.images.source import open_source
from scripts.synthetic import write_noise_images
from tests.embeddings.test_shards import write_tar


def encode_image(shade, image_format="JPEG"):
    Image.new("RGB", (40, 30), (shade, 255 - shade, 90)).save(file := io.BytesIO(), image_format)
    return file.getvalue()


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def test_shards_and_loose_images_are_both_read_and_skipped_files_are_counted(run_cli, tiny_backbone, tmp_path):
    loose = {"preview.jpg": encode_image(0), "1.jpg": encode_image(20), "no extension": encode_image(40)}
    directory = write_files(tmp_path / "shards", loose | {"002.tar.zst": b"\x28\xb5\x2f\xfd"})
    shard = write_tar(directory / "000.tar", {"0.jpg": encode_image(60), "1.jpg": encode_image(80)})
    write_tar(directory / "code.tar.gz", {"main.py": b""})
    with tarfile.open(shard, "a") as archive:
        link, repeated = tarfile.TarInfo("link.jpg"), tarfile.TarInfo("0.jpg")
        link.type, link.linkname, repeated.size = tarfile.SYMTYPE, "0.jpg", len(encode_image(100))
        archive.addfile(link)
        archive.addfile(repeated, io.BytesIO(encode_image(100)))
    source = open_source(directory)
    expected = loose | {"0.jpg": encode_image(100), "000.tar/1.jpg": encode_image(80)}
    assert {name: source.read_file(name) for name in source.list_image_names()} == expected
    result = vasr.embed(directory, backbone=tiny_backbone)
    assert (result.embedded, result.failed) == (5, 0)
    assert result.unsupported == {"TAR.ZST": 1, "link": 1, "repeated name": 1, "tar without images": 1}
    assert "1 TAR.ZST, 1 link, 1 repeated name" in run_cli("embed", directory, "--backbone", tiny_backbone)[1]
    with pytest.raises(vasr.UserError, match=r"\.tar\.zst archive"):
        vasr.embed(directory / "002.tar.zst", backbone=tiny_backbone)


def test_answer_image_written_among_shards_does_not_change_the_answers(image_directory, tiny_backbone, tmp_path):
    paths = sorted(image_directory.glob("0/*"))
    shard = write_tar(tmp_path / "shards/000.tar", {path.name: path.read_bytes() for path in paths})
    options = {"gallery": shard.parent, "out": shard.parent / "answer.png", "backbone": tiny_backbone}
    first, second = ([answer.image for answer in vasr.solve(*paths[:3], **options).ranking] for _ in range(2))
    assert sorted(first) == sorted(second) == [str(shard.parent / path.name) for path in paths[3:]]


def test_damaged_tar_among_loose_images_is_a_named_failure(image_directory, tiny_backbone):
    (image_directory / "download.tar.gz").write_bytes(b"\x1f\x8b\x08")
    result = vasr.embed(image_directory, backbone=tiny_backbone)
    assert result.embedded == 6
    assert "download.tar.gz is damaged" in result.failures["download.tar.gz/"]


def test_each_sample_has_one_image_and_its_sidecars_as_labels(tmp_path):
    primary_names = ["0.jpg", "1.jpg", "2.rgb.png", "cat.1.jpg", "cat.2.jpg", "v1.0/3.jpg"]
    files = dict.fromkeys(["0.seg.png", "1.png", "2.depth.png", *primary_names], encode_image(0))
    files |= {"0.cls": b"7\n", "cat.2.cls": b"8", "0.npy": b""}
    files["1.json"] = json.dumps({"colour": "grün", "size": 38, "box": [1, 2], "note": None}).encode()
    for source_path in (write_tar(tmp_path / "shards/0.tar", files), tmp_path / "shards"):
        source = open_source(source_path)
        assert source.list_images() == (primary_names, {"extra image of a sample": 3})
        assert source.has_file("0.seg.png")  # a table may still name it
        assert source.read_label_columns(["cat.2.jpg", "1.jpg", "0.jpg"]) == {
            "cls": ["8", "", "7"],
            "colour": ["", "grün", ""],
            "size": ["", "38", ""],
        }


def test_invalid_label_sidecar_is_named(tmp_path):
    source = open_source(write_tar(tmp_path / "0.tar", {"0.jpg": encode_image(0), "0.json": b"{"}))
    with pytest.raises(vasr.UserError, match=r"0\.json of .*0\.tar"):
        source.read_label_columns(source.list_image_names())


def test_preview_caches_are_skipped_in_every_container(tmp_path):
    originals = ["Mine.photoslibrary/originals/A/1.jpg", "previews/2.jpg", "resources/derivatives/3.jpg"]
    previews = [
        "Catalog Previews.lrdata/0/1.jpg",
        "Mine.photoslibrary/resources/derivatives/masters/1.jpg",
        "Old.photolibrary/Thumbnails/1.jpg",
        "shoot/CaptureOne/Cache/Proxies/1.jpg",
    ]
    files = dict.fromkeys(originals + previews, encode_image(0))
    directory = write_files(tmp_path / "photos", files)
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    for source_path in (directory, tmp_path / "photos.zip", write_tar(tmp_path / "photos.tar", files)):
        assert open_source(source_path).list_image_names() == originals
    assert open_source(directory / "Mine.photoslibrary").list_image_names() == ["originals/A/1.jpg"]
    assert open_source(directory / "Catalog Previews.lrdata").list_image_names() == ["0/1.jpg"]  # when it is asked for


@pytest.mark.parametrize(("name", "encoding"), [("Tür.jpg", "utf-8"), ("写真/猫.jpg", "utf-8"), ("Tür.jpg", "cp437")])
def test_zip_names_without_the_utf8_flag(tmp_path, name, encoding):
    path, placeholder = tmp_path / "photos.zip", "x" * len(name.encode(encoding))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(placeholder, encode_image(0))
        archive.writestr("é.jpg", encode_image(50))  # zipfile sets the flag for this one
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), name.encode(encoding)))
    source = open_source(path)
    assert {name: source.read_file(name) for name in source.list_image_names()} == {
        name: encode_image(0),
        "é.jpg": encode_image(50),
    }


@pytest.mark.parametrize(("stored_form", "typed_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_path_typed_in_another_unicode_form_is_found(tiny_backbone, tmp_path, stored_form, typed_form):
    write_files(tmp_path, {unicodedata.normalize(stored_form, "Zürich/Tür.jpg"): encode_image(0)})
    typed_path = tmp_path / unicodedata.normalize(typed_form, "Zürich/Tür.jpg")
    assert vasr.embed([typed_path], backbone=tiny_backbone).embedded == 1
    assert vasr.embed(typed_path.parent, backbone=tiny_backbone).cached == 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_closed_pil_image_is_named_as_the_cause(tiny_backbone, tmp_path, image_format):
    path = write_files(tmp_path, {"image": encode_image(0, image_format)}) / "image"
    with Image.open(path) as after_context:
        pass
    with path.open("rb") as file:
        after_file_closed = Image.open(file)
    after_close = Image.open(path).convert("RGB")
    after_close.close()
    failures = vasr.embed([after_context, after_file_closed, after_close], backbone=tiny_backbone).failures
    assert ["PIL image or its file was closed" in reason for reason in failures.values()] == [True] * 3


@pytest.fixture
def mixed_directory(tmp_path):
    images = {path.name: path.read_bytes() for path in sorted(write_noise_images(tmp_path / "all", 100).glob("0/*"))}
    write_files(tmp_path / "mixed", {"loose.jpg": images.popitem()[1]})
    return write_tar(tmp_path / "mixed/000.tar.gz", images).parent


def test_label_table_of_shards_and_loose_images_reads_back(mixed_directory, tiny_clip_backbone, tmp_path):
    table_path = tmp_path / "labels.csv"
    vasr.label(mixed_directory, facets={"colour": ["red", "blue"]}, out=table_path, backbone=tiny_clip_backbone)
    assert len(vasr.Gallery(table_path, images=mixed_directory, backbone=tiny_clip_backbone)) == 100
    assert set(pd.read_csv(table_path).path) == set(open_source(mixed_directory).list_image_names())
