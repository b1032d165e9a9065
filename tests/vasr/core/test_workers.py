import itertools
import os
import warnings

import pytest

from embeddings.runtime.errors import UserError
from embeddings.runtime.threads import count_machine_cores
from vasr.core.workers import MAX_IN_PROCESS_JOBS, map_in_processes
from vasr.data.panels.record import check_size


def test_few_jobs_run_in_this_process():
    assert set(map_in_processes(lambda _: os.getpid(), range(MAX_IN_PROCESS_JOBS))) == {os.getpid()}


def test_results_are_ordered_prefetch_is_bounded_and_early_exit_is_silent():
    jobs = itertools.count()
    results = map_in_processes(str, jobs)
    assert list(itertools.islice(results, 21)) == list(map(str, range(21)))
    with warnings.catch_warnings(action="error"):
        results.close()
    assert next(jobs) <= 21 + 2 * count_machine_cores()


@pytest.mark.filterwarnings("error")
def test_user_error_in_a_worker_is_raised_without_other_output():
    with pytest.raises(UserError, match="got 0"):
        list(map_in_processes(check_size, [*[80] * 6, 0, *[80] * 8]))
