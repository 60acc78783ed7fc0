"""What sweeps, searches and stability studies share: worker processes, progress and confidence intervals."""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from random import Random
from statistics import fmean, stdev
from typing import NamedTuple

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn
from scipy.special import stdtrit  # type: ignore[import-untyped, unused-ignore]

from gtpd.errors import RunError
from gtpd.files import owning, writing
from gtpd_lab.results import LINE_SECONDS, REPORT, Row

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    mean: float
    # Half the width of Student's interval. NaN for a single seed.
    margin: float


def estimate(values: Iterable[float]) -> Estimate:
    """One value that is not finite leaves no estimate: skipping it would favour a rule that diverged."""
    listed = list(values)
    if not listed or not all(map(math.isfinite, listed)):
        return Estimate(math.nan, math.nan)
    if len(listed) == 1:
        return Estimate(listed[0], math.nan)
    quantile = float(stdtrit(len(listed) - 1, (1 + CONFIDENCE) / 2))
    return Estimate(fmean(listed), quantile * stdev(listed) / math.sqrt(len(listed)))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    """Work that is unfinished when the block ends is abandoned. The workers are forked at the first
    submission, and share the libraries and data that are loaded by then."""
    # One thread each, whatever their number, so that the number changes no result.
    torch.set_num_threads(1)
    # Workers exit when this pipe closes, which the kernel sees to even after kill -9. Nothing is written.
    read_end, write_end = os.pipe()
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _start_worker, (read_end, write_end)
    )
    try:
        yield pool
    except BrokenProcessPool:
        raise RunError(
            "a worker was killed, perhaps for lack of memory; run the command again, with fewer --workers"
        ) from None
    finally:
        os.close(write_end)
        pool.shutdown()
        os.close(read_end)


def _start_worker(read_end: int, write_end: int) -> None:
    # Ctrl-C reaches the whole process group, and only the parent should answer it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.close(write_end)

    def end_with_parent() -> None:
        os.read(read_end, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()


def run_jobs[Key, Result](
    pool: Executor,
    jobs: Mapping[Key, Callable[[], Result]],
    on_error: Callable[[Key, BaseException], None] | None = None,
) -> dict[Key, Result]:
    """The results of the jobs that succeed, with progress shown. Without `on_error`, an error is raised."""
    futures, results = {pool.submit(job): key for key, job in jobs.items()}, {}
    with _counting_runs(len(jobs)) as count:
        for future in as_completed(futures):
            if on_error and (error := future.exception()):
                on_error(futures[future], error)
            else:
                results[futures[future]] = future.result()
            count()
    return results


def run_groups(pool: Executor, *groups: Sequence[Callable[[], list[Row]]]) -> list[list[Row]]:
    """Each group's rows, in the order of its jobs."""
    jobs = [job for group in groups for job in group]
    # Long jobs are mixed with short ones, so that the time left is a fair guess.
    rows = run_jobs(pool, {job: job for job in Random(0).sample(jobs, len(jobs))})
    return [[row for job in group for row in rows[job]] for group in groups]


@contextmanager
def replacing_results(out: Path, names: Iterable[str]) -> Iterator[None]:
    """Locks `out` and removes the report and the files named, so that an interrupt leaves no stale ones."""
    with owning(out):
        for name in (*names, REPORT):
            with writing(out / name):
                (out / name).unlink(missing_ok=True)
        yield


@contextmanager
def _counting_runs(total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call as each run ends."""
    console = Console()
    if console.is_interactive:
        columns = BarColumn(), MofNCompleteColumn(), "runs", TimeElapsedColumn(), "gone"
        # A run may take hours, and the usual estimate forgets all but the last half minute.
        with Progress(
            *columns, TimeRemainingColumn(), "left", console=console, speed_estimate_period=float("inf")
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda: bar.advance(task)
        return

    done = 0
    started = shown = time.monotonic()

    def count() -> None:
        nonlocal done, shown
        done, now = done + 1, time.monotonic()
        if 10 * done // total > 10 * (done - 1) // total or now - shown > LINE_SECONDS:
            shown, left = now, timedelta(seconds=round((now - started) * (total - done) / done))
            print(f"{done}/{total} runs" + (f"  {left} left" if done < total else ""), flush=True)

    yield count
