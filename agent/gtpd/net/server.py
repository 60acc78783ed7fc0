"""An agent's gRPC server: mutual TLS, the health service, and a count of those turned away."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import count
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from gtpd.errors import InputError
from gtpd.net.options import Options, server_options
from gtpd.net.tls import Credentials

SERVICE = "gtpd.v1.GossipService"
EXCHANGE = f"/{SERVICE}/Exchange"
HEALTH = "grpc.health.v1.Health"
KNOWN_CHECKS = [HealthCheckRequest(service=name).SerializeToString() for name in ("", SERVICE)]
STOP_GRACE = 1.0
Context = grpc.aio.ServicerContext[Any, Any]


class Refusals:
    """Counts callers turned away, by reason.

    gRPC refuses a bad certificate without telling Python. It does ask Python for credentials at every new
    connection, so a connection that then makes no call is counted as refused by TLS.
    """

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self._connections = 0
        self._numbers = count(1)
        self._settled = 0
        self._admitted = 0
        self._recent_peers: deque[str] = deque(maxlen=1024)

    def refuse(self, reason: str) -> None:
        self.counts[reason] = self.counts.get(reason, 0) + 1

    def connecting(self) -> None:
        """Called on gRPC's own threads."""
        self._connections = next(self._numbers)

    def admitted(self, context: Context) -> None:
        if (peer := context.peer()) not in self._recent_peers:
            self._recent_peers.append(peer)
            self._admitted += 1

    def settle(self) -> None:
        """Call every few seconds: connections from before the last call have had their chance."""
        if self._settled - self._admitted > self.counts.get("tls", 0):
            self.counts["tls"] = self._settled - self._admitted
        self._settled = self._connections


@asynccontextmanager
async def serving(
    server: grpc.aio.Server, address: str | None, credentials: grpc.ServerCredentials | None
) -> AsyncIterator[None]:
    """With no address nothing is served, for an agent that only dials."""
    if address is None:
        yield
        return
    try:
        if credentials:
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}: the port is in use; choose another") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(STOP_GRACE)


def new_server(service: str, method: str, handler: Any, options: Options) -> grpc.aio.Server:
    """A server for one method on raw bytes, so that a malformed message is the handler's to refuse."""
    handlers = [grpc.method_handlers_generic_handler(service, {method: handler})]
    return grpc.aio.server(handlers=handlers, options=options)


def mutual_tls(
    credentials: Credentials, on_connection: Callable[[], Any] = lambda: None
) -> grpc.ServerCredentials:
    """`on_connection` is called before each handshake, and returns None to keep the certificate."""
    configuration = grpc.ssl_server_certificate_configuration(
        [(credentials.key, credentials.certificate)], credentials.authority
    )
    return grpc.dynamic_ssl_server_credentials(
        configuration, on_connection, require_client_authentication=True
    )


def serving_neighbours(
    address: str | None,
    credentials: Credentials,
    exchange: Callable[[object, Context], Awaitable[None]],
    refusals: Refusals,
    patience: float,
) -> AbstractAsyncContextManager[None]:
    handler: Any = grpc.stream_stream_rpc_method_handler(exchange)
    server = new_server(SERVICE, "Exchange", handler, server_options(patience))
    add_health(server, refusals.admitted)
    return serving(server, address, mutual_tls(credentials, refusals.connecting))


@asynccontextmanager
async def serving_probes(address: str) -> AsyncIterator[None]:
    """Health alone and without TLS, for probes that hold no certificate."""
    server = grpc.aio.server(options=server_options(patience=10, max_message_bytes=4096))
    add_health(server)
    async with serving(server, address, None):
        yield


def add_health(server: grpc.aio.Server, on_call: Callable[[Context], None] = lambda _: None) -> None:
    """SERVING while the process answers, whatever its neighbours do.

    Only `Check`: each `Watch` would hold memory for as long as its caller liked.
    """

    async def check(request: bytes, context: Context) -> bytes:
        on_call(context)
        if request not in KNOWN_CHECKS:
            await context.abort(grpc.StatusCode.NOT_FOUND)
        return HealthCheckResponse(status=HealthCheckResponse.SERVING).SerializeToString()

    handler: Any = grpc.unary_unary_rpc_method_handler(check)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(HEALTH, {"Check": handler})])
