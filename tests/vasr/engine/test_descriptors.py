"""Descriptors, from the backbone's pass through the cache to the default reasoner."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vasr
from embeddings.backbones.names import parse_backbone
from embeddings.cache.vectors import Cache
from embeddings.embedder import Embedder
from scripts.edits import write_edits
from scripts.synthetic import write_noise_images, write_random_backbone
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.data.photos.layout import open_images
from vasr.engine.evaluation.evaluator import SplitEvaluator


def count_descriptors(directory=None):
    cache = Cache(directory)
    return sum(cache.count_vectors(space) for space in cache.list_spaces(with_descriptors=True) if space.is_descriptors)


def compute_scores(data, backbone, name="adaptive"):
    return SplitEvaluator(open_dataset(data, DataConfig(backbone=backbone)), "test").score_training_free(name).scores


@pytest.mark.parametrize("options", [{}, {"fast": True}])
def test_one_pass_stores_descriptors_and_unchanged_vectors(tmp_path, tiny_backbone, options):
    images = write_noise_images(tmp_path / "images", 3, (64, 64))
    result = vasr.embed(images, backbone=tiny_backbone, **options)
    assert (result.embedded, count_descriptors()) == (3, 3)
    plain = Embedder(parse_backbone(tiny_backbone), Cache(tmp_path / "plain"), result.features.precision)
    expected = plain.embed_missing_images(open_images(images), result.names)
    np.testing.assert_array_equal(result.vectors, plain.cache.read_vectors(expected.features, expected.digests))
    assert count_descriptors(tmp_path / "plain") == 0


def test_cnn_stores_only_a_thumbnail(tmp_path):
    backbone = write_random_backbone(tmp_path / "cnn", "test_resnet")
    Image.new("RGB", (64, 64), (255, 0, 0)).save(tmp_path / "red.png")
    gallery = vasr.Gallery([tmp_path / "red.png"], backbone=backbone)
    thumbnail = Cache().read_vectors(gallery.descriptor_features, gallery.digests).reshape(3, 32 * 32)
    np.testing.assert_allclose(thumbnail.mean(1), [1, 0, 0], atol=1e-3)


def test_descriptors_follow_vectors_through_merge_prune_and_remove(tmp_path, tiny_backbone):
    images = write_noise_images(tmp_path / "images", 3, (64, 64))
    vasr.embed(images, backbone=tiny_backbone, cache=tmp_path / "other")
    assert (vasr.cache(merge=tmp_path / "other").merged, count_descriptors()) == (3, 3)
    next(images.rglob("*.jpg")).unlink()
    pruned = vasr.cache(prune=True)
    assert (pruned.removed, count_descriptors()) == (1, 2)
    assert (vasr.cache(remove=[pruned.spaces[0].id]).removed, count_descriptors()) == (2, 0)


def test_cache_without_descriptors_gives_the_same_scores(tmp_path, photo_dataset, tiny_backbone):
    write_edits(photo_dataset / "images", tmp_path / "edits", count=1, seed=0)
    expected = compute_scores(tmp_path / "edits", tiny_backbone)
    with sqlite3.connect(Cache().path) as database:
        database.execute("DELETE FROM vectors WHERE space IN (SELECT number FROM spaces WHERE id LIKE '%descriptors')")
    assert count_descriptors() == 0
    assert compute_scores(tmp_path / "edits", tiny_backbone).equal(expected)
    assert count_descriptors() > 0


def test_default_scores_edits_by_correspondence(tmp_path, photo_dataset, tiny_backbone):
    files = sorted((photo_dataset / "images").rglob("*.jpg"))
    (tmp_path / "data" / "images").mkdir(parents=True)
    for name, file in zip("ac", (files[0], files[-1]), strict=True):
        for angle in (0, 90, 180):
            Image.open(file).resize((96, 96)).rotate(angle).save(tmp_path / "data" / "images" / f"{name}{angle}.png")
    rows = [("a0.png", b, "c0.png", "c90.png", '["c180.png"]') for b in ("a90.png", "c180.png")]
    table = pd.DataFrame(rows, columns=["A_img", "B_img", "C_img", "D_img", "distractors"])
    table.to_csv(tmp_path / "data" / "test.csv", index=False)
    default, expected = (
        compute_scores(tmp_path / "data", tiny_backbone, name) for name in ("adaptive", "correspondence")
    )
    is_equal = np.isclose(default, expected, atol=1e-3).all(1)
    assert is_equal.tolist() == [True, False]


def test_default_beats_direction_and_equals_its_row_in_compare(photo_dataset, warm_cache_options):
    result = vasr.eval(photo_dataset, **warm_cache_options)
    rows = vasr.compare(photo_dataset, reasoners=["adaptive", "direction"], **warm_cache_options).results
    accuracies = {row.reasoner: row.accuracy for row in rows}
    assert result.reasoner == "adaptive"
    assert result.accuracy == accuracies["adaptive"] > accuracies["direction"]


def test_adaptive_rejects_training_and_facets_without_text(tmp_path, photo_dataset, warm_cache_options):
    with pytest.raises(vasr.UserError, match="pretrained"):
        vasr.train(photo_dataset, reasoner="adaptive", out=tmp_path / "run", **warm_cache_options)
    with pytest.raises(vasr.UserError, match="reads text"):
        vasr.eval(photo_dataset, facets={"colour": ["red", "blue"]}, **warm_cache_options)
