"""The panel store: one SQLite file of problems, whose cells are the ids of compressed panels."""

import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from embeddings.runtime.database import Database
from embeddings.runtime.hashing import Digest, compute_digest
from embeddings.runtime.threads import count_process_cores
from vasr.data.panels.families import FAMILIES, Family
from vasr.data.panels.published_files import STORE_FILE, get_xml_name

FORMAT = 1
CODEC = pyarrow.Codec("zstd", 1)
CELL_DTYPE = "<i4"
DIGEST_BYTES = 16
BLOB_DTYPES = {"cells": CELL_DTYPE, "rules": "u1", "digest": "u1"}
ENTITY_COLUMNS = ("panel", "slot", "Type", "Size", "Color", "Angle")
FETCH_ROWS = 4096  # problems that are held as Python objects at a time
CHUNK_SIZE = 64  # panels per decompression job
SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE panels (id INTEGER PRIMARY KEY, digest BLOB, pixels BLOB);
CREATE TABLE problems (
    name TEXT UNIQUE, stamp TEXT, split TEXT, configuration TEXT, cells BLOB, answer INTEGER, rules BLOB, digest BLOB
);
CREATE INDEX by_split ON problems (split, name);
CREATE TABLE symbols (name TEXT PRIMARY KEY, stamp TEXT, configuration TEXT, entities BLOB);
CREATE TABLE failures (name TEXT PRIMARY KEY, split TEXT, reason TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Store(Database):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory / STORE_FILE, "store", FORMAT, "pack or generate it again")
        rows = self.fetch_rows("SELECT key, value FROM facts") if self.version else []
        self.metadata: dict[str, Any] = {key: json.loads(value) for key, value in rows}

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        """Created on first use, because counting the cores imports joblib."""
        return ThreadPoolExecutor(count_process_cores())

    @property
    def family(self) -> Family:
        return FAMILIES[self.metadata["family"]]

    @property
    def size(self) -> int:
        return self.metadata["origin"]["size"]

    def get_last_id(self) -> int:
        """Return the highest id of a panel, or -1 if there is none."""
        return self.fetch_rows("SELECT coalesce(max(id), -1) FROM panels")[0][0]

    def has_symbols(self) -> bool:
        return bool(self.fetch_rows("SELECT (SELECT count(*) FROM symbols) >= (SELECT count(*) FROM problems)")[0][0])

    def count_problems(self) -> dict[str, int]:
        return dict(self.fetch_rows("SELECT split, count(*) FROM problems GROUP BY split"))

    def get_failures(self, split: str | None = None) -> dict[str, str]:
        return dict(
            self.fetch_rows("SELECT name, reason FROM failures WHERE split = coalesce(?, split) ORDER BY name", split)
        )

    def read_problems(self, split: str, count: int) -> dict[str, np.ndarray]:
        """Return the columns of a split of `count` problems, in the order of their names."""
        columns = {
            "name": np.empty(count, object),
            "configuration": np.empty(count, object),
            "answer": np.empty(count, np.int64),
            "cells": np.empty((count, self.family.panel_count), np.int64),
            "rules": np.empty((count, len(self.family.rules)), np.uint8),
            "digest": np.empty((count, DIGEST_BYTES), np.uint8),
        }
        with self.lock_and_translate_errors():
            cursor = self.connection.execute(
                f"SELECT {', '.join(columns)} FROM problems WHERE split = ? ORDER BY name", (split,)
            )
            for start in range(0, count, FETCH_ROWS):
                names, configurations, answers, *blobs = zip(*cursor.fetchmany(FETCH_ROWS), strict=True)
                rows = slice(start, start + FETCH_ROWS)
                columns["name"][rows] = names
                columns["answer"][rows] = answers
                columns["configuration"][rows] = list(map(sys.intern, configurations))
                for (key, dtype), values in zip(BLOB_DTYPES.items(), blobs, strict=True):
                    columns[key][rows] = np.frombuffer(b"".join(values), dtype).reshape(len(names), -1)
            cursor.close()
        return columns

    def read_digests(self, ids: Sequence[int]) -> list[Digest]:
        digest_by_id = dict(self.lookup_rows("SELECT id, digest FROM panels WHERE id", ids))
        return [digest_by_id[id_] for id_ in ids]

    def read_panels(self, ids: Sequence[int]) -> np.ndarray:
        """Return uint8 [len(ids), size, size]."""
        rows = {id_: row for id_, *row in self.lookup_rows("SELECT id, digest, pixels FROM panels WHERE id", ids)}
        if len(rows) < len(set(ids)):
            raise self.make_corruption_error("a panel is missing")
        blobs = [rows[id_][1] for id_ in ids]
        pixels = np.empty((len(ids), self.size, self.size), np.uint8)

        def decompress_chunk(start: int) -> None:
            """Decompress one chunk. Zstd reads concatenated frames in one call, which releases the GIL."""
            part = pixels[start : start + CHUNK_SIZE].ravel()
            part[:] = np.frombuffer(CODEC.decompress(b"".join(blobs[start : start + CHUNK_SIZE]), part.size), np.uint8)
            for id_, panel in zip(ids[start : start + CHUNK_SIZE], pixels[start : start + CHUNK_SIZE], strict=True):
                if compute_digest(panel.data) != rows[id_][0]:
                    raise self.make_corruption_error(f"panel {id_} was altered")

        mapper = self._threads.map if len(ids) > CHUNK_SIZE else map
        try:
            list(mapper(decompress_chunk, range(0, len(ids), CHUNK_SIZE)))
        except (OSError, TypeError) as error:
            raise self.make_corruption_error(error) from error
        return pixels

    def read_symbols(self, name: str) -> tuple[str, np.ndarray] | None:
        """Return a problem's configuration and its entities [n, ENTITY_COLUMNS], or None if it has no symbols."""
        rows = self.fetch_rows("SELECT configuration, entities FROM symbols WHERE name = ?", get_xml_name(name))
        if not rows:
            return None
        configuration, entities = rows[0]
        return configuration, np.frombuffer(entities, np.uint8).reshape(-1, len(ENTITY_COLUMNS))
