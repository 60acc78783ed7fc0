"""Drives the round state machine with the real network and the real clock."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Collection, Mapping, Set
from contextlib import asynccontextmanager, suppress

from gtpd.codecs.dense import FLOAT, Announced, Event, Outgoing, Payload, Rejected
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.startup import EnrolledAgent
from gtpd.errors import InputError, RunError
from gtpd.net.mesh import Mesh, MeshSettings
from gtpd.net.options import keep_freed_buffers
from gtpd.roster import tolerated
from gtpd.rounds.machine import Close, GiveUp, Rounds
from gtpd.rounds.mailbox import Frame
from gtpd.rules.rule import Rule
from gtpd.state.status import Status
from gtpd.v1.gossip_pb2 import Hello

log = logging.getLogger(__name__)


class Exchange:
    def __init__(
        self,
        enrolled: EnrolledAgent,
        rule: Rule,
        handshake: Handshake,
        status: Status,
        neighbours: Collection[int],
    ) -> None:
        """It starts in the round after `status.round`, and keeps `status` told of the network."""
        plan = enrolled.plan
        self._enrolled = enrolled
        self._status = status
        self._handshake = handshake
        self._views = {view.index: view for view in status.neighbours}
        self._changed = asyncio.Event()
        self.rounds = Rounds(
            neighbours,
            first=status.round + 1,
            last=plan.rounds,
            timing=plan.timing,
            diameter=plan.diameter,
            reuses_frames=rule.reuses_frames,
            now=time.monotonic(),
        )
        shape = (len(rule.channels), handshake.size)
        self._frame_bytes = FLOAT.itemsize * math.prod(shape)
        terms = MeshSettings(handshake.hello, shape, plan.rounds, plan.timing.round_deadline)
        addresses = {n.index: n.address for n in plan.neighbours if n.index in neighbours}
        self._mesh = Mesh(plan.index, enrolled.identity.credentials, addresses, terms, self)
        self.locate = self._mesh.locate
        status.refused = self._mesh.refusals.counts

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        keep_freed_buffers(self._frame_bytes)
        async with self._mesh.open(self._enrolled.identity.listen):
            yield

    def send(self, round: int, payloads: Mapping[int, Payload], tags: Mapping[int, int]) -> None:
        done = round > self._enrolled.plan.rounds
        for neighbour, payload in payloads.items():
            self._mesh.send(neighbour, Outgoing(round, payload, tags.get(neighbour, 0), done))

    async def close_round(self) -> Close:
        """Waits as long as the state machine says."""
        while not isinstance(answer := self.rounds.poll(time.monotonic()), Close):
            self._check_company()
            if isinstance(answer, GiveUp):
                raise RunError(
                    f"{self._status.name} gave up: it {answer.reason}; start or reconnect its neighbours "
                    f"(see {self._enrolled.folder.log}), then start it again, and it resumes"
                )
            if answer.paused and self._status.phase != "paused":
                log.warning("paused", extra={"cause": answer.paused})
            if answer.paused:
                self._status.phase, self._status.reason = "paused", answer.paused
            await self._next_event(answer.until)
        if self._status.phase != "training":
            log.info("training", extra={"round": answer.round})
            self._status.phase, self._status.reason = "training", ""
        self._status.skipped += answer.following - answer.round - 1
        return answer

    async def linger(self) -> None:
        """Serves our last frame until the neighbours are done too, or a deadline has passed."""
        until = time.monotonic() + self._enrolled.plan.timing.round_deadline
        while not self.rounds.neighbours_done and time.monotonic() < until:
            await self._next_event(until)

    def deny(self, neighbours: Set[int]) -> None:
        self._mesh.deny(neighbours)
        self.rounds.deny(neighbours)
        for index, view in self._views.items():
            view.denied = index in neighbours
        self._changed.set()

    def connected(self, neighbour: int) -> None:
        log.info("connected", extra={"neighbour": neighbour})
        self._views[neighbour].connected = True
        self._views[neighbour].streams += 1
        self._views[neighbour].differs = ""
        self.rounds.connected(neighbour)
        self._changed.set()

    def disconnected(self, neighbour: int) -> None:
        log.info("disconnected", extra={"neighbour": neighbour})
        self._views[neighbour].connected = False
        self.rounds.disconnected(neighbour)
        self._changed.set()

    def differs(self, neighbour: int, hello: Hello) -> None:
        difference = self._views[neighbour].differs = self._handshake.difference(hello)
        log.warning("neighbour is set up differently", extra={"neighbour": neighbour, "cause": difference})
        self.deliver(neighbour, Rejected("handshake"))

    def deliver(self, neighbour: int, event: Event) -> None:
        view, traffic = self._views[neighbour], self._mesh.traffic(neighbour)
        view.bytes_sent, view.bytes_received = traffic.sent, traffic.received
        if isinstance(event, Announced):
            view.round = event.round
            self.rounds.announced(neighbour, event.round)
        elif isinstance(event, Frame):
            self.rounds.received(neighbour, event, time.monotonic())
        else:
            log.warning("frame rejected", extra={"neighbour": neighbour, "reason": event.reason})
            view.rejected[event.reason] = view.rejected.get(event.reason, 0) + 1
            self.rounds.rejected(neighbour, event.round)
        self._changed.set()

    def _check_company(self) -> None:
        """Waiting is useless once those who differ leave no quorum. A minority cannot bring that about."""
        views = [view for view in self._views.values() if not view.denied]
        odd = [view for view in views if view.differs]
        if odd and len(views) - len(odd) <= tolerated(len(views)):
            raise InputError(
                f"{self._status.name} is set up differently from {', '.join(view.name for view in odd)}: "
                f"{odd[0].differs}"
            )

    async def _next_event(self, until: float) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(until - time.monotonic()):
                await self._changed.wait()
