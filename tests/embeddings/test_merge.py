"""Merging gives the union of the caches, and does not modify the source."""

import shutil
import tracemalloc

import numpy as np
import pytest

import vasr
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache.merge import merge_caches
from embeddings.cache.migrations import find_unchecked
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import compute_digest
from scripts.synthetic import write_random_backbone

NARROW = FeatureSpec(BackboneSpec("narrow", "weights", "{}", "{}", "pooled", 4), "fp32")
WIDE = FeatureSpec(BackboneSpec("wide", "weights", "{}", "{}", "pooled", 1024), "fp32")


def make_digests(numbers):
    return [compute_digest(str(number).encode()) for number in numbers]


def write_constant_vectors(cache, features, numbers):
    """Store for each number a vector that is filled with it."""
    vectors = [np.full(features.backbone.width, number) for number in numbers]
    cache.write_vectors(features, list(zip(make_digests(numbers), vectors, strict=True)))


@pytest.fixture
def cache():
    cache = Cache()
    write_constant_vectors(cache, NARROW, [1, 2])
    return cache


@pytest.fixture
def other(tmp_path):
    """A cache that numbers its spaces in reverse order, in a directory whose name needs quoting in a URI."""
    other = Cache(tmp_path / "other #1?")
    write_constant_vectors(other, WIDE, [7])
    write_constant_vectors(other, NARROW, [2, 3, 4])
    return other


def test_merge_is_idempotent_union_and_source_is_unchanged(cache, other):
    other.write_thumbnails({b"image": b"jpeg"})
    other.write_file_digests([(b"/ours", "theirs", b"1"), (b"/theirs", "theirs", b"2")])
    cache.write_file_digests([(b"/ours", "ours", b"0")])
    cache_bytes, other_bytes = cache.path.read_bytes(), other.path.read_bytes()
    assert merge_caches(cache, other.directory, dry_run=True) == 3
    assert cache.path.read_bytes() == cache_bytes

    assert merge_caches(cache, other.directory) == 3
    assert merge_caches(cache, other.directory) == 0
    assert other.path.read_bytes() == other_bytes
    merged = Cache()
    assert merged.read_vectors(NARROW, make_digests([1, 2, 3, 4]))[:, 0].tolist() == [1, 2, 3, 4]
    assert merged.read_vectors(WIDE, make_digests([7]))[0, 0] == 7
    assert merged.read_thumbnails([b"image"]) == {b"image": b"jpeg"}
    assert merged.read_file_digests([b"/ours", b"/theirs"]) == {b"/ours": ("ours", b"0"), b"/theirs": ("theirs", b"2")}


def test_format_1_is_not_migrated_and_its_images_are_unchecked(cache, other, tmp_path):
    other.connection.executescript(
        "UPDATE vectors SET vector = substr(vector, 1, length(vector) - 4);"
        "DROP TABLE thumbnails; DROP TABLE replaced; DROP TABLE unchecked; PRAGMA user_version = 1"
    )
    before = other.path.read_bytes()
    assert merge_caches(cache, other.directory) == 3
    assert other.path.read_bytes() == before
    third = Cache(tmp_path / "third")
    merge_caches(third, cache.directory)
    for merged in (cache, third):
        assert find_unchecked(merged, make_digests(range(9))) == make_digests([3, 4, 7])


def test_corrupt_vectors_are_skipped(cache, other):
    other.write_rows("UPDATE vectors SET vector = zeroblob(length(vector)) WHERE digest = ?", [make_digests([3])])
    assert merge_caches(cache, other.directory, dry_run=True) == merge_caches(cache, other.directory) == 2
    assert cache.find_missing(NARROW, make_digests([3, 4])) == set(make_digests([3]))


def test_missing_last_table_names_source_and_adds_nothing(cache, other):
    other.fetch_rows("DROP TABLE thumbnails")
    with pytest.raises(vasr.UserError, match="other #1"):
        merge_caches(cache, other.directory)
    assert (cache.list_spaces(), cache.count_vectors(NARROW)) == ([NARROW], 2)


def test_invalid_sources_are_rejected(cache, other, tmp_path):
    with pytest.raises(vasr.UserError, match="holds no cache"):
        merge_caches(cache, tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()
    (tmp_path / "link").symlink_to(cache.directory)
    with pytest.raises(vasr.UserError, match="the cache itself"):
        merge_caches(cache, tmp_path / "link")
    other.fetch_rows("PRAGMA user_version = 99")
    with pytest.raises(vasr.UserError, match="newer vasr"):
        merge_caches(cache, other.directory)
    for content, message in ((b"", "holds no cache"), (b"x" * 5000, "damaged")):
        other.path.write_bytes(content)
        with pytest.raises(vasr.UserError, match=message):
            merge_caches(cache, other.directory)


def test_peak_memory_is_bounded(cache, other, monkeypatch):
    monkeypatch.setattr("embeddings.cache.merge.BATCH_SIZE", 50)
    write_constant_vectors(other, WIDE, range(1, 2000))
    tracemalloc.start()
    merge_caches(cache, other.directory)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < other.path.stat().st_size / 5


@pytest.mark.slow
def test_training_from_a_merged_cache_without_images_or_weights(cache, dataset_copy, tmp_path):
    backbone = write_random_backbone(tmp_path / "model")
    options = {"reasoner": "concat", "epochs": 1, "backbone": backbone}
    vasr.embed(dataset_copy, backbone=backbone, cache=tmp_path / "gpu")
    expected = vasr.train(dataset_copy, out=tmp_path / "there", cache=tmp_path / "gpu", **options)
    shutil.rmtree(backbone)
    shutil.rmtree(dataset_copy / "images")
    merge_caches(cache, tmp_path / "gpu")
    assert vasr.train(dataset_copy, out=tmp_path / "here", **options).dev_accuracy == expected.dev_accuracy


@pytest.mark.parametrize("damage", ["missing table", "extra column", "zeroed page", "truncated"])
def test_damaged_source_is_named_and_nothing_is_merged(cache, other, tmp_path, damage):
    damaged = Cache(tmp_path / "second")
    write_constant_vectors(damaged, WIDE, range(100, 400))
    content = damaged.path.read_bytes()
    if damage == "missing table":
        damaged.fetch_rows("DROP TABLE vectors")
    elif damage == "extra column":
        damaged.fetch_rows("ALTER TABLE files ADD COLUMN extra")
    else:
        damaged.path.write_bytes(content[:-65536] + (bytes(65536) if damage == "zeroed page" else b""))
    with pytest.raises(vasr.UserError, match=r"second/vectors\.sqlite is damaged"):
        vasr.cache(merge=[other.directory, damaged.directory], cache=cache.directory)
    assert (cache.list_spaces(), cache.count_vectors(NARROW)) == ([NARROW], 2)
