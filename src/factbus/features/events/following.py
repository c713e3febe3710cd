"""What keeps a tenant's waiting readers from costing its neighbours memory and time."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from factbus.api.events import StreamQuery
from factbus.events.record import Record
from factbus.ledger.log import BATCH_SIZE, Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.sharing import OverloadedError

MAX_STREAMS = 250  # of one tenant on one server
STREAM_PAGE_BYTES = 128 * 2**10  # a stream that is not being read holds about two pages
FEW_READERS = 4
LOOKS_PER_SECOND = 250  # by all of a tenant's readers that have filters, once they are more than a few


class Followers:
    def __init__(self) -> None:
        self._streams: Counter[int] = Counter()
        self._filtering: Counter[int] = Counter()

    def require_room(self, tenant: Tenant) -> None:
        if self._streams[tenant.id] >= MAX_STREAMS:
            hint = "Close some, or have one stream take several types."
            raise OverloadedError(f"A tenant may have {MAX_STREAMS} streams open on one server.", hint=hint)

    @contextmanager
    def streaming(self, tenant: Tenant) -> Iterator[None]:
        self.require_room(tenant)
        with _counted(self._streams, tenant):
            yield

    async def wait_for_turn(self, tenant: Tenant, query: StreamQuery, news: asyncio.Event) -> None:
        """Wait for news. Readers with filters then look one after another, since most will find nothing."""
        if query.type or query.source or query.actor or query.execution or query.session or query.since or query.until:
            with _counted(self._filtering, tenant):
                await news.wait()
                if (crowd := self._filtering[tenant.id] - FEW_READERS) > 0:
                    await asyncio.sleep(random.uniform(0, 2 * crowd / LOOKS_PER_SECOND))
        else:
            await news.wait()
        news.clear()


async def skip_unwanted(ledger: Ledger, tenant: Tenant, query: StreamQuery, from_seq: int) -> int:
    """The first position that could match, for a reader near the end of the log, which is in memory."""
    if not (query.type or query.source) or ledger.known_size(tenant) - from_seq >= BATCH_SIZE:
        return from_seq
    records, reached = await ledger.read(tenant, from_seq)
    prefixes = tuple(name[:-1].lower() for name in query.type if name.endswith("*"))

    def could_match(record: Record) -> bool:
        is_of_type = not query.type or record.type in query.type or record.type.lower().startswith(prefixes)
        return is_of_type and (not query.source or record.source in query.source)

    return next((record.seq for record in records if could_match(record)), reached + 1)


@contextmanager
def _counted(counts: Counter[int], tenant: Tenant) -> Iterator[None]:
    counts[tenant.id] += 1
    try:
        yield
    finally:
        counts[tenant.id] -= 1
