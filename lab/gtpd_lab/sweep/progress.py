"""What a sweep shows while it goes: a bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from gtpd_lab.progress import LINE_SECONDS


@contextmanager
def counting_runs(total: int) -> Iterator[Callable[[], None]]:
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
