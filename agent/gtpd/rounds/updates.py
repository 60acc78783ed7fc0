"""The signed updates that an agent holds, and the proofs against those who signed two for one round."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from gtpd.signing import DIGEST_BYTES, Signing, statement
from gtpd.v1 import consensus_pb2 as wire
from gtpd.v1.agreement_pb2 import Signature

BOOT_BYTES = 8


@dataclass(frozen=True, eq=False)
class SignedUpdate:
    round: int
    boot: bytes
    values: bytes
    digest: bytes
    signature: Signature

    @property
    def author(self) -> int:
        return self.signature.agent

    def to_wire(self) -> wire.Update:
        return wire.Update(round=self.round, boot=self.boot, values=self.values, signature=self.signature)


class UpdateStore:
    def __init__(
        self, keyring: Signing, members: int, boot: bytes, fault: Callable[[bytes], str | None]
    ) -> None:
        """`fault` says why some bytes are no valid update."""
        self._keyring, self.members, self._boot, self._fault = keyring, members, boot, fault
        self.index, self.certificate = keyring.index, keyring.certificate
        # By author, round and digest. The first version is the one that we vote on.
        self._held: list[dict[int, dict[bytes, SignedUpdate]]] = [{} for _ in range(members)]
        self.proofs: dict[int, wire.Proof] = {}

    def sign(self, round: int, values: bytes) -> SignedUpdate:
        digest = hashlib.sha256(values).digest()
        signature = self._keyring.sign(_signed(round, self._boot, digest))
        return SignedUpdate(round, self._boot, values, digest, signature)

    def read(self, update: wire.Update, certificate: bytes = b"") -> SignedUpdate | str:
        """The update, or why it is refused. `certificate` serves if its signature has none."""
        values, signature = update.values, _detached(update.signature)
        signature.certificate = signature.certificate or certificate
        if len(update.boot) != BOOT_BYTES or signature.agent >= self.members:
            return "malformed"
        if fault := self._fault(values):
            return fault
        digest = hashlib.sha256(values).digest()
        if not self._keyring.verify(_signed(update.round, update.boot, digest), signature):
            return "signature"
        return SignedUpdate(update.round, update.boot, values, digest, signature)

    def put(self, update: SignedUpdate) -> None:
        self._held[update.author].setdefault(update.round, {}).setdefault(update.digest, update)

    def first(self, round: int, author: int) -> SignedUpdate | None:
        return next(iter(self._held[author].get(round, {}).values()), None)

    def get(self, round: int, author: int, digest: bytes) -> SignedUpdate | None:
        return self._held[author].get(round, {}).get(digest)

    def keep(self, author: int, wanted: Callable[[int], bool]) -> None:
        """Forgets the author's other rounds."""
        self._held[author] = {round: held for round, held in self._held[author].items() if wanted(round)}

    def conflict(self, update: SignedUpdate) -> wire.Proof | None:
        """A proof, if we hold another version that the same process signed."""
        for other in self._held[update.author].get(update.round, {}).values():
            if other.digest != update.digest and other.boot == update.boot:
                return wire.Proof(
                    round=update.round,
                    boot=update.boot,
                    digests=[other.digest, update.digest],
                    signatures=[other.signature, update.signature],
                )
        return None

    def convict(self, proof: wire.Proof) -> int | None:
        """The culprit, if the proof holds and is the first against it."""
        if len(proof.digests) != 2 or len(proof.signatures) != 2 or len(proof.boot) != BOOT_BYTES:
            return None
        signatures, digests = [_detached(each) for each in proof.signatures], list(proof.digests)
        culprit = signatures[0].agent
        if culprit in self.proofs or culprit >= self.members or signatures[1].agent != culprit:
            return None
        if digests[0] == digests[1] or any(len(digest) != DIGEST_BYTES for digest in digests):
            return None
        for digest, signature in zip(digests, signatures, strict=True):
            if not self._keyring.verify(_signed(proof.round, proof.boot, digest), signature):
                return None
        self.proofs[culprit] = wire.Proof(
            round=proof.round, boot=proof.boot, digests=digests, signatures=signatures
        )
        return culprit


def _signed(round: int, boot: bytes, digest: bytes) -> bytes:
    return statement("update", round, boot, digest)


def _detached(signature: Signature) -> Signature:
    """A part of a message keeps all of it alive, unknown fields too."""
    return Signature(agent=signature.agent, certificate=signature.certificate, value=signature.value)
