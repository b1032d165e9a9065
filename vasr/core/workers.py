"""A parallel `map` over joblib's worker processes, for generating and packing panels."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import batched, chain, islice
from typing import Any

import cv2
from joblib import Parallel, delayed

from embeddings.runtime.errors import UserError
from embeddings.runtime.threads import count_machine_cores

MAX_IN_PROCESS_JOBS = 4  # this many jobs take less time than starting the workers
POLL_SECONDS = 0.5


def _initialize_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    cv2.setNumThreads(0)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Defer SIGINT. Workers that start in this context inherit the mask, so Ctrl-C prints no traceback from them."""
    if os.name != "posix":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _capture_user_error[T, R](function: Callable[[T], R], job: T) -> R | UserError:
    """Return a `UserError` instead of raising it: joblib would abort, and loky can then print a traceback."""
    try:
        return function(job)
    except UserError as error:
        return error


def _raise_if_error(result: Any) -> Any:
    if isinstance(result, UserError):
        raise result
    return result


def map_in_processes[T, R](function: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
    """Yield `function(job)` for each job, in order, computed on all of the machine's cores.

    One `Parallel` call would read `jobs` from another thread, and buffer results without limit for a slow consumer.
    So each window of jobs is a call of its own, and runs while the results of the previous window are consumed.
    """
    jobs = iter(jobs)
    first_jobs = list(islice(jobs, MAX_IN_PROCESS_JOBS + 1))
    # Not this process's share of the cores: in a distributed job, the other ranks wait for this one.
    worker_count = count_machine_cores() if len(first_jobs) > MAX_IN_PROCESS_JOBS else 1
    pending: deque[Iterator[R | UserError]] = deque()
    try:
        # Two windows fit into loky's call queue. With more jobs waiting, Ctrl-C raises KeyError in its manager thread.
        for window in batched(chain(first_jobs, jobs), worker_count):
            # Loky is safe beside threads, and needs no `if __name__ == "__main__"` in the user's script.
            parallel = Parallel(
                worker_count,
                backend="loky",
                return_as="generator",
                pre_dispatch="all",
                batch_size=1,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
            )
            with _block_sigint():
                pending.append(parallel(delayed(_capture_user_error)(function, job) for job in window))
            if len(pending) > 1:
                yield from map(_raise_if_error, pending[0])  # `map` does not forward `close`, which kills workers
                pending.popleft()
        yield from map(_raise_if_error, chain(*pending))
    finally:
        with suppress(Exception):  # finish the jobs in flight, since joblib warns about each cancelled one
            list(chain(*pending))
