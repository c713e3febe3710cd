"""Reading events: pages, long polls and server-sent events."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

import msgspec
from litestar import get
from litestar.params import HeaderParameter, QueryParameter
from litestar.response import Stream
from msgspec import Raw, Struct

from factbus.api.queries import MAX_SEQ, read_time
from factbus.errors import FactbusError, InvalidError
from factbus.events.event import envelope
from factbus.features.events.reader import EventReader
from factbus.ledger.queries import Selection
from factbus.server.http.parameters import Limit, Since, Until, Wait, read_names
from factbus.server.http.request import Request

MAX_TYPES = 200

FromSeq = Annotated[int | None, QueryParameter(ge=0, le=MAX_SEQ, description="The first position to look at.")]
Types = Annotated[list[str] | None, QueryParameter(name="type", description="A type, or `work.*`.")]
Sources = Annotated[list[str] | None, QueryParameter(name="source", max_items=100)]


class Events(Struct):
    items: list[Any]
    next_seq: int
    has_more: bool


@get("/v1/events", tags=["events"])
async def list_events(
    request: Request,
    from_seq: FromSeq = None,
    types: Types = None,
    sources: Sources = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    wait: Wait = 0,
    order: Annotated[Literal["asc", "desc"], QueryParameter(description="`desc` is newest first.")] = "asc",
) -> Events:
    """The events that the caller may read, each as a webhook's body. Pass `next_seq` as the next `from_seq`."""
    reader, selection = request.services[EventReader], _selection(types, sources, since, until)
    if wait and order == "asc":
        page = await reader.poll(request.principal, selection, from_seq=from_seq or 1, limit=limit, seconds=wait)
    else:
        page = await reader.page(
            request.principal, selection, from_seq=from_seq, limit=limit, newest_first=order == "desc"
        )
    return Events([Raw(envelope(record)) for record in page.records], page.next_seq, page.has_more)


@get("/v1/events/stream", media_type="text/event-stream", tags=["events"])
async def stream_events(
    request: Request,
    from_seq: FromSeq = None,
    types: Types = None,
    sources: Sources = None,
    since: Since = None,
    until: Until = None,
    last_id: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=0, le=MAX_SEQ)] = None,
) -> Stream:
    """The same events as server-sent events, whose ids are their `Seq`. It ends when the token is revoked."""
    reader, principal, selection = (
        request.services[EventReader],
        request.principal,
        _selection(types, sources, since, until),
    )
    reader.check(principal, selection)
    first = (from_seq or 1) if last_id is None else last_id + 1

    async def messages() -> AsyncIterator[bytes]:
        yield b": following\n\n"
        try:
            async with aclosing(reader.follow(principal, selection, from_seq=first)) as pages:
                async for page in pages:
                    sent = (b"id: %d\ndata: %b\n\n" % (record.seq, envelope(record)) for record in page.records)
                    yield b"".join(sent) or b": idle\n\n"
        except FactbusError as error:
            yield b": ended %b\n\n" % msgspec.json.encode(error.describe())

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(messages(), media_type="text/event-stream", headers=headers)


def _selection(types: list[str] | None, sources: list[str] | None, since: str | None, until: str | None) -> Selection:
    if len(names := read_names(types)) > MAX_TYPES:
        raise InvalidError(f"A query may name {MAX_TYPES} types.", field="type", hint="Use a pattern, such as work.*.")
    return Selection(
        types=names,
        sources=tuple(filter(None, sources or ())),
        since=read_time(since, "since"),
        until=read_time(until, "until"),
    )


ROUTES = [list_events, stream_events]
