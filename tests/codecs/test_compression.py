"""Frames sent as differences."""

import asyncio

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gtpd.codecs import dense
from gtpd.codecs.dense import Assembler, Compressor, Encoder, Outgoing, Rejected
from gtpd.codecs.quantisation import LARGEST_CODE, SPAN, compress
from gtpd.errors import InputError
from gtpd.net.link import Link, Receiver, Traffic
from gtpd.rounds.mailbox import Frame
from gtpd.v1.gossip_pb2 import Header, Packet
from tests.codecs.test_frames import LARGE, SMALL, outcomes, packets, spliced
from tests.lab.runs import federation


def walk(shape, rounds):
    """The values meant in each round, and the frames made of them."""
    steps, compressor = np.random.default_rng(0).normal(size=(rounds, *shape)), Compressor()
    meant = steps.astype(np.float32).cumsum(axis=0)
    return meant, [Outgoing(n, compressor.payload(n, values)) for n, values in enumerate(meant, 1)]


def written(frames):
    afters = [0, *(frame.round for frame in frames)]
    return [packet for frame, after in zip(frames, afters, strict=False) for packet in frame.packets(after)]


def difference(round, base, scale=1.0, codes=bytes(10)):
    chunk = np.full(2, scale, "<f4").tobytes() + codes
    return Packet(header=Header(round=round, base=base), chunk=chunk).SerializeToString()


@pytest.mark.parametrize("shape", [SMALL, (2, 600_000), (1, SPAN), (3, SPAN + 1)])
@pytest.mark.parametrize("heard", [[0, 1, 2, 3, 4], [0, 1, 3, 4], [2, 3]])
def test_every_neighbour_gets_the_senders_bits_whatever_it_missed(shape, heard):
    _, frames = walk(shape, 5)
    for n, frame in zip(heard, outcomes(written([frames[n] for n in heard]), shape), strict=True):
        assert frame.round == n + 1
        assert np.array_equal(frame.vectors, frames[n].payload.vectors)


class SlowStream:
    def __init__(self):
        self.packets = asyncio.Queue(maxsize=1)
        self.write, self.read = self.packets.put, asyncio.Event().wait


async def test_a_link_that_has_dropped_frames_sends_one_in_full_and_goes_on():
    (_, frames), stream = walk(SMALL, 7), SlowStream()
    link, encoder = Link(stream, Receiver(len, print), Traffic(), backlog=3), Encoder()
    link.send(encoder.packets(frames[0]))
    sent = [await stream.packets.get()]
    for frame in frames[1:]:
        link.send(encoder.packets(frame))
    sent += [await stream.packets.get() for _ in range(3)]
    link.cut()
    assert [Packet.FromString(packet).header.base for packet in sent] == [0, 0, 5, 6]
    assert np.array_equal(outcomes(sent)[-1].vectors, frames[-1].payload.vectors)


def test_a_rule_that_publishes_float64_is_heard_exactly_too():
    compressor, meant = Compressor(), np.random.default_rng(0).normal(size=(3, *SMALL))
    frames = [Outgoing(n, compressor.payload(n, values)) for n, values in enumerate(meant, 1)]
    assert np.array_equal(outcomes(written(frames))[-1].vectors, frames[-1].payload.vectors)


def test_a_difference_takes_a_quarter_of_the_bytes():
    _, [_, frame] = walk(LARGE, 2)
    assert sum(map(len, frame.packets(after=1))) < 0.251 * sum(map(len, frame.packets()))


def test_the_error_is_that_of_one_step_however_many_there_have_been():
    meant, frames = walk((2, 1000), 500)
    errors = [abs(frame.payload.vectors - values).max() for frame, values in zip(frames, meant, strict=True)]
    assert errors[0] == 0
    assert 0 < max(errors) < 0.51 * abs(np.diff(meant, axis=0)).max() / LARGEST_CODE


def test_small_steps_are_not_rounded_by_another_channels_or_spans_large_ones():
    sizes = np.array([[1e6, 1e-6, 0], [1e-20, 1, 1e12]], np.float32).repeat(SPAN, axis=1)
    meant = sizes * np.random.default_rng(0).uniform(-1, 1, sizes.shape).astype(np.float32)
    assert (abs(compress(meant, np.zeros_like(meant))[1] - meant) <= sizes / 250).all()


def test_tensors_are_compressed_as_arrays_are():
    (base, meant), _ = walk((3, 20 * SPAN + 5), 2)
    assert np.array_equal(compress(torch.tensor(meant), torch.tensor(base))[1], compress(meant, base)[1])


def test_the_wire_is_the_protobuf_contract():
    _, frame = outcomes([*packets(1), difference(2, 1, 0.5, b"\x01\x02\x7f\x80\xff" + bytes(5))])
    assert frame.vectors.tolist() == [[1.5, 2, 64.5, -63, 0.5], [1] * 5]


def test_a_packets_fields_may_come_in_any_order():
    fields = Packet(chunk=bytes(40)), Packet(header=Header(round=4))
    [frame] = outcomes([b"".join(field.SerializeToString() for field in fields)])
    assert (frame.round, frame.vectors.any()) == (4, False)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (difference(3, 1), "malformed"),
        (difference(3, 3), "malformed"),
        (difference(3, 2, codes=bytes(9)), "truncated"),
        (difference(3, 2, codes=bytes(11)), "oversized"),
        (difference(3, 2, np.nan), "non-finite"),
        (difference(3, 2, np.inf), "non-finite"),
        (difference(3, 2, 3e38, b"\x7f" * 10), "non-finite"),
        (difference(3, 2, 1e13, b"\x7f" * 10), "too-large"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_bad_difference_is_counted_and_is_no_base(bad, reason):
    base, *rejected, frame = outcomes([*packets(2), bad, difference(4, 3), difference(5, 2)])
    assert rejected == [Rejected(reason, 3), Rejected("malformed", 4)]
    assert np.array_equal(frame.vectors, base.vectors)


def test_a_difference_costs_the_flood_credit_of_the_full_frame():
    _, frames = walk(LARGE, 2)
    assembler = Assembler(LARGE, last_round=2)
    costs = [(list(assembler.feed(packet)), assembler.cost)[1] for packet in written(frames)]
    assert costs == [1, 1, 1, 3]


def test_a_stream_cannot_begin_with_a_difference():
    assert outcomes([difference(2, 1)]) == [Rejected("malformed", 2)]


def test_differences_cannot_add_up_past_the_limit():
    stream = [difference(round, round - 1, 1e12, b"\x7f" * 10) for round in (2, 3, 4)]
    assert outcomes([*packets(1), *stream])[3:] == [Rejected("too-large", 4)]


rounds = st.integers(0, 8)
plausible = st.builds(difference, rounds, rounds, st.floats(width=32), st.binary(min_size=10, max_size=10))
damaged = st.builds(spliced, plausible, st.integers(0, 26), st.binary(max_size=4))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.one_of(plausible, damaged), max_size=12))
def test_any_differences_give_only_safe_frames(stream):
    frames = [event for event in outcomes([*packets(1), *stream]) if isinstance(event, Frame)]
    assert all(np.linalg.norm(frame.vectors.astype(float)) < 1.001e15 for frame in frames)


def test_only_large_frames_of_some_rules_are_compressed_unasked():
    def compresses(values, *overrides):
        return dense.compresses(federation("rule.name=gt-pd-a", *overrides).plan(0).rule, values)

    assert compresses(10**5)
    assert compresses(10, "rule.name=median", "rule.compression=int8")
    assert not compresses(1000)
    assert not compresses(10**5, "rule.compression=none")
    assert not compresses(10**5, "rule.name=gt-pd-l")
    with pytest.raises(InputError, match=r"rule\.compression: gt-pd-l needs exact frames"):
        compresses(10**5, "rule.name=gt-pd-l", "rule.compression=int8")
