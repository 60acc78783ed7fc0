"""The orchestrator on its own, for agents that others start."""

import asyncio
import shlex
import socket
import sys
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from gtpd.addresses import WILDCARDS, Reservation, dialable, join_address, split_address
from gtpd.errors import InputError
from gtpd.net.enrolment import read_invitation
from gtpd.net.server import serving_probes
from gtpd.plugins import short_name
from gtpd_orchestrator.delivery import InvitationDelivery, for_agent
from gtpd_orchestrator.enrolment import EnrolmentService, EnrolmentStore
from gtpd_orchestrator.manifest import RunManifest
from gtpd_orchestrator.sections import attack_options


@dataclass(frozen=True)
class OrchestratorOptions:
    """Where the orchestrator runs. Unlike the manifest, it may change from one start to the next."""

    state: Path
    listen: str
    advertise: str | None
    addresses: dict[int, str] | None
    delivery: InvitationDelivery | None
    health: str | None


def reissue_while_running(manifest: RunManifest, state: Path, agents: Collection[int]) -> None:
    """Writes new invitations into the folder of an orchestrator that another process runs."""
    store = EnrolmentStore(state, manifest)
    for agent in agents:
        store.reissue(agent)
        store.invite(agent, read_invitation(store.invitation_path(agent)).orchestrator)
        print(f"Wrote {store.invitation_path(agent)}; the running orchestrator will honour it.")


async def serve(manifest: RunManifest, options: OrchestratorOptions, reissue: Collection[int]) -> None:
    """Invites and enrols agents until it is cancelled. The caller must own the state folder."""
    state, agents = options.state, range(manifest.run.network.size)
    async with AsyncExitStack() as stack:
        address = stack.enter_context(Reservation(options.listen, "--listen"))
        health = options.health and stack.enter_context(Reservation(options.health, "--health"))
        public = _public_address(address, options.advertise)
        store = EnrolmentStore(state, manifest, options.addresses)
        manifest.save(state)
        for agent in reissue:
            store.reissue(agent)
        enrolment = EnrolmentService(store, [agent for agent in agents if not store.record(agent).key])
        await stack.enter_async_context(enrolment.open(address))
        for agent in agents:
            store.invite(agent, public)
        if options.delivery:
            await stack.enter_async_context(
                options.delivery.delivering(lambda: [store.invitation(agent, public) for agent in agents])
            )
        # Only now, so that whoever waits for its health finds the invitations in place.
        if health:
            await stack.enter_async_context(serving_probes(health))
        _explain(store, state, public)
        await enrolment.complete.wait()
        print("Every agent has enrolled. None needs the orchestrator again; Ctrl-C stops it.", flush=True)
        await asyncio.Event().wait()


def expand_addresses(pattern: str, agents: range) -> dict[int, str]:
    try:
        return {agent: dialable(for_agent(pattern, agent)) for agent in agents}
    except ValueError as error:
        raise InputError(f"--addresses: {error}") from None


def _public_address(listen: str, advertise: str | None) -> str:
    host, port = split_address(listen)
    try:
        return dialable(advertise or join_address(socket.getfqdn() if host in WILDCARDS else host, port))
    except ValueError as error:
        raise InputError(f"--advertise: {error}") from None


def _explain(store: EnrolmentStore, state: Path, public: str) -> None:
    federation = store.federation
    for warning in federation.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    print(
        f"Enrolling {len(federation.graph)} agents at {public}. Their invitations are in {state / 'invites'}."
        f" The rule is {short_name(federation.run.rule.name)}."
    )
    if federation.run.task.is_table:
        print("Each site gives its own table with --data FILE, and trains on all that it does not hold out.")
    for agent, group in federation.attackers.items():
        options = shlex.join(attack_options(group, federation.attackers.keys() - {agent}))
        print(f"Start agent {agent} with: gtpd byzantine {options}")
    sys.stdout.flush()
