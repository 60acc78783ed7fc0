"""The keys of `[timing]`, and how long a round waits for stragglers once it could go on without them.

Every limit is a multiple of the round time: what a round takes when nobody waits. A share of the time that
passes would not do. One agent's wait is part of its neighbours' round, so their shares would feed on each
other, and one late neighbour could slow everyone without limit. All times are in seconds.
"""

import math
from collections.abc import Iterable, Set
from typing import Annotated

from pydantic import Field

from gtpd.config import Section, one_of

Seconds = Annotated[float, Field(gt=0, le=1e8)]


class Timing(Section):
    wait: Annotated[str, one_of(("adaptive", "strict"))] = "adaptive"
    # The longest wait for a straggler, unless rounds are long, and for neighbours to finish.
    round_deadline: Seconds = 10.0
    # How long a starting agent waits for all its neighbours.
    startup: Seconds = 60.0
    # How long an agent that hears too few neighbours waits before it fails.
    give_up: Seconds = 600.0
    # The shortest time between checkpoints.
    checkpoint: Seconds = 2.0


# A round may wait this many round times for a neighbour that missed the round before: over one, so that a
# neighbour who is twice as slow can catch up.
LATE_ALLOWANCE = 1.1
# And more for one that did not, so that we keep a neighbour who is itself waiting for a late one.
ALLOWANCE = 1.5
# Each neighbour also has a reserve for hiccups. It holds one grace time at most, and is refilled by this many
# round times in each round for which that neighbour is early.
REFILL = 0.2
# The grace time is this many round times, and at least the floor, which absorbs a busy machine's jitter.
GRACE_ROUNDS = 4
GRACE_FLOOR = 0.5
SMOOTHING_ROUNDS = 10
# Less than a timer can measure.
NEGLIGIBLE = 1e-4


class RoundTime:
    """What a round takes without stragglers: our own work, then the wait for a quorum."""

    def __init__(self) -> None:
        self._rounds = 0
        self._work = self._whole = 0.0
        self._lowest = math.inf

    def observe(self, work: float, whole: float) -> None:
        self._rounds += 1
        weight = 1 / min(self._rounds, SMOOTHING_ROUNDS)
        self._work += weight * (work - self._work)
        self._whole += weight * (whole - self._whole)
        if self._rounds >= SMOOTHING_ROUNDS:
            self._lowest = min(self._lowest, self._whole)

    @property
    def observed(self) -> bool:
        return self._rounds > 0

    def presume(self, seconds: float) -> None:
        """Stands until a round has been observed."""
        if not self.observed:
            self._work = seconds

    @property
    def seconds(self) -> float:
        # Neighbours can lengthen the wait for a quorum, so only its lowest counts. Our own work they cannot.
        return max(self._work, min(self._whole, self._lowest))


class StragglerPolicy:
    def __init__(
        self, neighbours: Iterable[int], deadline: float, now: float, floor: float = GRACE_FLOOR
    ) -> None:
        self._deadline, self._floor = deadline, min(floor, deadline)
        self.round_time = RoundTime()
        # How much of its reserve each neighbour has used up.
        self._spent = dict.fromkeys(neighbours, 0.0)
        self._late: Set[int] = set()
        self.began = now
        self._quorum_at: float | None = None
        self._awaited: Set[int] = set()
        self._waited: dict[int, float] = {}

    @property
    def grace(self) -> float:
        return max(self._floor, GRACE_ROUNDS * self.round_time.seconds)

    @property
    def longest(self) -> float:
        """Of any one wait. The deadline would cut short a round that takes minutes."""
        return max(self._deadline, GRACE_ROUNDS * self.round_time.seconds)

    def wait_for(self, missing: Set[int], now: float) -> float | None:
        """Call once there is a quorum. The time until which to wait for `missing`, or None to go on."""
        if self._quorum_at is None:
            self._quorum_at = now
        waited, grace = now - self._quorum_at, self.grace
        self._waited |= dict.fromkeys(self._awaited, waited)
        limits = {n: min(self.longest, self._allowance(n) + grace - self._spent[n]) for n in missing}
        self._awaited = {n for n, limit in limits.items() if limit - waited > NEGLIGIBLE}
        return self._quorum_at + max(limits.values()) if self._awaited else None

    def round_closed(self, missing: Set[int], ready_at: float, now: float, *, typical: bool) -> None:
        """`ready_at` is when our own work ended. A round spent starting or catching up is not typical."""
        round_time, grace = self.round_time.seconds, self.grace
        for neighbour, spent in self._spent.items():
            excess = self._waited.get(neighbour, 0.0) - self._allowance(neighbour)
            refill = 0.0 if neighbour in missing else REFILL * round_time
            self._spent[neighbour] = min(grace, max(0.0, spent + max(excess, -refill)))
        if typical and self._quorum_at is not None:
            # Capped, so that one long pause does not pass for the new pace.
            work, whole = (min(time - self.began, self.longest) for time in (ready_at, self._quorum_at))
            self.round_time.observe(work, whole)
        self.began, self._late = now, missing
        self._quorum_at, self._awaited, self._waited = None, set(), {}

    def _allowance(self, neighbour: int) -> float:
        rounds = LATE_ALLOWANCE if neighbour in self._late else ALLOWANCE
        return rounds * self.round_time.seconds if self.round_time.observed else 0.0
