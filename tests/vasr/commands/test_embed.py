import shutil
import tarfile

import numpy as np
import pytest

import vasr
from embeddings.backbones.names import PRESETS
from tests.conftest import get_shared_path


@pytest.fixture
def sharded_dataset(photo_dataset, tmp_path):
    """The data set, with its images in three WebDataset shards."""
    directory = shutil.copytree(photo_dataset, tmp_path / "sharded", ignore=shutil.ignore_patterns("images"))
    (directory / "images").mkdir()
    files = sorted(photo_dataset.glob("images/*/*/*.jpg"))
    for number in range(3):
        with tarfile.open(directory / f"images/{number:03}.tar", "w") as shard:
            for file in files[number::3]:
                shard.add(file, file.relative_to(photo_dataset / "images"))
    return directory


def test_shards_work_in_eval_embed_and_solve(photo_dataset, warm_cache_options, sharded_dataset):
    assert vasr.eval(sharded_dataset, reasoner="arithmetic", **warm_cache_options) == vasr.eval(
        photo_dataset, reasoner="arithmetic", **warm_cache_options
    )
    sources = sharded_dataset / "images/000.tar", sharded_dataset / "images/{000..001}.tar", sharded_dataset / "images"
    assert [vasr.embed(source, **warm_cache_options).images for source in sources] == [160, 320, 480]
    terms = sorted(photo_dataset.glob("images/*/plain/0.jpg"))[:3]
    actual, expected = (
        vasr.solve(*terms, gallery=root / "images", **warm_cache_options) for root in (sharded_dataset, photo_dataset)
    )
    assert [answer.score for answer in actual.ranking] == [answer.score for answer in expected.ranking]


def test_caches_of_parts_merge(run_cli, photo_dataset, warm_cache_options, tiny_backbone, tmp_path):
    directory = photo_dataset / "images/cat"
    parts = [vasr.embed(directory, part=f"{i}/3", backbone=tiny_backbone, cache=tmp_path / str(i)) for i in (1, 2, 3)]
    assert [part.embedded for part in parts] == [20, 20, 20]
    assert "Added 60 vectors" in run_cli("cache", "--merge", *(tmp_path / str(i) for i in (1, 2, 3)))[1]
    merged = vasr.embed(directory, backbone=tiny_backbone)
    assert merged.embedded == 0
    np.testing.assert_array_equal(merged.vectors, vasr.embed(directory, **warm_cache_options).vectors)
    with pytest.raises(vasr.UserError, match="counting from 1"):
        vasr.embed(directory, part="0/3", backbone=tiny_backbone)


@pytest.mark.parametrize(("data", "expected"), [(None, "clip-b32"), ("vasr", "vit-l32"), ("vap", "vit-l32")])
def test_default_backbone_depends_on_dataset(photo_dataset, tiny_backbone, monkeypatch, data, expected):
    monkeypatch.setitem(PRESETS, expected, f"timm:local-dir:{tiny_backbone}")
    assert vasr.embed(get_shared_path(data) if data else photo_dataset).backbone == expected
    if data != "vap":
        assert vasr.eval(get_shared_path(data) if data else photo_dataset, split="dev").backbone == expected
