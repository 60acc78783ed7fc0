"""Our side of `make bench` still runs. How fast is not a test's business."""

import sys

import pytest

from benchmarks import aggregators, moving, real_round, simulated_round
from benchmarks.timing import side


def test_our_aggregators_and_simulator_can_be_timed():
    assert all(aggregators.seconds(name, "torch", 10, 100) > 0 for name in aggregators.NAMES)
    assert simulated_round.seconds(2, *simulated_round.AT_A_SERVER) > 0


@pytest.mark.chaos
def test_frames_and_real_rounds_can_be_timed_and_large_frames_are_compressed():
    with side(sys.executable, moving.__name__) as process:
        assert min(map(min, process("seconds", 1000, 5, True))) > 0
    for rule, bits in (("gt-pd-a", 16), ("gt-pd-c", 1)):
        with real_round.new_job(workers=3, parameters=100_000, timed_rounds=20) as job:
            cost, _ = real_round.our_cost(job, f"rule.name={rule}")
        assert 8 * cost.bytes / (3 * 2 * 100_000) == pytest.approx(bits, rel=0.15)
