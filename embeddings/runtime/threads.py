"""Core counts and thread pools."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager


@functools.cache
def count_machine_cores() -> int:
    """Return the number of cores that the affinity mask and a container's quota allow."""
    from joblib import cpu_count

    return cpu_count()


def count_process_cores() -> int:
    """Return this process's share of the cores."""
    return max(1, count_machine_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def prefetch_map[T, R](pool: Executor, work: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """Like `pool.map`, but with at most `depth` items in flight, so memory is bounded. An error cancels the rest."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def create_torch_pool(thread_count: int) -> Iterator[Executor]:
    """Yield a pool whose threads each run torch on one core. Parallel batches are faster than parallel kernels."""
    import torch

    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(previous_thread_count)
