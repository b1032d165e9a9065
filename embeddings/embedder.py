"""Embed images into the cache, running the backbone once for each distinct image."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.precision import PRECISIONS, STORED_PRECISIONS, list_accepted_precisions
from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.cache import backbone_records, migrations
from embeddings.cache.scan import FLUSH_SECONDS, read_known_digests, scan_files
from embeddings.cache.vectors import Cache
from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.source import ImageSource
from embeddings.pipeline import encode_images
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest
from embeddings.runtime.progress import create_progress_bar

if TYPE_CHECKING:
    from embeddings.backbones.encoder import Encoder

log = logging.getLogger("vasr")

MAX_BUFFERED_VALUES = 16 << 20  # floats held in memory before a write to the cache


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that share an embedding job, and this one's rank among them."""

    rank: int = 0
    world_size: int = 1
    all_reduce: Callable[[int], int] = int  # sums over all processes, and so is also a barrier


@dataclass
class EmbedResult:
    features: FeatureSpec | None  # None if no file could be read
    digests: list[Digest | None]  # one per name; None for a file that failed
    failures: dict[str, str]  # name -> reason
    embedded: int  # distinct images that were run through the backbone
    seconds: float  # time spent on those, excluding the backbone's load time
    signatures: dict[str, str]  # by name, as `scan_files` gives them


class Embedder:
    """Embeds images with one backbone into a cache. The weights are loaded on the first cache miss.

    `with_descriptors` also stores each image's descriptors, if the request is for one backbone's plain pooled vectors.
    """

    def __init__(
        self,
        request: BackboneRequest,
        cache: Cache,
        precision: str = "auto",
        device: str | None = None,
        group: ProcessGroup | None = None,
        with_descriptors: bool = False,
    ) -> None:
        if precision not in PRECISIONS:
            raise UserError(f"--precision must be one of {', '.join(STORED_PRECISIONS)}, got {precision!r}.")
        self.request = request
        self.cache = cache
        self.precision = precision
        self.accepted_precisions = list_accepted_precisions(precision, request)
        # The size and the precision of the largest set of images that was mostly cached. Later sets prefer it.
        self._largest_cached_set: tuple[int, str | None] = 0, None
        self.device = device
        self.group = group or ProcessGroup()
        self.with_descriptors = with_descriptors and request.output == "pooled" and not request.parts
        self._encoder: Encoder | None = None

    @property
    def encoder(self) -> "Encoder":
        return self._encoder or self._load_encoder(self._largest_cached_set[1])

    def _load_encoder(self, preferred_precision: str | None) -> "Encoder":
        log.info("Loading %s", self.request.name)
        from embeddings.backbones.custom_encoder import CustomEncoder
        from embeddings.backbones.encoder import Encoder

        encoder_class = CustomEncoder if self.request.library == "module" else Encoder
        encoder = encoder_class(self.request, self.precision, self.device, self.with_descriptors, preferred_precision)
        encoder.features = migrations.find_stored_features(encoder.features, self.cache)
        if encoder.descriptor_features:
            encoder.descriptor_features = encoder.features.to_descriptors(encoder.descriptor_features.backbone.width)
        self.backbone = encoder.features.backbone  # supersedes any spec from the cache's record
        backbone_records.save_backbone_spec(self.request, self.backbone, encoder.loaded.repository, self.cache)
        self._encoder = encoder
        return encoder

    @cached_property
    def backbone(self) -> BackboneSpec:
        return backbone_records.load_backbone_spec(self.request, self.cache) or self.encoder.features.backbone

    def select_cached_precision(
        self, digests: Sequence[Digest], any_precision: bool = False
    ) -> tuple[FeatureSpec, set[Digest]]:
        """Return the accepted features for which the fewest of `digests` are uncached, and those uncached digests.

        With `any_precision`, every stored precision is accepted, and the requested one is preferred.
        """
        accepted = sorted(self.accepted_precisions, key=lambda precision: precision != self._largest_cached_set[1])
        candidates = []
        for precision in (*accepted, *STORED_PRECISIONS) if any_precision else accepted:
            features = FeatureSpec(self.backbone, precision)
            missing = self.cache.find_missing(features, digests)
            if not missing:
                return features, missing
            candidates.append((features, missing))
        return min(candidates, key=lambda candidate: len(candidate[1]))

    def select_cached_names(self, source: ImageSource, names: Sequence[str]) -> list[str]:
        """Return those of `names` that are known to have a cached vector, without reading any file."""
        digests = read_known_digests(source, names, self.cache)
        missing = self.select_cached_precision(list(filter(None, digests)))[1] if any(digests) else set()
        return [name for name, digest in zip(names, digests, strict=True) if digest and digest not in missing]

    def embed_missing_images(self, source: ImageSource, names: Sequence[str]) -> EmbedResult:
        """Embed the images in `names` that are not cached yet, and return each name's digest or failure."""
        rank, world_size = self.group.rank, self.group.world_size
        if world_size > 1:
            scan_files(source, names[rank::world_size], self.cache)
            self.group.all_reduce(0)
        signatures: dict[str, str] = {}
        scanned = scan_files(source, names, self.cache, signatures)
        result = EmbedResult(None, scanned.digests, scanned.failures, 0, 0.0, signatures)

        images: dict[Digest, str] = {}  # one name for each distinct image
        for index in source.get_read_order(names):
            if digest := result.digests[index]:
                images.setdefault(digest, names[index])
        if source.has_stored_files:
            migrations.delete_outdated_vectors(self.cache, source, images)
            self.group.all_reduce(0)  # barrier: no process may delete a vector that another has just written

        errors: dict[Digest, str] = {}
        if world_size > 1:
            shard = {digest: name for digest, name in images.items() if int.from_bytes(digest[:4]) % world_size == rank}
            self._embed_uncached(source, shard, errors, result)
            result.embedded = self.group.all_reduce(result.embedded)
        # In a distributed job, this finds other ranks' failures, and embeds their shards if the cache is not shared.
        self._embed_uncached(source, images, errors, result)

        for index, digest in enumerate(result.digests if errors else ()):
            if digest in errors:
                result.failures[names[index]] = errors[digest]
                result.digests[index] = None
        return result

    def _list_descriptor_spaces(self) -> list[FeatureSpec]:
        """Return the specs of this backbone's cached descriptors, those of the requested precision first."""
        spaces = self.cache.list_spaces(with_descriptors=True)
        spaces = [space for space in spaces if space.is_descriptors_of(self.backbone)]
        return sorted(spaces, key=lambda space: space.precision not in self.accepted_precisions)

    def get_descriptor_width(self) -> int:
        """Return the number of descriptor values for each image, or 0 if there are none and none can be stored."""
        if not self.with_descriptors:
            return 0
        if spaces := self._list_descriptor_spaces():
            return spaces[0].backbone.width
        features = self.encoder.descriptor_features if self.cache.writable else None
        return features.backbone.width if features else 0

    def embed_missing_descriptors(self, source: ImageSource | None, images: dict[Digest, str]) -> FeatureSpec | None:
        """Return a spec under which all of `images` (digest -> name in `source`) have cached descriptors.

        Images whose vectors an earlier release cached are embedded again. The result is None if this embedder stores no
        descriptors, or if some are missing and `source` is absent or unreadable or the cache is read-only.
        """
        if not self.with_descriptors:
            return None
        for features in self._list_descriptor_spaces():
            if not self.cache.find_missing(features, images):
                return features
        if source is not None and self.cache.writable and (descriptor_features := self.encoder.descriptor_features):
            missing, errors = self.cache.find_missing(descriptor_features, images), dict[Digest, str]()
            self._encode_and_store(source, [item for item in images.items() if item[0] in missing], errors)
            if not errors:
                return descriptor_features
        log.warning(
            "The cache at %s lacks descriptors, and they cannot be added. Using pooled vectors alone, which is less "
            "accurate; give the images and a writable --cache.",
            self.cache.directory,
        )
        return None

    def _embed_uncached(
        self, source: ImageSource, images: dict[Digest, str], errors: dict[Digest, str], result: EmbedResult
    ) -> None:
        """Embed the images that have no vector, adding to `errors` and to the counts in `result`."""
        if not images:
            return
        result.features, missing = self.select_cached_precision(list(images))
        is_mostly_cached = 2 * len(missing) < len(images)
        if is_mostly_cached and len(images) > self._largest_cached_set[0]:
            self._largest_cached_set = len(images), result.features.precision
        # If the only uncached files are undecodable, do not load the model.
        untried = ((digest, name) for digest, name in images.items() if digest in missing and digest not in errors)
        if not missing or not _can_decode_any(source, untried, errors):
            return
        if is_mostly_cached and not (self._encoder and self._encoder.features == result.features):
            self._load_encoder(result.features.precision)
        result.features = self.encoder.features
        missing = self.cache.find_missing(result.features, images.keys() - errors.keys())
        start = time.perf_counter()
        self._encode_and_store(source, [(digest, name) for digest, name in images.items() if digest in missing], errors)
        result.embedded += len(missing - errors.keys())
        result.seconds += time.perf_counter() - start

    def _encode_and_store(
        self, source: ImageSource, images: list[tuple[Digest, str]], errors: dict[Digest, str]
    ) -> None:
        """Cache the images' vectors, and add the images that cannot be decoded to `errors`."""
        encoder = self.encoder
        encoder.compile_if_large_job(len(images))
        buffer: list[tuple[Digest, np.ndarray]] = []
        last_flush = time.monotonic()
        try:
            with (
                closing(encode_images(encoder, source, images)) as batches,
                create_progress_bar("Embedding", len(images), "images") as bar,
            ):
                for encoded, batch_errors in batches:
                    errors |= batch_errors
                    buffer += encoded
                    bar.update(len(encoded))
                    is_buffer_full = bool(buffer) and len(buffer) * len(buffer[0][1]) > MAX_BUFFERED_VALUES
                    if is_buffer_full or time.monotonic() - last_flush > FLUSH_SECONDS:
                        self._store_rows(buffer)
                        buffer = []
                        last_flush = time.monotonic()
        finally:
            self._store_rows(buffer)

    def _store_rows(self, rows: list[tuple[Digest, np.ndarray]]) -> None:
        """Cache the encoder's output. Descriptors go first, so that an interruption leaves no vector without them."""
        features, descriptor_features = self.encoder.features, self.encoder.descriptor_features
        width = features.backbone.width
        if descriptor_features:
            self.cache.write_vectors(descriptor_features, [(digest, row[width:]) for digest, row in rows])
        self.cache.write_vectors(features, [(digest, row[:width]) for digest, row in rows])


def _can_decode_any(source: ImageSource, images: Iterable[tuple[Digest, str]], errors: dict[Digest, str]) -> bool:
    """Return whether any of the images can be decoded. Those that fail before one does are added to `errors`."""
    for digest, name in images:
        try:
            decode_image(source.read_file(name), size=1)
            return True
        except ImageDecodeError as error:
            errors[digest] = str(error)
    return False
