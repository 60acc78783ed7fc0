"""Drives a replica's rounds over the real network, with the real clock."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial

from gtpd.codecs.dense import FLOAT, Announced, Assembler, Encoder, Outgoing, Payload
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.startup import EnrolledAgent
from gtpd.errors import InputError, RunError
from gtpd.net.link import Receiver
from gtpd.net.mesh import Mesh, MeshSettings
from gtpd.net.options import keep_freed_buffers
from gtpd.replica import AgentReplica
from gtpd.roster import tolerated
from gtpd.rounds.machine import Close, GiveUp, Rounds, Wait
from gtpd.rounds.mailbox import Frame
from gtpd.rules.rule import Rule, Verdict
from gtpd.state.status import Status
from gtpd.v1.gossip_pb2 import Hello

log = logging.getLogger(__name__)
# Queued for a neighbour that does not read.
BACKLOG_FRAMES = 3
# A neighbour may send this many frames for each round that we advance.
FRAMES_PER_ROUND = 2


class Exchange(ABC):
    """The streams to the neighbours, the waiting and the compute thread. It keeps `status` told of them."""

    def __init__(
        self,
        enrolled: EnrolledAgent,
        handshake: Handshake,
        status: Status,
        neighbours: Collection[int],
        backlog: int,
    ) -> None:
        self._enrolled, self._plan = enrolled, enrolled.plan
        self._status = status
        self._handshake = handshake
        self._views = {view.index: view for view in status.neighbours}
        self._changed = asyncio.Event()
        # One thread, so that work on the state is done in the order asked, even after a cancellation.
        self._worker = ThreadPoolExecutor(1, "compute")
        settings = MeshSettings(handshake.hello, self._plan.timing.round_deadline, backlog)
        addresses = {n.index: n.address for n in self._plan.neighbours if n.index in neighbours}
        self._mesh = Mesh(self._plan.index, enrolled.identity.credentials, addresses, settings, self)
        self.locate = self._mesh.locate
        status.refused = self._mesh.refusals.counts

    @property
    def bytes_sent(self) -> int:
        return self._mesh.bytes_sent

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._mesh.open(self._enrolled.identity.listen):
            yield

    async def compute[T](self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        began, seconds = time.monotonic(), self._status.seconds
        yield
        seconds[activity] = seconds.get(activity, 0.0) + time.monotonic() - began

    async def linger(self, seconds: float | None = None) -> None:
        """Serves the neighbours until they are done too, for a deadline at most, or for `seconds`."""
        until = time.monotonic() + (seconds or self._plan.timing.round_deadline)
        while not self._neighbours_done() and time.monotonic() < until:
            await self._next_event(until)

    def deny(self, neighbours: Set[int]) -> None:
        self._mesh.deny(neighbours)
        for index, view in self._views.items():
            view.denied = index in neighbours
        self._changed.set()

    def receiver(self, neighbour: int) -> Receiver:
        view, traffic, decode = (
            self._views[neighbour],
            self._mesh.traffic(neighbour),
            self._decoder(neighbour),
        )

        def feed(packet: bytes) -> int:
            view.bytes_sent, view.bytes_received = traffic.sent, traffic.received
            return decode(packet)

        return Receiver(feed, partial(self._count_rejected, neighbour))

    def connected(self, neighbour: int) -> None:
        log.info("connected", extra={"neighbour": neighbour})
        view = self._views[neighbour]
        view.connected, view.streams, view.differs = True, view.streams + 1, ""
        self._changed.set()

    def disconnected(self, neighbour: int) -> None:
        log.info("disconnected", extra={"neighbour": neighbour})
        self._views[neighbour].connected = False
        self._changed.set()

    def accepts(self, neighbour: int, hello: Hello) -> bool:
        if not (difference := self._handshake.difference(hello)):
            return True
        self._views[neighbour].differs = difference
        log.warning("neighbour is set up differently", extra={"neighbour": neighbour, "cause": difference})
        self._count_rejected(neighbour, "handshake")
        self._changed.set()
        return False

    @abstractmethod
    def _decoder(self, neighbour: int) -> Callable[[bytes], int]:
        """A `Receiver.feed` for a new stream."""

    @abstractmethod
    def _neighbours_done(self) -> bool: ...

    def _count_rejected(self, neighbour: int, reason: str) -> None:
        log.warning("frame rejected", extra={"neighbour": neighbour, "reason": reason})
        counts = self._views[neighbour].rejected
        counts[reason] = counts.get(reason, 0) + 1

    async def _answer[T](self, poll: Callable[[float], T | Wait | GiveUp]) -> T:
        """Waits as long as a state machine says."""
        status = self._status
        with self.timed("waiting"):
            while isinstance(answer := poll(time.monotonic()), Wait | GiveUp):
                self._check_company()
                if isinstance(answer, GiveUp):
                    raise RunError(
                        f"{status.name} gave up: it {answer.reason}; start or reconnect its neighbours "
                        f"(see {self._enrolled.folder.log}), then start it again, and it resumes"
                    )
                if answer.paused and status.phase != "paused":
                    log.warning("paused", extra={"cause": answer.paused})
                if answer.paused:
                    status.phase, status.reason = "paused", answer.paused
                await self._next_event(answer.until)
        if status.phase != "training":
            log.info("training", extra={"round": status.round + 1})
            status.phase, status.reason = "training", ""
        return answer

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


class FrameExchange(Exchange):
    """For the rules that send each neighbour one frame a round. It starts after `status.round`."""

    def __init__(
        self,
        enrolled: EnrolledAgent,
        rule: Rule,
        handshake: Handshake,
        status: Status,
        neighbours: Collection[int],
    ) -> None:
        super().__init__(enrolled, handshake, status, neighbours, BACKLOG_FRAMES)
        self.rounds = Rounds(
            neighbours,
            first=status.round + 1,
            last=self._plan.rounds,
            timing=self._plan.timing,
            diameter=self._plan.diameter,
            reuses_frames=rule.reuses_frames,
            now=time.monotonic(),
        )
        self._shape = (len(rule.channels), handshake.size)
        self._encoders = {neighbour: Encoder() for neighbour in neighbours}
        # Sent again on a new stream. Two, as a neighbour may still be waiting for the one before the last.
        self._recent: dict[int, deque[Outgoing]] = {neighbour: deque(maxlen=2) for neighbour in neighbours}
        keep_freed_buffers(FLOAT.itemsize * math.prod(self._shape))

    async def train(
        self, replica: AgentReplica, round_ended: Callable[[int, Verdict], None]
    ) -> Callable[[], None]:
        """Runs the remaining rounds. Returns what sends the last frame, which says that we are done."""

        def learn() -> None:
            with self.timed("gradient"):
                replica.learn()

        def advance(close: Close | None) -> tuple[Payload, dict[int, int]]:
            """One hop to the compute thread ends a round and begins the next."""
            if close:
                with self.timed("combining"):
                    verdict = replica.close(close)
                with self.timed("recording"):
                    round_ended(close.round, verdict)
            if replica.rule.frame_needs_gradient:
                learn()
            with self.timed("encoding"):
                payload, tags = replica.publish()
                return payload, dict(zip(replica.neighbours, tags.tolist()[0], strict=True))

        def send() -> None:
            sent_tags = self.rounds.publish(payload.vectors, tags)
            self.send(replica.step.round, dict.fromkeys(tags, payload), sent_tags)

        payload, tags = await self.compute(advance, None)
        while replica.step.round <= self._plan.rounds:
            send()
            if not replica.rule.frame_needs_gradient:
                await self.compute(learn)
            payload, tags = await self.compute(advance, await self.close_round())
        return send

    def send(self, round: int, payloads: Mapping[int, Payload], tags: Mapping[int, int]) -> None:
        for neighbour, payload in payloads.items():
            frame = Outgoing(round, payload, tags.get(neighbour, 0), done=round > self._plan.rounds)
            recent = self._recent[neighbour]
            advanced = round - recent[-1].round if recent else 1
            self._mesh.traffic(neighbour).earn(FRAMES_PER_ROUND * advanced * payload.chunks)
            if payload.difference:
                # It is large, so a neighbour that reconnects a round behind makes do with this one.
                recent.clear()
            recent.append(frame)
            self._mesh.send(neighbour, self._encoders[neighbour].packets(frame))

    async def close_round(self) -> Close:
        close: Close = await self._answer(self.rounds.poll)
        self._status.skipped += close.following - close.round - 1
        return close

    def deny(self, neighbours: Set[int]) -> None:
        super().deny(neighbours)
        self.rounds.deny(neighbours)

    def connected(self, neighbour: int) -> None:
        super().connected(neighbour)
        self.rounds.connected(neighbour)
        encoder = self._encoders[neighbour] = Encoder()
        for frame in self._recent[neighbour]:
            # A tag speaks of the stream that it was made for.
            self._mesh.send(neighbour, encoder.packets(replace(frame, tag=0)))

    def disconnected(self, neighbour: int) -> None:
        super().disconnected(neighbour)
        self.rounds.disconnected(neighbour)

    def _neighbours_done(self) -> bool:
        return self.rounds.neighbours_done

    def _decoder(self, neighbour: int) -> Callable[[bytes], int]:
        assembler = Assembler(self._shape, self._plan.rounds)

        def feed(packet: bytes) -> int:
            for event in assembler.feed(packet):
                if isinstance(event, Announced):
                    self._views[neighbour].round = event.round
                    self.rounds.announced(neighbour, event.round)
                elif isinstance(event, Frame):
                    self.rounds.received(neighbour, event, time.monotonic())
                else:
                    self._count_rejected(neighbour, event.reason)
                    self.rounds.rejected(neighbour, event.round)
                self._changed.set()
            return assembler.cost

        return feed
