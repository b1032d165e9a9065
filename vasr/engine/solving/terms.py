"""Vectors for a query's terms: images by the backbone, text by its text tower, names from imported embeddings."""

import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.index import normalize_rows
from embeddings.embedder import Embedder
from embeddings.images.memory import MemorySource, is_path
from embeddings.images.paths import resolve_unicode_path
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest, compute_digest
from embeddings.text import TextEmbedder
from vasr.data.photos.imported import UNKNOWN_BACKBONE, ImportedEmbeddings
from vasr.data.photos.names import clean_name, resolve_names
from vasr.engine.solving.copies import ImageRef

TEXT_PREFIX = "text:"
MAX_TEXT_LENGTH = 1000  # characters; a text tower reads about 60 words
TEMPLATES = ("a photo of a {}", "{}")
NEUTRAL_WORDS = ("thing", "object", "picture", "something", "scene")

EmbeddedTerms = tuple[FeatureSpec, list[ImageRef], np.ndarray]  # the array is [term_count, width]


def is_text(term: Any) -> bool:
    """Return whether `term` is a parsed text term, or `text:WORDS` and not the name of a file."""
    if isinstance(term, ImageRef):
        return bool(term.text)
    return isinstance(term, str) and term[: len(TEXT_PREFIX)].lower() == TEXT_PREFIX and not os.path.isfile(term)


def parse_text_term(term: str | ImageRef) -> ImageRef:
    if isinstance(term, ImageRef):
        return term
    words = " ".join(term[len(TEXT_PREFIX) :].split())
    if not 0 < len(words) <= MAX_TEXT_LENGTH:
        raise UserError(
            f"A term needs 1 to {MAX_TEXT_LENGTH:,} characters after text:, as in text:red; got {len(words):,}."
        )
    return ImageRef(TEXT_PREFIX + words, compute_digest(words.encode(errors="replace")), None, "", words)


def compute_text_offsets(texts: Sequence[str], text_embedder: TextEmbedder) -> np.ndarray:
    """Return each text's embedding minus the mean embedding of `NEUTRAL_WORDS`, [len(texts), width].

    Text and image embeddings lie in separate regions. The mean image embedding plus this offset approximates an image
    that the text describes.
    """
    phrases = [template.format(text) for text in (*texts, *NEUTRAL_WORDS) for template in TEMPLATES]
    vectors = normalize_rows(
        normalize_rows(text_embedder(phrases)).reshape(-1, len(TEMPLATES), text_embedder.width).sum(1)
    )
    return vectors[: len(texts)] - vectors[len(texts) :].mean(0)


def compute_mean_embedding(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mean of the normalized `vectors` [image_count, width], and their mean norm."""
    if not len(vectors):
        return np.zeros(vectors.shape[1], np.float32), 1.0
    return normalize_rows(vectors).mean(0), float(np.linalg.norm(vectors, axis=1).mean())


def embed_terms(terms: Sequence[Any], labels: Sequence[str], embedder: Embedder) -> EmbeddedTerms:
    """Embed image terms. Results and errors name a term by its path, or else by its entry in `labels`."""
    keys = [os.fspath(term) if is_path(term) else f"\0{id(term)}" for term in terms]
    labels = [key if is_path(term) else label for key, term, label in zip(keys, terms, labels, strict=True)]
    source = MemorySource(dict(zip(keys, terms, strict=True)))
    labels_by_key = dict(zip(keys, labels, strict=True))
    for key, label in labels_by_key.items():
        if not source.has_file(key):
            raise UserError(f"{label} is not a file. Check its name.")
    features, digests = _embed_files(source, labels_by_key, embedder)
    images = [ImageRef(label, digests[key], source, key) for key, label in zip(keys, labels, strict=True)]
    return features, images, embedder.cache.read_vectors(features, [image.digest for image in images])


def embed_image_refs(images: Sequence[ImageRef], embedder: Embedder) -> np.ndarray:
    """Return the features of `images` from a second embedder, [len(images), width]."""
    batches = []
    for source, group in groupby(images, lambda image: image.source):
        assert source  # `TermReader` rejects patches with text terms or imported embeddings
        names = [image.name for image in group]
        features, digests = _embed_files(source, {name: name for name in names}, embedder)
        batches.append(embedder.cache.read_vectors(features, [digests[name] for name in names]))
    return np.concatenate(batches)


def _embed_files(
    source: ImageSource, labels: dict[str, str], embedder: Embedder
) -> tuple[FeatureSpec, dict[str, Digest]]:
    """Embed the files named by the keys of `labels`, and return their digests. An error names a file's label."""
    result = embedder.embed_missing_images(source, list(labels))
    for name, reason in result.failures.items():
        raise UserError(f"Cannot use {labels[name]}: {reason}.")
    assert result.features
    return result.features, dict(zip(labels, filter(None, result.digests), strict=True))


def look_up_terms(
    terms: Sequence[Any], imported: ImportedEmbeddings, source: ImageSource | None
) -> EmbeddedTerms | None:
    """Look up `terms` in `imported`. Return None if one is missing and the backbone is known, so it can be embedded."""
    requested = [clean_name(resolve_unicode_path(os.fspath(term))) if is_path(term) else "" for term in terms]
    if source and source.root:  # make paths inside the gallery relative to its root
        prefix = os.path.join(source.root, "")
        requested = [
            os.path.abspath(name).removeprefix(prefix) if os.path.abspath(name).startswith(prefix) else name
            for name in requested
        ]
    names = resolve_names(imported, requested)
    if None in names:
        if imported.features.backbone.weights != UNKNOWN_BACKBONE:
            return None
        missing = requested[names.index(None)] or "An image"
        raise UserError(
            f"{missing} is not among the names of {imported.root}. "
            "Its backbone is unknown, so every term must be one of them."
        )
    resolved = list(filter(None, names))
    files = resolve_names(source, requested) if source else [None] * len(terms)
    images = [
        ImageRef(os.fspath(term), imported.hash_file(name), source if file else None, file or name)
        for term, name, file in zip(terms, resolved, files, strict=True)
    ]
    return imported.features, images, imported.get_vectors(resolved)
