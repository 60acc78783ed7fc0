import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gtpd.codecs.dense import Announced, Assembler, Outgoing, Payload, Rejected
from gtpd.limits import CHUNK_BYTES
from gtpd.rounds.mailbox import Frame
from gtpd.v1.gossip_pb2 import Header, Hello, Packet

SMALL, LARGE = (2, 5), (2, 300_000)


def packets(round, value=1.0, shape=SMALL, **header):
    return list(Outgoing(round, Payload(np.full(shape, value, np.float32)), **header).packets())


def outcomes(stream, shape=SMALL):
    assembler = Assembler(shape, last_round=100)
    return [
        event for packet in stream for event in assembler.feed(packet) if not isinstance(event, Announced)
    ]


@pytest.mark.parametrize("shape", [SMALL, LARGE, (1, CHUNK_BYTES // 4)])
def test_a_frame_arrives_as_it_was_sent(shape):
    vectors = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    [frame] = outcomes(Outgoing(7, Payload(vectors), tag=6, done=True).packets(), shape)
    assert (frame.round, frame.tag, frame.done) == (7, 6, True)
    assert np.array_equal(frame.vectors, vectors)


def test_the_wire_is_the_protobuf_contract():
    assert Packet.FromString(*packets(3, 1.5, tag=2)) == Packet(
        header=Header(round=3, tag=2), chunk=b"\0\0\xc0?" * 10
    )


@pytest.mark.parametrize(
    ("bad", "shape", "rejected"),
    [
        ([b"\xff\xff\xff"], SMALL, Rejected("malformed")),
        ([Packet(chunk=bytes(40)).SerializeToString()], SMALL, Rejected("malformed")),
        ([Packet(hello=Hello(run="x")).SerializeToString()], SMALL, Rejected("malformed")),
        (packets(0), SMALL, Rejected("malformed")),
        (packets(2, shape=(2, 6)), SMALL, Rejected("oversized", 2)),
        (packets(2, shape=LARGE), SMALL, Rejected("oversized", 2)),
        (packets(2, shape=(2, 4)), SMALL, Rejected("truncated", 2)),
        (packets(2, shape=LARGE)[:-1], LARGE, Rejected("truncated", 2)),
        (packets(2, np.nan, LARGE), LARGE, Rejected("non-finite", 2)),
        (packets(2, -np.inf), SMALL, Rejected("non-finite", 2)),
        (packets(2, 1e15), SMALL, Rejected("too-large", 2)),
        (packets(2, 3e38), SMALL, Rejected("too-large", 2)),
        (packets(1, shape=LARGE), LARGE, Rejected("repeated")),
        (packets(102), SMALL, Rejected("future")),
    ],
)
def test_a_bad_frame_is_counted_once_and_the_next_is_heard(bad, shape, rejected):
    _, found, following = outcomes([*packets(1, shape=shape), *bad, *packets(3, shape=shape)], shape)
    assert (found, following.round) == (rejected, 3)


def spliced(packet, position, patch):
    return packet[:position] + patch + packet[position + len(patch) :]


plausible = st.builds(lambda round, value: packets(round, value)[0], st.integers(0, 110), st.floats(width=32))
damaged = st.builds(spliced, plausible, st.integers(0, 46), st.binary(max_size=4))


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.one_of(st.binary(max_size=60), plausible, damaged), max_size=12))
def test_any_bytes_give_only_safe_frames_in_rising_order(stream):
    frames = [event for event in outcomes(stream) if isinstance(event, Frame)]
    rounds = [frame.round for frame in frames]
    assert rounds == sorted(set(rounds))
    assert all(0 < round <= 101 for round in rounds)
    assert all(
        f.vectors.shape == SMALL and np.linalg.norm(f.vectors.astype(float)) < 1.001e15 for f in frames
    )


def test_neighbours_share_a_packet_unless_their_headers_differ():
    payload = Payload(np.ones((2, 5), np.float32))
    [first], [same], [tagged] = (list(Outgoing(3, payload, tag).packets()) for tag in (0, 0, 2))
    assert same is first
    assert [Packet.FromString(packet).header.tag for packet in (first, tagged)] == [0, 2]
