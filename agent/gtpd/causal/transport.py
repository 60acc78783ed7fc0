"""Swapping notes with every neighbour, a stage at a time, under the agent's certificate."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from gtpd.causal.documents import MAX_FILE_BYTES
from gtpd.net.options import client_options, open_channel, server_options
from gtpd.net.server import Context, serving
from gtpd.net.tls import Credentials, agent_name, peer_index
from gtpd.v1.causal_pb2 import STAGE_DELTA, STAGE_RESULT, Note, Stage, SwapRequest, SwapResponse

SERVICE = "gtpd.v1.CausalService"
MAX_MESSAGE_BYTES = MAX_FILE_BYTES + 1024
PATIENCE = 20.0
# One for each stage. More from one neighbour are refused unread, so that they hold no memory.
MOST_CALLS = 2
RESULT_BYTES = 64
SHORTEST_REDIAL, LONGEST_REDIAL = 0.05, 1.0
OTHER_TERMS = "its base, --faulty or --threshold differs from ours"


class CausalTransport:
    def __init__(self, credentials: Credentials, neighbours: Mapping[int, str | None], terms: str) -> None:
        """`neighbours` gives each one's address, if it is known."""
        self._credentials, self._neighbours, self._terms = credentials, neighbours, terms
        self._calls: Counter[int] = Counter()
        self._ours: dict[Stage, bytes] = {}
        self._ready: dict[Stage, asyncio.Event] = defaultdict(asyncio.Event)
        self._theirs: dict[tuple[Stage, int], list[bytes]] = defaultdict(list)
        self._heard: dict[tuple[Stage, int], asyncio.Event] = defaultdict(asyncio.Event)
        # The neighbours seen with other terms.
        self.strays: set[int] = set()

    @asynccontextmanager
    async def open(self, address: str | None) -> AsyncIterator[None]:
        server = grpc.aio.server(options=server_options(PATIENCE, MAX_MESSAGE_BYTES))
        # Raw bytes in and out, so that a malformed message is ours to refuse.
        handler: Any = grpc.stream_unary_rpc_method_handler(self._answer)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, {"Swap": handler})])
        ours = self._credentials
        mutual_tls = grpc.ssl_server_credentials([(ours.key, ours.certificate)], ours.authority, True)
        async with serving(server, address, mutual_tls):
            yield

    async def swap(
        self, stage: Stage, body: bytes, neighbours: Collection[int], seconds: float
    ) -> dict[int, list[bytes]]:
        """What each of `neighbours` that was heard in time said: one body, or two that differ."""
        self._ours[stage] = body
        self._ready[stage].set()
        request = SwapRequest(note=self._note(stage)).SerializeToString()
        dials = [asyncio.create_task(self._keep_dialling(n, stage, request)) for n in neighbours]
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    for neighbour in neighbours:
                        await self._heard[stage, neighbour].wait()
        finally:
            for dial in dials:
                dial.cancel()
            await asyncio.gather(*dials, return_exceptions=True)
        return {n: list(bodies) for n in neighbours if (bodies := self._theirs[stage, n])}

    def _note(self, stage: Stage) -> Note:
        return Note(terms=self._terms, stage=stage, body=self._ours[stage])

    def _take(self, neighbour: int, note: Note) -> bool:
        if note.terms != self._terms:
            self.strays.add(neighbour)
            return False
        # A delta after a result is from the neighbour's next merge; a result before a delta, from its last.
        in_turn = {
            STAGE_DELTA: not self._theirs[STAGE_RESULT, neighbour],
            STAGE_RESULT: bool(self._theirs[STAGE_DELTA, neighbour]) and len(note.body) <= RESULT_BYTES,
        }
        if not in_turn.get(note.stage):
            return False
        bodies = self._theirs[note.stage, neighbour]
        # Two are enough to cancel a vote.
        if len(bodies) < 2 and note.body not in bodies:
            bodies.append(note.body)
        self._heard[note.stage, neighbour].set()
        return True

    async def _answer(self, requests: AsyncIterator[bytes], context: Context) -> bytes:
        """Served as a stream of one request, so that the caller is checked before its request is read."""
        neighbour = peer_index(context)
        if neighbour is None or neighbour not in self._neighbours:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "not-a-neighbour")
        if self._calls[neighbour] >= MOST_CALLS:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too-often")
        self._calls[neighbour] += 1
        try:
            return await self._reply(neighbour, await anext(requests, b""), context)
        finally:
            self._calls[neighbour] -= 1

    async def _reply(self, neighbour: int, request: bytes, context: Context) -> bytes:
        try:
            note = SwapRequest.FromString(request).note
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "malformed")
        if not self._take(neighbour, note):
            # Our terms alone, so that the caller can say what is wrong.
            return SwapResponse(note=Note(terms=self._terms)).SerializeToString()
        await self._ready[note.stage].wait()
        return SwapResponse(note=self._note(note.stage)).SerializeToString()

    async def _keep_dialling(self, neighbour: int, stage: Stage, request: bytes) -> None:
        address, delay = self._neighbours[neighbour], SHORTEST_REDIAL
        options = client_options(agent_name(neighbour), PATIENCE, MAX_MESSAGE_BYTES)
        while address and not self._heard[stage, neighbour].is_set():
            async with open_channel(address, self._credentials.for_channel(), options) as channel:
                swap: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/Swap")
                with suppress(grpc.aio.AioRpcError, DecodeError):
                    self._take(neighbour, SwapResponse.FromString(await swap(request)).note)
            await asyncio.sleep(delay)
            delay = min(1.5 * delay, LONGEST_REDIAL)
