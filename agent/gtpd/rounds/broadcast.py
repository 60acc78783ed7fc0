"""Dolev–Strong broadcast (1983), from every member at once, without a shared clock.

Honest agents end with the same value, or none, for each member, and with an honest member's own. That needs
at most f liars, and honest messages that arrive within half a step.

An agent's clock starts when it holds a majority's start signatures. It forwards them, so honest clocks are
at most half a step apart. A value with k signatures is accepted for k steps. Its relay has one more and
takes half a step, so it is in time everywhere. A value with f + 1 has been relayed by an honest agent.
"""

import hashlib
import math

from gtpd.rounds.quorums import Quorums
from gtpd.signing import Signing, statement
from gtpd.v1.agreement_pb2 import Chain, Signature, Start


class Broadcasts:
    def __init__(self, keyring: Signing, quorums: Quorums, rounds: int, step: float, longest: int) -> None:
        """`longest` is the limit on a value's bytes."""
        self._keyring = keyring
        self._quorums = quorums
        self._rounds = rounds
        self._step = step
        self._longest = longest
        self._start_statement = statement("start", rounds)
        self._starts: dict[int, Signature] = {}
        # Two values prove that their author lies, so a third need be neither kept nor relayed.
        self._extracted: list[list[bytes]] = [[] for _ in range(quorums.members)]
        self._relays: list[Chain] = []
        self.started_at = math.inf

    @property
    def started(self) -> bool:
        return self.started_at < math.inf

    @property
    def ends_at(self) -> float:
        return self.started_at + (self._quorums.liars + 1) * self._step

    @property
    def values(self) -> dict[int, bytes]:
        """By author, where it has only one. They are final at `ends_at`."""
        return {author: values[0] for author, values in enumerate(self._extracted) if len(values) == 1}

    def send(self, value: bytes) -> tuple[Chain, Start]:
        """Our own value, and our signature for the start. It is due as soon as the clock has started."""
        own = self._keyring.index
        self._extracted[own].append(value)
        self._starts[own] = self._keyring.sign(self._start_statement)
        chain = Chain(value=value, signatures=[self._keyring.sign(self._statement(own, value))])
        return chain, Start(signatures=[self._starts[own]])

    def received_start(self, start: Start) -> None:
        if self.started or len(start.signatures) > self._quorums.members:
            return
        for signature in start.signatures:
            if signature.agent not in self._starts and self._signed(self._start_statement, signature):
                self._starts[signature.agent] = signature

    def start(self, now: float) -> Start | None:
        """Starts the clock if it is time, and then gives the signatures to forward."""
        if self.started or len(self._starts) < self._quorums.majority:
            return None
        self.started_at = now
        return Start(signatures=list(self._starts.values())[: self._quorums.majority])

    def received_chain(self, chain: Chain, now: float) -> bool:
        """Whether its value is newly extracted."""
        signers, value = [signature.agent for signature in chain.signatures], chain.value
        if not 0 < len(set(signers)) == len(signers) <= self._quorums.liars + 1:
            return False
        if signers[0] >= self._quorums.members or len(value) > self._longest:
            return False
        known = self._extracted[signers[0]]
        if value in known or len(known) >= 2 or now > self.started_at + len(signers) * self._step:
            return False
        said = self._statement(signers[0], value)
        if not all(self._signed(said, signature) for signature in chain.signatures):
            return False
        known.append(value)
        # Our own signature can come back to us after a restart.
        if len(signers) <= self._quorums.liars and self._keyring.index not in signers:
            self._relays.append(chain)
        return True

    def take_relays(self) -> list[Chain]:
        """They are due at once, except that none is due in the first step."""
        relays, self._relays = self._relays, []
        return [self._countersigned(chain) for chain in relays]

    def _countersigned(self, chain: Chain) -> Chain:
        own = self._keyring.sign(self._statement(chain.signatures[0].agent, chain.value))
        return Chain(value=chain.value, signatures=[*chain.signatures, own])

    def _statement(self, author: int, value: bytes) -> bytes:
        return statement("broadcast", self._rounds, author, hashlib.sha256(value).digest())

    def _signed(self, said: bytes, signature: Signature) -> bool:
        return signature.agent < self._quorums.members and self._keyring.verify(said, signature)
