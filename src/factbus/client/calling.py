"""Calling a declared operation: the route and the answer's type come from its declaration."""

import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar
from uuid import uuid4

import msgspec

from factbus.api.operation import JSON, Operation, Versioned
from factbus.api.queries import MAX_LIMIT, Page
from factbus.client.connection import Connection
from factbus.client.http import Http
from factbus.client.modes import Async, Dual, Mode

T = TypeVar("T")

POLL_SECONDS = 25


class Api(Dual[Mode]):
    """A group of typed calls, such as `client.work`. They wait with `self._connection.sleep`, never asyncio's."""

    def __init__(self, connection: Connection, mode: type[Mode]) -> None:
        super().__init__(mode)
        self._connection = connection
        self._http = Http(connection, Async)

    async def _call(self, operation: Operation[T], /, *ids: object, **fields: Any) -> T:
        return await call_operation(self._connection, operation, *ids, **fields)

    def _each(self, operation: Operation[Page[T]], /, *ids: object, **query: Any) -> AsyncGenerator[T, None]:
        return each_item(self._connection, operation, *ids, **query)


async def call_operation(
    connection: Connection,
    operation: Operation[T],
    /,
    *ids: object,
    body: object = None,
    body_media_type: str = JSON,
    wait: float = 0,
    idempotency_key: str | None = None,
    if_match: int | None = None,
    **fields: Any,
) -> T:
    """`fields` are the query or the body, without those that are None. `body` is sent as it is, in their place.

    A long poll goes on for `wait` seconds, which may be longer than the server lets one request wait.
    """
    http, deadline = Http(connection, Async), time.monotonic() + wait
    given = {name: value for name, value in fields.items() if value is not None}
    if operation.takes and not operation.takes_query:
        body, given = given if body is None else body, {}
    repeatable = operation.method == "GET" or operation.is_idempotent
    is_conditional = isinstance(operation, Versioned) and not repeatable
    headers = _conditions(connection, idempotency_key, if_match) if is_conditional else {}
    if body_media_type != JSON:
        headers = {**headers, "Content-Type": body_media_type}
    while True:
        left = round(min(max(deadline - time.monotonic(), 0), POLL_SECONDS), 3)
        query = given | {"wait": left or None}
        raw = await http._exchange(operation.method, operation.url(*ids), body, headers, query, repeatable=repeatable)
        answer: T = msgspec.convert(raw if operation.media_type == JSON else raw or "", operation.answers)
        if not operation.until or operation.until(answer) or time.monotonic() >= deadline:
            return answer


async def each_page(
    connection: Connection, operation: Operation[T], /, *ids: object, limit: int | None = None, **query: Any
) -> AsyncGenerator[T, None]:
    """The pages of a list: all of them, or enough for `limit` items."""
    while limit is None or limit > 0:
        page: Any = await call_operation(connection, operation, *ids, limit=min(limit or MAX_LIMIT, MAX_LIMIT), **query)
        yield page
        if not page.has_more:
            return
        query["cursor"] = page.cursor
        limit = None if limit is None else limit - len(page.items)


async def each_item(
    connection: Connection, operation: Operation[Page[T]], /, *ids: object, **query: Any
) -> AsyncGenerator[T, None]:
    async with aclosing(each_page(connection, operation, *ids, **query)) as pages:
        async for page in pages:
            for item in page.items:
                yield item


def _conditions(connection: Connection, key: str | None, if_match: int | None) -> Mapping[str, str | None]:
    """Every change gets a key, so that a busy server can be asked again without doing it twice."""
    key = key or connection.conditions.idempotency_key or str(uuid4())
    version = connection.conditions.if_match if if_match is None else if_match
    return {"Idempotency-Key": key, "If-Match": None if version is None else f'"{version}"'}
