"""Where the server is, and the only I/O that differs between a blocking client and an awaitable one."""

import os
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import httpx

from factbus.api.operation import NO_CONDITIONS
from factbus.errors import InvalidError, UnauthenticatedError

DEFAULT_URL = "http://127.0.0.1:4318"
T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    """A server, and how to call it."""

    url: str
    token: str = field(repr=False)
    ca_file: str | None = None
    timeout_seconds: float = 30
    retry_seconds: float = 10

    @classmethod
    def find(
        cls,
        url: str | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        *,
        timeout_seconds: float = 30,
        retry_seconds: float = 10,
    ) -> Self:
        """Whatever is not given comes from the environment. The local owner token is never looked for."""
        url = (url or os.environ.get("FACTBUS_URL") or DEFAULT_URL).strip().rstrip("/")
        token = (token or os.environ.get("FACTBUS_TOKEN", "")).strip()
        ca_file = ca_file or os.environ.get("FACTBUS_CA_FILE")
        if not _is_server_url(url):
            raise InvalidError(
                "The server's URL is not valid.", field="url", hint=f"Write FACTBUS_URL like {DEFAULT_URL}."
            )
        if not (token and token.isascii() and token.isprintable()):
            raise UnauthenticatedError(
                "That is not a factbus token." if token else "No token was given.",
                field="token",
                hint="Set FACTBUS_TOKEN. `factbus tokens create NAME --role agent` makes one.",
            )
        return cls(url, token, os.fspath(ca_file) if ca_file else None, timeout_seconds, retry_seconds)

    def client_options(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "headers": {"Authorization": f"Bearer {self.token}"},
            "verify": self._trusted_roots(),
            # A proxy from the environment would be handed the token, and cannot reach this machine's server anyway.
            "trust_env": httpx.URL(self.url).host not in {"127.0.0.1", "::1", "localhost"},
            # Long polls each hold a connection, and must not make other calls queue behind them.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4),
        }

    def _trusted_roots(self) -> ssl.SSLContext:
        if httpx.URL(self.url).scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading roots would double a short command's time.
        context = httpx.create_ssl_context()
        if self.ca_file:
            try:
                context.load_verify_locations(self.ca_file)
            except OSError as error:
                raise InvalidError(
                    f"No certificate could be read from {self.ca_file}.",
                    field="ca_file",
                    hint="FACTBUS_CA_FILE names a PEM file.",
                ) from error
        return context


def _is_server_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    port_fits = 0 < (url.port or 80) < 65_536
    return url.scheme in {"http", "https"} and bool(url.host) and port_fits and not (url.userinfo or url.query)


class Connection(ABC):
    """Everything that a call may wait for. Awaiting anything else would break the blocking client."""

    target: Target
    pool: httpx.Client | httpx.AsyncClient
    conditions = NO_CONDITIONS  # for the versioned changes that state none of their own

    @abstractmethod
    def __init__(self, target: Target) -> None: ...

    @abstractmethod
    async def open(self, request: httpx.Request) -> httpx.Response:
        """Send a request, and return as soon as the answer's headers are in."""

    @abstractmethod
    def read(self, response: httpx.Response) -> AsyncGenerator[bytes, None]: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, work: Callable[[], T]) -> T:
        """Do blocking work without holding up an event loop."""

    @abstractmethod
    async def close(self) -> None: ...


class BlockingConnection(Connection):
    pool: httpx.Client

    def __init__(self, target: Target) -> None:
        self.target = target
        self.pool = httpx.Client(**target.client_options())

    async def open(self, request: httpx.Request) -> httpx.Response:
        return self.pool.send(request, stream=True)

    async def read(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        try:
            for chunk in response.iter_bytes():
                yield chunk
        finally:
            response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self) -> None:
        self.pool.close()


class AsyncConnection(Connection):
    pool: httpx.AsyncClient

    def __init__(self, target: Target) -> None:
        self.target = target
        self.pool = httpx.AsyncClient(**target.client_options())

    async def open(self, request: httpx.Request) -> httpx.Response:
        return await self.pool.send(request, stream=True)

    async def read(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        finally:
            await response.aclose()

    async def sleep(self, seconds: float) -> None:
        import asyncio  # here, so that the hook does not pay for importing it

        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        import asyncio

        return await asyncio.to_thread(work)

    async def close(self) -> None:
        await self.pool.aclose()
