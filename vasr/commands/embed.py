"""`vasr embed`."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache.vectors import Cache
from embeddings.images.formats import describe_unsupported
from embeddings.images.memory import is_path
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest
from embeddings.runtime.process import is_main_process
from vasr.core import outputs
from vasr.core.config import DataConfig
from vasr.core.results import Hidden, Result
from vasr.data import find_dataset
from vasr.data.base import open_embedder
from vasr.data.photos.imported import export_embeddings
from vasr.data.photos.layout import open_images


@dataclass(frozen=True)
class EmbedResult(Result):
    """Counts and timing. The attributes `names` and `vectors` hold the images that could be read."""

    images: int  # the sum of the next three
    embedded: int  # by the backbone, in this call
    cached: int  # already in the cache, or duplicates of an image that this call embedded
    failed: int
    images_per_second: float  # excludes loading the backbone; 0 if no image was embedded
    seconds: float  # for the whole job
    backbone: str
    precision: str | None  # of the vectors; None if no image could be read
    failures: dict[str, str]  # name -> reason
    unsupported: dict[str, int]  # the number of skipped files of each kind, such as CR3
    names: Hidden[list[str]]
    digests: Hidden[list[Digest]]
    features: Hidden[FeatureSpec | None]
    cache_directory: Hidden[Path]

    @cached_property
    def vectors(self) -> np.ndarray:
        """[len(names), width], read from the cache on first access."""
        if not self.features:
            return np.empty((0, 0))
        return Cache(self.cache_directory).read_vectors(self.features, self.digests)

    def _list_rows(self) -> list[dict[str, Any]]:
        return [{"name": name, "vector": vector} for name, vector in zip(self.names, self.vectors, strict=True)]


def embed(path: Any, *, export: str | Path | None = None, part: str | None = None, **options: Any) -> EmbedResult:
    """Cache the vectors of a directory, a zip, tar shards, a data set, or a list or dict of images.

    `export` also writes `names` and `vectors` to an npz. `part`, such as "2/8", selects that part of the images,
    for machines whose caches are merged afterwards. The other options are the fields of `DataConfig`.
    """
    start = time.perf_counter()
    config = DataConfig(**options)
    outputs.EXPORT.check_destination(export)
    if export and config.pooling == "patches":
        raise UserError("--export writes vectors, not patches. Omit --export or --pooling patches.")
    dataset = find_dataset(path, config)
    if dataset:
        dataset.config = config = dataset.backbone_config  # so that panels also use a backbone
    source, names, unsupported = (*dataset.list_all_images(), {}) if dataset else _list_all_images(path)
    names = names[_get_part_slice(part, len(names))]
    embedder = open_embedder(config, has_photos=not dataset or dataset.has_photos)
    outcome = embedder.embed_missing_images(source, names)
    digests = dict(zip(names, outcome.digests, strict=True))
    if dataset:
        dataset.save_manifests(digests)
    readable = {name: digest for name, digest in digests.items() if digest}
    result = EmbedResult(
        images=len(names),
        embedded=outcome.embedded,
        cached=len(names) - outcome.embedded - len(outcome.failures),
        failed=len(outcome.failures),
        images_per_second=outcome.embedded / outcome.seconds if outcome.seconds else 0.0,
        seconds=time.perf_counter() - start,
        backbone=embedder.request.name,
        precision=outcome.features.precision if outcome.features else None,
        failures=dict(sorted(outcome.failures.items())),
        unsupported=unsupported,
        names=list(readable),
        digests=list(readable.values()),
        features=outcome.features,
        cache_directory=embedder.cache.directory,
    )
    if export and is_main_process():
        export_embeddings(export, result.names, result.vectors, result.features, result.digests)
    return result


def _list_all_images(images: Any) -> tuple[ImageSource, list[str], dict[str, int]]:
    source = open_images(images)
    names, unsupported = source.list_images()
    if not names:
        raise UserError(
            f"{images if is_path(images) else 'The input'} holds no images that can be read. "
            f"{describe_unsupported(unsupported)}Give a directory or a zip of images, such as JPEG, PNG or HEIC."
        )
    return source, names, unsupported


def _get_part_slice(part: str | None, count: int) -> slice:
    """Return the slice for a `part` such as "2/8". It is contiguous, so that each machine reads few shards."""
    number, _, part_count = (part or "1/1").partition("/")
    if not (number.isdecimal() and part_count.isdecimal() and 1 <= int(number) <= int(part_count)):
        raise UserError(f"--part must be NUMBER/COUNT, such as 2/8, counting from 1; got {part!r}.")
    return slice(count * (int(number) - 1) // int(part_count), count * int(number) // int(part_count))
