"""Moving a frame from an array to an array, beside a bare grpcio stream of the same bytes.

Both ends of a stream are in one process. The bare stream has our mutual TLS and our gRPC settings, writes
bytes that are ready, and throws away what it reads.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import uvloop

from benchmarks.timing import milliseconds, ratio, row, side, table
from benchmarks.workloads import vectors
from gtpd.addresses import Reservation
from gtpd.codecs.dense import Assembler, Compressor, Encoder, Outgoing, Payload
from gtpd.net.link import Link, Receiver, Traffic
from gtpd.net.options import client_options, keep_freed_buffers, open_channel
from gtpd.net.server import EXCHANGE, Refusals, serving_neighbours
from gtpd.net.tls import Credentials, agent_name, load_key, new_key
from gtpd.rounds.mailbox import Frame
from gtpd_orchestrator.authority import Authority

FRAMES = {10**5: 200, 10**6: 25}
TURNS = 5
PATIENCE = 60
Move = Callable[[Outgoing], Awaitable[object]]


@asynccontextmanager
async def _stream() -> AsyncIterator[tuple[Any, Any]]:
    authority, key = Authority.create("benchmark"), new_key()
    certificate = authority.issue(agent_name(0), load_key(key).public_key(), days=1)
    credentials = Credentials(key, certificate, authority.certificate)
    called: asyncio.Queue[object] = asyncio.Queue()
    over = asyncio.Event()

    async def answer(_: object, context: object) -> None:
        called.put_nowait(context)
        await over.wait()

    with Reservation("127.0.0.1:0", "a free port") as address:
        async with (
            serving_neighbours(address, credentials, answer, Refusals(), PATIENCE),
            open_channel(
                address, credentials.for_channel(), client_options(agent_name(0), PATIENCE)
            ) as channel,
        ):
            yield channel.stream_stream(EXCHANGE)(), await called.get()
            over.set()


async def _bare(frames: list[Outgoing]) -> float:
    packets = list(frames[-1].packets(frames[-1].round - 1))

    async def write(stream: Any) -> None:
        for packet in packets:
            await stream.write(packet)

    async def read(stream: Any) -> None:
        for _ in packets:
            await stream.read()

    async with _stream() as (near, far):
        return await _timed(frames, lambda _: asyncio.gather(write(near), read(far)))


async def _ours(frames: list[Outgoing]) -> float:
    arrived: asyncio.Queue[Frame] = asyncio.Queue()
    traffic, [channels, width] = Traffic(), frames[0].payload.vectors.shape

    assembler, encoder = Assembler((channels, width), len(frames)), Encoder()

    def feed(packet: bytes) -> int:
        for event in assembler.feed(packet):
            if isinstance(event, Frame):
                arrived.put_nowait(event)
        return assembler.cost

    def move(frame: Outgoing) -> Awaitable[Frame]:
        traffic.earn(frame.payload.chunks)
        # A new payload, as an old one may still hold its packet.
        links[0].send(encoder.packets(replace(frame, payload=replace(frame.payload))))
        return arrived.get()

    async with _stream() as ends:
        links = [Link(end, Receiver(feed, print), traffic, backlog=1) for end in ends]
        taken = await _timed(frames, move)
        for link in links:
            link.cut()
        return taken


async def _timed(frames: list[Outgoing], move: Move) -> float:
    warmup = len(frames) // 5
    for frame in frames:
        await move(frame)
        if frame.round == warmup:
            began = time.process_time()
    return (time.process_time() - began) / (len(frames) - warmup)


def seconds(parameters: int, count: int, compressed: bool) -> list[tuple[float, float]]:
    """Each turn's CPU for one frame: ours, then the bare stream's."""
    keep_freed_buffers()
    values, compressor = vectors(2, parameters), Compressor()
    frames = [
        Outgoing(round, compressor.payload(round, round * values) if compressed else Payload(values))
        for round in range(1, count + 1)
    ]

    async def turns() -> list[tuple[float, float]]:
        return [(await _ours(frames), await _bare(frames)) for _ in range(TURNS)]

    return uvloop.run(turns())


def run() -> None:
    table("Moving a frame of two channels", ("d", "frame", "ours, ms", "bare, ms", "ours / bare"))
    for parameters, count in FRAMES.items():
        for compressed, kind in enumerate(("full", "difference, with its decoding")):
            with side(sys.executable, __name__) as process:
                ours, bare = zip(*process("seconds", parameters, count, compressed), strict=True)
            row(f"{parameters:,}", kind, milliseconds(ours), milliseconds(bare), ratio(ours, bare, 2))
