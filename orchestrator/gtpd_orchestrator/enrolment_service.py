"""The enrolment service."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import NoReturn
from urllib.parse import unquote

import grpc

from gtpd.addresses import WILDCARDS, dialable, join_address, split_address
from gtpd.net.options import server_options
from gtpd.net.server import Context, add_health, serving
from gtpd.net.tls import ORCHESTRATOR_NAME, load_key, new_key
from gtpd.v1.enrolment_pb2 import EnrolRequest, EnrolResponse, PreviewRequest, PreviewResponse
from gtpd.v1.enrolment_pb2_grpc import add_EnrolmentServiceServicer_to_server
from gtpd_orchestrator.enrolment import EnrolmentStore, RefusedError

log = logging.getLogger("gtpd.orchestrator")
MAX_REQUEST_BYTES = 16_384
PATIENCE = 20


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
        server = grpc.aio.server(options=server_options(PATIENCE, MAX_REQUEST_BYTES))
        add_EnrolmentServiceServicer_to_server(self, server)  # type: ignore[no-untyped-call]
        add_health(server)
        async with serving(server, address, grpc.ssl_server_credentials([(key, certificate)])):
            yield


def _reachable_at(listen: str, peer: str) -> str | None:
    """An agent that listens everywhere is to be found where its call came from."""
    try:
        host, port = split_address(listen)
        if host in WILDCARDS:
            host, _ = split_address(unquote(peer).partition(":")[2])
        return dialable(join_address(host, port))
    except ValueError:
        return None
