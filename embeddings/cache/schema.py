"""The cache's tables. Each `FeatureSpec` is a row of `spaces`, whose `number` is local to one cache."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from embeddings.backbones.spec import DESCRIPTORS, BackboneSpec, FeatureSpec
from embeddings.runtime.database import Database
from embeddings.runtime.hashing import Digest

FORMAT = 2
FILE_NAME = "vectors.sqlite"
FORMAT_1_SCHEMA = """
PRAGMA page_size = 32768;  -- at the default size a 2 kB vector would take a 4 kB page
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS spaces (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, description TEXT);
CREATE TABLE IF NOT EXISTS vectors (space INTEGER, digest BLOB, vector BLOB, UNIQUE (space, digest));
CREATE TABLE IF NOT EXISTS files (key BLOB PRIMARY KEY, stamp TEXT, digest BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS backbones (name BLOB PRIMARY KEY, record TEXT);
CREATE TABLE IF NOT EXISTS manifests (names TEXT, root BLOB, digests BLOB, PRIMARY KEY (names, root));
COMMIT;
"""
# The tables that format 2 adds.
FORMAT_2_TABLES = (
    "thumbnails (digest BLOB UNIQUE, jpeg BLOB)",
    "replaced (digest BLOB PRIMARY KEY) WITHOUT ROWID",  # previous digests of overwritten files
    "unchecked (digest BLOB PRIMARY KEY) WITHOUT ROWID",  # images whose vectors are from format 1's decoder
)
SPACE_NUMBER = "(SELECT number FROM spaces WHERE id = ?)"
FROM_SPACE = f"FROM vectors WHERE space = {SPACE_NUMBER}"
FROM_ANY_SPACE = "FROM vectors WHERE space IN (SELECT number FROM spaces)"  # the condition lets SQLite use the index
# Descriptors accompany a vector, as its thumbnail does, and are not counted as vectors.
FROM_COUNTED_SPACES = f"FROM vectors WHERE space IN (SELECT number FROM spaces WHERE id NOT LIKE '%-{DESCRIPTORS}')"
INSERT_SPACE = "INSERT OR IGNORE INTO spaces (id, description) VALUES (?, ?)"
INSERT_VECTOR = f"INSERT OR IGNORE INTO vectors VALUES ({SPACE_NUMBER}, ?, ?)"


def serialize_features(features: FeatureSpec) -> str:
    """Return the `description` of a row of `spaces`."""
    return json.dumps({"model": asdict(features.backbone), "precision": features.precision})


class CacheDatabase(Database):
    """A cache's SQLite file as it is stored, in any supported format. `Cache` also creates and migrates it."""

    def __init__(self, directory: Path, remedy: str, *, read_only: bool = False) -> None:
        super().__init__(directory / FILE_NAME, "cache", FORMAT, remedy, read_only=read_only)
        self.index_directory = directory / "indexes"
        self.writable = not read_only and os.access(self.path, os.W_OK) and os.access(directory, os.W_OK)

    def list_spaces(self, with_descriptors: bool = False) -> list[FeatureSpec]:
        """Return the stored feature specs, oldest first."""
        rows = self.fetch_rows("SELECT description FROM spaces ORDER BY number")
        try:
            descriptions = [json.loads(description) for (description,) in rows]
            spaces = [FeatureSpec(BackboneSpec(**fields["model"]), fields["precision"]) for fields in descriptions]
        except (ValueError, KeyError, TypeError) as error:
            raise self.make_corruption_error("a backbone's description is invalid") from error
        return [features for features in spaces if with_descriptors or not features.is_descriptors]

    def count_vectors(self, features: FeatureSpec) -> int:
        return self.fetch_rows(f"SELECT count(*) {FROM_SPACE}", features.id)[0][0]

    def delete_entries(self, digests: Sequence[Digest]) -> None:
        """Delete the vectors and thumbnails of `digests`, and all search indexes."""
        rows = [(digest,) for digest in digests]
        self.delete_indexes()
        self.write_rows(f"DELETE {FROM_ANY_SPACE} AND digest = ?", rows)
        self.write_rows("DELETE FROM thumbnails WHERE digest = ?", rows)

    def delete_indexes(self) -> None:
        """Delete the search indexes. Each gallery rebuilds its index on next use."""
        for index in self.index_directory.glob(f"{'[0-9a-f]' * 32}-*.faiss"):
            index.unlink(missing_ok=True)

    def write_if_writable(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Write optional metadata. A read-only cache skips it, and still serves its vectors."""
        if rows and self.writable:
            self.write_rows(sql, rows)
