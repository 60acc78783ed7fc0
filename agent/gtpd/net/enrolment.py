"""The invitation that lets one agent join one run, and its calls to the orchestrator."""

import asyncio
import json
import logging
import re
from pathlib import Path
from typing import Any, Literal

import grpc
import tomli_w
from cryptography import x509
from pydantic import Field, field_validator

from gtpd.addresses import Address
from gtpd.config import Section, read_toml, validate
from gtpd.errors import InputError, RunError
from gtpd.net.options import client_options, open_channel
from gtpd.net.tls import ORCHESTRATOR_NAME, signing_request
from gtpd.plan import Index, Plan
from gtpd.v1.enrolment_pb2 import EnrolRequest, EnrolResponse, PreviewRequest
from gtpd.v1.enrolment_pb2_grpc import EnrolmentServiceStub


class Invitation(Section):
    format: Literal[1] = 1
    run: str
    agent: Index
    # Where the run file says that this agent will listen.
    address: Address | None = None
    orchestrator: Address
    secret: str = Field(repr=False, pattern=r"^[0-9a-f]{64}$")
    authority: str

    @field_validator("authority")
    @classmethod
    def _is_certificate(cls, pem: str) -> str:
        try:
            x509.load_pem_x509_certificate(pem.encode())
        except ValueError, x509.InvalidVersion:
            raise ValueError("not a whole certificate") from None
        return pem

    def to_toml(self) -> str:
        warning = "# Secret: whoever holds this file can join the run as this agent.\n"
        return warning + tomli_w.dumps(self.model_dump(exclude_none=True), multiline_strings=True)


def read_invitation(path: Path) -> Invitation:
    try:
        table = read_toml(path)
        if "orchestrator" not in table and "secret" not in table:
            raise InputError(f"{path}: not an invitation")
        return validate(Invitation, table, path)
    except InputError as error:
        # Damage can move the secret into a key or a value that the message quotes.
        cause = re.sub(r"[0-9a-f]{20,}", "…", str(error).partition("; ")[0])
        raise InputError(
            f"{cause}; use an unchanged copy of the orchestrator's invites/agent-N.toml"
        ) from None


log = logging.getLogger(__name__)
CALL_TIMEOUT = 20
LONGEST_RETRY = 2.0
WORTH_RETRYING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


class OrchestratorAwayError(RunError):
    """It, or its DNS name, may yet come."""


async def enrol(invitation: Invitation, source: Path, key: bytes, address: str | None) -> EnrolResponse:
    """Keeps trying while the orchestrator is away. With no `address`, the agent only dials."""
    request = EnrolRequest(
        agent=invitation.agent,
        secret=invitation.secret,
        signing_request=signing_request(key),
        address=address,
        dials_only=address is None,
    )
    delay, told = 0.05, False
    while True:
        try:
            response: EnrolResponse = await _call("Enrol", request, invitation, source)
            return response
        except OrchestratorAwayError as error:
            if delay == LONGEST_RETRY and not told:
                told = True
                log.warning("waiting for the orchestrator", extra={"cause": str(error)})
        await asyncio.sleep(delay)
        delay = min(2 * delay, LONGEST_RETRY)


async def preview(invitation: Invitation, source: Path, *, dials_only: bool) -> Plan:
    """The plan, without spending the invitation. It tries once."""
    request = PreviewRequest(agent=invitation.agent, secret=invitation.secret, dials_only=dials_only)
    return read_plan((await _call("Preview", request, invitation, source)).plan, invitation)


def read_plan(text: str, invitation: Invitation) -> Plan:
    origin = f"the plan from {invitation.orchestrator}, which may run a newer gtpd"
    return validate(Plan, json.loads(text), origin)


async def _call(method: str, request: object, invitation: Invitation, source: Path) -> Any:
    credentials = grpc.ssl_channel_credentials(invitation.authority.encode())
    options = client_options(ORCHESTRATOR_NAME, CALL_TIMEOUT)
    try:
        async with open_channel(invitation.orchestrator, credentials, options) as channel:
            stub = EnrolmentServiceStub(channel)  # type: ignore[no-untyped-call]
            return await getattr(stub, method)(request, timeout=CALL_TIMEOUT)
    except grpc.aio.AioRpcError as error:
        details = error.details() or ""
        if "CERTIFICATE_VERIFY_FAILED" in details or "Hostname Verification" in details:
            raise InputError(
                f"{source}: the server at {invitation.orchestrator} has no valid certificate for this "
                "invitation's run; get the invitation that this orchestrator wrote, and check the clocks"
            ) from None
        if error.code() not in WORTH_RETRYING:
            raise InputError(f"{source}: refused by {invitation.orchestrator}: {details}") from None
        raise OrchestratorAwayError(
            f"cannot reach the orchestrator at {invitation.orchestrator} ({details}); start it, or check the "
            "firewall and its --advertise"
        ) from None
