"""A merge with no server: enrolled agents swap deltas, each merges alone, and they compare results.

It is not consensus. A liar may tell each agent something else; every honest result keeps the merge's
guarantees, but they need not be equal.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from gtpd.causal.ballots import Received
from gtpd.causal.documents import DELTA, MAX_FILE_BYTES, Agreement, Merged, Model, parse
from gtpd.causal.merging import merge, voting_parameters
from gtpd.causal.models import model_hash
from gtpd.errors import InputError
from gtpd.net.options import client_options, open_channel, server_options
from gtpd.net.server import Context, mutual_tls, new_server, serving
from gtpd.net.tls import Credentials, agent_name, peer_index
from gtpd.state.identity import Identity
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
    """Swaps one message a stage with every neighbour, over mutual TLS."""

    def __init__(self, credentials: Credentials, neighbours: Mapping[int, str | None], terms: str) -> None:
        """`neighbours` gives each one's address, if it is known."""
        self._credentials, self._neighbours, self._terms = credentials, neighbours, terms
        self._calls: Counter[int] = Counter()
        self._ours: dict[Stage, bytes] = {}
        self._ready: dict[Stage, asyncio.Event] = defaultdict(asyncio.Event)
        self._theirs: dict[tuple[Stage, int], list[bytes]] = defaultdict(list)
        self._heard: dict[tuple[Stage, int], asyncio.Event] = defaultdict(asyncio.Event)
        # The neighbours seen with another base, f or threshold.
        self.mismatched: set[int] = set()

    def open(self, address: str | None) -> AbstractAsyncContextManager[None]:
        handler: Any = grpc.stream_unary_rpc_method_handler(self._answer)
        server = new_server(SERVICE, "Swap", handler, server_options(PATIENCE, MAX_MESSAGE_BYTES))
        return serving(server, address, mutual_tls(self._credentials))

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
            self.mismatched.add(neighbour)
            return False
        # A delta after a result is from the neighbour's next merge; a result before a delta, from its last.
        in_turn = {
            STAGE_DELTA: not self._theirs[STAGE_RESULT, neighbour],
            STAGE_RESULT: bool(self._theirs[STAGE_DELTA, neighbour]) and len(note.body) <= RESULT_BYTES,
        }
        if not in_turn.get(note.stage):
            return False
        bodies = self._theirs[note.stage, neighbour]
        # Two different bodies prove equivocation, which cancels the vote.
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


@dataclass(frozen=True)
class Proposal:
    """What one agent brings to an exchange."""

    base: Model
    delta: bytes
    faulty: int
    threshold: float

    @property
    def terms(self) -> str:
        return f"{model_hash(self.base)} {self.faulty} {float(self.threshold)!r}"

    def check(self, source: str) -> None:
        """An invalid delta of our own is an error, not an abstention, because our user can correct it."""
        try:
            named = parse(DELTA, self.delta).get("base")
        except ValueError as error:
            raise InputError(f"{source}: {error}") from None
        if named not in (None, model_hash(self.base)):
            raise InputError(
                f"{source}: base: is not the hash of --base; give the model that it was made for"
            )


async def exchange(identity: Identity, proposal: Proposal, wait: float) -> Merged:
    """Waits `wait` seconds for the deltas, and as long again for the others' results."""
    plan = identity.plan
    if len(plan.neighbours) != plan.agents - 1:
        raise InputError(
            f"{plan.name} is joined to {len(plan.neighbours)} of the {plan.agents - 1} other agents, and an "
            'exchange needs all; enrol in a run with topology = "complete"'
        )
    voting_parameters(plan.agents, proposal.faulty, proposal.threshold)
    names = {neighbour.index: neighbour.name for neighbour in plan.neighbours}
    transport = CausalTransport(
        identity.credentials, {n.index: n.address for n in plan.neighbours}, proposal.terms
    )
    async with transport.open(identity.listen):
        began = time.monotonic()
        deltas = await transport.swap(STAGE_DELTA, proposal.delta, names, wait)
        unused = wait - (time.monotonic() - began)
        received = [Received(proposal.delta, plan.name, plan.name)]
        received += [Received(body, names[n], names[n]) for n, bodies in deltas.items() for body in bodies]
        merged = await asyncio.to_thread(
            merge,
            proposal.base,
            received,
            nodes=plan.agents,
            faulty=proposal.faulty,
            threshold=proposal.threshold,
        )
        # A liar may keep another agent waiting until its deadline, though it answered us at once.
        results = await transport.swap(STAGE_RESULT, merged["hash"].encode(), deltas, wait + max(0, unused))

    for index in sorted(names.keys() - deltas.keys()):
        reason = OTHER_TERMS if index in transport.mismatched else f"sent nothing within {wait:g} s"
        merged["abstentions"].append({"source": names[index], "node": names[index], "reason": reason})
    merged["agreement"] = _agreement(merged["hash"].encode(), results, names)
    merged["warnings"] += _warnings(merged["agreement"], proposal.faulty)
    return merged


def _agreement(ours: bytes, results: Mapping[int, list[bytes]], names: Mapping[int, str]) -> Agreement:
    return Agreement(
        same=sorted(names[n] for n, hashes in results.items() if hashes == [ours]),
        different=sorted(names[n] for n, hashes in results.items() if hashes != [ours]),
        unknown=sorted(name for n, name in names.items() if n not in results),
    )


def _warnings(agreement: Agreement, faulty: int) -> list[str]:
    warnings = []
    if different := agreement["different"]:
        certainty = "at least one of them is honest" if len(different) > faulty else "they may be lying"
        warnings.append(
            f"results differ: {', '.join(different)} reported another model ({certainty}); "
            "settle on one model before the next exchange"
        )
    if agreement["unknown"]:
        warnings.append(f"no result came from {', '.join(agreement['unknown'])}, so theirs may differ")
    return warnings
