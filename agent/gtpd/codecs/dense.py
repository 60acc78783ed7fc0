"""Frames to packets and back. Whatever a neighbour sends, the outcome is a frame or a counted reason."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np
from google.protobuf.message import DecodeError

from gtpd.aggregators.arrays import Array, library, squares
from gtpd.codecs.quantisation import SPAN, Difference, compress, restore, spans
from gtpd.limits import CHUNK_BYTES, MAX_FRAME_NORM
from gtpd.rounds.mailbox import Frame, Vectors
from gtpd.rules.settings import RuleSettings
from gtpd.v1.gossip_pb2 import Header, Packet

# Those for which sweeps show that it costs no accuracy. Under 64 KiB, a frame's size is little of its cost.
COMPRESSED_BY_DEFAULT = ("gt-pd-a", "gossip")
FEWEST_COMPRESSED_VALUES = 1 << 14
FLOAT = np.dtype("<f4")
# The byte that opens each field: its number, and that a length follows.
HEADER_KEY, CHUNK_KEY = (n << 3 | 2 for n in (Packet.HEADER_FIELD_NUMBER, Packet.CHUNK_FIELD_NUMBER))


def compresses(settings: RuleSettings, frame_values: int) -> bool:
    worthwhile = settings.name in COMPRESSED_BY_DEFAULT and frame_values >= FEWEST_COMPRESSED_VALUES
    return worthwhile if settings.compression == "auto" else settings.compression == "int8"


def measurable(frames: Array) -> Array:
    """Which frames (..., C, d) an agent accepts: those that are finite, and small enough to measure."""
    return squares(frames).sum(axis=-1) <= MAX_FRAME_NORM**2


@lru_cache
def cuts(shape: tuple[int, ...], *, difference: bool = False) -> tuple[slice, ...]:
    """The columns of each chunk. A chunk holds them for every channel."""
    channels, width = shape
    step = CHUNK_BYTES // FLOAT.itemsize // channels // SPAN * SPAN * (FLOAT.itemsize if difference else 1)
    return tuple(slice(start, min(start + step, width)) for start in range(0, width, step))


def chunk_bytes(channels: int, width: int, *, difference: bool) -> int:
    return channels * (spans(width) * FLOAT.itemsize + width if difference else width * FLOAT.itemsize)


def write_chunk(opening: bytes, values: Vectors | Difference, columns: slice) -> bytes:
    """A packet of the serialised fields in `opening`, and a chunk. Protobuf would copy the values thrice."""
    if isinstance(values, Difference):
        scales = values.scales[:, spans(columns.start) : spans(columns.stop)]
        rows = [*scales.astype(FLOAT), *values.codes[:, columns]]
    else:
        rows = [np.ascontiguousarray(row, FLOAT) for row in values[:, columns]]
    return b"".join([opening, _chunk_opening(sum(row.nbytes for row in rows)), *rows])


def split_packet(data: bytes) -> tuple[Packet, memoryview]:
    """A packet and its chunk, which is not copied if it lies as we would write it. Raises DecodeError."""
    start = 2 + data[1] if len(data) > 1 and data[0] == HEADER_KEY else 0
    # A length takes from one to three bytes.
    for chunk in range(start + 2, min(start + 5, len(data))):
        if data[start:chunk] == _chunk_opening(len(data) - chunk):
            return Packet.FromString(data[:start]), memoryview(data)[chunk:]
    packet = Packet.FromString(data)
    return packet, memoryview(packet.chunk)


def read_difference(chunk: memoryview, channels: int, width: int) -> Difference:
    scales = np.frombuffer(chunk, FLOAT, channels * spans(width))
    codes = np.frombuffer(chunk, np.int8, offset=scales.nbytes)
    # Copied, as they may lie at any address.
    return Difference(codes.reshape(channels, width), scales.astype(np.float32).reshape(channels, -1))


@lru_cache
def _chunk_opening(length: int) -> bytes:
    opening = [CHUNK_KEY]
    while length > 0x7F:
        opening.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*opening, length])


Reason = Literal[
    "malformed",
    "truncated",
    "oversized",
    "non-finite",
    "too-large",
    "repeated",
    "future",
    "flood",
    "handshake",
    "signature",
]


@dataclass(frozen=True, eq=False)
class Payload:
    """Made once for all neighbours. Nobody may change its arrays afterwards."""

    vectors: Vectors  # what every receiver ends up with
    difference: Difference | None = None
    base: int = 0  # the round of the frame that the difference is from
    _latest: dict[tuple[bytes, int, bool], bytes] = field(default_factory=dict, init=False)

    @property
    def chunks(self) -> int:
        return len(cuts(self.vectors.shape))

    def packet(self, opening: bytes, columns: slice, difference: Difference | None) -> bytes:
        """The latest is kept for the next neighbour. All of them would be another copy of the frame."""
        key = (opening, columns.start, difference is None)
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = write_chunk(opening, difference or self.vectors, columns)
        return self._latest[key]


class Compressor:
    """Turns frames, in order, into payloads. The first is exact."""

    def __init__(self) -> None:
        self._last: Frame | None = None

    def payload(self, round: int, vectors: Vectors) -> Payload:
        # A plug-in may publish another type, and receivers must be able to repeat our sums exactly.
        xp = library(vectors)
        vectors = xp.asarray(vectors, dtype=xp.float32)
        payload = Payload(vectors)
        if self._last:
            difference, received = compress(vectors, self._last.vectors)
            payload = Payload(received, difference, self._last.round)
        self._last = Frame(round, payload.vectors)
        return payload


@dataclass(frozen=True)
class Outgoing:
    round: int
    payload: Payload
    tag: int = 0
    done: bool = False

    def packets(self, after: int = 0) -> Iterator[bytes]:
        """`after` is the round of the last frame on the stream. A neighbour that has missed the difference's
        base gets the same values in full."""
        payload = self.payload
        difference = payload.difference if payload.base == after else None
        header = Header(round=self.round, tag=self.tag, done=self.done, base=after if difference else 0)
        opening = Packet(header=header).SerializeToString()
        for columns in cuts(payload.vectors.shape, difference=bool(difference)):
            yield payload.packet(opening, columns, difference)
            opening = b""


class Encoder:
    """Writes one stream."""

    def __init__(self) -> None:
        self._written = 0

    def packets(self, frame: Outgoing) -> Iterator[bytes]:
        """Made as they are sent, since a frame that waits its turn may yet be dropped."""
        yield from frame.packets(self._written)
        self._written = frame.round


@dataclass(frozen=True)
class Announced:
    round: int


@dataclass(frozen=True)
class Rejected:
    reason: Reason
    round: int = 0  # 0 if it answers no round


Event = Announced | Frame | Rejected


class Assembler:
    """Reads one stream. It holds the last frame and the next, of the size that our own model dictates."""

    def __init__(self, shape: tuple[int, int], last_round: int) -> None:
        self._shape = shape
        self._full, self._short = cuts(shape), cuts(shape, difference=True)
        self._last_round = last_round
        self._latest = 0
        self._accepted: Frame | None = None
        self._frame: Frame | None = None
        self._base: Frame | None = None  # if the frame comes as a difference
        self._cuts: list[slice] = []  # those still to come, the next one last
        # Bounds on the accepted frame's norm, and on the square of the next one's distance from its base.
        self._norm = self._square = 0.0
        # The rest of a refused frame is passed over without being counted again.
        self._skipping = False
        # The work that the last packet made, in chunks of a full frame.
        self.cost = 1

    def feed(self, data: bytes) -> Iterator[Event]:
        self.cost = 1
        try:
            packet, chunk = split_packet(data)
        except DecodeError:
            yield self._reject("malformed")
            return
        if packet.HasField("header"):
            if self._frame:
                yield self._reject("truncated")
            yield from self._begin(packet.header)
        if self._frame:
            yield from self._extend(self._frame, chunk)
        elif not self._skipping:
            yield self._reject("malformed")

    def _begin(self, header: Header) -> Iterator[Event]:
        if header.round <= self._latest:
            yield self._reject("repeated" if header.round else "malformed")
        # A finished agent's frame is numbered one past the last round.
        elif header.round > self._last_round + 1:
            yield self._reject("future")
        else:
            self._latest = header.round
            self._frame = Frame(header.round, np.empty(self._shape, np.float32), header.tag, header.done)
            self._base = self._accepted if header.base else None
            self._cuts = [*reversed(self._short if header.base else self._full)]
            self._square, self._skipping = 0.0, False
            yield Announced(header.round)
            if header.base != (self._base.round if self._base else 0):
                yield self._reject("malformed")

    def _extend(self, frame: Frame, chunk: memoryview) -> Iterator[Event]:
        columns = self._cuts.pop()
        place = frame.vectors[:, columns]
        size = chunk_bytes(*place.shape, difference=self._base is not None)
        if len(chunk) != size:
            yield self._reject("oversized" if len(chunk) > size else "truncated")
            return
        if self._base:
            self.cost = len(cuts(place.shape))
            difference = read_difference(chunk, *place.shape)
            self._square += restore(difference, self._base.vectors[:, columns], place)
        else:
            place[:] = np.frombuffer(chunk, FLOAT).reshape(place.shape)
            self._square += sum(squares(place).tolist())
        if not self._cuts:
            yield self._finish(frame)

    def _finish(self, frame: Frame) -> Frame | Rejected:
        norm = self._square**0.5 + (self._norm if self._base else 0.0)
        # The bound nearly always settles it, without reading the values again.
        if not norm <= MAX_FRAME_NORM:
            if not measurable(frame.vectors):
                return self._reject("too-large" if np.isfinite(frame.vectors).all() else "non-finite")
            norm = sum(squares(frame.vectors).tolist()) ** 0.5
        self._accepted, self._norm, self._frame, self._base = frame, norm, None, None
        return frame

    def _reject(self, reason: Reason) -> Rejected:
        frame, self._frame, self._skipping = self._frame, None, True
        return Rejected(reason, frame.round if frame else 0)
