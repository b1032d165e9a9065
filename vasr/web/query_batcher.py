"""Solve the queries that wait for a thread together, which halves the cost of each."""

import math
import threading
import time
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from vasr.engine.solving.query import Question
from vasr.engine.solving.solutions import Solution
from vasr.engine.solving.solver import Solver

MAX_BATCH_SIZE = 8
BUSY_SECONDS = 3.0


class PendingQuery(NamedTuple):
    solver: Solver
    options: dict[str, Any]  # of `Solver.solve_questions`
    question: Question
    future: Future[Solution]


class QueryBatcher:
    """Never waits for a batch to fill. In a batch, a score can differ in its last digits."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._pending: list[PendingQuery] = []
        self._lock = threading.Lock()
        self._batch_time = -math.inf

    def is_busy(self) -> bool:
        """Return whether queries have recently waited together."""
        return time.monotonic() < self._batch_time + BUSY_SECONDS

    def solve_question(self, solver: Solver, question: Question, options: dict[str, Any]) -> Solution:
        query = PendingQuery(solver, options, question, Future())
        with self._lock:
            self._pending.append(query)
        self._pool.submit(self._solve_oldest)  # each task takes at least one query, if any is left
        return query.future.result()

    def _solve_oldest(self) -> None:
        with self._lock:
            batch = [query for query in self._pending if query[:2] == self._pending[0][:2]][:MAX_BATCH_SIZE]
            futures = {query.future for query in batch}
            self._pending = [query for query in self._pending if query.future not in futures]
        if len(batch) > 1:
            self._batch_time = time.monotonic()
        if batch:
            _solve_batch(batch)


def _solve_batch(batch: list[PendingQuery]) -> None:
    """Set each query's future. After an error, each query is solved alone, so that only its own error reaches it."""
    try:
        solutions = batch[0].solver.solve_questions([query.question for query in batch], **batch[0].options)
    except Exception as error:
        if len(batch) == 1:
            batch[0].future.set_exception(error)
            return
    else:
        for query, solution in zip(batch, solutions, strict=True):
            query.future.set_result(solution)
        return
    for query in batch:
        _solve_batch([query])
