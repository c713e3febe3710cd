"""Pages, long polls and streams of events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.errors import ForbiddenError, InvalidError
from factbus.events.catalog import CATALOG, CUSTOM_PREFIX
from factbus.events.record import Record
from factbus.ledger.log import Ledger, growth_topic
from factbus.ledger.queries import EVERYTHING, MAX_BATCH_BYTES, Selection, records_at, scan, weight
from factbus.store.store import REVISED

SEARCH_SECONDS = 2
IDLE_SECONDS = 10

_READ_PERMISSIONS = {entry.permission for entry in CATALOG.values()}
_STORED_TYPES = CATALOG.keys() - {"audit.recorded"}


class EventPage(NamedTuple):
    records: list[Record]
    next_seq: int
    has_more: bool


class EventReader:
    def __init__(self, ledger: Ledger, authenticator: Authenticator) -> None:
        self._ledger = ledger
        self._authenticator = authenticator
        self._store = ledger.store

    def check(self, principal: Principal, selection: Selection) -> None:
        if principal.permissions.isdisjoint(_READ_PERMISSIONS):
            raise ForbiddenError(f"The role {principal.role} may read no events.", hint="Use a viewer's token.")
        for name in selection.types:
            _check_type(name)

    async def page(
        self,
        principal: Principal,
        selection: Selection = EVERYTHING,
        *,
        from_seq: int | None = None,
        limit: int = 100,
        newest_first: bool = False,
    ) -> EventPage:
        """Up to `limit` events from there. A long search may return fewer, or none, with `has_more` set."""
        self.check(principal, selection)
        tenant, size = principal.tenant, await self._ledger.size(principal.tenant)
        step, end = (-1, 1) if newest_first else (1, size)
        seq = min(size if from_seq is None else from_seq, size) if newest_first else from_seq or 1
        found: list[Record] = []
        redactions = self._ledger.redactions
        loop = asyncio.get_running_loop()
        deadline = loop.time() + SEARCH_SECONDS
        while 1 <= seq <= size and len(found) < limit:
            if loop.time() > deadline or sum(map(weight, found)) >= MAX_BATCH_BYTES:
                break
            search = partial(scan, tenant=tenant, first=seq, last=end, limit=max(limit, 100), selection=selection)
            records, reached = await self._store.read(search)
            found += (record for record in records if record.payload and principal.may_read(record.type, record.source))
            seq = found[limit].seq if len(found) > limit else reached + step
        found = found[:limit]
        if redactions != self._ledger.redactions:  # Some may have been erased during the search.
            current = await self._ledger.query(lambda tx: records_at(tx, tenant, [record.seq for record in found]))
            found = [record for record in found if record.seq in current and current[record.seq].payload]
        return EventPage(found, seq, 1 <= seq <= size)

    async def poll(
        self, principal: Principal, selection: Selection, *, from_seq: int, limit: int, seconds: float
    ) -> EventPage:
        """The next page, waiting that long for it to hold something."""
        signals, loop = self._store.signals, asyncio.get_running_loop()
        deadline = loop.time() + seconds
        with signals.watch(growth_topic(principal.tenant.id), REVISED) as news:
            while True:
                # Looked up again each time, so that a revoked token or a new policy reaches a reader who is waiting.
                principal = await self._authenticator.token(principal.id)
                page = await self.page(principal, selection, from_seq=from_seq, limit=limit)
                if page.records or signals.closing or loop.time() >= deadline:
                    return page
                from_seq = page.next_seq
                if not page.has_more:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(deadline):
                            await news.wait()
                    news.clear()

    async def follow(self, principal: Principal, selection: Selection, *, from_seq: int) -> AsyncGenerator[EventPage]:
        """Pages until the server stops, an empty one after each idle spell. Raises once the token is revoked."""
        while not self._store.signals.closing:
            page = await self.poll(principal, selection, from_seq=from_seq, limit=500, seconds=IDLE_SECONDS)
            from_seq = page.next_seq
            yield page


def _check_type(name: str) -> None:
    if name in _STORED_TYPES or name.startswith(CUSTOM_PREFIX) or name.endswith("*"):
        return
    if name in CATALOG:
        hint = "It is made for webhooks. Read the records themselves from /v1/ledger/records."
    else:
        nearest = get_close_matches(name[:100], _STORED_TYPES, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "See /v1/m/eventing/event-types."
    raise InvalidError("The log holds no such type of event.", field="type", hint=hint)
