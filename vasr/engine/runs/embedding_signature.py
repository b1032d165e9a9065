"""Check that imported embeddings come from the model that a run was trained on.

An array names no model, so a run stores a signature of it with two kinds of evidence: a short random projection
(a sketch) of the vectors of some hashed names, and the principal axes of the vectors. It holds no name and no vector.
"""

import os
from pathlib import Path

import numpy as np
import torch

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.index import normalize_rows
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest
from vasr.data.photos.imported import ImportedEmbeddings, ImportedFeatures, import_embeddings
from vasr.data.photos.names import to_name_key
from vasr.engine.tensor_file import load_tensors, save_tensors

SIGNATURE_FILE = "embedding-signature.safetensors"
SAMPLE_SIZE = 2048
SKETCH_WIDTH = 16
MAX_AXIS_COUNT = 32
PERMUTATION_COUNT = 999
SIGNIFICANCE = 0.01  # the probability that an unrelated model passes the permutation test
MIN_SAMPLE_SIZE = 8  # below this, neither statistical test has enough power
MAX_RELATIVE_ERROR = 0.35  # of a sketch, relative to the spread between images; allows for fp16 and int8 inference
MAX_NORM_RATIO = 3.0

Signature = dict[str, np.ndarray]


def save_embedding_signature(run_directory: Path, features: FeatureSpec | None) -> None:
    """Write `SIGNATURE_FILE` if `features` are imported vectors that name no backbone."""
    if isinstance(features, ImportedFeatures):
        signature = _compute_signature(features.embeddings)
        tensors = {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in signature.items()}
        save_tensors(run_directory / SIGNATURE_FILE, tensors, {})


def check_embedding_signature(run_directory: Path, features: FeatureSpec | None, training_path: str | None) -> None:
    """Raise `UserError` if `features` are imported vectors, of the run's width, from another model than the run's.

    A run without `SIGNATURE_FILE` is compared with `training_path`, the embeddings file that it was trained on.
    """
    if not isinstance(features, ImportedFeatures):
        return
    embeddings = features.embeddings
    if (run_directory / SIGNATURE_FILE).exists():
        signature = {name: tensor.numpy() for name, tensor in load_tensors(run_directory / SIGNATURE_FILE)[0].items()}
    elif training_path and training_path != embeddings.root and os.path.isfile(training_path):
        signature = _compute_signature(import_embeddings(training_path))
    else:
        return
    if signature["projection"].shape[0] != embeddings.vectors.shape[1]:  # `training_path` was overwritten
        return
    if cause := _find_mismatch(signature, embeddings):
        raise UserError(
            f"embeddings ({embeddings.root}) are not from the model that the run at {run_directory} was trained on: "
            f"{cause}. Pass that model's vectors, or train a new run. If the model is the same, add the unchanged "
            "vectors of some training images under their names, and give different images different names."
        )


def _hash_names(embeddings: ImportedEmbeddings) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct 64-bit hashes of the names, and the row of each. The order is pseudo-random."""
    hashes = b"".join(compute_digest(to_name_key(name).encode(errors="replace"))[:8] for name in embeddings.rows)
    distinct, indices = np.unique(np.frombuffer(hashes, "<i8"), return_index=True)
    return distinct, np.array(list(embeddings.rows.values()))[indices]


def _compute_signature(embeddings: ImportedEmbeddings) -> Signature:
    hashes, rows = _hash_names(embeddings)
    sample = embeddings.vectors[rows[:SAMPLE_SIZE]]
    projection = np.random.default_rng(0).standard_normal((sample.shape[1], SKETCH_WIDTH), np.float32)
    # The axes of isotropic vectors are noise: they do not hold even for the other half of the sample.
    has_axes = len(sample) >= 2 * MIN_SAMPLE_SIZE and (
        _compute_alignment_p_value(sample[1::2], _compute_axes(sample[::2])) <= SIGNIFICANCE / 10
    )
    return {
        "name_hashes": hashes[:SAMPLE_SIZE],
        "projection": projection,
        "sketches": sample @ projection,
        "axes": _compute_axes(sample)[: None if has_axes else 0],
        "mean_norm": np.linalg.norm(sample, axis=1).mean(keepdims=True),
    }


def _compute_axes(vectors: np.ndarray) -> np.ndarray:
    """Return the leading uncentred principal axes of `vectors` [n, width], as [axis_count, width]."""
    axis_count = min(MAX_AXIS_COUNT, max(1, min(vectors.shape) // 4))
    return np.linalg.svd(normalize_rows(vectors), full_matrices=False)[2][:axis_count]


def _compute_alignment_p_value(vectors: np.ndarray, axes: np.ndarray) -> float:
    """Return the fraction of coordinate permutations that give `vectors` at least their energy along `axes`.

    The coordinates of two models are unrelated, so another model's vectors behave like permuted ones.
    """
    singular_values, components = np.linalg.svd(normalize_rows(vectors), full_matrices=False)[1:]
    # The square root keeps the mean direction from dominating the statistic.
    factors = (np.sqrt(singular_values)[:, None] * components)[: 2 * MAX_AXIS_COUNT]
    rng = np.random.default_rng(0)
    permuted_axes = (axes[:, rng.permutation(axes.shape[1])] for _ in range(PERMUTATION_COUNT))
    energy = np.linalg.norm(factors @ axes.T)
    exceeding_count = sum(bool(np.linalg.norm(factors @ permuted.T) >= energy) for permuted in permuted_axes)
    return (exceeding_count + 1) / (PERMUTATION_COUNT + 1)


def _find_mismatch(signature: Signature, embeddings: ImportedEmbeddings) -> str | None:
    """Return the evidence that `embeddings` are from another model than `signature`, or None."""
    hashes, rows = _hash_names(embeddings)
    _, stored_indices, indices = np.intersect1d(signature["name_hashes"], hashes, return_indices=True)
    sample, axes = embeddings.vectors[rows[:SAMPLE_SIZE]], signature["axes"]
    can_test_axes = len(axes) > 0 and len(sample) >= MIN_SAMPLE_SIZE
    if len(indices):
        expected = signature["sketches"][stored_indices]
        actual = embeddings.vectors[rows[indices]] @ signature["projection"]
        spread = np.linalg.norm(signature["sketches"].std(0))
        if np.median(np.linalg.norm(actual - expected, axis=1)) <= MAX_RELATIVE_ERROR * spread:
            return None
        # Names such as 0.jpg recur in other data sets, so different vectors alone do not prove another model.
        if not can_test_axes or _has_same_images(actual, expected):
            return "images with the same names have different vectors"
    norm, expected_norm = np.linalg.norm(sample, axis=1).mean(), signature["mean_norm"].item()
    if max(norm, expected_norm) > MAX_NORM_RATIO * min(norm, expected_norm):
        return f"their mean norm is {norm:.3g}, expected about {expected_norm:.3g}"
    if can_test_axes and _compute_alignment_p_value(sample, axes) > SIGNIFICANCE:
        return "their principal axes are unrelated to those of the training vectors"
    return None


def _has_same_images(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether most rows of `actual` are nearest to the same row of `expected`, as after fine-tuning."""
    if len(actual) < MIN_SAMPLE_SIZE:
        return False
    similarities = normalize_rows(actual - actual.mean(0)) @ normalize_rows(expected - expected.mean(0)).T
    return bool((similarities.argmax(1) == np.arange(len(actual))).mean() > 0.5)
