"""Writing a panel store. A killed process loses the last few seconds of work, and the next writer resumes."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from embeddings.cache.scan import FLUSH_SECONDS
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest, compute_digest
from vasr.core.locks import acquire_file_lock
from vasr.data.panels.published_files import STORE_FILE, get_xml_name, is_xml
from vasr.data.panels.record import Record
from vasr.data.panels.store import CELL_DTYPE, SCHEMA, Store
from vasr.data.raven.published import Symbols

MAX_RECENT_PANELS = 1 << 16  # the deduplication window, which bounds memory


@contextmanager
def open_writer(directory: Path, origin: dict[str, Any]) -> Iterator["StoreWriter"]:
    """Yield a writer for a store. `origin` describes its input; an existing store must have the same."""
    if directory.is_file() or (not (directory / STORE_FILE).exists() and any(directory.glob("[!.]*"))):
        raise UserError(f"{directory} holds files that are not a store. Choose a new or empty directory for --out.")
    with acquire_file_lock(directory / ".lock", wait=True):  # a second process then finds the work done
        store = Store(directory)
        with closing(store.connection):
            store.create_schema(SCHEMA)
            if store.metadata.get("origin", origin) != origin:
                raise UserError(f"{directory} holds other data ({store.metadata['origin']}). Choose another --out.")
            writer = StoreWriter(store)
            writer.set_metadata(origin=origin)
            yield writer
            writer.set_metadata(complete=True)
            store.commit()


class StoreWriter:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.last_flush_time = time.monotonic()
        self.last_id = store.get_last_id()
        self.recent_ids: dict[Digest, int] = {}

    def set_metadata(self, **values: Any) -> None:
        changed = [(key, json.dumps(value)) for key, value in values.items() if self.store.metadata.get(key) != value]
        if changed:
            self.store.stage_rows("INSERT OR REPLACE INTO facts VALUES (?, ?)", changed)
            self.store.metadata |= values

    def set_family(self, family: str, regime: str) -> None:
        """Record the family and the regime. Raise if the store has others: a score over a mixture is meaningless."""
        metadata = self.store.metadata
        kinds = [(metadata.get("family", family), metadata.get("regime", regime)), (family, regime)]
        if kinds[0] != kinds[1]:
            names = "; ".join(" ".join(kind).strip() for kind in kinds)
            source = metadata["origin"].get("source")
            raise UserError(f"{source} holds several data sets ({names}). Give the directory or archive of one.")
        self.set_metadata(family=family, regime=regime)

    def has_file(self, name: str, signature: str) -> bool:
        """Return whether this version of a file is in the store."""
        table = "symbols" if is_xml(name) else "problems"
        return bool(
            signature and self.store.fetch_rows(f"SELECT 1 FROM {table} WHERE name = ? AND stamp = ?", name, signature)
        )

    def add_symbols(self, entries: Sequence[tuple[str, str, Symbols]]) -> None:
        rows = [(get_xml_name(name), signature, *symbols) for name, signature, symbols in entries]
        self.store.stage_rows("INSERT OR REPLACE INTO symbols VALUES (?, ?, ?, ?)", rows)

    def add_records(self, records: Sequence[Record]) -> None:
        self.set_metadata(complete=False)
        if len(self.recent_ids) > MAX_RECENT_PANELS:
            self.recent_ids.clear()
        panels, problems = [], []
        for record in records:
            for panel_digest, blob in record.panels:
                if panel_digest not in self.recent_ids:
                    self.last_id += 1
                    self.recent_ids[panel_digest] = self.last_id
                    panels.append((self.last_id, panel_digest, blob))
            digests = [panel_digest for panel_digest, _ in record.panels]
            cells = np.array([self.recent_ids[panel_digest] for panel_digest in digests], CELL_DTYPE).tobytes()
            problem_digest = compute_digest(b"".join([*digests, bytes([record.answer]), record.rules]))
            labels = (record.name, record.signature, record.split, record.configuration)
            problems.append((*labels, cells, record.answer, record.rules, problem_digest))
        self.store.stage_rows("INSERT INTO panels VALUES (?, ?, ?)", panels)
        self.store.stage_rows("INSERT OR REPLACE INTO problems VALUES (?, ?, ?, ?, ?, ?, ?, ?)", problems)
        self.add_symbols([(r.name, r.signature, r.symbols) for r in records if r.symbols])
        if time.monotonic() - self.last_flush_time > FLUSH_SECONDS:
            self.store.commit()
            self.last_flush_time = time.monotonic()
