"""POSTs to endpoints: only to addresses that the guard permits, within one deadline, and following no redirect."""

import asyncio
import ssl
import time
from base64 import b64encode
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from math import ceil
from urllib.parse import unquote, urlsplit

from factbus.access.addresses import AddressRefusedError, OutboundUrl, UnresolvedError
from factbus.access.egress import Egress
from factbus.features.webhooks.connection import ReceiverConnection
from factbus.features.webhooks.retry import AttemptOutcome

CONNECTION_LIFETIME_SECONDS = 300  # after which the name is looked up again, in case the endpoint has moved

# The first that fits is used. An error's own message is not, because it may quote what the receiver sent.
_REASONS: dict[type[OSError], str] = {
    ssl.SSLCertVerificationError: "The certificate is not trusted, has expired or names another host.",
    ssl.SSLError: "The TLS handshake failed.",
    ConnectionResetError: "The connection was reset, or closed without an HTTP answer.",
    OSError: "The connection was refused, or the host cannot be reached.",
}


class _TunnelRefusedError(Exception):
    pass


class WebhookDialler:
    """Opens connections. There is no limit on how many: endpoints that hang would use it up and starve the rest."""

    def __init__(self, egress: Egress) -> None:
        self.egress = egress
        self.proxy = urlsplit(egress.proxy) if egress.proxy else None
        self._open: set[ReceiverConnection] = set()

    @cached_property
    def proxy_login(self) -> str:
        """A header line, if the proxy's URL holds credentials."""
        if not (self.proxy and self.proxy.username):
            return ""
        login = unquote(f"{self.proxy.username}:{self.proxy.password or ''}")
        return f"Proxy-Authorization: Basic {b64encode(login.encode()).decode()}\r\n"

    async def connect(self, target: OutboundUrl, deadline: float) -> ReceiverConnection:
        async with asyncio.timeout_at(deadline):
            if not (self.proxy and self.egress.is_proxied(target)):
                addresses = await self.egress.hosts_to_dial(target)
                return await self._dial(addresses, target.port, target.host if target.tls else None, deadline)
            if target.is_address or not target.tls:  # an HTTPS name is left to the proxy to resolve and to guard
                await self.egress.guard.resolve(target)
            host, tls = self.proxy.hostname or "", self.proxy.scheme == "https"
            proxied = await self._dial([host], self.proxy.port or (443 if tls else 80), host if tls else None, deadline)
            return await self._tunnel(proxied, target, deadline) if target.tls else proxied

    def close(self) -> None:
        for connection in list(self._open):
            connection.close()

    async def _dial(self, addresses: list[str], port: int, tls_name: str | None, deadline: float) -> ReceiverConnection:
        """Each address gets an equal share of the time that is left, so that a dead one does not use it all."""
        loop, tls = asyncio.get_running_loop(), self.egress.tls if tls_name else None

        async def dial(address: str) -> ReceiverConnection:
            opening = partial(ReceiverConnection, self._open)
            return (await loop.create_connection(opening, address, port, ssl=tls, server_hostname=tls_name))[1]

        for tried, address in enumerate(addresses[:-1]):
            with suppress(OSError):
                async with asyncio.timeout((deadline - loop.time()) / (len(addresses) - tried)):
                    return await dial(address)
        return await dial(addresses[-1])

    async def _tunnel(self, proxied: ReceiverConnection, target: OutboundUrl, deadline: float) -> ReceiverConnection:
        place = f"[{target.host}]:{target.port}" if ":" in target.host else f"{target.host}:{target.port}"
        inner = ReceiverConnection(self._open)
        try:
            request = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{self.proxy_login}\r\n"
            if (status := await proxied.request(request.encode(), deadline)) >= 300:
                raise _TunnelRefusedError(f"The proxy answered {status}.")
            loop = asyncio.get_running_loop()
            secured = await loop.start_tls(proxied.transport, inner, self.egress.tls, server_hostname=target.host)
        except BaseException:
            proxied.close()
            raise
        proxied.hand_over()
        inner.connection_made(secured or proxied.transport)
        return inner


class ConnectionPool:
    """The connections to one endpoint. They are kept, because opening one costs far more than a request."""

    def __init__(self, dialler: WebhookDialler, target: OutboundUrl) -> None:
        self._dialler = dialler
        self._target = target
        self._idle: list[tuple[ReceiverConnection, float]] = []
        path = target.path if target.path.startswith("/") else f"/{target.path}"
        is_forwarded = dialler.egress.is_proxied(target) and not target.tls
        place, login = (target.origin + path, dialler.proxy_login) if is_forwarded else (path, "")
        host = target.origin.partition("://")[2]
        self._head = f"POST {place} HTTP/1.1\r\nHost: {host}\r\n{login}User-Agent: factbus\r\nAccept: */*"

    async def post(self, body: bytes, headers: list[str], timeout_seconds: float) -> AttemptOutcome:
        loop = asyncio.get_running_loop()
        started = loop.time()
        request = "\r\n".join((self._head, *headers, f"Content-Length: {len(body)}\r\n\r\n")).encode() + body
        try:
            outcome = await self._exchange(request, started, started + timeout_seconds)
        except AddressRefusedError as error:
            outcome = AttemptOutcome("address_refused", reason=str(error))
        except UnresolvedError as error:
            outcome = AttemptOutcome("network", reason=error.message)
        except _TunnelRefusedError as error:
            outcome = AttemptOutcome("network", reason=str(error))
        except TimeoutError:
            outcome = AttemptOutcome("timeout", reason="No answer came in time.")
        except OSError as error:
            outcome = AttemptOutcome(
                "network", reason=next(_REASONS[kind] for kind in _REASONS if isinstance(error, kind))
            )
        outcome.duration_ms = round((loop.time() - started) * 1000)
        return outcome

    async def _exchange(self, request: bytes, now: float, deadline: float) -> AttemptOutcome:
        while self._idle:
            connection, opened_at = self._idle.pop()
            if connection.is_open and now - opened_at < CONNECTION_LIFETIME_SECONDS:
                try:
                    return await self._ask(connection, opened_at, request, deadline)
                except ConnectionResetError:
                    break  # A receiver may close an idle connection just as we use it, which is not a failure.
            connection.close()
        return await self._ask(await self._dialler.connect(self._target, deadline), now, request, deadline)

    async def _ask(
        self, connection: ReceiverConnection, opened_at: float, request: bytes, deadline: float
    ) -> AttemptOutcome:
        try:
            status = await connection.request(request, deadline)
        except asyncio.CancelledError:
            connection.close()
            raise
        if connection.is_open:
            self._idle.append((connection, opened_at))
        wait = _seconds_to_wait(connection.retry_after) if connection.retry_after else 0
        return AttemptOutcome(f"http_{status}", status, retry_after_seconds=wait, body=connection.body)


def _seconds_to_wait(retry_after: bytes) -> int:
    try:
        text = retry_after.decode().strip()
        return (
            int(text[:12]) if text.isdecimal() else max(ceil(parsedate_to_datetime(text).timestamp() - time.time()), 0)
        )
    except (ValueError, OverflowError):
        return 0
