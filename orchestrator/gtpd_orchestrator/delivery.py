"""Puts each invitation where its agent alone can read it: a volume's file, or a Kubernetes Secret.

So no secret is ever part of a Compose file, a chart's values or a Helm release.
"""

import asyncio
import json
import logging
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.parse import quote

from gtpd.addresses import join_address
from gtpd.errors import InputError, RunError
from gtpd.files import write_atomically

log = logging.getLogger("gtpd.orchestrator")
SECRET_KEY = "invitation.toml"
ACCOUNT_VARIABLE, USUAL_ACCOUNT = "GTPD_SERVICE_ACCOUNT", "/var/run/secrets/kubernetes.io/serviceaccount"
API_TIMEOUT = 20
POLL_SECONDS = 2.0


def for_agent(pattern: str, agent: int) -> str:
    if "{agent}" not in pattern:
        raise ValueError(f"{pattern!r} is the same for every agent; put {{agent}} where the index belongs")
    return pattern.replace("{agent}", str(agent))


class InvitationDelivery:
    def __init__(self, destination: str) -> None:
        kind, _, self._pattern = destination.partition(":")
        ways = {"file": _write_file, "secret": _fill_secret}
        if kind not in ways or "{agent}" not in self._pattern:
            raise InputError(
                f"--deliver {destination}: write file:PATH or secret:NAME, with {{agent}} for the index"
            )
        self._put = ways[kind]
        self._delivered: dict[int, str] = {}

    @asynccontextmanager
    async def delivering(self, invitations: Callable[[], Sequence[str]]) -> AsyncIterator[None]:
        """Delivers them all, and for as long as the block lasts, any that another process reissues."""

        async def follow() -> None:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                await asyncio.to_thread(self._deliver, invitations())

        await asyncio.to_thread(self._deliver, invitations())
        async with asyncio.TaskGroup() as group:
            task = group.create_task(follow())
            yield
            task.cancel()

    def _deliver(self, invitations: Sequence[str]) -> None:
        for agent, invitation in enumerate(invitations):
            if self._delivered.get(agent) != invitation:
                place = for_agent(self._pattern, agent)
                self._put(place, invitation)
                self._delivered[agent] = invitation
                log.info("invitation delivered", extra={"agent": agent, "to": place})


def _write_file(path: str, invitation: str) -> None:
    write_atomically(Path(path), invitation, private=True, durable=False)


def _fill_secret(name: str, invitation: str) -> None:
    """The Secret must exist: the right to patch can be limited to given names, and to create cannot."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise InputError("--deliver secret: works only in a Kubernetes pod; elsewhere use file:PATH")
    account = Path(os.environ.get(ACCOUNT_VARIABLE, USUAL_ACCOUNT))
    try:
        # Read each time, as the token is renewed.
        token, namespace = ((account / file).read_text().strip() for file in ("token", "namespace"))
        request = urllib.request.Request(
            f"https://{join_address(host, int(port))}/api/v1/namespaces/{namespace}/secrets/{quote(name)}",
            json.dumps({"stringData": {SECRET_KEY: invitation}}).encode(),
            {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"},
            method="PATCH",
        )
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=account / "ca.crt"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        opener.open(request, timeout=API_TIMEOUT).close()
    except (OSError, HTTPException) as error:
        raise RunError(
            f"cannot write the Secret {name}: {error}; it must exist, and this pod must reach the API server "
            "with a service account that may patch it"
        ) from None
