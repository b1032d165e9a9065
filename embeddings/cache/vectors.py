"""The vector cache: one SQLite file, which makes writes atomic and lets processes share it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from embeddings.backbones.spec import FeatureSpec
from embeddings.cache import migrations, schema
from embeddings.cache.checksum import append_checksum, get_stored_dtype, get_stored_size, verify_blob
from embeddings.cache.schema import FORMAT, FROM_SPACE
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import DIGEST_BYTES, Digest

PAGE_CACHE_KIB = 64 << 10
BATCH_SIZE = 1000  # vectors per read
THUMBNAIL_KEY = "thumbnail"  # in the values of `Cache.memory_only`, whose other keys are feature ids


class MissingVectorsError(UserError):
    """Vectors that were cached earlier have been deleted, as by `vasr cache --prune` in another process."""


def get_cache_directory(directory: str | Path | None = None) -> Path:
    """Return `directory` if given, else $VASR_CACHE, else the platform's cache directory."""
    if path := directory or os.environ.get("VASR_CACHE"):
        return Path(path).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("vasr")


class Cache(schema.CacheDatabase):
    """Vectors keyed by `FeatureSpec` and image digest, with the metadata that avoids rereading unchanged files."""

    def __init__(self, directory: str | Path | None = None) -> None:
        super().__init__(get_cache_directory(directory), "it is filled again")
        # Vectors and thumbnails of the digests in this dict are stored in it, and never written to disk.
        self.memory_only: dict[Digest, dict[str, bytes]] = {}
        self.create_schema(schema.FORMAT_1_SCHEMA)
        self.fetch_rows(f"PRAGMA cache_size = -{PAGE_CACHE_KIB}")
        if self.version < FORMAT:
            migrations.upgrade_schema(self)

    def find_missing(self, features: FeatureSpec, digests: Iterable[Digest]) -> set[Digest]:
        """Return those of `digests` that have no vector for `features`."""
        missing = set(digests)
        missing -= self._read_memory(features.id, missing).keys()
        rows = self.lookup_rows(f"SELECT digest {FROM_SPACE} AND digest", list(missing), features.id)
        missing.difference_update(digest for (digest,) in rows)
        return missing

    def write_vectors(self, features: FeatureSpec, vectors: Sequence[tuple[Digest, np.ndarray]]) -> None:
        """Store (digest, vector [width]) pairs. Existing vectors are not overwritten."""
        if not vectors:
            return
        space_id = features.id
        if not self.fetch_rows("SELECT 1 FROM spaces WHERE id = ?", space_id):
            self.write_rows(schema.INSERT_SPACE, [(space_id, schema.serialize_features(features))])
        dtype = get_stored_dtype(features.backbone)
        blobs = ((digest, append_checksum(vector.astype(dtype).tobytes())) for digest, vector in vectors)
        self.write_rows(schema.INSERT_VECTOR, ((space_id, *row) for row in self._filter_memory_only(space_id, blobs)))

    def read_vectors(self, features: FeatureSpec, digests: Sequence[Digest]) -> np.ndarray:
        """Return [len(digests), width] in the order of `digests`: float32, or float16 for patches."""
        width, size = features.backbone.width, get_stored_size(features.backbone)
        vectors = np.empty((len(digests), width), get_stored_dtype(features.backbone))
        for start in range(0, len(digests), BATCH_SIZE):
            batch = digests[start : start + BATCH_SIZE]
            blobs = dict(self.lookup_rows(f"SELECT digest, vector {FROM_SPACE} AND digest", batch, features.id))
            blobs |= self._read_memory(features.id, batch)
            if len(blobs) < len(set(batch)):
                raise MissingVectorsError(
                    f"Vectors in use were deleted from the cache at {self.directory}. Run this again."
                )
            values = b"".join(
                verify_blob(blobs[digest], size) or self._delete_corrupt_vectors(features) for digest in batch
            )
            vectors[start : start + BATCH_SIZE] = np.frombuffer(values, vectors.dtype).reshape(-1, width)
        return vectors

    def _read_memory(self, key: str, digests: Iterable[Digest]) -> dict[Digest, bytes]:
        return {digest: self.memory_only[digest][key] for digest in digests if key in self.memory_only.get(digest, ())}

    def _filter_memory_only(self, key: str, rows: Iterable[tuple[Digest, bytes]]) -> Iterator[tuple[Digest, bytes]]:
        """Store the rows of `memory_only` digests in memory, and yield the other rows."""
        for digest, blob in rows:
            if digest in self.memory_only:
                self.memory_only[digest][key] = blob
            else:
                yield digest, blob

    def _delete_corrupt_vectors(self, features: FeatureSpec) -> NoReturn:
        space_id, size = features.id, get_stored_size(features.backbone)
        with self.lock_and_translate_errors():
            rows = self.connection.execute(f"SELECT digest, vector {FROM_SPACE}", (space_id,))
            damaged = [(space_id, digest) for digest, blob in rows if not verify_blob(blob, size)]
        if not self.writable:
            raise self.make_corruption_error(f"{len(damaged):,} of its vectors fail their checksum")
        self.write_rows(f"DELETE {FROM_SPACE} AND digest = ?", damaged)
        raise UserError(
            f"{self.path} is damaged: {len(damaged):,} of its vectors failed their checksum, and have been deleted. "
            "Check the disk, then run this again to recompute them."
        )

    def read_thumbnails(self, digests: Sequence[Digest]) -> dict[Digest, bytes]:
        stored = dict(self.lookup_rows("SELECT digest, jpeg FROM thumbnails WHERE digest", digests))
        return stored | self._read_memory(THUMBNAIL_KEY, digests)

    def count_thumbnails(self) -> int:
        return self.fetch_rows("SELECT count(*) FROM thumbnails")[0][0]

    def write_thumbnails(self, thumbnails: dict[Digest, bytes]) -> None:
        rows = list(self._filter_memory_only(THUMBNAIL_KEY, thumbnails.items()))
        self.write_if_writable("INSERT OR REPLACE INTO thumbnails VALUES (?, ?)", rows)

    def read_file_digests(self, keys: Sequence[bytes]) -> dict[bytes, tuple[str, Digest]]:
        """Return the signature and digest that each file had when it was last read."""
        rows = self.lookup_rows("SELECT key, stamp, digest FROM files WHERE key", keys)
        return {key: (signature, digest) for key, signature, digest in rows}

    def write_file_digests(self, rows: Sequence[tuple[bytes, str, Digest]]) -> None:
        record_replaced = "INSERT OR IGNORE INTO replaced SELECT digest FROM files WHERE key = ? AND digest != ?"
        self.write_if_writable(record_replaced, [(key, digest) for key, _, digest in rows])
        self.write_if_writable("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", rows)

    def read_backbone_record(self, name: str) -> dict[str, Any] | None:
        """Return the record saved when the backbone `name` was last loaded, or None."""
        rows = self.fetch_rows("SELECT record FROM backbones WHERE name = ?", os.fsencode(name))
        return json.loads(rows[0][0]) if rows else None

    def write_backbone_record(self, name: str, record: dict[str, Any]) -> None:
        self.write_if_writable(
            "INSERT OR REPLACE INTO backbones VALUES (?, ?)", [(os.fsencode(name), json.dumps(record))]
        )

    def read_manifests(self, names: str) -> dict[str, list[Digest]]:
        """Return, by root directory, the digests of the list of image names whose fingerprint is `names`."""
        rows = self.fetch_rows("SELECT root, digests FROM manifests WHERE names = ?", names)
        return {
            os.fsdecode(root): [blob[i : i + DIGEST_BYTES] for i in range(0, len(blob), DIGEST_BYTES)]
            for root, blob in rows
        }

    def write_manifest(self, names: str, root: str, digests: Sequence[Digest]) -> None:
        row = names, os.fsencode(root), b"".join(digests)
        if not self.fetch_rows("SELECT 1 FROM manifests WHERE names = ? AND root = ? AND digests = ?", *row):
            self.write_if_writable("INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)", [row])
