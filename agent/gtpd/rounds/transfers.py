"""The whole models that an agent holds at the end of a run, whom it has asked for one, and who has asked."""

import hashlib
import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from gtpd.signing import DIGEST_BYTES
from gtpd.v1.agreement_pb2 import Model

Vector = NDArray[np.float32]

# 10 Mbit/s: the slowest link for which the waits allow.
BYTES_PER_SECOND = 10e6 / 8
# An honest peer asks us for at most three: our candidate, the one that it decides on, and the certified one.
MOST_REQUESTS = 3
# Distances are taken in float64, which no float32 can overflow, and so a piece at a time.
PIECE = 1 << 16


def vector_digest(model: Vector) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(model, "<f4").data).digest()


def distance(one: Vector, other: Vector) -> float:
    pieces = (slice(at, at + PIECE) for at in range(0, len(one), PIECE))
    return math.sqrt(sum(np.square(one[piece].astype(np.float64) - other[piece]).sum() for piece in pieces))


class Transfers:
    def __init__(self, size: int) -> None:
        self.size = size
        self.held: dict[bytes, Vector] = {}
        # By peer: all that we asked it for, what it has yet to send, and what it asked for on this stream.
        self._asked: dict[int, set[bytes]] = defaultdict(set)
        self._awaited: dict[int, set[bytes]] = defaultdict(set)
        self._requests: dict[int, set[bytes]] = defaultdict(set)
        self._unanswered: list[tuple[int, bytes]] = []

    @property
    def seconds(self) -> float:
        """What one model takes on a link of its own."""
        return 4 * self.size / BYTES_PER_SECOND

    def connected(self, peer: int) -> set[bytes]:
        """What to ask it for again, since the request or the answer may have been lost."""
        self._requests[peer].clear()
        self._unanswered = [request for request in self._unanswered if request[0] != peer]
        return self._awaited[peer] - self.held.keys()

    def ask(self, peer: int, digest: bytes) -> bool:
        """Whether this is a new request, to be sent."""
        if digest in self.held or digest in self._asked[peer]:
            return False
        self._asked[peer].add(digest)
        self._awaited[peer].add(digest)
        return True

    def received(self, peer: int, model: Model) -> None:
        """A peer has one try for each request, so it cannot keep us hashing."""
        if model.digest not in self._awaited[peer]:
            return
        self._awaited[peer].remove(model.digest)
        if model.digest not in self.held and len(values := model.values) == 4 * self.size:
            vector = np.frombuffer(values, "<f4")
            if vector_digest(vector) == model.digest and np.isfinite(vector).all():
                self.held[model.digest] = vector

    def requested(self, peer: int, digest: bytes) -> None:
        """It is answered once we hold the model, which after a restart may take a moment."""
        requests = self._requests[peer]
        if digest not in requests and len(requests) < MOST_REQUESTS and len(digest) == DIGEST_BYTES:
            requests.add(digest)
            self._unanswered.append((peer, digest))

    def take_answers(self) -> dict[bytes, list[int]]:
        """To whom each model is now due."""
        due = defaultdict(list)
        for peer, digest in self._unanswered:
            if digest in self.held:
                due[digest].append(peer)
        self._unanswered = [(peer, digest) for peer, digest in self._unanswered if digest not in due]
        return due

    def keep_only(self, digest: bytes) -> None:
        self.held = {each: model for each, model in self.held.items() if each == digest}
        for awaited in self._awaited.values():
            awaited &= {digest}
