"""A run that was trained on imported embeddings rejects those of another model."""

import shutil

import numpy as np
import pandas as pd
import pytest

import vasr
from vasr.engine.runs.embedding_signature import SIGNATURE_FILE

WIDTH, IMAGE_COUNT = 48, 200


def make_embeddings(model_seed, image_seed, prefix="", is_isotropic=False):
    """Return the vectors of a linear model with a decaying spectrum and an offset, as real backbones have."""
    model = np.random.default_rng(model_seed)
    images = np.random.default_rng(image_seed).standard_normal((IMAGE_COUNT, WIDTH))
    rotation = np.linalg.qr(model.standard_normal((WIDTH, WIDTH)))[0]
    vectors = (images if is_isotropic else (images + 0.5) * 0.9 ** np.arange(WIDTH)) @ rotation
    return pd.DataFrame(vectors, index=[f"{prefix}{index}.jpg" for index in range(IMAGE_COUNT)])


def make_analogies(names):
    rows = [names[start : start + 5] for start in range(0, len(names), 5)]
    return pd.DataFrame(
        [[*row[:4], row[3:]] for row in rows], columns=["A_img", "B_img", "C_img", "D_img", "candidates"]
    )


def train_concat(embeddings, out):
    names = [f"{index}.jpg" for index in range(100)]
    data = {"train": make_analogies(names[:75]), "dev": make_analogies(names[75:])}
    vasr.train(data, embeddings=embeddings, reasoner="concat", epochs=1, out=out)
    return out


def evaluate_run(run, embeddings):
    return vasr.eval(make_analogies(list(embeddings.index[100:])), run=run, embeddings=embeddings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_concat(make_embeddings(0, 10), tmp_path_factory.mktemp("signature") / "run")


ACCEPTED = {
    "the same vectors": lambda: make_embeddings(0, 10),
    "half precision": lambda: make_embeddings(0, 10).astype(np.float16),
    "new images": lambda: make_embeddings(0, 11, "new-"),
    "new images under the old names": lambda: make_embeddings(0, 11),
}
REJECTED = {
    "the same images": lambda: make_embeddings(1, 10),
    "new images": lambda: make_embeddings(1, 11, "new-"),
    "a fine-tuned model": lambda: 0.8 * make_embeddings(0, 10) + 0.5 * make_embeddings(1, 10),
    "another scale": lambda: 10 * make_embeddings(0, 11, "new-"),
}


@pytest.mark.parametrize("kind", ACCEPTED)
def test_same_model_is_accepted(run, kind):
    assert evaluate_run(run, ACCEPTED[kind]()).labelled == 20


@pytest.mark.parametrize("kind", REJECTED)
def test_other_model_is_rejected(run, kind):
    embeddings = REJECTED[kind]()
    with pytest.raises(vasr.UserError, match="not from the model"):
        evaluate_run(run, embeddings)
    with pytest.raises(vasr.UserError, match="not from the model"):
        vasr.solve(*embeddings.index[:3], gallery=embeddings, run=run)


def test_isotropic_vectors_are_compared_by_name(tmp_path):
    run = train_concat(make_embeddings(0, 10, is_isotropic=True), tmp_path / "run")
    assert evaluate_run(run, make_embeddings(0, 11, "new-", is_isotropic=True)).labelled == 20
    with pytest.raises(vasr.UserError, match="same names have different vectors"):
        evaluate_run(run, make_embeddings(1, 10, is_isotropic=True))


def test_run_without_signature_is_compared_with_its_training_file(tmp_path):
    vectors = make_embeddings(0, 10)
    (tmp_path / "vectors").mkdir()
    np.savez(tmp_path / "vectors/train.npz", names=list(vectors.index), vectors=vectors)
    run = train_concat(tmp_path / "vectors/train.npz", tmp_path / "run")
    (run / SIGNATURE_FILE).unlink()
    with pytest.raises(vasr.UserError, match="not from the model"):
        evaluate_run(run, make_embeddings(1, 10))
    shutil.rmtree(tmp_path / "vectors")
    assert evaluate_run(run, make_embeddings(0, 11, "new-")).labelled == 20
