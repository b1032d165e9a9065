"""User-supplied embeddings, with no backbone and no images."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import vasr


@pytest.fixture(scope="module")
def embed_result(photo_dataset, warm_cache_options):
    return vasr.embed(photo_dataset, **warm_cache_options)


@pytest.fixture
def tables_directory(photo_dataset, tmp_path):
    return shutil.copytree(photo_dataset, tmp_path / "tables", ignore=shutil.ignore_patterns("images"))


def save_embeddings(embed_result, kind, directory):
    if kind == "npz":
        np.savez(directory / "own.npz", names=embed_result.names, vectors=embed_result.vectors)
    elif kind == "parquet":
        embed_result.to_frame().to_parquet(directory / "own.parquet")
    else:
        return pd.DataFrame(embed_result.vectors, index=embed_result.names)
    return directory / f"own.{kind}"


@pytest.mark.parametrize("kind", ["npz", "parquet", "frame"])
def test_imported_embeddings_match_the_backbone(
    photo_dataset, warm_cache_options, embed_result, tables_directory, tmp_path, kind
):
    embeddings = save_embeddings(embed_result, kind, tmp_path)
    options = {"reasoners": ["concat", "direction"], "epochs": 1}
    actual, expected = (
        vasr.compare(tables_directory, embeddings=embeddings, out=tmp_path / "runs", **options),
        vasr.compare(photo_dataset, **options, **warm_cache_options),
    )
    assert [row.accuracy for row in actual.results] == [row.accuracy for row in expected.results]
    eval_options = {"embeddings": embeddings} if kind == "frame" else {}  # a run records the path of a file
    assert (
        vasr.eval(tables_directory, run=tmp_path / "runs/concat-0", **eval_options).accuracy
        == expected.results[0].accuracy
    )

    names = embed_result.names[::150][:3]
    from_images = vasr.solve(
        *(photo_dataset / "images" / name for name in names),
        gallery={n: photo_dataset / "images" / n for n in embed_result.names},
        reasoner="arithmetic",
        top=1,
        **warm_cache_options,
    )
    assert (
        vasr.solve(*names, gallery=embeddings, reasoner="arithmetic", top=1).ranking[0].image
        == from_images.ranking[0].image
    )
    assert vasr.cache().spaces == []


def test_export_records_backbone_and_image_digests(
    run_cli, photo_dataset, warm_cache_options, tables_directory, tmp_path
):
    vasr.embed(photo_dataset, export=tmp_path / "v.npz", **warm_cache_options)
    assert str(warm_cache_options["backbone"].parent).encode("utf-32-le") not in (tmp_path / "v.npz").read_bytes()
    assert (
        run_cli(
            "train",
            tables_directory,
            "--embeddings",
            tmp_path / "v.npz",
            "--reasoner",
            "concat",
            "--out",
            tmp_path / "run",
        )[0]
        == 0
    )
    assert (
        vasr.eval(photo_dataset, run=tmp_path / "run", **warm_cache_options).accuracy
        == vasr.eval(tables_directory, run=tmp_path / "run").accuracy
    )
    assert (
        "480 of the 480" in vasr.eval(photo_dataset, run=tmp_path / "run", split="train", **warm_cache_options).notes[0]
    )
    new_images = [
        shutil.copy(path, tmp_path / f"{i}.jpg")
        for i, path in enumerate(sorted(photo_dataset.glob("images/*/plain/1.jpg"))[:3])
    ]
    status, out, _ = run_cli(
        "solve", *new_images, "--gallery", tmp_path / "v.npz", "--backbone", warm_cache_options["backbone"], "--json"
    )
    assert (status, len(json.loads(out)["ranking"])) == (0, 10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda names, vectors: {"names": names[1:], "vectors": vectors[1:]}, r"row \d+ needs astronaut/.* not in"),
        (lambda names, vectors: {"names": names, "vectors": vectors[1:]}, "Give one each"),
        (lambda names, vectors: {"names": names, "vectors": vectors * np.nan}, "not finite"),
        (lambda names, vectors: {"names": [names[1], *names[1:]], "vectors": vectors}, "two different vectors"),
        (lambda names, vectors: {"ids": names, "vectors": vectors}, "needs the arrays"),
        (
            lambda names, vectors: {"names": np.array(names, object), "vectors": vectors},
            r"dtype object.*np.array\(names, dtype=str\)",
        ),
    ],
)
def test_invalid_embeddings_are_rejected(embed_result, tables_directory, tmp_path, change, message):
    np.savez(tmp_path / "own.npz", **change(embed_result.names, embed_result.vectors))
    with pytest.raises(vasr.UserError, match=message):
        vasr.compare(tables_directory, reasoners="arithmetic", embeddings=tmp_path / "own.npz")
