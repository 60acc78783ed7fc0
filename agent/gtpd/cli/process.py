"""The life of a daemon: its folder, its log, its event loop and its signals."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path

from gtpd.cli.logs import logging_to
from gtpd.errors import GtpdError, first_cause
from gtpd.files import owning

log = logging.getLogger(__name__)


def prepare_libraries() -> None:
    """Call before gRPC, numpy or torch is imported."""
    # gRPC writes a line to standard error for every failed handshake, which any stranger can cause.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Its fork handlers hang beside live streams, and a DataLoader's workers never call gRPC.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # A daemon waits for the network every round; spinning threads would take the CPU from it.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # numpy's own pool always spins, and our products are too small to gain from it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A large tensor is new memory every round, and small pages cost more to fault in than to compute on.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def run_daemon(
    folder: Path, log_path: Path, main: Callable[[], Coroutine[None, None, None]], *, quiet: bool
) -> None:
    """Runs `main` as the folder's one owner. SIGTERM and SIGINT cancel it, and that is a clean end."""
    import uvloop

    async def until_signal() -> None:
        task = asyncio.create_task(main())
        for number in (signal.SIGTERM, signal.SIGINT):
            # A second signal must not cut the last checkpoint short.
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        if task.cancelled():
            log.info("stopped by a signal")
        elif error := task.exception():
            cause = first_cause(error)
            trace = None if isinstance(cause, GtpdError) else cause
            log.critical("failed", extra={"cause": str(cause)}, exc_info=trace)
            raise cause

    with owning(folder), logging_to(log_path, quiet=quiet):
        uvloop.run(until_signal())
