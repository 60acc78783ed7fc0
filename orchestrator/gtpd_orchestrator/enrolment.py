"""Enrolment: the orchestrator's secrets, who has enrolled with which key, and the gRPC service."""

import asyncio
import hashlib
import hmac
import logging
import secrets
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel

from gtpd.addresses import WILDCARDS, dialable, join_address, split_address
from gtpd.config import load_document, save_document
from gtpd.files import write_atomically
from gtpd.net.enrolment import Invitation
from gtpd.net.options import server_options
from gtpd.net.server import Context, add_health, serving
from gtpd.net.tls import ORCHESTRATOR_NAME, agent_name, load_key, new_key
from gtpd.roster import derive_key
from gtpd.v1.enrolment_pb2 import EnrolRequest, EnrolResponse, PreviewRequest, PreviewResponse
from gtpd.v1.enrolment_pb2_grpc import add_EnrolmentServiceServicer_to_server
from gtpd_orchestrator.authority import Authority
from gtpd_orchestrator.manifest import RunManifest

log = logging.getLogger("gtpd.orchestrator")
MAX_REQUEST_BYTES = 16_384
TIMEOUT_SECONDS = 20


class RefusedError(Exception):
    """The caller may not enrol. The message is for the caller."""


class AuthoritySecrets(BaseModel):
    authority_key: str
    authority: str
    # Invitations' secrets and edges' keys are all derived from this.
    root: str


class EnrolmentRecord(BaseModel):
    """What is known of one agent's enrolment."""

    issue: int = 0  # how many times its invitation has been reissued
    key: str | None = None  # a hash of the public key that it enrolled with
    address: str | None = None  # where it said that it listens
    dials_only: bool = False


class EnrolmentStore:
    def __init__(
        self, state: Path, manifest: RunManifest, addresses: Mapping[int, str] | None = None
    ) -> None:
        """`addresses` replace the run file's."""
        self._state = state
        self._manifest = manifest
        self.federation = manifest.federation()
        self._addresses = addresses or dict(enumerate(manifest.run.network.addresses or ()))
        path = state / "secrets" / "authority.json"
        if not path.exists() and not (state / "run.json").exists():
            new = Authority.create(manifest.id)
            root = secrets.token_hex(32)
            made = AuthoritySecrets(
                authority_key=new.key.decode(), authority=new.certificate.decode(), root=root
            )
            save_document(path, made, private=True)
        kept = load_document(path, AuthoritySecrets)
        self.authority = Authority(kept.authority_key.encode(), kept.authority.encode())
        self._root = bytes.fromhex(kept.root)

    def invitation_path(self, agent: int) -> Path:
        return self._state / "invites" / f"agent-{agent}.toml"

    def invitation(self, agent: int, orchestrator: str) -> str:
        return Invitation(
            run=self._manifest.id,
            agent=agent,
            address=self._address(agent),
            orchestrator=orchestrator,
            secret=self._secret(agent, self.record(agent)),
            authority=self.authority.certificate.decode(),
        ).to_toml()

    def invite(self, agent: int, orchestrator: str) -> None:
        invitation = self.invitation(agent, orchestrator)
        # Not durable: it is written again at every start.
        write_atomically(self.invitation_path(agent), invitation, private=True, durable=False)

    def reissue(self, agent: int) -> None:
        """Voids the agent's invitation, and frees its record for a new key."""
        record = self.record(agent)
        save_document(
            self._record_path(agent), EnrolmentRecord(issue=record.issue + 1, address=record.address)
        )

    def record(self, agent: int) -> EnrolmentRecord:
        # Read every time, so that a reissue by another process holds at once.
        path = self._record_path(agent)
        return load_document(path, EnrolmentRecord) if path.exists() else EnrolmentRecord()

    def enrol(self, request: EnrolRequest, address: str | None) -> EnrolResponse:
        agent, graph = request.agent, self.federation.graph
        record = self._authenticate(request)
        public_key = _requested_key(request.signing_request)
        encoded = public_key.public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        key = hashlib.sha256(encoded).hexdigest()
        self._admit(request, record, key)
        taken = EnrolmentRecord(issue=record.issue, key=key, address=address, dials_only=request.dials_only)
        if taken != record:
            save_document(self._record_path(agent), taken)
        return EnrolResponse(
            certificate=self.authority.issue(
                agent_name(agent), public_key, self._manifest.run.certificate_days
            ),
            plan=self._plan(agent),
            edge_keys={n: derive_key(self._root, "edge", *sorted((agent, n))) for n in graph[agent]},
        )

    def preview(self, request: PreviewRequest) -> PreviewResponse:
        self._admit(request, self._authenticate(request), key=None)
        return PreviewResponse(plan=self._plan(request.agent))

    def _authenticate(self, request: EnrolRequest | PreviewRequest) -> EnrolmentRecord:
        agent, record = request.agent, self.record(request.agent)
        if agent not in self.federation.graph or not hmac.compare_digest(
            request.secret.encode(), self._secret(agent, record).encode()
        ):
            raise RefusedError(
                f"this is not agent {agent}'s current invitation; ask for invites/agent-{agent}.toml again"
            )
        return record

    def _admit(
        self, request: EnrolRequest | PreviewRequest, record: EnrolmentRecord, key: str | None
    ) -> None:
        agent, name = request.agent, self._manifest.run.network.name
        if record.key not in (None, key):
            raise RefusedError(
                f"agent {agent}'s invitation has been used with another key; use that agent's --state "
                f"folder, or get a new invitation with gtpd orchestrate --reissue {agent}"
            )
        for other in self.federation.graph[agent] if request.dials_only else ():
            if self.record(other).dials_only:
                raise RefusedError(
                    f"{name(agent)} and {name(other)} are neighbours and neither listens; start one of them "
                    "with --listen, or give the run network.edges that do not join them"
                )

    def _plan(self, agent: int) -> str:
        known = {n: found for n in self.federation.graph[agent] if (found := self._address(n))}
        return self.federation.plan(agent, self._manifest.id, known).model_dump_json()

    def _address(self, agent: int) -> str | None:
        record = self.record(agent)
        return None if record.dials_only else self._addresses.get(agent) or record.address

    def _secret(self, agent: int, record: EnrolmentRecord) -> str:
        return derive_key(self._root, "invitation", agent, record.issue).hex()

    def _record_path(self, agent: int) -> Path:
        return self._state / "seats" / f"{agent}.json"


def _requested_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    try:
        request = x509.load_pem_x509_csr(pem)
        key = request.public_key()
        if request.is_signature_valid and isinstance(key, ec.EllipticCurvePublicKey):
            return key
    except ValueError, UnsupportedAlgorithm, x509.InvalidVersion:
        pass
    raise RefusedError("the signing request is not valid; it must be signed by its own elliptic-curve key")


class EnrolmentService:
    def __init__(self, store: EnrolmentStore, expected: Collection[int]) -> None:
        self._store = store
        self._expected = set(expected)
        self._refused = 0
        # Set once everyone expected has enrolled.
        self.complete = asyncio.Event()
        if not expected:
            self.complete.set()

    async def Enrol(self, request: EnrolRequest, context: Context) -> EnrolResponse:
        try:
            response = self._store.enrol(request, _reachable_at(request.address, context.peer()))
        except RefusedError as error:
            await self._refuse(error, context)
        # An agent that only dials asks again and again, until it knows where its neighbours are.
        if request.agent in self._expected or not request.dials_only:
            self._expected.discard(request.agent)
            log.info("enrolled", extra={"agent": request.agent, "still_expected": len(self._expected)})
        if not self._expected:
            self.complete.set()
        return response

    async def Preview(self, request: PreviewRequest, context: Context) -> PreviewResponse:
        try:
            return self._store.preview(request)
        except RefusedError as error:
            await self._refuse(error, context)

    async def _refuse(self, error: RefusedError, context: Context) -> NoReturn:
        self._refused += 1
        log.warning(
            "enrolment refused", extra={"reason": "invitation", "cause": str(error), "count": self._refused}
        )
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))

    @asynccontextmanager
    async def open(self, address: str) -> AsyncIterator[None]:
        # Its own key lives only as long as the process.
        key, days = new_key(), self._store.federation.run.certificate_days
        certificate = self._store.authority.issue(ORCHESTRATOR_NAME, load_key(key).public_key(), days)
        server = grpc.aio.server(options=server_options(TIMEOUT_SECONDS, MAX_REQUEST_BYTES))
        add_EnrolmentServiceServicer_to_server(self, server)  # type: ignore[no-untyped-call]
        add_health(server)
        async with serving(server, address, grpc.ssl_server_credentials([(key, certificate)])):
            yield


def _reachable_at(listen: str, peer: str) -> str | None:
    """An agent that listens on a wildcard address is dialled at the address that it called from."""
    try:
        host, port = split_address(listen)
        if host in WILDCARDS:
            host, _ = split_address(unquote(peer).partition(":")[2])
        return dialable(join_address(host, port))
    except ValueError:
        return None
