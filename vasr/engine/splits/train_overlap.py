"""Find evaluation problems that share content with a training set: equal bytes, or a copy as `audit` defines it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from embeddings.cache.scan import scan_files
from embeddings.cache.thumbnails import load_thumbnails
from embeddings.cache.vectors import Cache
from embeddings.images.copies import group_copies
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import DIGEST_BYTES, Digest
from vasr.core.problems import Problems
from vasr.data.base import Dataset
from vasr.engine.splits.image_hashes import HASH_SIZE, compute_image_hashes, find_candidate_pairs, match_image_hashes
from vasr.engine.tensor_file import load_tensors, save_tensors

Thumbnails = Mapping[Digest, bytes]


@dataclass(frozen=True)
class TrainingContent:
    """Hashes of what a reasoner's weights were trained on. No image can be reconstructed from them."""

    sources: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the unique `Problems.content_hashes`
    digests: np.ndarray = field(default_factory=lambda: np.empty((0, DIGEST_BYTES), np.uint8))  # of the hashed images
    image_hashes: np.ndarray = field(default_factory=lambda: np.empty((0, HASH_SIZE), np.uint8))

    @classmethod
    def from_thumbnails(cls, sources: np.ndarray, images: Thumbnails) -> "TrainingContent":
        digests = sorted(images)
        digest_rows = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES).copy()
        return cls(np.unique(sources), digest_rows, compute_image_hashes([images[digest] for digest in digests]))

    @classmethod
    def load(cls, path: Path) -> "TrainingContent":
        """Read what `save` wrote. Run format 2 has only `sources`."""
        return cls(**{name: tensor.numpy() for name, tensor in load_tensors(path)[0].items()})

    def save(self, path: Path) -> None:
        save_tensors(path, {name: torch.from_numpy(array) for name, array in asdict(self).items()}, {})

    def merge(self, other: "TrainingContent") -> "TrainingContent":
        digests, indices = np.unique(np.concatenate([self.digests, other.digests]), axis=0, return_index=True)
        image_hashes = np.concatenate([self.image_hashes, other.image_hashes])[indices]
        return TrainingContent(np.union1d(self.sources, other.sources), digests, image_hashes)


def convert_to_sources(digests: Iterable[Digest]) -> np.ndarray:
    """Return the int64 that represents each image digest in `Problems.content_hashes`."""
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<i8")


def load_split_thumbnails(dataset: Dataset, split: str, problems: Problems) -> Thumbnails:
    """Return thumbnails of the images that `problems` use: only cached ones if the image files are absent."""
    if not problems.has_image_hashes:
        return {}
    rows = torch.cat([problems.context, problems.candidates], dim=1).unique().tolist()
    cache = Cache(dataset.config.cache)
    try:
        source, names = dataset.list_split_images(split)
    except UserError:
        return _read_cached_thumbnails(cache, [problems.digests[row] for row in rows])
    return load_thumbnails(source, {problems.digests[row]: names[row] for row in rows}, cache)


def search_train_splits(datasets: Iterable[Dataset], sources: np.ndarray) -> Thumbnails:
    """Return thumbnails of the images with these `sources` that the training splits of `datasets` hold."""
    images: dict[Digest, bytes] = {}
    for dataset in datasets:
        cache = Cache(dataset.config.cache)
        with suppress(UserError):  # there is no training split, or its images are absent
            source, names = dataset.list_split_images(
                dataset.selected_split if dataset.selected_split and not dataset.has_split("train") else "train"
            )
            name_by_digest = dict(zip(scan_files(source, names, cache).digests, names, strict=True))
            digests = [digest for digest in name_by_digest if digest]
            is_requested = np.isin(convert_to_sources(digests), sources)
            requested = {digests[index]: name_by_digest[digests[index]] for index in np.flatnonzero(is_requested)}
            images |= load_thumbnails(source, requested, cache)
        if len(images) >= len(sources):
            break
    return images


def find_train_overlap(
    problems: Problems,
    images: Thumbnails,
    content: TrainingContent,
    cache: Cache,
    search_thumbnails: Callable[[np.ndarray], Thumbnails] = lambda sources: {},
) -> np.ndarray:
    """Return for each problem whether it is a training problem, or uses a training image or a copy of one.

    Perceptual hashes select candidate pairs, and the thumbnails decide as they do in `audit`. Where a training image
    is not on this machine, the hashes decide.

    Args:
        images: thumbnails of the images of `problems`.
        search_thumbnails: returns the thumbnails of training images that `cache` lacks, given their sources.
    """
    is_exact = np.isin(convert_to_sources(images), content.sources)
    queries = [digest for digest, exact in zip(images, is_exact, strict=True) if not exact and len(content.digests)]
    query_hashes = compute_image_hashes([images[digest] for digest in queries])
    pairs = find_candidate_pairs(query_hashes, content.image_hashes)
    query_indices, reference_indices = pairs.T
    pair_digests = content.digests[reference_indices]
    pair_references = list(map(bytes, pair_digests))
    references = _read_cached_thumbnails(cache, list(dict.fromkeys(pair_references)))
    if missing := set(pair_references) - references.keys():
        references |= search_thumbnails(convert_to_sources(missing))

    is_available = np.array([digest in references for digest in pair_references], bool)
    uncompared, uncompared_references = pairs[~is_available].T
    is_match = match_image_hashes(query_hashes[uncompared], content.image_hashes[uncompared_references])
    compared = np.unique(query_indices[is_available])
    groups = group_copies([*map(references.get, sorted(references)), *(images[queries[index]] for index in compared)])  # type: ignore[list-item]
    # A group's number is its first image's index, and the references come first.
    is_copy = groups[len(references) :] < len(references)
    copies = np.union1d(uncompared[is_match], compared[is_copy])
    overlapping = np.union1d(content.sources, convert_to_sources(queries[index] for index in copies))
    return np.asarray(np.isin(problems.content_hashes, overlapping).any(1))


def describe_overlap(problems: Problems) -> str:
    return "use an image that was trained on, or a copy of one" if problems.has_image_hashes else "were trained on"


def _read_cached_thumbnails(cache: Cache, digests: list[Digest]) -> dict[Digest, bytes]:
    return {digest: thumbnail for digest, thumbnail in cache.read_thumbnails(digests).items() if thumbnail}
