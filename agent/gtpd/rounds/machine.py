"""When a round ends, and with which frames. Events and the time go in; `poll` says what to do.

No round ends until f + 1 neighbours have contributed to it, so an agent never trains alone. That cannot
deadlock: the agent with the lowest round has that round's frame, or a later one, from every live neighbour.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from gtpd.roster import tolerated, vouched
from gtpd.rounds.mailbox import Frame, Mailbox, Vectors
from gtpd.rounds.timing import GRACE_ROUNDS, StragglerPolicy, Timing

# A jump never passes over the last rounds, which an agent needs to reach the others' model.
FINAL_ROUNDS = 30
# An agent that has missed more rounds than this follows its neighbours for as many. A backlog of frames
# is read a few at a time, so skipped rounds add up.
LONG_ABSENCE = 30
# Each round run makes up for this many. More where late frames count: there a slow agent has a say to keep.
MADE_UP, MADE_UP_REUSING = 0.25, 3.0
# Echoes are known by about this many of their columns, so that we need not keep our old frames.
ECHO_COLUMNS = 4096


@dataclass(frozen=True)
class Close:
    """End `round` with these frames, then run `following`."""

    round: int
    following: int
    frames: Mapping[int, Frame]
    renewed: Set[int]  # neighbours whose stream has ended or been replaced
    denied: Set[int]
    # After a long absence: the neighbours' newest frames, for the agent to take up their model.
    anchors: Sequence[Frame] = ()


@dataclass(frozen=True)
class Wait:
    """Poll again at `until`, or after the next event."""

    until: float
    paused: str = ""  # why, if the wait is long enough to tell the operator


@dataclass(frozen=True)
class GiveUp:
    reason: str


def stalled(
    reason: str, timing: Timing, stragglers: StragglerPolicy, since: float, now: float, not_before: float
) -> Wait | GiveUp:
    """For an agent that lacks a quorum, and has heard nothing new `since`."""
    patience = max(timing.give_up, 2 * GRACE_ROUNDS * stragglers.round_time.seconds)
    pause, give_up = since + min(stragglers.longest, patience / 2), max(since + patience, not_before)
    if now < pause:
        return Wait(pause)
    return GiveUp(reason) if now >= give_up else Wait(give_up, paused=reason)


class Rounds:
    def __init__(
        self,
        neighbours: Iterable[int],
        *,
        first: int,
        last: int,
        timing: Timing,
        diameter: int,
        reuses_frames: bool,
        now: float,
    ) -> None:
        self.round = first
        self._last = last
        self._timing = timing
        self._reuses_frames = reuses_frames
        self._mailboxes = {neighbour: Mailbox() for neighbour in neighbours}
        self._active = dict(self._mailboxes)
        self._stragglers = StragglerPolicy(self._mailboxes, timing.round_deadline, now)
        self._published: deque[Vectors] = deque(maxlen=2)
        self._ready_at: float | None = None
        self._rejoining_rounds, self._absence = 0, 0.0
        self._shorter_runs: set[int] = set()
        # The first rounds wait for everyone. One hop of the graph hears of a late starter per round, so
        # this many keep distant agents from running off without it.
        self._starting_rounds = diameter
        self._starting_until = now + timing.startup

    def connected(self, neighbour: int) -> None:
        self._mailboxes[neighbour].open()
        self._shorter_runs.discard(neighbour)

    def disconnected(self, neighbour: int) -> None:
        self._mailboxes[neighbour].close()

    def announced(self, neighbour: int, round: int) -> None:
        """A frame's header has come, whatever becomes of its payload."""
        mailbox = self._mailboxes[neighbour]
        mailbox.claimed = max(mailbox.claimed, round)

    def received(self, neighbour: int, frame: Frame, now: float) -> None:
        if frame.done and frame.round <= self._last:
            # Its frame may not stand for the rounds that only we were told to run: we would run them alone.
            self._shorter_runs.add(neighbour)
            frame = replace(frame, done=False)
        # Equal to both of our frames, it only shows that we are standing still together.
        echo = sum(_equal(_sample(frame.vectors), own) for own in self._published) == 1
        self._mailboxes[neighbour].put(frame, self.round, now, echo=echo)

    def rejected(self, neighbour: int, round: int) -> None:
        """Its frame for `round` was unusable: it is absent, and need not be awaited."""
        mailbox = self._mailboxes[neighbour]
        mailbox.answered = max(mailbox.answered, round)

    def deny(self, neighbours: Set[int]) -> None:
        """From now on exactly these are out of the plan."""
        self._active = {n: mailbox for n, mailbox in self._mailboxes.items() if n not in neighbours}

    def publish(self, vectors: Vectors, tags: Mapping[int, int]) -> dict[int, int]:
        """Notes this round's frame, and returns the tags to send: 0 where the rule has yet to zero one."""
        self._published.append(_sample(vectors).copy())
        return {n: 0 if self._mailboxes[n].renewed else tag for n, tag in tags.items()}

    @property
    def neighbours_done(self) -> bool:
        return all(mailbox.done for mailbox in self._active.values())

    def poll(self, now: float) -> Close | Wait | GiveUp:
        """Call once the round's frame is sent and its gradient is ready, and until it answers Close."""
        if self._ready_at is None:
            self._ready_at = now
            self._stragglers.round_time.presume(now - self._stragglers.began)
        starting = self._starting_rounds > 0 and now < self._starting_until
        missing = self._missing()
        contributors = sum(mailbox.contributed >= self.round for mailbox in self._active.values())
        needed = tolerated(len(self._active)) + 1
        if contributors < needed:
            reason = f"has {contributors} of the {needed} neighbours that it needs for round {self.round}"
            return self._stall(reason, needed, self._ready_at, now, starting=starting)

        # Neighbours who are two rounds ahead have stopped waiting for us.
        reached = vouched([mailbox.claimed for mailbox in self._active.values()])
        if self._absence + reached - self.round > LONG_ABSENCE:
            self._rejoining_rounds = LONG_ABSENCE
        if reached >= self.round + 2:
            return self._close(
                max(self.round + 1, min(reached, self._last + 1 - FINAL_ROUNDS)), self._ready_at, now
            )
        if missing and self._timing.wait == "strict":
            reason = f"waits strictly for neighbours {sorted(missing)} in round {self.round}"
            return self._stall(reason, len(self._active), self._ready_at, now, starting=starting)
        if starting and any(not self._active[n].lost for n in missing):
            return Wait(self._starting_until)
        until = self._stragglers.wait_for({n for n in missing if self._active[n].speaking(self.round)}, now)
        return self._close(self.round + 1, self._ready_at, now) if until is None else Wait(until)

    def _missing(self) -> set[int]:
        return {n for n, mailbox in self._active.items() if mailbox.answered < self.round}

    def _stall(
        self, reason: str, needed: int, ready_at: float, now: float, *, starting: bool
    ) -> Wait | GiveUp:
        # Neighbours who are behind, but speaking, will get here.
        heard = sorted((mailbox.heard_at for mailbox in self._active.values()), reverse=True)
        since = max([ready_at, *heard[needed - 1 : needed]])
        if hollow := [n for n, box in self._active.items() if box.contributed < self.round <= box.answered]:
            reason += f"; neighbours {hollow} send only echoes or unusable frames"
        if self._shorter_runs:
            reason += f"; neighbours {sorted(self._shorter_runs)} were given fewer rounds, and have finished"
        return stalled(reason, self._timing, self._stragglers, since, now, self._starting_until * starting)

    def _close(self, following: int, ready_at: float, now: float) -> Close:
        taken = {
            n: mailbox.take(self.round, reuse=self._reuses_frames) for n, mailbox in self._active.items()
        }
        close = Close(
            self.round,
            following,
            frames={n: frame for n, frame in taken.items() if frame is not None},
            renewed={n for n, mailbox in self._mailboxes.items() if mailbox.renewed},
            denied=self._mailboxes.keys() - self._active.keys(),
            anchors=[
                mailbox.frames[-1]
                for mailbox in self._active.values()
                if self._rejoining_rounds > 0 and mailbox.contributed >= self.round
            ],
        )
        for mailbox in self._mailboxes.values():
            mailbox.renewed = False
            mailbox.prune(following)
        self._stragglers.round_closed(self._missing(), ready_at, now, typical=self._starting_rounds <= 0)
        self._starting_rounds -= 1
        self._rejoining_rounds -= 1
        owed = following - self.round - 1 - (MADE_UP_REUSING if self._reuses_frames else MADE_UP)
        self._absence = min(max(0.0, self._absence + owed), LONG_ABSENCE)
        self.round, self._ready_at = following, None
        return close


def _sample(vectors: Vectors) -> Vectors:
    # From the end, where a model has the layer that changes in every round.
    return vectors[:, :: -max(1, vectors.shape[1] // ECHO_COLUMNS)]


def _equal(one: Vectors, other: Vectors) -> bool:
    # One value nearly always settles it.
    return bool(one[0, 0] == other[0, 0]) and np.array_equal(one, other)
