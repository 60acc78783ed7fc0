"""Messages of any size, cut into packets and put together again."""

from google.protobuf.message import DecodeError

from gtpd.codecs.dense import Rejected
from gtpd.limits import CHUNK_BYTES
from gtpd.v1.consensus_pb2 import ConsensusMessage
from gtpd.v1.gossip_pb2 import Packet


def packets_of(message: ConsensusMessage) -> list[bytes]:
    data = message.SerializeToString()
    return [
        Packet(
            chunk=data[start : start + CHUNK_BYTES], more=start + CHUNK_BYTES < len(data)
        ).SerializeToString()
        for start in range(0, len(data), CHUNK_BYTES)
    ]


class MessageReader:
    """Reads one stream, and never holds more than one message."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._chunks: list[bytes] = []
        self._bytes = 0

    def feed(self, data: bytes) -> ConsensusMessage | Rejected | None:
        """None if the message goes on."""
        try:
            packet = Packet.FromString(data)
            chunk = packet.chunk
            self._bytes += len(chunk)
            if self._bytes > self._most_bytes or (packet.more and len(chunk) != CHUNK_BYTES):
                return self._reset(Rejected("oversized" if self._bytes > self._most_bytes else "truncated"))
            self._chunks.append(chunk)
            return None if packet.more else self._reset(ConsensusMessage.FromString(b"".join(self._chunks)))
        except DecodeError:
            return self._reset(Rejected("malformed"))

    def _reset(self, outcome: ConsensusMessage | Rejected) -> ConsensusMessage | Rejected:
        self._chunks, self._bytes = [], 0
        return outcome
