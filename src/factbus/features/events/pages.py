"""Events as they arrive, and each one with its sealed record, its deliveries and its proof."""

from base64 import b64encode
from typing import NamedTuple

import msgspec

from factbus.api.queries import MAX_LIMIT, MAX_SEQ, PageRequest, read_time
from factbus.errors import FactbusError, InvalidError, NotFoundError
from factbus.events.catalog import CATALOG, read_permission
from factbus.events.record import Record, decode_header
from factbus.features.auditing import api as auditing
from factbus.features.events.reading import STORED_TYPES, RecordPage, poll_events, read_events
from factbus.features.webhooks import api as webhooks
from factbus.ledger.damage import LedgerDamagedError
from factbus.ledger.queries import Selection
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.merkle import verify_inclusion
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages, if_allowed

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
    except InvalidError as error:
        ctx.error, page = error, RecordPage([], 0, False)
    return ctx.render("events", page=page, types=_SUGGESTED_TYPES, next_seq=size + 1)


@pages.show("/live")
async def wait_for_events(ctx: PageContext) -> Html:
    """Rows for the top of the list. A reader who has fallen behind gets the newest instead, to replace it."""
    from_seq = ctx.position("from_seq") or 1
    page = await poll_events(
        ctx.services, ctx.principal, _selection(ctx), from_seq=from_seq, limit=PAGE_SIZE, seconds=WAIT_SECONDS
    )
    records, next_seq = page.records[::-1], page.next_seq
    if page.has_more:
        size = await ctx.services.ledger.size(ctx.principal.tenant)
        records, next_seq = (await _newest(ctx, size)).records, size + 1
    answer = ctx.render("event_rows", records=records)
    answer.set_header("Factbus-Next-Seq", str(next_seq))
    answer.set_header("Factbus-Placing", "replace" if page.has_more else "prepend")
    return answer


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


def _selection(ctx: PageContext) -> Selection:
    query = ctx.query
    types = tuple(query.get("type", "").replace(",", " ").split())
    return Selection(
        types=types[:100] or _readable_types(ctx),
        sources=(query["source"],) if "source" in query else (),
        since=read_time(query.get("since"), "since"),
        until=read_time(query.get("until"), "until"),
    )


def _readable_types(ctx: PageContext) -> tuple[str, ...]:
    """Named, so that the database skips the rest: a viewer's events may be rare among a flood of accesses."""
    readable = tuple(name for name in _ALL_TYPES if read_permission(name) in ctx.principal.permissions)
    return readable if readable != _ALL_TYPES else ()


async def _newest(ctx: PageContext, from_seq: int) -> RecordPage:
    return await read_events(
        ctx.services, ctx.principal, _selection(ctx), from_seq=from_seq, limit=PAGE_SIZE, newest_first=True
    )


async def _record(ctx: PageContext, seq: int) -> Record | None:
    """The whole record, or only its header for an auditor from whom the payload is gone or withheld."""
    if text := await if_allowed(ctx.services.call(auditing.RECORDS, ctx.principal, auditing.RecordQuery(seq, 1))):
        line = text.removesuffix("\n").encode()
        if decode_header(line).sequence != seq:
            raise LedgerDamagedError(f"Record {seq:,} is damaged.")
        if "salt" not in msgspec.json.decode(line, type=dict[str, msgspec.Raw]):
            return Record(decode_header(line), line, None, None, None)
    page = await read_events(ctx.services, ctx.principal, from_seq=seq, limit=1)
    return next((record for record in page.records if record.seq == seq), None)


async def _inclusion(ctx: PageContext, record: Record) -> Inclusion:
    checkpoint = Checkpoint.parse(await ctx.services.call(auditing.CHECKPOINT, ctx.principal))
    query = auditing.InclusionQuery(record.seq, checkpoint.size)
    proof = await ctx.services.call(auditing.INCLUSION, ctx.principal, query)
    verify_inclusion(record.hash, record.seq - 1, checkpoint.size, proof.hashes, checkpoint.root)
    return Inclusion(checkpoint, [b64encode(each).decode() for each in proof.hashes])
