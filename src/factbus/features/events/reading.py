"""Reading events: pages, long polls and server-sent events."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from itertools import accumulate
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
from factbus.features.events.following import STREAM_PAGE_BYTES, Followers, skip_unwanted
from factbus.ledger.archived.gaps import ARCHIVE_FAILURES
from factbus.ledger.log import growth_topic
from factbus.ledger.queries import MAX_BATCH_BYTES, records_at, weight
from factbus.operations.handlers import serves, serves_http
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.store.store import revision_topic

SEARCH_SECONDS = 2
IDLE_SECONDS = 10
MAX_STREAM_PAGE = 500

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
    request.services[Followers].require_room(principal.tenant)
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
    max_bytes: int = MAX_BATCH_BYTES,
) -> RecordPage:
    """Up to `limit` events from there. A long search may return fewer, or none, with `has_more` set."""
    check_filters(principal, query)
    ledger, tenant = services.ledger, principal.tenant
    size = await ledger.size(tenant)
    step, end = (-1, 1) if newest_first else (1, size)
    seq = min(size if from_seq is None else from_seq, size) if newest_first else from_seq or 1
    found: list[Record] = []
    redactions = ledger.redactions_of(tenant)
    loop = asyncio.get_running_loop()
    deadline = loop.time() + SEARCH_SECONDS
    at_once = limit
    while 1 <= seq <= size and len(found) < limit:
        if loop.time() > deadline or sum(map(weight, found)) >= max_bytes:
            break
        search = partial(scan_filtered, principal=principal, query=query, first=seq, last=end, limit=at_once)
        try:
            records, reached = await services.store.read(search)
        except ARCHIVE_FAILURES:
            if found:  # The next page meets it.
                break
            raise
        found += records
        seq, at_once = reached + step, max(limit, 100)
    # The first is kept however large it is.
    fitting = min(limit, 1 + bisect_left(list(accumulate(map(weight, found))), max_bytes))
    if fitting < len(found):
        found, seq = found[:fitting], found[fitting].seq
    if redactions != ledger.redactions_of(tenant):  # Some may have been erased during the search.
        current = await ledger.query(lambda tx: records_at(tx, tenant, [record.seq for record in found]))
        found = [record for record in found if record.seq in current and current[record.seq].payload]
    return RecordPage(found, seq, 1 <= seq <= size)


async def poll_events(
    services: Services,
    principal: Principal,
    query: api.StreamQuery,
    *,
    from_seq: int,
    limit: int,
    seconds: float,
    max_bytes: int = MAX_BATCH_BYTES,
) -> RecordPage:
    """The next page, waiting that long for it to hold something."""
    ledger, tenant, signals = services.ledger, principal.tenant, services.store.signals
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    with (
        signals.watch(growth_topic(tenant.id), revision_topic(tenant.id)) as news,
        signals.watch(revision_topic(tenant.id)) as revised,
    ):
        while True:
            principal = await services.authenticator.token(principal.id)
            page = await read_events(services, principal, query, from_seq=from_seq, limit=limit, max_bytes=max_bytes)
            if page.records or signals.closing or loop.time() >= deadline:
                return page
            from_seq = page.next_seq
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    while from_seq > ledger.known_size(tenant) and not signals.closing:
                        await services[Followers].wait_for_turn(tenant, query, news)
                        if revised.is_set():  # A revoked token or a new policy reaches a reader who is waiting.
                            revised.clear()
                            check_filters(await services.authenticator.token(principal.id), query)
                        from_seq = await skip_unwanted(ledger, tenant, query, from_seq)


async def follow_events(
    services: Services, principal: Principal, query: api.StreamQuery, *, from_seq: int
) -> AsyncGenerator[RecordPage]:
    """Pages until the server stops, with an empty one after each idle period. Raises once the token is revoked."""
    poll = partial(poll_events, services, principal, query, seconds=IDLE_SECONDS, max_bytes=STREAM_PAGE_BYTES)
    limit = 10
    with services[Followers].streaming(principal.tenant):
        while not services.store.signals.closing:
            page = await poll(from_seq=from_seq, limit=limit)
            from_seq = page.next_seq
            if page.records:  # so that large events are not read only to be left for the next page
                average = sum(map(weight, page.records)) // len(page.records)
                limit = min(MAX_STREAM_PAGE, 1 + STREAM_PAGE_BYTES // average)
            yield page


def _position_after(last_id: str) -> int:
    if not (last_id.isdecimal() and len(last_id) < 17 and int(last_id) <= MAX_SEQ):
        raise InvalidError(f"{_LAST_ID} is not an event's Seq.", field=_LAST_ID, hint="Send the last `id` received.")
    return int(last_id) + 1
