"""Keeps one stream open to each neighbour, and moves bytes over it."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Set
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError

from gtpd.net.link import STREAM_ERRORS, Link, Receiver, Stream, Traffic
from gtpd.net.options import client_options, open_channel, ping_seconds
from gtpd.net.server import EXCHANGE, STOP_GRACE, Context, Refusals, serving_neighbours
from gtpd.net.tls import Credentials, agent_name, peer_index
from gtpd.v1.gossip_pb2 import Hello, Packet

log = logging.getLogger(__name__)
HELLO_TIMEOUT = 10.0
# The lower index dials, as does an agent that does not listen. The higher one dials after this long, in case
# it cannot be reached itself.
SECOND_TURN = 1.0
SHORTEST_REDIAL, LONGEST_REDIAL = 0.1, 1.0
# The live stream, and one that would replace it.
MOST_CALLS = 2
# Each new stream costs a handshake and two frames.
SHORTEST_ARRIVAL_GAP = 0.05
SETTLE_SECONDS = 2.0
# gRPC pings an end that it has not heard, and on a slow link the ping waits behind our data until it times
# out. So an end that is only receiving says so, this many times before the other would ping.
HEARTBEATS_PER_PING = 4


class Listener(Protocol):
    def receiver(self, neighbour: int) -> Receiver:
        """For a new stream. `connected` follows once it can be written to."""

    def connected(self, neighbour: int) -> None: ...

    def disconnected(self, neighbour: int) -> None: ...

    def accepts(self, neighbour: int, hello: Hello) -> bool: ...


@dataclass(frozen=True)
class MeshSettings:
    hello: Hello
    patience: float  # seconds of silence before a ping
    backlog: int  # messages queued for one neighbour


@dataclass
class _Edge:
    address: str | None
    link: Link | None = None
    traffic: Traffic = field(default_factory=Traffic)
    arrived_at: float = -math.inf
    calls: int = 0  # that it has made, and that have not ended

    def calls_too_often(self, now: float) -> bool:
        return self.calls >= MOST_CALLS or now < self.arrived_at + SHORTEST_ARRIVAL_GAP


class Mesh:
    def __init__(
        self,
        index: int,
        credentials: Credentials,
        neighbours: Mapping[int, str | None],
        settings: MeshSettings,
        listener: Listener,
    ) -> None:
        """`neighbours` gives each one's address, if it is known."""
        self._index = index
        self._credentials = credentials
        self._edges = {neighbour: _Edge(address) for neighbour, address in neighbours.items()}
        self._settings = settings
        self._listener = listener
        self._denied: Set[int] = set()
        self._closing = False
        self.refusals = Refusals()

    @asynccontextmanager
    async def open(self, address: str | None) -> AsyncIterator[None]:
        async with (
            serving_neighbours(
                address, self._credentials, self._answer, self.refusals, self._settings.patience
            ),
            asyncio.TaskGroup() as group,
        ):
            tasks = [
                group.create_task(self._keep_dialling(n, first=n > self._index or address is None))
                for n in self._edges
            ]
            tasks.append(group.create_task(self._keep_counting()))
            try:
                yield
            finally:
                self._closing = True
                if links := [edge.link for edge in self._edges.values() if edge.link]:
                    for link in links:
                        link.finish()
                    await asyncio.wait(
                        [group.create_task(link.ended()) for link in links], timeout=STOP_GRACE
                    )
                for link in links:
                    link.cut()
                for task in tasks:
                    task.cancel()

    def send(self, neighbour: int, packets: Iterable[bytes]) -> None:
        """One message. It never waits, and is lost if there is no stream."""
        if link := self._edges[neighbour].link:
            link.send(packets)

    @property
    def bytes_sent(self) -> int:
        return sum(edge.traffic.sent for edge in self._edges.values())

    def locate(self, neighbour: int, address: str) -> None:
        self._edges[neighbour].address = address

    def traffic(self, neighbour: int) -> Traffic:
        return self._edges[neighbour].traffic

    def deny(self, neighbours: Set[int]) -> None:
        self._denied = neighbours
        for neighbour, edge in self._edges.items():
            if neighbour in neighbours and edge.link:
                edge.link.cut()

    async def _answer(self, _: object, context: Context) -> None:
        self.refusals.admitted(context)
        neighbour, now = peer_index(context), time.monotonic()
        if neighbour is None or neighbour not in self._edges:
            reason = "not-a-neighbour"
        elif neighbour in self._denied:
            reason = "denied"
        elif self._edges[neighbour].calls_too_often(now):
            reason = "too-often"
        else:
            edge = self._edges[neighbour]
            edge.arrived_at, edge.calls = now, edge.calls + 1
            try:
                with suppress(*STREAM_ERRORS, TimeoutError):
                    await self._carry(neighbour, context)
            finally:
                edge.calls -= 1
            return
        self.refusals.refuse(reason)
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, reason)

    async def _keep_dialling(self, neighbour: int, *, first: bool) -> None:
        edge, delay = self._edges[neighbour], SHORTEST_REDIAL
        while True:
            if not first:
                await asyncio.sleep(SECOND_TURN)
            if not edge.address or edge.link or neighbour in self._denied or self._closing:
                await asyncio.sleep(SHORTEST_REDIAL if first else 0)
                continue
            began = time.monotonic()
            # On a task of its own, because grpcio answers a cancelled call by cancelling whoever awaits it.
            attempt = asyncio.create_task(
                self._dial(neighbour, edge.address, complain=delay == LONGEST_REDIAL)
            )
            try:
                await asyncio.wait([attempt])
            finally:
                attempt.cancel()
            if not attempt.cancelled():
                attempt.result()
            lasted = time.monotonic() - began > HELLO_TIMEOUT
            delay = SHORTEST_REDIAL if lasted else min(1.5 * delay, LONGEST_REDIAL)
            await asyncio.sleep(delay)

    async def _dial(self, neighbour: int, address: str, *, complain: bool) -> None:
        # A new channel each time looks the name up afresh, and has no backoff but ours.
        options = client_options(agent_name(neighbour), self._settings.patience)
        async with open_channel(address, self._credentials.for_channel(), options) as channel:
            try:
                call: grpc.aio.StreamStreamCall[bytes, bytes] = channel.stream_stream(EXCHANGE)()
                await self._carry(neighbour, call)
            except (*STREAM_ERRORS, TimeoutError) as error:
                cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else type(error).__name__
                if complain:
                    log.warning(
                        "cannot reach", extra={"neighbour": neighbour, "address": address, "cause": cause}
                    )

    async def _carry(self, neighbour: int, stream: Stream) -> None:
        """Shakes hands, then makes this the neighbour's stream until it ends or is replaced."""
        async with asyncio.timeout(HELLO_TIMEOUT):
            await stream.write(Packet(hello=self._settings.hello).SerializeToString())
            answer = await stream.read()
        if not isinstance(answer, bytes) or neighbour in self._denied or self._closing:
            return
        if not self._listener.accepts(neighbour, hello := _hello_in(answer)):
            return

        edge = self._edges[neighbour]
        if edge.link:
            edge.link.cut()
        heartbeat = ping_seconds(self._settings.patience) / HEARTBEATS_PER_PING if hello.heartbeats else None
        link = edge.link = Link(
            stream, self._listener.receiver(neighbour), edge.traffic, self._settings.backlog, heartbeat
        )
        self._listener.connected(neighbour)
        try:
            await link.ended()
        finally:
            if edge.link is link:
                edge.link = None
                self._listener.disconnected(neighbour)

    async def _keep_counting(self) -> None:
        while True:
            await asyncio.sleep(SETTLE_SECONDS)
            self.refusals.settle()


def _hello_in(answer: bytes) -> Hello:
    try:
        return Packet.FromString(answer).hello
    except DecodeError:
        return Hello()
