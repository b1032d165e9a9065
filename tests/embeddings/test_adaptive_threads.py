from types import SimpleNamespace

import pytest
import torch

from embeddings.runtime import adaptive_threads


@pytest.fixture
def simulate_load(monkeypatch, request):
    """Return a function from the free cores in each second to torch's thread count after each second."""
    initial_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(initial_count))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    machine = SimpleNamespace(now=0.0, available_seconds=0.0)
    monkeypatch.setattr(adaptive_threads, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(adaptive_threads, "measure_available_cpu_seconds", lambda: machine.available_seconds)

    def get_thread_counts(max_threads, free_cores):
        torch.set_num_threads(max_threads)
        counts = []
        with adaptive_threads.AdaptiveThreadCount() as adapter:
            for available_seconds in free_cores:
                machine.now += 1
                machine.available_seconds += available_seconds
                adapter.update_thread_count()
                counts.append(torch.get_num_threads())
        assert torch.get_num_threads() == max_threads
        return counts

    return get_thread_counts


def test_thread_count_follows_sustained_load(simulate_load):
    assert simulate_load(2, [1.3, 1.3, 1.3, 1, 2, 2, 1.9]) == [2, 2, 1, 1, 1, 1, 2]
    assert simulate_load(16, [15, 15, 15, 0.2, 0.2, 0.2]) == [16, 16, 14, 14, 14, 1]


def test_load_spike_and_extra_cores_are_ignored(simulate_load):
    assert simulate_load(2, [1, 1, 2, 1, 1, 2]) == [2] * 6
    assert simulate_load(4, [7] * 4) == [4] * 4


def test_omp_num_threads_disables_adaptation(simulate_load, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert simulate_load(2, [1] * 4) == [2] * 4
