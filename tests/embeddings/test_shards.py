"""Tar shards give the same results as a directory of the same files, and are read sequentially."""

import gzip
import io
import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import vasr
from embeddings.backbones.names import parse_backbone
from embeddings.cache.scan import scan_files
from embeddings.cache.thumbnails import load_thumbnails
from embeddings.cache.vectors import Cache
from embeddings.embedder import Embedder
from embeddings.images.shards import ShardSource
from embeddings.images.source import open_source
from scripts.synthetic import write_noise_images


def write_tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, {".tar": "w", ".xz": "w:xz", ".bz2": "w:bz2"}.get(path.suffix, "w:gz")) as archive:
        for name, data in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def write_shards(directory, images, count, suffix=".tar"):
    """Assign the images and their sidecars to shards at random, so that name order differs from read order."""
    names = random.Random(0).sample(sorted(images), len(images))
    for number in range(count):
        files = {}
        for name in names[number::count]:
            files[name] = images[name]
            files |= {name.replace(".jpg", sidecar): b"7" for sidecar in (".json", ".txt", ".cls")}
        write_tar(directory / f"{number:03}{suffix}", files)
    return directory


@pytest.fixture(scope="module")
def loose_directory(tmp_path_factory):
    return write_noise_images(tmp_path_factory.mktemp("loose"), 120)


@pytest.fixture(scope="module")
def images(loose_directory):
    return {f"0/{path.name}": path.read_bytes() for path in loose_directory.glob("0/*")}


@pytest.fixture(scope="module")
def expected_export(loose_directory, tiny_backbone, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    vasr.embed(loose_directory, backbone=tiny_backbone, export=directory / "loose.npz", cache=directory / "cache")
    return dict(np.load(directory / "loose.npz"))


@pytest.fixture
def jpeg(images):
    return images["0/0.jpg"]


@pytest.fixture
def bytes_read(monkeypatch):
    """The sizes of all reads from gzipped files."""
    sizes = []

    class CountingFile(io.FileIO):
        def read(self, size=-1):
            data = super().read(size)
            sizes.append(len(data))
            return data

    def open_counting(path):
        stream = gzip.GzipFile(fileobj=CountingFile(path))
        stream.myfileobj = stream.fileobj  # closed with the stream
        return stream

    monkeypatch.setattr(gzip, "open", open_counting)
    return sizes


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz", ".tar.xz", ".tar.bz2"])
def test_shards_give_same_vectors_as_directory(expected_export, images, tiny_backbone, tmp_path, suffix):
    directory = write_shards(tmp_path / "shards/train", images, 3, suffix).parent
    for name in ("000.parquet", "000_stats.json", "README.md"):
        (directory / name).write_text("{}")
    assert vasr.embed(directory, backbone=tiny_backbone, export=tmp_path / "shards.npz").embedded == len(images)
    np.testing.assert_equal(dict(np.load(tmp_path / "shards.npz")), expected_export)
    assert len(list(directory.rglob("*.*"))) == 6


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("001.tar", 1), ("{000..002}.tar", 3), ("{000,003}.tar", 2), ("{00{0..1},003}.tar", 3), ("{000.tar,002.tar}", 2),
     ("*.tar", 4), ("", 4)],
)  # fmt: skip
def test_file_pattern_and_directory_paths(images, tmp_path, pattern, count):
    write_shards(tmp_path, images, 4)
    assert len(open_source(tmp_path / pattern).list_image_names()) == count * len(images) // 4


@pytest.mark.parametrize(("pattern", "missing_name"), [("{000..002}.tar", "002.tar"), ("*.tgz", r"\*.tgz")])
def test_a_missing_shard_is_named(images, tmp_path, pattern, missing_name):
    write_shards(tmp_path, images, 2)
    with pytest.raises(vasr.UserError, match=f"{missing_name} does not exist"):
        open_source(tmp_path / pattern)


def test_only_colliding_names_get_shard_prefix(tmp_path):
    write_tar(tmp_path / "a/0.tar", {"./same.jpg": b"first", "unique.jpg": b"unique", "._unique.jpg": b"hidden"})
    write_tar(tmp_path / "b/0.tar", {"same.jpg": b"second"})
    source = open_source(tmp_path)
    contents = {name: source.read_file(name) for name in source.list_image_names()}
    assert contents == {"a/0.tar/same.jpg": b"first", "b/0.tar/same.jpg": b"second", "unique.jpg": b"unique"}
    assert source.get_key_and_signature("b/0.tar/same.jpg")[0] == f"{tmp_path}/b/0.tar\0same.jpg"


def test_a_hard_link_is_an_image(jpeg, tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg)
    os.link(tmp_path / "a.jpg", tmp_path / "b.jpg")
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        for name in ("a.jpg", "b.jpg"):
            archive.add(tmp_path / name, name)
    assert open_source(tmp_path / "0.tar").read_file("b.jpg") == jpeg


def test_npz_tar_is_detected_from_first_members(jpeg, tmp_path, bytes_read):
    panels = {f"RAVEN_{i}_train.npz": os.urandom(2000) for i in range(1000)}
    path = write_tar(tmp_path / "raven.tar.gz", {"figure.jpg": jpeg} | panels)
    assert ShardSource.try_open(path) is None
    assert 0 < sum(bytes_read) < path.stat().st_size / 4
    assert ShardSource.try_open(write_tar(tmp_path / "0.tar", {"0.npz": b"", "0.jpg": jpeg}))


@pytest.mark.parametrize("damage", ["empty", "cut in a file", "cut between files", "header", "gzip cut", "gzip bit"])
def test_a_damaged_shard_is_named(images, tmp_path, damage):
    path = write_shards(tmp_path, images, 2) / "001.tar"
    intact = path.read_bytes()
    with tarfile.open(path) as archive:
        member = archive.getmembers()[200]
    compressed = gzip.compress(intact, compresslevel=0)
    damaged = {
        "empty": b"",
        "cut in a file": intact[: member.offset_data + 10],
        "cut between files": intact[: member.offset],
        "header": intact[: member.offset] + b"garbled" + intact[member.offset + 7 :],
        "gzip cut": compressed[:-4],
        "gzip bit": compressed.replace(b"JFIF", b"JFIG", 1),
    }
    path.write_bytes(damaged[damage])
    with pytest.raises(vasr.UserError, match=r"001\.tar is damaged or cut short"):
        open_source(tmp_path).list_image_names()


def test_each_stage_decompresses_a_shard_once(images, tiny_backbone, tmp_path, bytes_read, monkeypatch):
    for module in ("pipeline", "cache.scan", "cache.thumbnails"):
        monkeypatch.setattr(f"embeddings.{module}.count_process_cores", lambda: 8)
    directory = write_shards(tmp_path / "shards", images, 2, ".tgz")
    total = sum(path.stat().st_size for path in directory.iterdir())
    source = open_source(directory)
    names = source.list_image_names()
    bytes_read.clear()
    result = Embedder(parse_backbone(tiny_backbone), Cache()).embed_missing_images(source, names)
    assert len(load_thumbnails(source, dict(zip(result.digests, names, strict=True)), Cache())) == len(images)
    assert 2 * total < sum(bytes_read) < 4 * total  # hashing, embedding and thumbnails


def test_many_shards_from_many_threads_with_few_open_files(images, tmp_path):
    source = open_source(write_shards(tmp_path, images, 40, ".tgz"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(source.read_file, images)) == list(images.values())
        assert sum(file.path.endswith(".tgz") for file in psutil.Process().open_files()) <= 4


def test_a_name_in_no_shard_is_a_failure(jpeg, tmp_path):
    source = open_source(write_tar(tmp_path / "0.tar", {"a.jpg": jpeg}))
    assert list(scan_files(source, ["a.jpg", "b.jpg"], Cache()).failures) == ["b.jpg"]


def test_pruning_a_deleted_shard(images, tiny_backbone, tmp_path):
    directory = write_shards(tmp_path / "shards", images, 4)
    vasr.embed(directory, backbone=tiny_backbone)
    (directory / "002.tar").unlink()
    assert vasr.cache(prune=directory).removed == len(images) // 4
