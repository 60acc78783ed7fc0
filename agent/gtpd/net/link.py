"""One live stream to one neighbour."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import grpc
from grpc._cython.cygrpc import InternalError  # type: ignore[import-not-found]

from gtpd.v1.gossip_pb2 import Packet

# A neighbour may send the packets that it has earned, and this many a second besides. Beyond that we stop
# reading, and flow control makes the flood its own problem.
SPARE_PACKETS_PER_SECOND = 100
MAX_PACKET_CREDIT = 4096
# How grpcio says that a stream is over. The server side raises a type that it does not export.
STREAM_ERRORS = (grpc.RpcError, grpc.aio.BaseError, InternalError, asyncio.InvalidStateError)
HEARTBEAT = Packet(heartbeat=True).SerializeToString()


class Stream(Protocol):
    """Either end of a gRPC stream of raw messages."""

    async def read(self) -> Any: ...

    async def write(self, message: Any, /) -> None: ...


@dataclass
class Traffic:
    """Kept per neighbour, not per stream, so that reconnecting earns nothing."""

    sent: int = 0
    received: int = 0
    credit: float = SPARE_PACKETS_PER_SECOND
    refilled_at: float = 0.0

    def earn(self, packets: float) -> None:
        self.credit = min(MAX_PACKET_CREDIT, self.credit + packets)

    def spend(self, packets: int, now: float) -> bool:
        """Says whether there was credit for them."""
        self.earn((now - (self.refilled_at or now)) * SPARE_PACKETS_PER_SECOND)
        self.refilled_at = now
        self.credit -= packets
        return self.credit >= 0


@dataclass(frozen=True)
class Receiver:
    """Where one stream's packets go."""

    # Returns the work that the packet made, in packets' worth of credit.
    feed: Callable[[bytes], int]
    refuse: Callable[[Literal["flood", "oversized"]], None]


class Link:
    def __init__(
        self,
        stream: Stream,
        receiver: Receiver,
        traffic: Traffic,
        backlog: int,
        heartbeat: float | None = None,
    ) -> None:
        """A neighbour that does not read loses all but our last `backlog` messages, so it fills no memory.
        With `heartbeat`, the stream is never silent for longer than twice that many seconds."""
        self._stream = stream
        self._receiver = receiver
        self._traffic = traffic
        self._outbox: deque[Iterable[bytes]] = deque(maxlen=backlog)
        self._stirred = asyncio.Event()
        self._finishing = False
        self._reader = asyncio.create_task(self._read())
        # One writer: overlapping writes kill a stream.
        self._writer = asyncio.create_task(self._write())
        self._heart = asyncio.create_task(self._beat(heartbeat)) if heartbeat else None

    def send(self, packets: Iterable[bytes]) -> None:
        self._outbox.append(packets)
        self._stirred.set()

    def finish(self) -> None:
        """Ends the stream in good order, once all that is queued has gone."""
        self._finishing = True
        self._stirred.set()

    def cut(self) -> None:
        """Nothing more is delivered after this call."""
        self._reader.cancel()
        self._writer.cancel()
        if self._heart:
            self._heart.cancel()

    async def ended(self) -> None:
        try:
            done, _ = await asyncio.wait([self._reader, self._writer], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.cut()
        for task in done:
            # A neighbour's faults are counted outcomes, so whatever is raised here is our own bug.
            if not task.cancelled():
                task.result()

    async def _read(self) -> None:
        try:
            while isinstance(data := await self._stream.read(), bytes):
                self._traffic.received += len(data)
                cost = 1 if data == HEARTBEAT else self._receiver.feed(data)
                if not self._traffic.spend(cost, time.monotonic()):
                    self._receiver.refuse("flood")
                    await asyncio.sleep(cost / SPARE_PACKETS_PER_SECOND)
        except STREAM_ERRORS as error:
            if isinstance(error, grpc.aio.AioRpcError) and error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                self._receiver.refuse("oversized")

    async def _beat(self, seconds: float) -> None:
        while not self._finishing:
            sent = self._traffic.sent
            await asyncio.sleep(seconds)
            if self._traffic.sent == sent and not self._outbox:
                self.send([HEARTBEAT])

    async def _write(self) -> None:
        try:
            while self._outbox or not self._finishing:
                if not self._outbox:
                    self._stirred.clear()
                    await self._stirred.wait()
                    continue
                await self._write_message(self._outbox.popleft())
            if not isinstance(self._stream, grpc.aio.StreamStreamCall):
                return
            await self._stream.done_writing()
        except STREAM_ERRORS:
            pass
        # What the other end has already sent is still worth reading.
        await asyncio.wait([self._reader])

    async def _write_message(self, packets: Iterable[bytes]) -> None:
        for packet in packets:
            await self._stream.write(packet)
            self._traffic.sent += len(packet)
