"""How a run ends with one signed model. Events and the time go in; `poll` says what to do.

Each agent signs its candidate. If nearly all are alike, or all who are present, that decides at once.
Otherwise each measures its distance to the others' and broadcasts the list, and all choose from the same
lists. Each then endorses the choice, and a majority's endorsements are the certificate, which anyone adopts.

A step is `timing.round_deadline`. Honest agents decide alike if their messages arrive within half a step, and
each begins within a step, and the `lag`, of being called. That nobody honest endorses two models depends on
no timing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gtpd.rounds.broadcast import Broadcasts
from gtpd.rounds.endorsements import EndorsementCount, endorsed_statement, is_valid, subject_of
from gtpd.rounds.machine import Wait
from gtpd.rounds.proposals import Choice, Nominations, choice_of
from gtpd.rounds.quorums import Quorums
from gtpd.rounds.timing import Timing
from gtpd.rounds.transfers import Transfers, Vector, distance, vector_digest
from gtpd.signing import MAX_SIGNATURE_BYTES, Signing
from gtpd.v1 import agreement_pb2 as wire
from gtpd.v1.agreement_pb2 import AgreementMessage, Contribution, Endorsement

# Half a step for our call to arrive, one for a lagging agent to begin, and half for its candidate to return.
GATHERING_STEPS = 2
# A signature with the digests beside it; and one member's line in a tally.
ENTRY_BYTES, CONTRIBUTION_BYTES = MAX_SIGNATURE_BYTES + 128, 32


def largest_message(members: int, size: int = 0) -> int:
    """In bytes, for a model of `size` values."""
    return max(4 * size + ENTRY_BYTES, members * (2 * ENTRY_BYTES + members * CONTRIBUTION_BYTES))


@dataclass(frozen=True)
class Decided:
    """Build this model's files, and call `endorse`."""

    digest: bytes
    model: Vector


@dataclass(frozen=True)
class Certified:
    """More than half of the members have endorsed it. Later polls may give more endorsements."""

    model: Vector
    endorsements: Sequence[Endorsement]


@dataclass(frozen=True)
class Failed:
    reason: str


class Agreement:
    def __init__(
        self,
        keyring: Signing,
        *,
        members: int,
        rounds: int,
        size: int,
        timing: Timing,
        store: Callable[[Endorsement], None],
        stored: Sequence[Endorsement] = (),
    ) -> None:
        """`store` must put our endorsement on disk before it returns. After a restart, `stored` has that
        one, and those of the certificate if there is one. Any for another number of rounds are ignored."""
        self._keyring, self._rounds, self._timing, self._store = keyring, rounds, timing, store
        self._step = timing.round_deadline
        self._quorums = Quorums(members)
        self._peers = [(keyring.index + offset) % members for offset in range(1, members)]
        self._nominations = Nominations(keyring, self._quorums, rounds)
        self._broadcasts = Broadcasts(keyring, self._quorums, rounds, self._step, members * ENTRY_BYTES)
        self._endorsements = EndorsementCount(keyring, self._quorums, rounds)
        self._transfers = Transfers(size)
        self._own: Vector | None = None
        self._own_digest = b""
        self._measured: set[int] = set()
        # Since when we have had no stream to each of these.
        self._away: dict[int, float] = {}
        self._lag = 0.0
        # For an agent that will not reach the others' model by itself, and may be busy until they leave.
        self.fetches_early = False
        self._begun = self._proposed = self._concluded = self._announced = False
        self._choice: Choice | None = None
        self._promise: Endorsement | None = None
        self._majority_at = self._heard_at = math.inf
        self._progress, self._progress_at = 0, -math.inf
        self._ask_again_at = -math.inf
        self._said: list[AgreementMessage] = []
        self._outbox: list[tuple[int, AgreementMessage]] = []
        for each in stored:
            if each.signature.agent == keyring.index and is_valid(each, keyring, members, rounds):
                self._promise = each
            self._endorsements.received([each])
        if self._promise:
            self._say(endorsements=wire.Endorsements(endorsements=[self._promise]))

    @property
    def called(self) -> bool:
        """An honest member is ending, or we were before a restart: stop training, and `begin`."""
        ending = self._nominations.candidates.keys() | self._endorsements.by_member.keys()
        proofs = (self._nominations.strong, self._broadcasts.started, self._promise)
        return len(ending) > self._quorums.liars or any(proofs)

    @property
    def everyone_signed(self) -> bool:
        """Then everyone holds the certified model, and needs only what is left in our outbox."""
        return self._endorsements.most_alike == self._quorums.members

    @property
    def transfer_seconds(self) -> float:
        """What sending the model is allowed to take."""
        return self._transfers.seconds

    def has_signed(self, member: int) -> bool:
        return member in self._endorsements.by_member

    def begin(self, model: Vector, now: float, lag: float = 0.0) -> None:
        """Call once. `model` is flat, and is kept, so it must not change. `lag` is how much longer an honest
        member may be busy with its last round."""
        self._begun, self._progress_at, self._lag = True, now, lag
        # An agent whose own model is ruined can still adopt the others'.
        if np.isfinite(model).all():
            self._own, digest = model, vector_digest(model)
            self._own_digest = digest
            self._transfers.held[digest] = model
            if not self._endorsements.certified:
                self._say(candidates=wire.Candidates(candidates=[self._nominations.nominate(digest)]))
        self._advance(now)

    def connected(self, peer: int) -> None:
        """It has a new stream, and may have lost all that we said."""
        self._away.pop(peer, None)
        self._outbox = [entry for entry in self._outbox if entry[0] != peer]
        # Endorsements go first, so that a late agent adopts a model before it can decide on another.
        said = sorted(self._said, key=lambda message: not message.HasField("endorsements"))
        self._outbox += [(peer, message) for message in said]
        for digest in sorted(self._transfers.connected(peer)):
            self._request(peer, digest)

    def disconnected(self, peer: int, now: float) -> None:
        """Also for each peer at the start."""
        self._away[peer] = now

    def received(self, sender: int, message: AgreementMessage, now: float) -> None:
        kind = message.WhichOneof("body")
        if message.rounds != self._rounds or sender not in self._peers:
            return
        if kind != "model":
            message.DiscardUnknownFields()
            if message.ByteSize() > largest_message(self._quorums.members):
                return
            # A part that we keep would otherwise keep alive all the memory that it came in.
            message = AgreementMessage.FromString(message.SerializeToString())
        if kind == "model":
            self._transfers.received(sender, message.model)
        elif kind == "request":
            self._transfers.requested(sender, message.request.digest)
        elif kind == "endorsements":
            self._endorsements.received(message.endorsements.endorsements)
        elif self._endorsements.certified:
            return
        elif kind == "candidates":
            self._nominations.received(message.candidates.candidates)
        elif kind == "measured":
            self._measured.add(sender)
        elif kind == "start":
            self._broadcasts.received_start(message.start)
        elif kind == "chain" and self._broadcasts.received_chain(message.chain, now):
            self._nominations.received_proposal(message.chain.value)
        self._advance(now)

    def endorse(
        self, decided: Decided, manifest: bytes, parameters: bytes, tally: Sequence[Contribution], now: float
    ) -> None:
        """It signs nothing if a majority has meanwhile endorsed another model: `poll` then gives that."""
        if self._promise or not self._choice or self._choice.digest != decided.digest:
            return
        own = Endorsement(candidate=decided.digest, manifest=manifest, parameters=parameters, tally=tally)
        own.signature.CopyFrom(self._keyring.sign(endorsed_statement(own, self._rounds)))
        if not is_valid(own, self._keyring, self._quorums.members, self._rounds):
            raise ValueError("our own endorsement is malformed")
        self._store(own)
        self._promise = own
        self._endorsements.received([own])
        self._say(endorsements=wire.Endorsements(endorsements=[own]))
        self._advance(now)

    def take_outbox(self) -> list[tuple[int, AgreementMessage]]:
        """Call after every other call. Recipients may share one message, so do not change it."""
        outbox, self._outbox = self._outbox, []
        for digest, peers in self._transfers.take_answers().items():
            values = self._transfers.held[digest].tobytes()
            answer = self._message(model=wire.Model(digest=digest, values=values))
            outbox += [(peer, answer) for peer in peers]
        return outbox

    def poll(self, now: float) -> Wait | Decided | Certified | Failed:
        """Call from `begin` on."""
        timers = [at for at in self._advance(now) if now < at < math.inf]
        choice, certified, promise = self._choice, self._endorsements.certified, self._promise
        if choice and (model := self._transfers.held.get(choice.digest)) is not None:
            if not promise:
                return Decided(choice.digest, model)
            if certified and promise.candidate == certified.candidate and subject_of(promise) != certified:
                return Failed("the others signed the same weights with other settings, or other frozen ones")
            if certified:
                return Certified(model, [each for _, each in sorted(self._endorsements.by_member.items())])
        # The protocol's own waits are no lack of progress, however large the model.
        self._progress_at = max([self._progress_at, *timers])
        give_up = self._progress_at + max(self._timing.give_up, 2 * self._lag)
        return Failed(self._lack()) if now >= give_up else Wait(min(timers, default=give_up))

    def _advance(self, now: float) -> list[float]:
        """Does what is due, and returns the times at which more may be."""
        progress = len(self._nominations.candidates) + len(self._endorsements.by_member)
        if progress > self._progress:
            self._progress, self._progress_at = progress, max(self._progress_at, now)
        if certified := self._endorsements.certified:
            self._choice = Choice(certified.candidate, list(self._endorsements.by_member))
            self._transfers.keep_only(certified.candidate)
            if not self._announced:
                # From here on the certificate is all that anyone needs from us.
                self._announced, self._said = True, []
                everyone = [each for _, each in sorted(self._endorsements.by_member.items())]
                self._say(endorsements=wire.Endorsements(endorsements=everyone))
            return self._fetch(now)
        return [*self._gather(now), *self._broadcast(now), *self._fetch(now)]

    def _gather(self, now: float) -> list[float]:
        """No honest agent proposes distances before every honest agent can have measured its own."""
        candidates, members = self._nominations.candidates, self._quorums.members
        if self._nominations.strong:
            self._propose()
        if self._proposed or not self._begun or len(candidates) < self._quorums.majority:
            return []
        # A member to whom a message would be late by now is one of the faulty.
        gone_at = {peer: since + self._step / 2 for peer, since in self._away.items()}
        present = {n for n in range(members) if now < gone_at.get(n, math.inf)}
        heard = len(present) >= self._quorums.majority and present <= candidates.keys()
        if heard and {candidates[n].digest for n in present} == {self._own_digest}:
            # Every honest agent holds it, so the broadcasts can choose no other.
            self._choice = Choice(self._own_digest, sorted(present))
        if self._majority_at == math.inf:
            self._majority_at = now
            self._say(candidates=wire.Candidates(candidates=list(candidates.values())))
        signers = self._nominations.signers()
        # Not at once, since a strong certificate may be about to save the trouble.
        fetch_at = self._majority_at + self._step / 2
        if now >= fetch_at or heard:
            for digest, holders in signers.items():
                # A liar may sign an honest digest and then stall.
                for holder in holders[: self._quorums.liars + 1]:
                    self._ask(holder, digest)
        complete = heard and signers.keys() <= self._transfers.held.keys()
        if complete and self._keyring.index not in self._measured:
            self._measured.add(self._keyring.index)
            self._say(measured=wire.Measured())
        # Everyone may ask one agent at the same time.
        fetching = self._step + (members - 1) * self._transfers.seconds if len(signers) > 1 else 0.0
        propose_at = self._majority_at + GATHERING_STEPS * self._step + fetching
        if self._heard_at == math.inf and heard:
            self._heard_at = now
        # The wait for a busy member ends when its candidate comes, and leaves time to fetch its model.
        propose_at += min(self._lag, self._heard_at - self._majority_at)
        if now >= propose_at or (heard and present <= self._measured):
            self._propose()
            return []
        return [fetch_at, propose_at, *gone_at.values()]

    def _propose(self) -> None:
        if self._proposed:
            return
        self._proposed = True
        proposal = wire.Proposal(strong=self._nominations.strong)
        if proposal.strong:
            # Everyone will extract this proposal, so we know the outcome already.
            self._choice, self._concluded = choice_of(self._nominations.strong), True
        elif self._own is not None:
            for digest, model in self._transfers.held.items():
                # Models that differ only in the sign of a zero must not tie with our own.
                apart = 0.0 if digest == self._own_digest else max(distance(self._own, model), math.ulp(0))
                proposal.distances.add(digest=digest, distance=apart)
        chain, start = self._broadcasts.send(proposal.SerializeToString())
        self._say(chain=chain)
        self._say(start=start)

    def _broadcast(self, now: float) -> list[float]:
        if start := self._broadcasts.start(now):
            self._propose()
            self._say(start=start)
        # With a strong certificate, the endorsements nearly always come first and make the relays needless.
        relay_at = self._broadcasts.started_at + self._step / 2
        if self._begun and self._concluded and now < relay_at:
            return [relay_at]
        for chain in self._broadcasts.take_relays():
            self._say(chain=chain)
        if not self._concluded and now >= self._broadcasts.ends_at:
            self._choice, self._concluded = (
                self._choice or self._nominations.choose(self._broadcasts.values),
                True,
            )
        return [self._broadcasts.ends_at]

    def _fetch(self, now: float) -> list[float]:
        """Asks the holders in turn. An answer is welcome however late."""
        wanted = self._begun or self.fetches_early
        if not wanted or not self._choice or self._choice.digest in self._transfers.held:
            return []
        if now >= self._ask_again_at:
            holders = (peer for peer in self._peers if peer in self._choice.holders)
            if any(self._ask(holder, self._choice.digest) for holder in holders):
                self._ask_again_at = now + self._step + self._transfers.seconds
        return [self._ask_again_at]

    def _lack(self) -> str:
        of = f"of the {self._quorums.members} members"
        needed = f"it takes {self._quorums.majority}"
        if self._choice and self._choice.digest not in self._transfers.held:
            return f"none of members {sorted(self._choice.holders)} sent the model that was agreed on"
        if self._promise:
            return f"only {self._endorsements.most_alike} {of} signed the same model, and {needed}"
        if self._concluded:
            return "no model reached a majority of the members in time; raise timing.round_deadline"
        if self._proposed:
            return f"too few {of} stayed to choose the model; {needed}"
        return f"only {len(self._nominations.candidates)} {of} reached the end of the run, and {needed}"

    def _ask(self, peer: int, digest: bytes) -> bool:
        if new := peer != self._keyring.index and self._transfers.ask(peer, digest):
            self._request(peer, digest)
        return new

    def _request(self, peer: int, digest: bytes) -> None:
        self._outbox.append((peer, self._message(request=wire.ModelRequest(digest=digest))))

    def _say(self, **body: Any) -> None:
        self._said.append(message := self._message(**body))
        self._outbox += [(peer, message) for peer in self._peers]

    def _message(self, **body: Any) -> AgreementMessage:
        return AgreementMessage(rounds=self._rounds, **body)
