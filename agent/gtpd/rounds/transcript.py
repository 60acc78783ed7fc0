"""What the members of a `gt-pd-c` run have said, kept within a fixed size, and what is to be sent to them.

It answers by itself whatever needs no waiting: a request for an update, a proof, a new stream.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from gtpd.rounds.mailbox import MAX_SILENCE
from gtpd.rounds.quorums import Quorums
from gtpd.rounds.updates import SignedUpdate, UpdateStore
from gtpd.signing import DIGEST_BYTES, MAX_SIGNATURE_BYTES
from gtpd.v1 import consensus_pb2 as wire
from gtpd.v1.consensus_pb2 import ConsensusMessage

# An agent this many rounds behind follows from the messages that it holds, and so keeps the others' bits.
# One that is further behind jumps.
ROUNDS_AHEAD = 3
# Updates are kept for this many rounds more, for those who ask for one.
ROUNDS_BEHIND = 2
# A culprit's ballots count for this many rounds more, by when everyone has the proof and drops them together.
ROUNDS_OF_NOTICE = 2
MOST_STATE_BYTES, MOST_PROBE_BYTES = 32, 1024


@dataclass(frozen=True)
class Claims:
    """What an agent says of itself as it opens a round. The fields are those of `Tracking`."""

    state: bytes
    probe: bytes
    streak: int
    rows: int | None = None


class Ballot(NamedTuple):
    """Both are by member."""

    digests: list[bytes]
    weights: bytes


@dataclass
class Said:
    """By one member in one round."""

    answered: bool = False  # with an update, usable or not
    claims: Claims | None = None
    slice_digest: bytes | None = None
    slice: bytes = b""
    ballot: Ballot | None = None


@dataclass
class MemberView:
    said: dict[int, Said] = field(default_factory=dict)
    certificate: bytes = b""
    connected: bool = False
    lost: bool = False  # it was connected, and is not now
    claimed: int = 0  # the highest round that it has spoken of
    heard_at: float = -math.inf
    heard_in: int = 0  # our round
    differs: bool = False  # its state from ours, when last compared
    out_from: float = math.inf
    served: set[tuple[int, int]] = field(default_factory=set)


class Transcript:
    def __init__(
        self, store: UpdateStore, *, first: int, last: int, slice_bytes: Callable[[int], int]
    ) -> None:
        """`slice_bytes` gives the length of a round's slice."""
        self.store, self.round, self.index = store, first, store.index
        self._last, self.slice_bytes = last, slice_bytes
        self.quorums = Quorums(store.members)
        self.members = [MemberView() for _ in range(store.members)]
        self.own = self.members[self.index]
        self.peers = [n for n in range(store.members) if n != self.index]
        self._denied: Set[int] = set()
        self.joined_at = -math.inf  # when the latest stream opened
        # By author, the version that this round's ballots chose and its weight, once they are counted.
        self.elected: dict[int, tuple[bytes, int]] = {}
        # By author and digest: whom we have asked in this round.
        self._asked: dict[tuple[int, bytes], set[int]] = {}
        # Sent again on a new stream: the round, the one recipient if it is not for all, and the message.
        self._recent: list[tuple[int, int | None, ConsensusMessage]] = []
        self._outbox: list[tuple[int, ConsensusMessage]] = []

    def take_outbox(self) -> list[tuple[int, ConsensusMessage]]:
        """Recipients may share one message, so do not change it."""
        outbox, self._outbox = self._outbox, []
        return outbox

    def connected(self, peer: int, now: float) -> None:
        """It may have restarted, at an earlier round."""
        member = self.members[peer]
        member.connected, member.lost, member.claimed, member.heard_in = True, False, 0, self.round
        member.served.clear()
        self.joined_at = now
        self.say(ConsensusMessage(certificate=self.store.certificate), [peer])
        self._outbox += [(peer, ConsensusMessage(proof=proof)) for proof in self.store.proofs.values()]
        self._outbox += [(peer, message) for _, to, message in self._recent if to in (None, peer)]

    def disconnected(self, peer: int) -> None:
        self.members[peer].connected, self.members[peer].lost = False, True

    def deny(self, peers: Set[int]) -> None:
        self._denied = peers

    def finished(self, peer: int) -> None:
        """It has begun to end the run."""
        self.members[peer].claimed = self._last + 1

    def received(self, sender: int, message: ConsensusMessage, now: float) -> str | None:
        """Returns why it is refused, if it is."""
        kind = message.WhichOneof("body")
        if kind == "proof":
            self.convict(message.proof)
        elif kind == "certificate" and len(message.certificate) < MAX_SIGNATURE_BYTES:
            self.members[sender].certificate = message.certificate
        elif kind == "request":
            self._serve(sender, message.request)
        elif kind == "relayed":
            return self._relayed(message.relayed)
        elif kind in ("tracking", "decision", "ballot"):
            body = getattr(message, kind)
            round = body.update.round if kind == "tracking" else body.round
            if not 0 < round <= self._last:
                return "future" if round else "malformed"
            if said := self._said_in(sender, round, now):
                take: Callable[..., str | None] = getattr(self, f"_take_{kind}")
                return take(sender, body, said)
        else:
            return "malformed"
        return None

    def convict(self, proof: wire.Proof) -> None:
        """Also for a proof that was kept on disk."""
        if (culprit := self.store.convict(proof)) is not None:
            self.members[culprit].out_from = min(proof.round, self.round) + ROUNDS_OF_NOTICE
            self.say(ConsensusMessage(proof=self.store.proofs[culprit]), self.peers)

    def begin(self, round: int) -> None:
        self._recent = [entry for entry in self._recent if entry[0] >= self.round]
        self.round, self.elected, self._asked = round, {}, {}
        for index, member in enumerate(self.members):
            self._prune(index)
            member.served = {key for key in member.served if key[0] >= round - ROUNDS_BEHIND}
            for earlier, said in member.said.items():
                said.slice = said.slice if earlier >= round else b""

    def counted(self) -> list[int]:
        """Those who take part in this round, ourselves too."""
        return [
            n
            for n, member in enumerate(self.members)
            if n == self.index or (n not in self._denied and self.round < member.out_from)
        ]

    def said(self, member: int) -> Said:
        return self.members[member].said.get(self.round) or Said()

    def claims(self) -> dict[int, Claims]:
        return {n: claims for n in self.counted() if (claims := self.said(n).claims)}

    def ballots(self) -> dict[int, Ballot]:
        return {n: ballot for n in self.counted() if (ballot := self.said(n).ballot)}

    def reached(self) -> int:
        """The highest round that more than f members claim, and so an honest one."""
        claims = sorted((self.members[n].claimed for n in self.counted()), reverse=True)
        return claims[self.quorums.liars] if len(claims) > self.quorums.liars else 0

    def unheard(self, peer: int) -> bool:
        """It has never had a stream, so it may still be starting."""
        return not self.members[peer].lost and not self.members[peer].connected

    def speaking(self, peer: int) -> bool:
        return self.members[peer].connected and self.round - self.members[peer].heard_in <= MAX_SILENCE

    def ask(self, peer: int, author: int, digest: bytes) -> None:
        asked = self._asked.setdefault((author, digest), {self.index})
        if peer not in asked:
            asked.add(peer)
            request = wire.UpdateRequest(round=self.round, author=author, digest=digest)
            self.say(ConsensusMessage(request=request), [peer])

    def announce(self, message: ConsensusMessage, to: Iterable[int] | None) -> None:
        recipients = None if to is None else list(to)
        self._recent += [
            (self.round, each, message) for each in ([None] if recipients is None else recipients)
        ]
        self.say(message, self.peers if recipients is None else recipients)

    def say(self, message: ConsensusMessage, to: Iterable[int]) -> None:
        self._outbox += [(peer, message) for peer in to]

    def _said_in(self, sender: int, round: int, now: float) -> Said | None:
        """Where to note the sender's message, unless it is of no more use."""
        member = self.members[sender]
        if round > member.claimed:
            member.claimed, member.heard_at, member.heard_in = round, now, self.round
            self._prune(sender)
        if round < self.round - ROUNDS_BEHIND:
            # So far behind, it will have to skip rounds.
            member.differs = True
        return member.said.setdefault(round, Said()) if self._keeps(member, round) else None

    def _keeps(self, member: MemberView, round: int) -> bool:
        """The rounds around ours, and those of the member's that we might jump to."""
        near = -ROUNDS_BEHIND <= round - self.round <= ROUNDS_AHEAD
        return near or self.round < round >= member.claimed - 1

    def _prune(self, index: int) -> None:
        member = self.members[index]
        member.said = {round: said for round, said in member.said.items() if self._keeps(member, round)}
        self.store.keep(index, lambda round: self._keeps(member, round))

    def _take_tracking(self, sender: int, tracking: wire.Tracking, said: Said) -> str | None:
        said.answered = True
        if len(tracking.state) > MOST_STATE_BYTES or len(tracking.probe) > MOST_PROBE_BYTES:
            return "oversized"
        update = self.store.read(tracking.update, self.members[sender].certificate)
        if isinstance(update, str) or update.author != sender:
            return update if isinstance(update, str) else "signature"
        rows = tracking.rows if tracking.HasField("rows") else None
        said.claims = Claims(tracking.state, tracking.probe, tracking.streak, rows)
        if (own := self.own.said.get(update.round)) and own.claims:
            self.members[sender].differs = own.claims.state != tracking.state
        self._hold(update, wanted=not self.store.first(update.round, sender))
        return None

    def _take_decision(self, sender: int, decision: wire.Decision, said: Said) -> str | None:
        values = decision.values
        if len(decision.digest) != DIGEST_BYTES or len(values) > self.slice_bytes(decision.round):
            return "malformed"
        if values and hashlib.sha256(values).digest() != decision.digest:
            return "malformed"
        if decision.round >= self.round:
            said.slice_digest, said.slice = decision.digest, values
        return None

    def _take_ballot(self, sender: int, ballot: wire.Ballot, said: Said) -> str | None:
        joined, members = ballot.digests, len(self.members)
        if len(joined) != members * DIGEST_BYTES or len(ballot.weights) != members:
            return "malformed"
        digests = [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]
        said.ballot = said.ballot or Ballot(digests, ballot.weights)
        return None

    def _serve(self, peer: int, request: wire.UpdateRequest) -> None:
        key, served = (request.round, request.author), self.members[peer].served
        if request.author >= len(self.members) or key in served:
            return
        if update := self.store.get(*key, request.digest):
            served.add(key)
            self.say(ConsensusMessage(relayed=update.to_wire()), [peer])

    def _relayed(self, relayed: wire.Update) -> str | None:
        update = self.store.read(relayed)
        if isinstance(update, str):
            return update
        elected, _ = self.elected.get(update.author, (None, 0))
        self._hold(update, wanted=(update.round, update.digest) == (self.round, elected))
        return None

    def _hold(self, update: SignedUpdate, *, wanted: bool) -> None:
        if proof := self.store.conflict(update):
            self.convict(proof)
        if wanted:
            self.store.put(update)
