"""From a command line to a place in the run: ports, enrolment and the plan."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gtpd.addresses import Reservation, is_loopback, join_address, split_address
from gtpd.config import save_document
from gtpd.daemon.options import AgentOptions
from gtpd.errors import InputError
from gtpd.net.enrolment import Invitation, enrol, read_invitation, read_plan
from gtpd.plan import Plan
from gtpd.state.folder import StateFolder
from gtpd.state.identity import (
    Enrolment,
    Identity,
    is_enrolled,
    load_identity,
    own_key,
    save_enrolment,
    save_listen,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnrolledAgent:
    """An enrolled agent, honest or not, with its addresses settled."""

    options: AgentOptions
    folder: StateFolder
    identity: Identity

    @property
    def plan(self) -> Plan:
        return self.identity.plan


@asynccontextmanager
async def joined(options: AgentOptions) -> AsyncIterator[EnrolledAgent]:
    folder = StateFolder(options.state)
    with ExitStack() as ports:
        standing = read_identity_or_invitation(options)
        options = reserve_ports(options, standing, ports)
        if isinstance(standing, Invitation):
            assert options.invite
            identity = await _enrol(folder, standing, options.invite, options.listen)
        else:
            identity = standing
        check_expiry(identity, folder)
        # What the command line changes is remembered, so that a bare restart carries on as before.
        plan = with_options(identity.plan, options)
        if plan != identity.plan:
            save_document(folder.plan, plan)
        if options.listen != identity.listen:
            save_listen(folder, options.listen)
        yield EnrolledAgent(options, folder, replace(identity, plan=plan, listen=options.listen))


def read_identity_or_invitation(options: AgentOptions) -> Identity | Invitation:
    """Who the agent is if it has enrolled, and otherwise its invitation."""
    folder = StateFolder(options.state)
    if is_enrolled(folder):
        identity = load_identity(folder)
        if options.invite and options.invite.exists():
            _check_same_agent(read_invitation(options.invite), options.invite, identity.plan, folder)
        return identity
    if options.invite:
        return read_invitation(options.invite)
    raise InputError(f"{folder.path} holds no enrolled agent; give its invitation with --invite")


def reserve_ports(options: AgentOptions, standing: Identity | Invitation, ports: ExitStack) -> AgentOptions:
    """The options with the addresses that are really held, for as long as `ports` is open."""
    usual = standing.listen if isinstance(standing, Identity) else _usual_address(standing)
    listen = None if options.no_listen else options.listen or usual
    return replace(
        options,
        metrics=ports.enter_context(Reservation(options.metrics, "--metrics")),
        health=options.health and ports.enter_context(Reservation(options.health, "--health")),
        listen=listen and ports.enter_context(Reservation(listen, "--listen")),
    )


def check_expiry(identity: Identity, folder: StateFolder) -> None:
    if identity.credentials.expiry < time.time():
        raise InputError(
            f"{folder.identity}: the certificate has expired; get a new invitation with "
            "gtpd orchestrate --reissue, delete that folder, and start with it"
        )


def _usual_address(invitation: Invitation) -> str:
    """Only a run that is wholly on this machine stays on loopback."""
    address = invitation.address or invitation.orchestrator
    host, port = split_address(address)
    if not is_loopback(address):
        host = "::" if ":" in host else "0.0.0.0"
    return join_address(host, port if invitation.address else 0)


async def _enrol(folder: StateFolder, invitation: Invitation, source: Path, listen: str | None) -> Identity:
    response = await enrol(invitation, source, own_key(folder), listen)
    plan = read_plan(response.plan, invitation)
    enrolment = Enrolment(
        certificate=response.certificate.decode(),
        authority=invitation.authority,
        edge_keys={neighbour: key.hex() for neighbour, key in response.edge_keys.items()},
        listen=listen,
    )
    save_enrolment(folder, plan, enrolment)
    log.info("enrolled", extra={"agent": plan.index, "run": plan.run})
    return load_identity(folder)


def _check_same_agent(invitation: Invitation, source: Path, plan: Plan, folder: StateFolder) -> None:
    if (invitation.run, invitation.agent) != (plan.run, plan.index):
        raise InputError(
            f"{source} invites agent {invitation.agent} of run {invitation.run}, but {folder.path} holds "
            f"agent {plan.index} of run {plan.run}; each agent of each run needs its own --state folder"
        )


def with_options(plan: Plan, options: AgentOptions) -> Plan:
    if strangers := options.peers.keys() - {neighbour.index for neighbour in plan.neighbours}:
        known = [neighbour.index for neighbour in plan.neighbours]
        raise InputError(f"--peer: agent {min(strangers)} is not a neighbour; use one of {known}")
    rounds = options.rounds or plan.rounds
    neighbours = [
        n.model_copy(update={"address": options.peers.get(n.index, n.address)}) for n in plan.neighbours
    ]
    return plan.model_copy(update={"rounds": rounds, "neighbours": neighbours})


ASK_SECONDS = 1.0


async def find_neighbours(enrolled: EnrolledAgent, locate: Callable[[int, str], None]) -> None:
    """Enrols again with the same key until the plan has every address."""
    plan, source = enrolled.plan, enrolled.options.invite
    while unknown := {neighbour.index for neighbour in plan.neighbours if not neighbour.address}:
        if not source or not source.exists():
            log.warning("neighbours have no address; give --invite or --peer", extra={"who": sorted(unknown)})
            return
        invitation = read_invitation(source)
        response = await enrol(invitation, source, enrolled.identity.credentials.key, None)
        news = read_plan(response.plan, invitation).neighbours
        if found := {n.index: n.address for n in news if n.index in unknown and n.address}:
            plan = with_options(plan, replace(enrolled.options, peers=found))
            save_document(enrolled.folder.plan, plan)
            for neighbour, address in found.items():
                locate(neighbour, address)
        await asyncio.sleep(ASK_SECONDS)
