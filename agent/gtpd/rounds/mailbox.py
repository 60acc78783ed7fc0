"""What one neighbour has told us, kept within a fixed size."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # (channels, parameters)


@dataclass(frozen=True, eq=False)
class Frame:
    round: int
    vectors: Vectors
    tag: int = 0
    # The sender has finished: this is its last frame, and stands for every later round.
    done: bool = False


# A neighbour that waits for us is never more than one round ahead; the second place holds its newest.
FRAMES_AHEAD = 2
# How many of our rounds a frame may stand in for newer ones. Counted from its arrival, so that a neighbour
# far away, whose frames are always old, keeps its say.
MAX_AGE = 10
# A neighbour that has sent nothing during this many of our rounds is not awaited until it does.
MAX_SILENCE = 4
# Honest agents may rightly say the same for a round or two, as at the start. More in a row is no company.
MAX_ECHOES = 10


class Mailbox:
    def __init__(self) -> None:
        self.connected = False
        self.lost = False  # it was connected, and is not now
        self.renewed = False  # its stream has ended, or been replaced, since the last round closed
        self.heard_at = -math.inf  # when its last independent frame came
        self._echoes = 0
        self._forget()

    def _forget(self) -> None:
        self.claimed = 0  # the highest round in any header
        self.answered: float = 0  # the highest round that it has sent a frame for, usable or not
        self.contributed: float = 0  # the same, counting only usable frames that do not keep echoing ours
        self.frames: list[Frame] = []  # by rising round
        self._arrived_in = 0

    @property
    def done(self) -> bool:
        return self.answered == math.inf

    def speaking(self, round: int) -> bool:
        """Even if it is far behind: a group that lags can only catch up if we slow down for it."""
        return self.connected and round - self._arrived_in <= MAX_SILENCE

    def open(self) -> None:
        """A new stream: its sender may have restarted, so nothing from the old one holds."""
        self.connected, self.lost, self.renewed = True, False, True
        self._forget()

    def close(self) -> None:
        # Renewed already, or the flow of a neighbour that never returns would bias us for ever.
        self.connected, self.lost, self.renewed = False, True, True

    def put(self, frame: Frame, round: int, now: float, *, echo: bool) -> None:
        if self.done or (self.frames and frame.round <= self.frames[-1].round):
            return
        covers = math.inf if frame.done else frame.round
        self.claimed = max(self.claimed, frame.round)
        self.answered = max(self.answered, covers)
        self._echoes = self._echoes + 1 if echo else 0
        if self._echoes <= MAX_ECHOES:
            self.contributed, self.heard_at = covers, now
        self.frames.append(frame)
        self._arrived_in = round
        self.prune(round)

    def take(self, round: int, *, reuse: bool) -> Frame | None:
        """That round's own, a finished agent's last or, if the rule reuses frames, the nearest.
        The frames were pruned for `round` as it began, and at each `put` since."""
        if not self.frames:
            return None
        nearest = self.frames[0]
        if nearest.round == round:
            return nearest
        if self.done:
            return self.frames[-1]
        fresh = nearest.round > round or round - self._arrived_in <= MAX_AGE
        return nearest if reuse and fresh else None

    def prune(self, round: int) -> None:
        if len(self.frames) < 2:
            return
        current = [frame for frame in self.frames if frame.round == round]
        ahead = [frame for frame in self.frames if frame.round > round]
        self.frames = current + ahead[-FRAMES_AHEAD:] or self.frames[-1:]
