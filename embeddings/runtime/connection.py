"""An SQLite connection that waits for another process's lock in Python, where Ctrl-C can interrupt it."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Literal

log = logging.getLogger("vasr")

ATTEMPT_TIMEOUT_SECONDS = 0.1  # SQLite's own wait, during which signals are not handled
RETRY_DELAY_SECONDS = 0.01
NOTICE_SECONDS = 1
TOTAL_TIMEOUT_SECONDS = 600

# Ctrl-C reaches only the main thread. Another thread stores an event here, and setting that event ends its waits.
cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class RetryingConnection(sqlite3.Connection):
    """Open it with `timeout=ATTEMPT_TIMEOUT_SECONDS`."""

    description = "the database"  # for the log message

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return self._run_with_retries(super().execute, sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any], /) -> sqlite3.Cursor:
        if not self.in_transaction:  # with the lock taken first, no attempt fails after consuming some of `rows`
            self.execute("BEGIN IMMEDIATE")
        return super().executemany(sql, (row for row in rows))  # a generator lets signal handlers run between rows

    def executescript(self, script: str, /) -> sqlite3.Cursor:
        """Run a script that is one transaction."""

        def run_script() -> sqlite3.Cursor:
            self.rollback()  # of the previous attempt
            return sqlite3.Connection.executescript(self, script)

        return self._run_with_retries(run_script)

    def commit(self) -> None:
        self._run_with_retries(super().commit)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> Literal[False]:
        try:
            if error_type is None:
                self.commit()  # the base class would not call this override
        finally:
            self.rollback()
        return False

    def _run_with_retries[T](self, operation: Callable[..., T], *arguments: Any) -> T:
        start = time.monotonic()
        announced = False
        while True:
            try:
                return operation(*arguments)
            except sqlite3.OperationalError as error:
                elapsed = time.monotonic() - start
                cancelled = (event := cancel_event.get()) is not None and event.is_set()
                if not is_busy(error) or cancelled or elapsed > TOTAL_TIMEOUT_SECONDS:
                    raise
                if isinstance(error.__context__, KeyboardInterrupt):  # clean-up after Ctrl-C must not wait again
                    raise error.__context__ from None
            if elapsed > NOTICE_SECONDS and not announced:
                log.info("Waiting for another process that holds %s. Ctrl-C stops the wait.", self.description)
                announced = True
            time.sleep(RETRY_DELAY_SECONDS)
