"""Independent measurements on a pool of processes, with progress shown."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from random import Random

from gtpd_lab.stability.sheets import Row
from gtpd_lab.sweep.progress import counting_runs

Job = Callable[[], list[Row]]


def gather(pool: Executor, *groups: Sequence[Job]) -> list[list[Row]]:
    """Each group's rows, in the order of its jobs. The first error ends the wait."""
    jobs = [job for group in groups for job in group]
    # Long jobs are mixed with short ones, so that the time left is a fair guess.
    futures = {job: pool.submit(job) for job in Random(0).sample(jobs, len(jobs))}
    with counting_runs(len(jobs)) as count:
        for future in as_completed(futures.values()):
            future.result()
            count()
    return [[row for job in group for row in futures[job].result()] for group in groups]
