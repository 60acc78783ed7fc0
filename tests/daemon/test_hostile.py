"""Peers that break the protocol, and callers that have no right to speak it."""

from contextlib import ExitStack
from dataclasses import replace

import grpc
import numpy as np
import psutil
import pytest

from gtpd.limits import CHUNK_BYTES
from gtpd.net.server import EXCHANGE
from gtpd.net.tls import agent_name, load_key
from gtpd.v1.gossip_pb2 import Hello, Packet
from tests.daemon.impostor import Stream, channel_to, impostor, packets
from tests.faults import Slow, SlowUntil
from tests.testbed import until

MEGABYTE = 1 << 20
FLOOD_PACKETS, FLOOD_PACKET_BYTES = 6000, MEGABYTE // 8


def test_bad_frames_and_a_flood_are_counted_and_harm_nothing(testbed, tmp_path):
    bed = testbed(rounds=200, timing={"startup": 1})
    bed.start_all(SlowUntil(tmp_path / "sent", after_round=100), but=[0])
    bed.reach(1, 20)
    victim = psutil.Process(bed.processes[1].pid)
    memory = victim.memory_info().rss
    reasons = {
        "malformed",
        "oversized",
        "truncated",
        "non-finite",
        "too-large",
        "repeated",
        "future",
        "flood",
    }
    with impostor(bed, 0, 1) as stream:
        stream.send(
            b"\xff\xff", *packets(1, shape=(2, 651)), *packets(2, shape=(2, 649)), *packets(3, np.nan)
        )
        stream.send(*packets(4, 3e38), *packets(5), *packets(5), *packets(2**32 - 1))
        stream.send(*packets(5, shape=(1, FLOOD_PACKET_BYTES // 4)) * FLOOD_PACKETS)
        until(lambda: set(bed.view(1, 0).rejected) == reasons, "every reason")
        until(lambda: bed.view(1, 0).rejected["flood"] > 100, "a lasting flood")
        # Each of gRPC's threads may keep a window's worth of freed buffers.
        assert victim.memory_info().rss < memory + 200 * MEGABYTE
        (tmp_path / "sent").touch()
        assert min(bed.finish(1, 2, 3)) > 0.88
    assert bed.view(1, 0).rejected["repeated"] > 100
    assert len(bed.events(1, "frame rejected")) < 30


def test_a_packet_over_the_limit_ends_only_that_stream(testbed):
    bed = testbed(timing={"startup": 600})
    bed.start(1)
    with impostor(bed, 0, 1) as stream:
        until(lambda: bed.view(1, 0).connected)
        stream.send(bytes(3 * CHUNK_BYTES))
        until(lambda: not bed.view(1, 0).connected)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            list(stream.call)
    with impostor(bed, 0, 1) as stream:
        stream.send(*packets(1))
        until(lambda: bed.view(1, 0).round == 1)
    assert bed.view(1, 0).streams == 2


@pytest.mark.chaos
def test_a_neighbour_that_connects_and_never_reads_or_speaks_costs_no_memory(testbed):
    # 77 kB a frame, so 115 MB if they were all queued.
    bed = testbed(rounds=1500, task={"model": "mlp"}, timing={"startup": 5, "round_deadline": 10})
    bed.start_all(but=[0])
    with ExitStack() as stack:
        for victim in (1, 2, 3):
            stack.enter_context(impostor(bed, 0, victim, **{"grpc.http2.bdp_probe": 0}))
        bed.reach(1, 200)
        process = psutil.Process(bed.processes[1].pid)
        memory = process.memory_info().rss
        bed.reach(1, 1400)
        assert bed.view(1, 0).connected
        assert process.memory_info().rss < memory + 20 * MEGABYTE
    assert min(bed.finish(1, 2, 3)) > 0.88
    assert bed.view(1, 0).missing == 1500


@pytest.mark.chaos
def test_a_neighbour_that_is_always_late_does_not_set_the_pace(testbed):
    bed = testbed(rounds=400)
    bed.start_all(but=[0])
    bed.start(0, Slow(0.4))
    assert min(bed.finish(1, 2, 3)) > 0.88
    # Had they waited for it, it would have run every round.
    assert bed.status(0).skipped > 250


def test_an_agent_that_hears_only_echoes_says_so_and_gives_up(testbed):
    bed = testbed(network={"agents": 2}, timing={"startup": 1, "give_up": 4})
    bed.start(1)
    with impostor(bed, 0, 1) as stream:
        for _ in range(11):
            stream.send(next(stream.call))
        assert bed.exit_code(1) == 1
    assert "neighbours [0] send only echoes" in bed.error(1)
    assert not bed.folder(1).model.exists()


def test_a_neighbour_with_another_model_is_turned_away(testbed):
    bed = testbed()
    bed.start(1)
    with impostor(bed, 0, 1, hello=Packet(hello=Hello(layout=b"other")).SerializeToString()):
        until(lambda: bed.view(1, 0).rejected == {"handshake": 1})
    assert "parameter 1.weight" in bed.events(1, "neighbour is set up differently")[0]["cause"]
    assert not bed.events(1, "connected")


def test_callers_without_a_neighbours_certificate_are_refused_and_counted(testbed):
    bed, stranger = testbed(network={"agents": 5, "topology": "ring"}), testbed()
    own = bed.identity(0).credentials
    expired = bed.store.authority.issue(agent_name(0), load_key(own.key).public_key(), days=-0.5)
    callers = {
        "none": grpc.ssl_channel_credentials(own.authority),
        "another run's": replace(stranger.identity(0).credentials, authority=own.authority).for_channel(),
        "expired": replace(own, certificate=expired).for_channel(),
        "not a neighbour's": bed.identity(3).credentials.for_channel(),
    }
    bed.start(1)
    until(lambda: bed.folder(1).log.exists() and bed.events(1, "listening"))
    for name, credentials in callers.items():
        with channel_to(bed, 1, credentials) as channel, pytest.raises(grpc.RpcError) as refusal:
            next(channel.stream_stream(EXCHANGE)(iter(()), timeout=30))
        authenticated = name == "not a neighbour's"
        assert refusal.value.code().name == ("PERMISSION_DENIED" if authenticated else "UNAVAILABLE")
    with impostor(bed, 2, 1):
        until(lambda: bed.status(1).refused == {"tls": 3, "not-a-neighbour": 1}, "the count")
    assert [event["neighbour"] for event in bed.events(1, "connected")] == [2]


def test_a_neighbour_cannot_pile_up_calls_or_log_lines(testbed):
    bed = testbed()
    bed.start(1)
    with impostor(bed, 0, 1), channel_to(bed, 1, bed.identity(0).credentials.for_channel()) as channel:
        for method, code in (("Check", "NOT_FOUND"), ("Watch", "UNIMPLEMENTED")):
            for _ in range(20):
                with pytest.raises(grpc.RpcError, match=code):
                    channel.unary_unary(f"/grpc.health.v1.Health/{method}")(b"\xff" * 1000, timeout=30)
        # None of these says Hello.
        streams = [Stream(channel) for _ in range(6)]
        until(lambda: bed.status(1).refused.get("too-often", 0) >= 5)
        for stream in streams:
            stream.close()
    assert "Traceback" not in bed.folder(1).log.read_text()


def test_an_agent_will_not_talk_to_the_wrong_agent_at_a_neighbours_address(testbed):
    bed = testbed(network={"agents": 3})
    bed.start(2, peers={0: bed.free_address()})
    bed.start(0, peers={1: bed.addresses[2], 2: bed.free_address()})
    until(lambda: bed.folder(0).log.exists() and len(bed.events(0, "cannot reach")) >= 2)
    [cause, *_] = [event["cause"] for event in bed.events(0, "cannot reach") if event["neighbour"] == 1]
    assert "verif" in cause.lower()
    assert not bed.events(0, "connected")
