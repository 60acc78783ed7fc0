"""A long run with restarts. Nothing may grow with the rounds, or with the streams that come and go."""

import os
import signal

import psutil
import pytest

ROUNDS = int(os.environ.get("GTPD_SOAK_ROUNDS", 30_000))
RESTARTS = 20
MEGABYTE = 1 << 20


@pytest.mark.chaos
@pytest.mark.timeout(1500)
def test_memory_descriptors_and_the_state_folder_stay_flat(testbed):
    bed = testbed(rounds=ROUNDS, network={"agents": 2}, task={"batch_size": 8}, timing={"checkpoint": 1})
    survivor = psutil.Process(bed.start(0).pid)
    bed.start(1)
    samples = []
    for restart in range(1, RESTARTS + 1):
        bed.reach(1, restart * ROUNDS // (RESTARTS + 1))
        size = sum(path.stat().st_size for path in bed.folder(0).path.rglob("[!.]*.*") if path.exists())
        samples.append((survivor.memory_info().rss, survivor.num_fds(), survivor.num_threads(), size))
        os.kill(bed.processes[1].pid, signal.SIGKILL if restart % 2 else signal.SIGTERM)
        assert bed.exit_code(1) == (-signal.SIGKILL if restart % 2 else 0)
        bed.start(1)
    assert min(bed.finish(patience=300)) > 0.9
    assert bed.view(0, 1).streams > RESTARTS

    print("memory, descriptors, threads, folder:", samples[2], samples[-1])
    memory, descriptors, threads, size = (
        last - early for early, last in zip(samples[2], samples[-1], strict=True)
    )
    assert memory < 10 * MEGABYTE
    assert max(descriptors, threads) < 5
    # The history grows, to its hundred records and no further.
    assert size < MEGABYTE / 2
    assert len(bed.history(0)) <= 101
