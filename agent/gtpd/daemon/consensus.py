"""Drives the rounds of `gt-pd-c`, and the agreement that ends them, over the real network."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Set
from functools import partial

import numpy as np

from gtpd.agent_consensus_replica import AgentConsensusReplica
from gtpd.codecs.dense import Rejected
from gtpd.codecs.messages import MessageReader, packets_of
from gtpd.consensus_replica import verdict_of
from gtpd.daemon.exchange import Exchange
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.startup import EnrolledAgent
from gtpd.limits import CHUNK_BYTES
from gtpd.net.options import keep_freed_buffers
from gtpd.rounds.agreement import Agreement, Certified, Decided, Failed, largest_message
from gtpd.rounds.machine import GiveUp, Wait
from gtpd.rounds.transcript import ROUNDS_AHEAD, Claims, Transcript
from gtpd.rounds.updates import BOOT_BYTES, UpdateStore
from gtpd.rounds.voting import Collected, Tally, Voting
from gtpd.rules.consensus import Votes
from gtpd.rules.rule import Verdict
from gtpd.signing import Keyring
from gtpd.state.certificate import store_endorsement, stored_endorsements
from gtpd.state.proofs import load_proofs, save_proof
from gtpd.state.status import Status
from gtpd.v1.consensus_pb2 import ConsensusMessage

log = logging.getLogger(__name__)
# Beside a message's values.
ENVELOPE_BYTES = 4096
# Messages queued for a neighbour that does not read: a few rounds' worth, and all that ending a run takes.
BACKLOG, BACKLOG_PER_MEMBER = 16, 4
# The update for the next round, unless we are behind, and what we say of ourselves.
Opening = tuple[bytes | None, Claims]


class ConsensusExchange(Exchange):
    def __init__(
        self, enrolled: EnrolledAgent, handshake: Handshake, status: Status, replica: AgentConsensusReplica
    ) -> None:
        plan, credentials = enrolled.plan, enrolled.identity.credentials
        self.neighbours = [neighbour.index for neighbour in plan.neighbours]
        super().__init__(
            enrolled, handshake, status, self.neighbours, BACKLOG + BACKLOG_PER_MEMBER * plan.agents
        )
        self.replica = replica
        self.keyring = Keyring(
            plan.run, plan.index, credentials.key, credentials.certificate, credentials.authority
        )
        store = UpdateStore(self.keyring, plan.agents, secrets.token_bytes(BOOT_BYTES), replica.codec.fault)
        self.transcript = Transcript(
            store, first=replica.step.round, last=plan.rounds, slice_bytes=replica.slice_bytes
        )
        self.voting = Voting(self.transcript, plan.timing, time.monotonic())
        self.agreement = Agreement(
            self.keyring,
            members=plan.agents,
            rounds=plan.rounds,
            size=handshake.size,
            timing=plan.timing,
            store=partial(store_endorsement, enrolled.folder, plan.rounds),
            stored=stored_endorsements(enrolled.folder, self.keyring, plan.agents, plan.rounds),
        )
        for neighbour in self.neighbours:
            self.agreement.disconnected(neighbour, time.monotonic())
        self._leave_at = math.inf
        # The first slice is the whole model, and a later one that starts at 0 is the longest of the rest.
        round_bytes = replica.codec.max_bytes + replica.slice_bytes(0)
        self._most_bytes = max(round_bytes, largest_message(plan.agents, handshake.size)) + ENVELOPE_BYTES
        # Twice what a neighbour needs in a round in which it also passes on every update.
        self._round_packets = 2 * (plan.agents + 2) * (1 + round_bytes // CHUNK_BYTES)
        for proof in load_proofs(enrolled.folder):
            self.transcript.convict(proof)
        self.flush()
        self._earn(1 + replica.slice_bytes(1) // CHUNK_BYTES)
        keep_freed_buffers(replica.decision.nbytes)

    async def train(self, round_ended: Callable[[Tally, Verdict], None]) -> None:
        """Runs the remaining rounds, or as many as pass before the others are seen to be ending."""
        replica, rounds = self.replica, self._plan.rounds

        def advance(tally: Tally, collected: Collected, votes: Votes, called: bool) -> Opening:
            """One hop to the compute thread ends a round and begins the next."""
            with self.timed("combining"):
                replica.close(tally)
            with self.timed("recording"):
                present = np.array([[member in collected.updates for member in range(replica.members)]])
                round_ended(tally, verdict_of(votes, present, [self.neighbours], len(replica.decision)))
            return self._opening(behind=called or tally.behind or tally.following > rounds)

        over = self.voting.round > rounds or self.agreement.called
        update, claims = await self.compute(partial(self._opening, behind=over))
        while self.voting.round <= rounds:
            self._earn(self._round_packets)
            if update is None:
                self.voting.follow(claims)
            else:
                await self._publish(update, claims)
            if not (collected := await self._during_rounds(self.voting.collect)):
                return
            votes, slice = await self.compute(self._judge, collected, claims)
            if update is not None:
                self._vote(votes, slice)
            if not (tally := await self._during_rounds(self.voting.tally)):
                return
            self._show(tally, claims)
            update, claims = await self.compute(advance, tally, collected, votes, self.agreement.called)

    async def outcome(self) -> Decided | Certified | Failed:
        """The agreement's next answer."""
        while isinstance(answer := self.agreement.poll(time.monotonic()), Wait):
            self.flush()
            await self._next_event(answer.until)
        self.flush()
        return answer

    def begin_agreement(self) -> None:
        self._earn(self._round_packets + self._plan.agents * (1 + self._most_bytes // CHUNK_BYTES))
        self.agreement.begin(self.replica.decision, time.monotonic(), self.voting.lag)
        self._status.phase, self._status.reason = "agreeing", ""

    async def serve_the_rest(self) -> None:
        """A member that is connected and has not signed may be in its last round, or fetching the model."""
        await self.linger()
        if any(view.connected and not self.agreement.has_signed(n) for n, view in self._views.items()):
            await self.linger(self.voting.lag + self.agreement.transfer_seconds)

    def flush(self) -> None:
        """Sends what the machines have to say, each message serialised once."""
        wrapped: dict[int, ConsensusMessage] = {}
        outbox, ending = self.transcript.take_outbox(), self.agreement.take_outbox()
        for peer, message in ending:
            if id(message) not in wrapped:
                wrapped[id(message)] = ConsensusMessage(agreement=message)
            outbox.append((peer, wrapped[id(message)]))
        packets: dict[int, list[bytes]] = {}
        for peer, outgoing in outbox:
            if id(outgoing) not in packets:
                packets[id(outgoing)] = packets_of(outgoing)
            self._mesh.send(peer, packets[id(outgoing)])
        for culprit, proof in self.transcript.store.proofs.items():
            if culprit in self._views and not self._views[culprit].out:
                self._views[culprit].out = True
                path = save_proof(self._enrolled.folder, culprit, proof)
                log.warning(
                    "signed two updates for one round", extra={"neighbour": culprit, "proof": str(path)}
                )

    def deny(self, neighbours: Set[int]) -> None:
        super().deny(neighbours)
        self.transcript.deny(neighbours)

    def connected(self, neighbour: int) -> None:
        super().connected(neighbour)
        self.transcript.connected(neighbour, time.monotonic())
        self.agreement.connected(neighbour)
        self.flush()

    def disconnected(self, neighbour: int) -> None:
        super().disconnected(neighbour)
        self.transcript.disconnected(neighbour)
        self.agreement.disconnected(neighbour, time.monotonic())

    def _update(self) -> bytes | None:
        """None if we are only to follow this round."""
        return self.replica.update()

    async def _publish(self, update: bytes, claims: Claims) -> None:
        self.voting.publish(update, claims)

    def _vote(self, votes: Votes, slice: bytes) -> None:
        self.voting.vote(votes.weights[0].tobytes(), slice)

    def _opening(self, *, behind: bool) -> Opening:
        with self.timed("gradient"):
            update = None if behind else self._update()
        with self.timed("encoding"):
            return update, self.replica.claims()

    def _judge(self, collected: Collected, own: Claims) -> tuple[Votes, bytes]:
        with self.timed("voting"):
            # An agent that is catching up may hold none. An update of zeros is given no weight.
            updates = collected.updates or {self._plan.index: self.replica.no_update()}
            votes = self.replica.vote(updates, self.replica.drift(collected.claims, own))
            return votes, self.replica.slice() if collected.wants_slice else b""

    async def _during_rounds[T](self, poll: Callable[[float], T | Wait | GiveUp]) -> T | None:
        """None if the rounds are over for the others, and we can no longer follow them to the end."""

        def polled(now: float) -> T | Wait | GiveUp | None:
            answer = poll(now)
            self.flush()
            if not isinstance(answer, Wait | GiveUp) or not self.agreement.called:
                return answer
            # An honest message that is on its way takes no longer than this, and the ending will not wait.
            self._leave_at = min(self._leave_at, now + self._plan.timing.round_deadline / 2)
            if isinstance(answer, GiveUp) or now >= self._leave_at or self._far_behind():
                return None
            return Wait(min(answer.until, self._leave_at))

        return await self._answer(polled)

    def _far_behind(self) -> bool:
        return self.voting.round + ROUNDS_AHEAD < self._plan.rounds

    def _show(self, tally: Tally, own: Claims) -> None:
        status, weights = self._status, tally.updates or {}
        status.skipped += tally.following - tally.round - (tally.updates is not None)
        status.in_step = sum(claims.state == own.state for claims in tally.claims.values())
        total = sum(weight for _, weight in weights.values())
        for neighbour, view in self._views.items():
            view.round = self.transcript.members[neighbour].claimed
            view.share = weights.get(neighbour, (b"", 0))[1] / total if total else None
            if neighbour in tally.claims:
                view.same_model = tally.claims[neighbour].state == own.state
        self._earn((tally.following - tally.round - 1) * self._round_packets)

    def _earn(self, packets: int) -> None:
        for neighbour in self.neighbours:
            self._mesh.traffic(neighbour).earn(packets)

    def _neighbours_done(self) -> bool:
        return self.agreement.everyone_signed

    def _decoder(self, neighbour: int) -> Callable[[bytes], int]:
        reader = MessageReader(self._most_bytes)

        def feed(packet: bytes) -> int:
            message = reader.feed(packet)
            if isinstance(message, Rejected):
                self._count_rejected(neighbour, message.reason)
            elif message is not None:
                self._received(neighbour, message)
            return 1

        return feed

    def _received(self, sender: int, message: ConsensusMessage) -> None:
        if not message.HasField("agreement"):
            if reason := self.transcript.received(sender, message, time.monotonic()):
                self._count_rejected(sender, reason)
        elif message.agreement.rounds == self._plan.rounds:
            # An agent that is still training relays the other kinds, for any liar who asks it to.
            if message.agreement.WhichOneof("body") in ("candidates", "endorsements"):
                self.transcript.finished(sender)
            self.agreement.fetches_early = self._far_behind()
            self.agreement.received(sender, message.agreement, time.monotonic())
        self.flush()
        self._changed.set()
