"""A peer that holds an agent's credentials and sends whatever a test likes."""

import queue
from contextlib import contextmanager

import grpc
import numpy as np

from gtpd.codecs.dense import Outgoing, Payload
from gtpd.net.server import EXCHANGE
from gtpd.net.tls import agent_name
from gtpd.v1.gossip_pb2 import Packet


def channel_to(bed, victim, credentials, **options):
    options = {"grpc.default_authority": agent_name(victim), "grpc.use_local_subchannel_pool": 1} | options
    return grpc.secure_channel(bed.addresses[victim], credentials, list(options.items()))


def packets(round, value=0.5, shape=(2, 650)):
    return list(Outgoing(round, Payload(np.full(shape, value, np.float32))).packets())


class Stream:
    def __init__(self, channel):
        self._outbox = queue.SimpleQueue()
        self.call = channel.stream_stream(EXCHANGE)(
            iter(self._outbox.get, None), wait_for_ready=True, timeout=250
        )

    def send(self, *packets):
        for packet in packets:
            self._outbox.put(packet)

    def close(self):
        self._outbox.put(None)
        self.call.cancel()


@contextmanager
def impostor(bed, agent, victim, *, hello=None, **options):
    """A stream to `victim`, past the handshake, which it passes by saying the victim's Hello back."""
    with channel_to(bed, victim, bed.identity(agent).credentials.for_channel(), **options) as channel:
        stream = Stream(channel)
        try:
            theirs = next(stream.call)
            said = Packet.FromString(theirs + (hello or b""))
            said.hello.heartbeats = False
            stream.send(said.SerializeToString())
            yield stream
        finally:
            stream.close()
