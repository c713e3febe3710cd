"""The HTTP API as calls: JSON in and out, refusals as exceptions, safe retries and paging."""

import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from datetime import datetime
from typing import Any

import httpx
import msgspec

from factbus.api.queries import MAX_LIMIT
from factbus.client.connection import BlockingConnection, Connection, Target
from factbus.client.modes import Dual, Mode, Sync, call, stream
from factbus.errors import HTTP_STATUSES, FactbusError, InvalidError, RateLimitedError, UnavailableError

PAGE_SIZE = MAX_LIMIT
_FAMILIES = {status: family for family, status in HTTP_STATUSES.items()} | {
    502: UnavailableError,
    504: UnavailableError,
}


class UnreachableError(UnavailableError):
    """No answer came. The server may or may not have acted on the request."""

    code = "unreachable"
    hint = "Check that `factbus serve` is running there, or set FACTBUS_URL."


class Http(Dual[Mode]):
    """Any route of the server. Keywords of `get`, `items` and `download` are the query; None is left out."""

    def __init__(self, connection: Connection, mode: type[Mode]) -> None:
        super().__init__(mode)
        self._connection = connection

    @property
    def url(self) -> str:
        return self._connection.target.url

    @call
    async def get(self, path: str, /, **query: object) -> Any:
        return await self._exchange("GET", path, query=query)

    @call
    async def post(
        self,
        path: str,
        body: object = None,
        *,
        headers: Mapping[str, str | None] | None = None,
        query: Mapping[str, object] | None = None,
        repeatable: bool = False,
    ) -> Any:
        """A POST is retried only if it is `repeatable`, has an Idempotency-Key, or was turned away by a rate limit."""
        return await self._exchange("POST", path, body, headers, query, repeatable=repeatable)

    @call
    async def put(self, path: str, body: object, *, headers: Mapping[str, str | None] | None = None) -> Any:
        return await self._exchange("PUT", path, body, headers)

    @call
    async def patch(self, path: str, body: object, *, headers: Mapping[str, str | None] | None = None) -> Any:
        return await self._exchange("PATCH", path, body, headers)

    @call
    async def delete(self, path: str, *, headers: Mapping[str, str | None] | None = None) -> Any:
        return await self._exchange("DELETE", path, headers=headers)

    @stream
    async def items(self, path: str, /, *, limit: int | None = None, **query: object) -> AsyncGenerator[Any, None]:
        """The items of a list, page after page: all of them, or the first `limit`."""
        while limit is None or limit > 0:
            page = await self._exchange("GET", path, query=query | {"limit": min(limit or PAGE_SIZE, PAGE_SIZE)})
            for item in page["items"]:
                yield item
            if not page["has_more"]:
                return
            query["cursor"] = page["cursor"]
            limit = None if limit is None else limit - len(page["items"])

    @stream
    async def download(self, path: str, /, **query: object) -> AsyncGenerator[bytes, None]:
        """An answer of any size, piece by piece."""
        response = await self._open(self._request("GET", path, None, None, query), repeatable=True)
        with self._reaching():
            async with aclosing(self._connection.read(response)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def _exchange(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str | None] | None = None,
        query: Mapping[str, object] | None = None,
        *,
        repeatable: bool = False,
    ) -> Any:
        """The answer decoded if it is JSON, as text if not, and None if it is empty."""
        request = self._request(method, path, body, headers, query)
        repeatable = repeatable or method == "GET" or "Idempotency-Key" in request.headers
        response = await self._open(request, repeatable=repeatable)
        content = await self._read(response)
        media_type = response.headers.get("Content-Type", "")
        if media_type.startswith("text/html"):
            raise self._refusal(response, content)
        if content and media_type.startswith("application/json"):
            return msgspec.json.decode(content)
        return content.decode() or None

    def _request(
        self,
        method: str,
        path: str,
        body: object,
        headers: Mapping[str, str | None] | None,
        query: Mapping[str, object] | None,
    ) -> httpx.Request:
        params: dict[str, Any] = {
            name: value.isoformat() if isinstance(value, datetime) else value
            for name, value in (query or {}).items()
            if value is not None
        }
        sent = {name: value for name, value in (headers or {}).items() if value is not None}
        timeout = self._connection.target.timeout_seconds
        try:
            return self._connection.pool.build_request(
                method,
                path,
                params=params or None,
                content=body if body is None or isinstance(body, bytes) else msgspec.json.encode(body),
                headers=sent if body is None else {"Content-Type": "application/json"} | sent,
                timeout=httpx.Timeout(timeout + float(params.get("wait", 0)), connect=min(timeout, 5)),
            )
        except (UnicodeError, httpx.InvalidURL) as error:
            raise InvalidError("The request holds text that is too long, or cannot be encoded.") from error

    async def _open(self, request: httpx.Request, *, repeatable: bool) -> httpx.Response:
        deadline = time.monotonic() + self._connection.target.retry_seconds
        while True:
            with self._reaching():
                response = await self._connection.open(request)
            if response.is_success:
                return response
            error = self._refusal(response, await self._read(response))
            if not (isinstance(error, UnavailableError) and (repeatable or isinstance(error, RateLimitedError))):
                raise error
            if time.monotonic() + error.retry_after_seconds > deadline:
                raise error
            await self._connection.sleep(max(error.retry_after_seconds, 0.05))

    async def _read(self, response: httpx.Response) -> bytes:
        with self._reaching():
            return b"".join([chunk async for chunk in self._connection.read(response)])

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.LocalProtocolError as error:
            raise InvalidError("A header holds a character that HTTP does not allow.") from error
        except httpx.RequestError as error:
            reason = "it did not answer in time" if isinstance(error, httpx.TimeoutException) else str(error)
            hint = "Set FACTBUS_CA_FILE to the certificate of its issuer." if "CERTIFICATE" in reason else None
            reason = reason.rstrip(".") or "the connection was lost"
            raise UnreachableError(f"Cannot reach the server at {self.url}: {reason}.", hint=hint) from error

    def _refusal(self, response: httpx.Response, content: bytes) -> FactbusError:
        family = _FAMILIES.get(response.status_code, FactbusError)
        try:
            error = error_from(msgspec.json.decode(content)["error"], family)
        except (msgspec.DecodeError, UnicodeError, KeyError, TypeError):
            error = family(
                f"{self.url} answered HTTP {response.status_code}, and not as a factbus server would.",
                code="unexpected_answer",
                hint="Check FACTBUS_URL, and any proxy in between.",
            )
        if isinstance(error, UnavailableError) and (delay := response.headers.get("Retry-After", "")).isdecimal():
            error.retry_after_seconds = int(delay)
        return error


def error_from(described: Mapping[str, str], family: type[FactbusError]) -> FactbusError:
    """The reverse of `FactbusError.describe`."""
    return family(
        described["message"], code=described["code"], field=described.get("field"), hint=described.get("hint")
    )


def blocking_http(target: Target) -> Http[Sync]:
    return Http(BlockingConnection(target), Sync)
