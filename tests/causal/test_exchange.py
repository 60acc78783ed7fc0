"""The merge over real mutual TLS on loopback."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from random import Random

import grpc
import pytest

from gtpd.addresses import Reservation
from gtpd.causal import merge
from gtpd.causal.exchange import SERVICE, Proposal, exchange
from gtpd.errors import InputError
from gtpd.net.options import client_options
from gtpd.net.tls import Credentials, agent_name, load_key, new_key
from gtpd.plan import Neighbour, Plan
from gtpd.state.identity import Identity
from gtpd.v1.causal_pb2 import STAGE_DELTA, STAGE_RESULT, Note, SwapRequest
from gtpd_orchestrator.authority import Authority
from tests.causal.federation import BASE, edges_of, signed, vote
from tests.causal.test_guarantees import check_guarantees, honest_deltas

LONG, SHORT = 30, 0.5


def credentials(authority, index):
    key = new_key()
    certificate = authority.issue(agent_name(index), load_key(key).public_key(), days=1)
    return Credentials(key, certificate, authority.certificate)


@pytest.fixture(scope="module")
def authority():
    return Authority.create("test")


@pytest.fixture
def agents(authority):
    """Four identities. Each knows only the addresses of those who enrolled before it."""
    with ExitStack() as ports:
        addresses = [ports.enter_context(Reservation("127.0.0.1:0", "--listen")) for _ in range(4)]

        def identity(index):
            neighbours = [
                Neighbour(index=n, name=f"n{n}", address=addresses[n] if n < index else None, weight=0.25)
                for n in range(4)
                if n != index
            ]
            plan = Plan.model_construct(index=index, name=f"n{index}", agents=4, neighbours=neighbours)
            return Identity(plan, credentials(authority, index), None, addresses[index])

        yield [identity(index) for index in range(4)]


def proposal(delta, base=BASE):
    return Proposal(base, json.dumps(delta).encode(), faulty=1, threshold=0.5)


def voting(*coefficients):
    return signed(*({"edges": [vote("ab", coefficient)]} for coefficient in coefficients))


def all_exchange(agents, deltas, wait):
    return asyncio.gather(
        *(exchange(it, proposal(delta), wait) for it, delta in zip(agents, deltas, strict=True))
    )


async def call(caller, agent, request):
    options = [*client_options(agent_name(agent.plan.index), 10), ("grpc.initial_reconnect_backoff_ms", 100)]
    async with grpc.aio.secure_channel(agent.listen, caller.for_channel(), options) as channel:
        return await channel.unary_unary(f"/{SERVICE}/Swap")(request, wait_for_ready=True, timeout=LONG)


async def tell(liar, agent, *bodies):
    """Sends a delta, and then a result."""
    for stage, body in zip((STAGE_DELTA, STAGE_RESULT), bodies, strict=False):
        note = Note(terms=proposal({}).terms, stage=stage, body=body)
        await call(liar.credentials, agent, SwapRequest(note=note).SerializeToString())


async def test_honest_agents_reach_what_one_merge_of_their_files_would(agents):
    deltas = voting(1, 2, 4, 8)
    expected = merge(BASE, deltas, nodes=4, faulty=1)
    for agent, merged in zip(agents, await all_exchange(agents, deltas, LONG), strict=True):
        others = [neighbour.name for neighbour in agent.plan.neighbours]
        assert merged == expected | {"agreement": {"same": others, "different": [], "unknown": []}}


async def test_one_merge_can_follow_another_at_once(agents):
    async def rounds(agent):
        base = BASE
        for coefficient in (1, 1, 1, 2):
            merged = await exchange(agent, proposal(voting(coefficient)[0], base), LONG)
            assert (len(merged["voters"]), merged["warnings"]) == (4, [])
            base = merged["model"]
        return edges_of(base)

    assert await asyncio.gather(*map(rounds, agents)) == [{"ab": (2, 1)}] * 4


async def test_a_two_faced_liar_splits_the_results_but_not_the_guarantees(agents):
    *honest, liar = agents
    deltas = signed(*honest_deltas(Random(3), 3))
    # Each is in the name of the honest agent that it goes to.
    faces = [
        json.dumps(delta | {"edges": [it | {"coefficient": lie} for it in delta["edges"]]}).encode()
        for delta, lie in zip(deltas, (1e300, -1e300, 0), strict=True)
    ]
    lying = (tell(liar, agent, face, b"?") for agent, face in zip(honest, faces, strict=True))
    results, *_ = await asyncio.gather(all_exchange(honest, deltas, LONG), *lying)
    assert len({merged["hash"] for merged in results}) == 3
    for merged in results:
        assert merged["voters"] == ["n0", "n1", "n2", "n3"]
        assert check_guarantees(BASE, deltas, merged)["add-edge", "reached the quorum"]
        assert len(merged["agreement"]["different"]) == 3
        assert "results differ" in merged["warnings"][0]
        assert "at least one of them is honest" in merged["warnings"][0]


async def test_rubbish_strangers_and_silence_stop_nobody(agents, authority):
    *honest, liar = agents
    running = all_exchange(honest, voting(1, 2, 3), 3 * SHORT)
    for caller, request, code in (
        (credentials(authority, 9), b"", grpc.StatusCode.PERMISSION_DENIED),
        (liar.credentials, b"\xff\xff", grpc.StatusCode.INVALID_ARGUMENT),
    ):
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await call(caller, honest[2], request)
        assert refusal.value.code() == code
    await tell(liar, honest[0], b"not JSON", b"\xff")
    results = await running
    assert [edges_of(merged["model"]) for merged in results] == [{"ab": (2, 1)}] * 3
    assert "Invalid JSON" in results[0]["abstentions"][0]["reason"]
    assert "they may be lying" in results[0]["warnings"][0]
    assert results[1]["abstentions"] == [
        {"source": "n3", "node": "n3", "reason": "sent nothing within 1.5 s"}
    ]
    assert results[1]["agreement"] == {"same": ["n0", "n2"], "different": [], "unknown": ["n3"]}


async def test_a_second_different_delta_cancels_the_vote(agents):
    running = asyncio.create_task(exchange(agents[0], proposal(voting(1)[0]), LONG))
    first, second = (json.dumps(delta).encode() for delta in voting(2, 3))
    await tell(agents[3], agents[0], first)
    await tell(agents[3], agents[0], second)
    await asyncio.gather(*(tell(agent, agents[0], second, b"?") for agent in agents[1:]))
    assert (await running)["voters"] == ["n0", "n1", "n2"]


async def test_agents_with_other_terms_say_so(agents):
    ours = proposal(voting(1)[0])
    results = await asyncio.gather(
        exchange(agents[0], ours, 2 * SHORT), exchange(agents[1], replace(ours, threshold=0.9), 2 * SHORT)
    )
    for merged in results:
        assert len(merged["voters"]) == 1
        assert "--threshold differs" in merged["abstentions"][0]["reason"]


async def test_what_is_wrong_on_our_own_side_is_an_error(agents):
    ring = replace(agents[0], plan=agents[0].plan.model_copy(update={"agents": 9}))
    with pytest.raises(InputError, match='topology = "complete"'):
        await exchange(ring, proposal({}), SHORT)
    with pytest.raises(InputError, match=r"mine\.json: node: this key is missing"):
        proposal({}).check("mine.json")
    with pytest.raises(InputError, match="not the hash of --base"):
        proposal({"node": "n0", "base": "0" * 64}).check("mine.json")


def test_the_command_enrols_and_exchanges(tmp_path):
    (tmp_path / "run.toml").write_text('[network]\nnames = ["oslo", "lima", "pune"]\n')
    (tmp_path / "base.json").write_text(json.dumps(BASE))
    with ExitStack() as processes:

        def start(arguments):
            command = [sys.executable, "-m", "gtpd", *arguments.split()]
            process = processes.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE))
            processes.callback(process.kill)
            return process

        assert b"Enrolling" in start("orchestrate run.toml --state hq --listen 127.0.0.1:0").stdout.readline()
        sites = []
        for n, delta in enumerate(voting(1, 2, 6)):
            (tmp_path / f"{n}.json").write_text(json.dumps(delta))
            joining = f"--state site{n} --invite hq/invites/agent-{n}.toml"
            sites.append(start(f"causal exchange {n}.json --base base.json --faulty 0 {joining}"))
        results = [json.load(site.stdout) for site in sites]
        assert [site.wait() for site in sites] == [0, 0, 0]
    for merged in results:
        assert (edges_of(merged["model"]), merged["voters"]) == ({"ab": (3, 1)}, ["lima", "oslo", "pune"])
        assert len(merged["agreement"]["same"]) == 2
