"""`ThroughputMeter`, with a clock that advances one second at each reading."""

from itertools import count

import pytest
import torch

from vasr.engine.training.checkpoint import TrainState
from vasr.engine.training.throughput import UNTIMED_STEPS, ThroughputMeter


@pytest.mark.parametrize("first_step", [0, 100])
def test_throughput_excludes_first_steps_and_validation(first_step):
    state, clock = TrainState(step=first_step), count().__next__
    meter = ThroughputMeter(state, torch.device("cpu"), clock)
    for _ in range(UNTIMED_STEPS + 2):
        assert (state.problems_per_second is None) == (state.step <= first_step + UNTIMED_STEPS)
        state.step += 1
        meter.record_step(30)
    assert state.problems_per_second == 30
    with meter.exclude_time():  # the second before the block belongs to the queued steps
        clock()
    assert (state.seconds, state.problems_per_second) == (UNTIMED_STEPS + 5, 20)
