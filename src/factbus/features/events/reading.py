"""Reading events: pages, long polls and server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from litestar.response import Stream

from factbus.access.principal import Principal
from factbus.api import events as api
from factbus.api.queries import MAX_SEQ
from factbus.errors import FactbusError, InvalidError
from factbus.events.event import envelope
from factbus.events.record import Record
from factbus.features.events.filters import check_filters, scan_filtered
from factbus.ledger.log import growth_topic
from factbus.ledger.queries import MAX_BATCH_BYTES, records_at, weight
from factbus.operations.handlers import serves, serves_http
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.store.store import REVISED

SEARCH_SECONDS = 2
IDLE_SECONDS = 10

_LAST_ID = "Last-Event-ID"


class RecordPage(NamedTuple):
    records: list[Record]
    next_seq: int
    has_more: bool


@serves(api.LIST)
async def list_events(services: Services, principal: Principal, query: api.EventQuery) -> api.EventList:
    """The events that the caller may read, each as a webhook's body. Pass `next_seq` as the next `from_seq`."""
    from_seq, limit = query.from_seq, query.limit
    if query.wait and query.order == "asc":
        page = await poll_events(services, principal, query, from_seq=from_seq or 1, limit=limit, seconds=query.wait)
    else:
        newest_first = query.order == "desc"
        page = await read_events(services, principal, query, from_seq=from_seq, limit=limit, newest_first=newest_first)
    bodies: list[Any] = [msgspec.Raw(envelope(record)) for record in page.records]
    return api.EventList(bodies, page.next_seq, page.has_more)


def _describe_last_id() -> dict[str, Any]:
    return {"parameters": [{"name": _LAST_ID, "in": "header", "required": False, "schema": {"type": "integer"}}]}


@serves_http(api.STREAM, openapi=_describe_last_id)
async def stream_events(request: Request, principal: Principal, query: api.StreamQuery) -> Stream:
    """The same events as server-sent events, whose ids are their `Seq`. It ends when the token is revoked."""
    last_id = request.headers.get(_LAST_ID)
    check_filters(principal, query)
    first = _position_after(last_id) if last_id else query.from_seq or 1

    async def messages() -> AsyncIterator[bytes]:
        yield b": following\n\n"
        try:
            async with aclosing(follow_events(request.services, principal, query, from_seq=first)) as pages:
                async for page in pages:
                    sent = (b"id: %d\ndata: %b\n\n" % (record.seq, envelope(record)) for record in page.records)
                    yield b"".join(sent) or b": idle\n\n"
        except FactbusError as error:
            yield b": ended %b\n\n" % msgspec.json.encode(error.describe())

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(messages(), media_type=api.STREAM.media_type, headers=headers)


async def read_events(
    services: Services,
    principal: Principal,
    query: api.StreamQuery,
    *,
    from_seq: int | None,
    limit: int,
    newest_first: bool = False,
) -> RecordPage:
    """Up to `limit` events from there. A long search may return fewer, or none, with `has_more` set."""
    check_filters(principal, query)
    ledger, tenant = services.ledger, principal.tenant
    size = await ledger.size(tenant)
    step, end = (-1, 1) if newest_first else (1, size)
    seq = min(size if from_seq is None else from_seq, size) if newest_first else from_seq or 1
    found: list[Record] = []
    redactions = ledger.redactions
    loop = asyncio.get_running_loop()
    deadline = loop.time() + SEARCH_SECONDS
    while 1 <= seq <= size and len(found) < limit:
        if loop.time() > deadline or sum(map(weight, found)) >= MAX_BATCH_BYTES:
            break
        search = partial(scan_filtered, principal=principal, query=query, first=seq, last=end, limit=max(limit, 100))
        records, reached = await services.store.read(search)
        found += records
        seq = found[limit].seq if len(found) > limit else reached + step
    found = found[:limit]
    if redactions != ledger.redactions:  # Some may have been erased during the search.
        current = await ledger.query(lambda tx: records_at(tx, tenant, [record.seq for record in found]))
        found = [record for record in found if record.seq in current and current[record.seq].payload]
    return RecordPage(found, seq, 1 <= seq <= size)


async def poll_events(
    services: Services, principal: Principal, query: api.StreamQuery, *, from_seq: int, limit: int, seconds: float
) -> RecordPage:
    """The next page, waiting that long for it to hold something."""
    signals, loop = services.store.signals, asyncio.get_running_loop()
    deadline = loop.time() + seconds
    with signals.watch(growth_topic(principal.tenant.id), REVISED) as news:
        while True:
            # Looked up again each time, so that a revoked token or a new policy reaches a reader who is waiting.
            principal = await services.authenticator.token(principal.id)
            page = await read_events(services, principal, query, from_seq=from_seq, limit=limit)
            if page.records or signals.closing or loop.time() >= deadline:
                return page
            from_seq = page.next_seq
            if not page.has_more:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await news.wait()
                news.clear()


async def follow_events(
    services: Services, principal: Principal, query: api.StreamQuery, *, from_seq: int
) -> AsyncGenerator[RecordPage]:
    """Pages until the server stops, with an empty one after each idle period. Raises once the token is revoked."""
    while not services.store.signals.closing:
        page = await poll_events(services, principal, query, from_seq=from_seq, limit=500, seconds=IDLE_SECONDS)
        from_seq = page.next_seq
        yield page


def _position_after(last_id: str) -> int:
    if not (last_id.isdecimal() and len(last_id) < 17 and int(last_id) <= MAX_SEQ):
        raise InvalidError(f"{_LAST_ID} is not an event's Seq.", field=_LAST_ID, hint="Send the last `id` received.")
    return int(last_id) + 1
