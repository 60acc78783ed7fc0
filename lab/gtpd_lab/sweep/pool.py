"""Worker processes that never outlive their parent, however it ends."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

import torch

from gtpd.errors import RunError


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    """Work that is unfinished when the block ends is abandoned. The workers are forked at the first
    submission, and share the libraries and data that are loaded by then."""
    # One thread each, whatever their number, so that the number changes no result.
    torch.set_num_threads(1)
    # Nothing is ever written to this pipe. The kernel closes our end even after kill -9.
    lifeline, anchor = os.pipe()
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _tether, (lifeline, anchor))
    try:
        yield pool
    except BrokenProcessPool:
        raise RunError(
            "a worker was killed, perhaps for lack of memory; run the command again, with fewer --workers"
        ) from None
    finally:
        os.close(anchor)
        pool.shutdown()
        os.close(lifeline)


def _tether(lifeline: int, anchor: int) -> None:
    # Ctrl-C reaches the whole process group, and only the parent should answer it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.close(anchor)

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
