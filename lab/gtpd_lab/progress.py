"""What a run shows while it goes: a live display on a terminal, plain lines elsewhere."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean, median_low

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from gtpd.state.status import LIVE_PHASES, Status

NAMES_SHOWN = 6
# Plain lines come at every tenth of the run, and this often when it is slow.
LINE_SECONDS = 30.0
# The time left is judged from this many of the latest readings.
READINGS = 40


@dataclass(frozen=True)
class Reading:
    round: int
    headline: str
    details: list[str]


class Gauge:
    """Sums up the honest agents' statuses."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._marks: deque[tuple[float, int]] = deque(maxlen=READINGS)

    def read(self, statuses: Sequence[Status], now: float) -> Reading:
        going = [status for status in statuses if status.phase in ("training", "paused", "finished")]
        if not going:
            return Reading(0, "starting: agents are enrolling and connecting", [])
        round = median_low(status.round for status in going)
        parts = [f"round {round}/{self._rounds}"]
        if accuracies := [value for status in going if (value := status.metrics.get("accuracy")) is not None]:
            parts.append(f"accuracy {fmean(accuracies):.1%} (worst {min(accuracies):.1%})")
        self._marks.append((now, round))
        then, before = self._marks[0]
        if before < round < self._rounds:
            minutes, seconds = divmod(int((self._rounds - round) * (now - then) / (round - before)) + 1, 60)
            parts.append(f"{minutes}:{seconds:02} left")

        views = [view for status in going for view in status.neighbours]
        watchers = Counter(view.name for view in views)
        distrusted = Counter(view.name for view in views if view.distrusted).most_common()
        details = [f"distrusted: {_some([f'{name} by {n} of {watchers[name]}' for name, n in distrusted])}"]
        if troubled := [
            s for s in statuses if s.phase == "paused" or s.phase not in (*LIVE_PHASES, "finished")
        ]:
            details.append(_some([f"{status.name} {status.phase}" for status in troubled]))
        return Reading(round, "  ".join(parts), details)


def _some(items: Sequence[str]) -> str:
    more = [f"and {len(items) - NAMES_SHOWN} more"] if len(items) > NAMES_SHOWN else []
    return ", ".join([*items[:NAMES_SHOWN], *more]) or "nobody"


@contextmanager
def showing_progress(rounds: int) -> Iterator[Callable[[Sequence[Status]], None]]:
    console, gauge = Console(), Gauge(rounds)
    if console.is_interactive:
        # With no thread of its own: the launcher forks again for the demo's next run.
        with Live(console=console, auto_refresh=False) as live:

            def draw(statuses: Sequence[Status]) -> None:
                reading = gauge.read(statuses, time.monotonic())
                bar = ProgressBar(total=rounds, completed=reading.round, width=min(60, console.width))
                details = (Text(line, style="yellow") for line in reading.details)
                live.update(Group(bar, Text(f"\n{reading.headline}", style="bold"), *details), refresh=True)

            yield draw
        return

    shown: tuple[int, float] = (-1, 0.0)

    def write(statuses: Sequence[Status]) -> None:
        nonlocal shown
        now = time.monotonic()
        reading = gauge.read(statuses, now)
        tenth = 10 * reading.round // rounds
        if tenth > shown[0] or now - shown[1] > LINE_SECONDS:
            shown = tenth, now
            print("  ".join([reading.headline, *reading.details]), flush=True)

    yield write
