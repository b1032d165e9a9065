"""A versioned SQLite file whose errors are raised as `UserError`."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

from embeddings.runtime.connection import ATTEMPT_TIMEOUT_SECONDS, RetryingConnection, is_busy
from embeddings.runtime.errors import UserError, check_format

MAX_LOOKUP_KEYS = 10_000  # per query, if SQLite's variable limit allows
CORRUPTION_MESSAGES = ("no such table", "no such column", "Could not decode", "unsupported file format")


class Database:
    """A thread-safe connection. It uses the rollback journal, as the write-ahead log fails on network file systems."""

    def __init__(self, path: Path, kind: str, supported_format: int, remedy: str, *, read_only: bool = False) -> None:
        """Open or create the file at `path`.

        Args:
            kind: What the file is, for messages, such as "cache".
            supported_format: The newest format version that can be read.
            remedy: What restores a damaged file. It completes the message "Delete it, and ...".
        """
        self.path = path
        self.directory = path.parent
        self._kind = kind
        self._remedy = remedy
        self._lock = threading.RLock()
        with self.lock_and_translate_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            self.connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode=ro" if read_only else path,
                uri=read_only,
                timeout=ATTEMPT_TIMEOUT_SECONDS,
                factory=RetryingConnection,
                isolation_level="IMMEDIATE",
                check_same_thread=False,
            )
            self.connection.description = f"the {kind} at {self.directory}"
            (self.version,) = self.connection.execute("PRAGMA user_version").fetchone()  # 0 in a new file
        check_format(self.version, supported_format, f"The {kind} at {self.directory}")

    @contextmanager
    def lock_and_translate_errors(self) -> Iterator[None]:
        """Hold the connection's lock, and turn SQLite's errors into a `UserError`."""
        try:
            with self._lock:
                yield
        except (sqlite3.OperationalError, OSError) as error:
            if is_busy(error):
                raise UserError(
                    f"Another process still holds the {self._kind} at {self.directory}. Stop it or let it finish, "
                    "and run this again."
                ) from error
            if str(error).startswith(CORRUPTION_MESSAGES):
                raise self.make_corruption_error(error) from error
            raise UserError(
                f"Cannot use the {self._kind} at {self.directory}: {error}. If the disk is full, free some space and "
                "run this again; stored data is not lost. Otherwise choose another directory."
            ) from error
        except sqlite3.DatabaseError as error:
            raise self.make_corruption_error(error) from error

    def make_corruption_error(self, reason: object) -> UserError:
        """Return the error to raise for a damaged file."""
        return UserError(f"{self.path} is damaged ({reason}). Delete it, and {self._remedy}.")

    def fetch_rows(self, sql: str, *values: Any) -> list[Any]:
        with self.lock_and_translate_errors():
            return self.connection.execute(sql, values).fetchall()

    def stream_rows(self, sql: str, *values: Any, batch_size: int) -> Iterator[tuple[Any, ...]]:
        """Yield a query's rows in batches, for a result that may not fit in memory."""
        with self.lock_and_translate_errors():
            yield from batched(self.connection.execute(sql, values), batch_size)

    def lookup_rows(self, sql: str, keys: Sequence[Any], *values: Any) -> Iterator[Any]:
        """Yield the rows of `sql IN keys`, for any number of keys."""
        size = min(MAX_LOOKUP_KEYS, self.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - len(values))
        for batch in batched(keys, size):
            placeholders = ",".join("?" * len(batch))
            yield from self.fetch_rows(f"{sql} IN ({placeholders})", *values, *batch)

    def stage_rows(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Write rows that take effect at the next commit."""
        with self.lock_and_translate_errors():
            self.connection.executemany(sql, rows)

    def commit(self) -> None:
        with self.lock_and_translate_errors():
            self.connection.commit()

    def write_rows(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Write and commit all the rows, or none."""
        with self.lock_and_translate_errors(), self.connection:
            self.connection.executemany(sql, rows)

    def create_schema(self, schema: str) -> None:
        """Run the script `schema` if the file is new."""
        if not self.version:
            with self.lock_and_translate_errors():
                self.connection.executescript(schema)
