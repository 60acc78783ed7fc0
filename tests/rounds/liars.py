"""Members of a fake federation that lie in every kind of message, differently to each peer."""

import hashlib

import numpy as np

from gtpd.codecs.messages import MessageReader, packets_of
from gtpd.rounds.updates import BOOT_BYTES
from gtpd.signing import statement
from gtpd.v1 import agreement_pb2 as ending
from gtpd.v1 import consensus_pb2 as wire
from gtpd.v1.consensus_pb2 import ConsensusMessage
from tests.rounds.ending import FakeKeyring
from tests.rounds.federation import SIZE, Site

LIES = (
    "equivocates",
    "feigns restarts",
    "withholds",
    "splits votes",
    "false slices",
    "false claims",
    "false rounds",
    "false candidates",
    "ends early",
    "garbles",
)


class Liar(Site):
    """Runs the honest code, and rewrites what it sends."""

    def __init__(self, world, index):
        super().__init__(world, index)
        self.chance, self.keyring = world.random, FakeKeyring(index)
        self.lies = set(self.chance.sample(LIES, self.chance.choice([1, 1, 2, 4])))
        self.victims = {n for n in range(world.members) if self.chance.random() < 0.5}
        self.often = self.chance.choice([0.3, 1.0])

    def send(self, neighbour, packets):
        [packet] = packets
        message = MessageReader(len(packet)).feed(packet)
        if neighbour in self.victims and self.chance.random() < self.often:
            for lie in sorted(self.lies):
                if getattr(self, "_" + lie.replace(" ", "_"))(message, neighbour):
                    self.world.fired[lie] += 1
        if message.ByteSize():
            super().send(neighbour, packets_of(message))

    def _values(self, count):
        scale = self.chance.choice([0.01, 1.0, 1e6])
        return np.array([self.chance.gauss(0, scale) for _ in range(count)], np.float32).tobytes()

    def _sign(self, update):
        digest = hashlib.sha256(update.values).digest()
        update.signature.CopyFrom(self.keyring.sign(statement("update", update.round, update.boot, digest)))

    def _equivocates(self, message, _):
        if lies := message.HasField("tracking"):
            message.tracking.update.values = self._values(SIZE)
            self._sign(message.tracking.update)
        return lies

    def _feigns_restarts(self, message, neighbour):
        if message.HasField("tracking"):
            message.tracking.update.boot = self.chance.randbytes(BOOT_BYTES)
        return self._equivocates(message, neighbour)

    def _withholds(self, message, _):
        if lies := self.chance.random() < 0.7:
            message.Clear()
        return lies

    def _splits_votes(self, message, _):
        if lies := message.HasField("ballot"):
            ballot = message.ballot
            ballot.weights = bytes(self.chance.choice([0, 255, 100]) for _ in ballot.weights)
            if self.chance.random() < 0.3:
                ballot.digests = self.chance.randbytes(len(ballot.digests))
        return lies

    def _false_slices(self, message, neighbour):
        if lies := message.HasField("ballot"):
            round = message.ballot.round
            values = self._values(self.replica.slice_bytes(round) // 4)
            values = self.chance.choice([values, values, values[:-1], b"\xff" * len(values)])
            decision = wire.Decision(round=round, digest=hashlib.sha256(values).digest(), values=values)
            super().send(neighbour, packets_of(ConsensusMessage(decision=decision)))
        return lies

    def _false_claims(self, message, _):
        if lies := message.HasField("tracking"):
            tracking = message.tracking
            tracking.state, tracking.streak, tracking.rows = self.chance.randbytes(16), 2**32 - 1, 2**64 - 1
            tracking.probe = self.chance.choice([b"", self.chance.randbytes(len(tracking.probe))])
        return lies

    def _false_rounds(self, message, neighbour):
        if lies := message.HasField("ballot"):
            false = ConsensusMessage(ballot=message.ballot)
            false.ballot.round = self.chance.randint(0, self.world.rounds + 1)
            super().send(neighbour, packets_of(false))
        return lies

    def _candidate(self):
        digest = self.chance.randbytes(32)
        signature = self.keyring.sign(statement("candidate", self.world.rounds, digest))
        return ending.Candidates(candidates=[ending.Candidate(digest=digest, signature=signature)])

    def _false_candidates(self, message, _):
        if lies := message.agreement.HasField("candidates"):
            message.agreement.candidates.CopyFrom(self._candidate())
        return lies

    def _ends_early(self, message, neighbour):
        if lies := message.HasField("tracking"):
            rounds, sign = self.world.rounds, self.keyring.sign
            said = statement("broadcast", rounds, self.index, hashlib.sha256(b"").digest())
            for body in (
                {"chain": ending.Chain(signatures=[sign(said)])},
                {"start": ending.Start(signatures=[sign(statement("start", rounds))])},
                {"candidates": self._candidate()},
            ):
                early = ending.AgreementMessage(rounds=rounds, **body)
                super().send(neighbour, packets_of(ConsensusMessage(agreement=early)))
        return lies

    def _garbles(self, message, neighbour):
        if lies := bool(message.ByteSize()):
            garbled = bytearray(*packets_of(message))
            garbled[self.chance.randrange(len(garbled))] = self.chance.randrange(256)
            super().send(neighbour, [bytes(garbled)])
        return lies
