"""`certificate.json`: who signed the model beside it, and what they signed.

A majority's endorsements cover the manifest and every parameter. Buffers differ between sites, so the site
that wrote the folder signs them alone.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue
from safetensors import SafetensorError

from gtpd.config import load_document, save_document, validate
from gtpd.errors import InputError, RunError
from gtpd.limits import MAX_AGENTS, MAX_ROUNDS
from gtpd.rounds.endorsements import Subject, is_valid, subject_of
from gtpd.rounds.quorums import Quorums
from gtpd.signing import Signing, Verifier, Verifying, statement
from gtpd.state.digests import joint_digest, parse_json, saved_digests, tensor_digests
from gtpd.state.folder import StateFolder
from gtpd.state.model import CARD, CERTIFICATE, WEIGHTS, ModelCard
from gtpd.v1.agreement_pb2 import Contribution, Endorsement, Signature

if TYPE_CHECKING:
    from torch import Tensor, nn

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]


class _Record(BaseModel):
    # A key that we ignored would look as if it were signed.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Manifest(_Record):
    """What is alike at every site, apart from the parameters' values."""

    run: str
    authority: Digest  # its fingerprint
    rounds: int = Field(ge=0, le=MAX_ROUNDS)
    members: list[str] = Field(min_length=2, max_length=MAX_AGENTS)  # by index
    settings: dict[str, JsonValue]
    card: Digest
    parameters: list[str]
    buffers: list[str]

    @property
    def digest(self) -> bytes:
        # As it is once it has been saved and read back.
        table = json.loads(self.model_dump_json())
        return hashlib.sha256(json.dumps(table, sort_keys=True, separators=(",", ":")).encode()).digest()


class SavedSignature(_Record):
    agent: int = Field(ge=0, lt=MAX_AGENTS)
    certificate: Hex
    value: Hex

    @classmethod
    def of(cls, signature: Signature) -> Self:
        return cls(
            agent=signature.agent, certificate=signature.certificate.hex(), value=signature.value.hex()
        )

    def message(self) -> Signature:
        certificate, value = bytes.fromhex(self.certificate), bytes.fromhex(self.value)
        return Signature(agent=self.agent, certificate=certificate, value=value)


class SavedContribution(_Record):
    rounds: int = Field(ge=0, le=MAX_ROUNDS)
    share: float
    rows: int | None = Field(ge=0, lt=2**64)


class SavedEndorsement(_Record):
    candidate: Digest
    manifest: Digest
    parameters: Digest
    tally: list[SavedContribution]
    signature: SavedSignature

    @classmethod
    def of(cls, endorsement: Endorsement) -> Self:
        tally = [
            SavedContribution(rounds=c.rounds, share=c.share, rows=c.rows if c.HasField("rows") else None)
            for c in endorsement.tally
        ]
        digests = {name: digest.hex() for name, digest in subject_of(endorsement)._asdict().items()}
        return cls(**digests, tally=tally, signature=SavedSignature.of(endorsement.signature))

    def message(self) -> Endorsement:
        return Endorsement(
            candidate=bytes.fromhex(self.candidate),
            manifest=bytes.fromhex(self.manifest),
            parameters=bytes.fromhex(self.parameters),
            tally=[Contribution(rounds=c.rounds, share=c.share, rows=c.rows) for c in self.tally],
            signature=self.signature.message(),
        )


class SignedBuffers(_Record):
    digest: Digest
    signature: SavedSignature


class Certificate(_Record):
    format: Literal[1] = 1
    manifest: Manifest
    authority: str  # PEM
    endorsements: list[SavedEndorsement] = Field(min_length=1)
    buffers: SignedBuffers

    @property
    def model_digest(self) -> str:
        return self.endorsements[0].parameters


def make_manifest(
    *,
    run: str,
    authority: bytes,
    rounds: int,
    members: Sequence[str],
    settings: Mapping[str, Any],
    card: ModelCard,
    model: nn.Module,
) -> Manifest:
    """`settings` must be JSON, and hold nothing that differs between sites."""
    saved = model.state_dict().keys()
    parameters = saved & {name for name, _ in model.named_parameters(remove_duplicate=False)}
    return Manifest(
        run=run,
        authority=Verifier(run, authority).fingerprint,
        rounds=rounds,
        members=list(members),
        settings=json.loads(json.dumps(dict(settings))),
        card=_card_digest(card.model_dump_json().encode()),
        parameters=sorted(parameters),
        buffers=sorted(saved - parameters),
    )


def parameters_digest(weights: Mapping[str, Tensor], manifest: Manifest) -> bytes:
    """The model's digest."""
    digests = tensor_digests({name: weights[name] for name in manifest.parameters})
    return joint_digest(digests, manifest.parameters)


def write_certificate(
    folder: Path, manifest: Manifest, authority: bytes, endorsements: Sequence[Endorsement], keyring: Signing
) -> Certificate:
    """Call after `save_model`, and again if more members sign. It writes only what would verify."""
    digests = _read_digests(folder, manifest)
    buffers = joint_digest(digests, manifest.buffers)
    signature = keyring.sign(_buffers_statement(manifest, subject_of(endorsements[0]), buffers))
    certificate = Certificate(
        manifest=manifest,
        authority=authority.decode(),
        endorsements=[SavedEndorsement.of(each) for each in endorsements],
        buffers=SignedBuffers(digest=buffers.hex(), signature=SavedSignature.of(signature)),
    )
    _check_files(folder, certificate, _check_signatures(folder / CERTIFICATE, certificate), digests)
    save_document(folder / CERTIFICATE, certificate)
    return certificate


def verify_model(folder: Path) -> Certificate:
    """The folder's certificate if everything matches it. Else RunError, or InputError if it is no model."""
    try:
        present = {name for name in (WEIGHTS, CARD, CERTIFICATE) if (folder / name).is_file()}
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; check the path") from None
    if not present:
        raise InputError(f"{folder} holds no model; give the folder with {WEIGHTS}, such as STATE/model")
    if CERTIFICATE not in present:
        raise RunError(
            f"{folder} has no {CERTIFICATE}, so nobody has signed this model; "
            "only gt-pd-c runs of real agents are signed, once they agree"
        )
    if missing := {WEIGHTS, CARD} - present:
        raise RunError(f"{folder / min(missing)} is missing, though it was signed")
    certificate = _read_certificate(folder / CERTIFICATE)
    subject = _check_signatures(folder / CERTIFICATE, certificate)
    _check_files(folder, certificate, subject, _read_digests(folder, certificate.manifest))
    return certificate


def store_endorsement(folder: StateFolder, rounds: int, endorsement: Endorsement) -> None:
    save_document(folder.endorsement(rounds), SavedEndorsement.of(endorsement))


def stored_endorsements(
    folder: StateFolder, verifier: Verifying, members: int, rounds: int
) -> list[Endorsement]:
    """Our own and the certificate's, as far as there are any for a run of this length."""
    stored = []
    if (path := folder.endorsement(rounds)).exists():
        stored.append(load_document(path, SavedEndorsement).message())
        # To go on without it might be to sign a second model.
        if not is_valid(stored[0], verifier, members, rounds):
            raise InputError(f"{path} is damaged, or from another run; restore it from a backup")
    # Without a certificate, we get one from the others.
    with suppress(RunError):
        others = [each.message() for each in _read_certificate(folder.model / CERTIFICATE).endorsements]
        stored += [each for each in others if is_valid(each, verifier, members, rounds)]
    return stored


def _read_certificate(path: Path) -> Certificate:
    try:
        return validate(
            Certificate, parse_json(path.read_bytes()), f"{path} is damaged, or from a newer gtpd"
        )
    except OSError as error:
        raise RunError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path} is damaged ({error})") from None
    except InputError as error:
        raise RunError(str(error)) from None


def _read_digests(folder: Path, manifest: Manifest) -> dict[str, bytes]:
    path = folder / WEIGHTS
    try:
        digests = saved_digests(path)
    except (OSError, ValueError, SafetensorError) as error:
        raise RunError(f"{path} is damaged ({error})") from None
    signed = {*manifest.parameters, *manifest.buffers}
    if added := digests.keys() - signed:
        raise RunError(f"{path} has a tensor that nobody signed: {min(added)}")
    if missing := signed - digests.keys():
        raise RunError(f"{path} lacks a tensor that was signed: {min(missing)}")
    return digests


def _check_signatures(path: Path, certificate: Certificate) -> Subject:
    manifest, members = certificate.manifest, len(certificate.manifest.members)
    endorsements = [each.message() for each in certificate.endorsements]
    subject = subject_of(endorsements[0])
    if any(subject_of(each) != subject for each in endorsements):
        raise RunError(f"{path}: its signatures are not all for one model")
    try:
        verifier, digest = Verifier(manifest.run, certificate.authority.encode()), manifest.digest
    except ValueError:
        raise RunError(f"{path} is damaged: its authority or its manifest cannot be read") from None
    if digest != subject.manifest:
        raise RunError(f"{path}: the run, its members or its settings are not those that were signed")
    if verifier.fingerprint != manifest.authority:
        raise RunError(f"{path}: the authority is not the one that was signed")
    signers = {each.signature.agent for each in endorsements}
    if len(signers) < len(endorsements):
        raise RunError(f"{path} has one member's signature twice")
    for each in endorsements:
        if not is_valid(each, verifier, members, manifest.rounds):
            raise RunError(f"{path}: the signature of agent {each.signature.agent} does not match")
    if len(signers) < Quorums(members).majority:
        raise RunError(
            f"{path}: only {len(signers)} of the {members} members signed; it takes more than half"
        )
    site = certificate.buffers.signature
    said = _buffers_statement(manifest, subject, bytes.fromhex(certificate.buffers.digest))
    if site.agent >= members or not verifier.verify(said, site.message()):
        raise RunError(f"{path}: the signature on the buffers does not match")
    return subject


def _check_files(folder: Path, certificate: Certificate, subject: Subject, digests: dict[str, bytes]) -> None:
    manifest = certificate.manifest
    if joint_digest(digests, manifest.parameters) != subject.parameters:
        raise RunError(f"{folder / WEIGHTS}: the weights are not those that were signed")
    if joint_digest(digests, manifest.buffers).hex() != certificate.buffers.digest:
        raise RunError(f"{folder / WEIGHTS}: the buffers are not those that were signed")
    with suppress(OSError, ValueError, RecursionError):
        if _card_digest((folder / CARD).read_bytes()) == manifest.card:
            return
    raise RunError(f"{folder / CARD}: the card is not the one that was signed")


def _buffers_statement(manifest: Manifest, subject: Subject, buffers: bytes) -> bytes:
    """It is no endorsement, so a site that has endorsed another model can sign it too."""
    return statement("buffers", manifest.rounds, *subject, buffers)


def _card_digest(text: bytes) -> str:
    # Spacing and line endings do not count. The order of keys does: it is the order of a table's columns.
    return hashlib.sha256(json.dumps(parse_json(text), separators=(",", ":")).encode()).hexdigest()
