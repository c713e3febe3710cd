"""Events as they arrive, and each one with its sealed record, its deliveries and its proof."""

from base64 import b64encode
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec
from litestar.response import Stream

from factbus.access.roles import least_role_with
from factbus.api.events import StreamQuery
from factbus.api.queries import MAX_LIMIT, MAX_SEQ, PageRequest
from factbus.errors import FactbusError, ForbiddenError, InvalidError, NotFoundError
from factbus.events.catalog import CATALOG, CUSTOM_PREFIX, read_permission
from factbus.events.record import Record, decode_header
from factbus.features.auditing import api as auditing
from factbus.features.events.csv_rows import CSV_HEADING, csv_rows
from factbus.features.events.filters import STORED_TYPES, check_filters
from factbus.features.events.reading import RecordPage, poll_events, read_events
from factbus.features.webhooks import api as webhooks
from factbus.ledger.damage import LedgerDamagedError
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.merkle import verify_inclusion
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.rendering import HEADERS, Html
from factbus.server.console.routing import MenuEntry, Pages, if_allowed
from factbus.server.console.sessions import signed_in_as
from factbus.server.console.time_range import chosen_times

WAIT_SECONDS = 25

_ALL_TYPES = (*sorted(STORED_TYPES), "custom.*")
_SUGGESTED_TYPES = sorted(("approval.*", "tool.*", "work.*", *_ALL_TYPES))

pages = Pages("/console/events", MenuEntry(10, "Events", "events"))


class Inclusion(NamedTuple):
    checkpoint: Checkpoint
    hashes: list[str]


@pages.show()
async def show_events(ctx: PageContext) -> Html:
    # Taken first, so that an event which lands during the search is not missed by both it and the live feed.
    size = await ctx.services.ledger.size(ctx.principal.tenant)
    try:
        page = await _newest(ctx, ctx.position("cursor") or size)
    except (InvalidError, ForbiddenError) as error:
        ctx.error, page = error, RecordPage([], 0, False)
    unreadable = [name for name in _ALL_TYPES if read_permission(name) not in ctx.principal.permissions]
    return ctx.render("events", page=page, types=_SUGGESTED_TYPES, unreadable=unreadable, next_seq=size + 1)


@pages.show("/live")
async def wait_for_events(ctx: PageContext) -> Html:
    """Rows for the top of the list. A reader who has fallen behind gets the newest instead, to replace it."""
    from_seq = ctx.position("from_seq") or 1
    page = await poll_events(
        ctx.services, ctx.principal, _filters(ctx), from_seq=from_seq, limit=PAGE_SIZE, seconds=WAIT_SECONDS
    )
    records, next_seq = page.records[::-1], page.next_seq
    if page.has_more:
        size = await ctx.services.ledger.size(ctx.principal.tenant)
        records, next_seq = (await _newest(ctx, size)).records, size + 1
    await signed_in_as(ctx.services, ctx.session)  # Another tab may have signed out during the wait.
    answer = ctx.render("event_rows", records=records)
    answer.set_header("Factbus-Next-Seq", str(next_seq))
    answer.set_header("Factbus-Placing", "replace" if page.has_more else "prepend")
    return answer


@pages.show("/csv")
async def download_events(ctx: PageContext) -> Html:
    """Every event that matches, oldest first. It is sent as it is read, and breaks off if the session ends."""
    filters = _filters(ctx)

    async def parts() -> AsyncIterator[str]:
        yield CSV_HEADING
        page = RecordPage([], 1, True)
        while page.has_more:
            reader = await signed_in_as(ctx.services, ctx.session)
            page = await read_events(ctx.services, reader, filters, from_seq=page.next_seq, limit=MAX_LIMIT)
            yield csv_rows(page.records)

    headers = {**HEADERS, "Content-Disposition": 'attachment; filename="events.csv"'}
    return Stream(parts(), media_type="text/csv", headers=headers)


@pages.show("/{seq:str}")
async def show_event(ctx: PageContext, seq: str) -> Html:
    services, principal = ctx.services, ctx.principal
    position = int(seq) if seq.isdecimal() and len(seq) < len(str(MAX_SEQ)) else 0
    record = await _record(ctx, position) if position else None
    if record is None:
        raise NotFoundError("There is no such event.", hint="It may belong to another tenant.")
    of_event = webhooks.DeliveryQuery(event_seq=record.seq)
    deliveries = await if_allowed(services.call(webhooks.LIST_DELIVERIES, principal, of_event))
    subscriptions = await services.call(webhooks.LIST, principal, PageRequest(MAX_LIMIT)) if deliveries else None
    try:
        inclusion, unproven = await _inclusion(ctx, record), None
    except FactbusError as error:
        inclusion, unproven = None, error
    return ctx.render(
        "event",
        record=record,
        description=CATALOG[record.type].description if record.type in CATALOG else None,
        deliveries=deliveries,
        names={each.id: each.name for each in subscriptions.items} if subscriptions else {},
        inclusion=inclusion,
        unproven=unproven,
    )


def _filters(ctx: PageContext) -> StreamQuery:
    query, (since, until) = ctx.query, chosen_times(ctx)
    types = tuple(query.get("type", "").replace(",", " ").split())
    filters = StreamQuery(
        type=types or _readable_types(ctx),
        source=(query["source"],) if "source" in query else (),
        since=since,
        until=until,
        actor=query.get("actor"),
        execution=query.get("execution"),
        session=query.get("session"),
    )
    check_filters(ctx.principal, filters)
    for name in types:
        _require_readable(ctx, name, query.get("source"))
    return filters


def _require_readable(ctx: PageContext, wanted: str, source: str | None) -> None:
    """Refuse a type or pattern of which the reader could see nothing, since "no events" would be untrue."""
    is_prefix = wanted.endswith("*") and not wanted.startswith(CUSTOM_PREFIX)
    types = [name for name in _ALL_TYPES if name.startswith(wanted[:-1])] if is_prefix else [wanted]
    if not types:
        raise InvalidError(f"No type of event begins with {wanted[:-1]}.", field="type")
    principal = ctx.principal
    if not (held := [name for name in types if read_permission(name) in principal.permissions]):
        hint = f"There may be some. Sign in with a role that can, such as {least_role_with(read_permission(types[0]))}."
        raise ForbiddenError(f"The role {principal.role} cannot read {wanted} events.", field="type", hint=hint)
    # Without a source, a policy may still allow some.
    if source and not any(principal.may_read(name, source) for name in held):
        hint = "There may be some. An admin can review the policies."
        raise ForbiddenError(f"A policy hides {wanted} events from {source} from you.", field="source", hint=hint)


def _readable_types(ctx: PageContext) -> tuple[str, ...]:
    """Named, so that the database skips the rest: a viewer's events may be rare among a flood of accesses."""
    readable = tuple(name for name in _ALL_TYPES if read_permission(name) in ctx.principal.permissions)
    return readable if readable != _ALL_TYPES else ()


async def _newest(ctx: PageContext, from_seq: int) -> RecordPage:
    return await read_events(
        ctx.services, ctx.principal, _filters(ctx), from_seq=from_seq, limit=PAGE_SIZE, newest_first=True
    )


async def _record(ctx: PageContext, seq: int) -> Record | None:
    """The whole record, or only its header for an auditor from whom the payload is gone or withheld."""
    if text := await if_allowed(ctx.services.call(auditing.RECORDS, ctx.principal, auditing.RecordQuery(seq, 1))):
        line = text.removesuffix("\n").encode()
        if decode_header(line).sequence != seq:
            raise LedgerDamagedError(f"Record {seq:,} is damaged.")
        if "salt" not in msgspec.json.decode(line, type=dict[str, msgspec.Raw]):
            return Record(decode_header(line), line, None, None, None)
    page = await read_events(ctx.services, ctx.principal, StreamQuery(), from_seq=seq, limit=1)
    return next((record for record in page.records if record.seq == seq), None)


async def _inclusion(ctx: PageContext, record: Record) -> Inclusion:
    checkpoint = Checkpoint.parse(
        await ctx.services.call(auditing.CHECKPOINT, ctx.principal, auditing.CheckpointQuery())
    )
    query = auditing.InclusionQuery(record.seq, checkpoint.size)
    proof = await ctx.services.call(auditing.INCLUSION, ctx.principal, query)
    verify_inclusion(record.hash, record.seq - 1, checkpoint.size, proof.hashes, checkpoint.root)
    return Inclusion(checkpoint, [b64encode(each).decode() for each in proof.hashes])
