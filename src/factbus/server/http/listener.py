"""The HTTP listener: uvicorn on a socket that we bind, with a shutdown that finishes what it has begun."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from factbus.errors import FactbusError, InvalidError
from factbus.server.http.app import build_app
from factbus.server.http.authentication import TokenMiddleware
from factbus.server.http.joined_writes import JoinedWrites
from factbus.server.http.unsent import UnsentAnswers
from factbus.server.services import Services
from factbus.server.settings import Settings
from factbus.store.sharing import SERVER
from factbus.store.tasks import stop

DRAIN_SECONDS = 10
SILENCE_SECONDS = 75  # longer than a load balancer keeps an idle connection, or it would reuse one as we close it

MAX_HEAD_BYTES = 2**16
MAX_UNSENT_IN_KERNEL_BYTES = 2**17


class LimitedHttpProtocol(HttpToolsProtocol):
    """Limits that uvicorn leaves to a proxy. Without them anyone could keep every socket, or fill memory."""

    _tenant = SERVER  # whose answer is blocked
    _head_bytes: int | None = None  # None unless a request's line and headers are arriving

    def __init__(self, *arguments: Any, unsent: UnsentAnswers, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._unsent = unsent

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, JoinedWrites(transport, self.loop)))
        self._close_if_silent()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unset_keepalive_if_required()
        self._unsent.unblock(self._tenant, self.transport)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._tenant = self.cycle.scope.get("state", {}).get("tenant", SERVER) if self.cycle else SERVER
        self._unsent.block(self._tenant, self.transport)

    def resume_writing(self) -> None:
        self._unsent.unblock(self._tenant, self.transport)
        super().resume_writing()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes and self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES:,} bytes.")
        elif not self.cycle or self.cycle.response_complete or self.cycle.more_body:
            self._close_if_silent()

    def _close_if_silent(self) -> None:
        """Uvicorn starts this timer only after an answer, and stops it at the next byte."""
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)


def bind(settings: Settings) -> socket.socket:
    host, port = settings.http_address
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        message = f"Cannot listen on {settings.listen}: {(error.strerror or '').partition(' (')[0]}."
        raise FactbusError(message, field="listen", hint="Choose another address with --listen.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms behind its head
    # Or the kernel would take megabytes for each client that has stopped reading, and we would prepare them all.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_UNSENT_IN_KERNEL_BYTES)
    return bound


def url_of(bound: socket.socket, settings: Settings) -> str:
    """Where this machine reaches the listener."""
    host, _ = settings.http_address
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme, port = "https" if settings.tls_cert else "http", bound.getsockname()[1]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


@asynccontextmanager
async def serve(services: Services, bound: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        TokenMiddleware(build_app(), services),
        interface="asgi3",
        http=partial(LimitedHttpProtocol, unsent=UnsentAnswers()),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=SILENCE_SECONDS,
        ssl_certfile=services.settings.tls_cert,
        ssl_keyfile=services.settings.tls_key,
    )
    try:
        config.load()
    except ssl.SSLError:
        raise InvalidError("--tls-cert and --tls-key are not a matching pair in PEM.", field="tls-cert") from None
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([bound.dup()])
    try:
        yield
    finally:
        for listening in server.servers:
            listening.close()
        bound.close()
        for connection in list(server.server_state.connections):
            connection.shutdown()
        if requests := server.server_state.tasks:
            _, stuck = await asyncio.wait(requests, timeout=DRAIN_SECONDS)
            await stop(*stuck)
