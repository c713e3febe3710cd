"""One follower of a tenant's log for all its subscriptions, so that one which matches nothing does no work."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache

from factbus.events.record import Record
from factbus.features.webhooks.filters import SubscriptionFilter
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.tasks import keep_running, stop


@dataclass(eq=False, slots=True)
class Watch:
    """A subscription's place in the log. Nothing that it wants lies between `busy_until` and the lookout."""

    subscription_id: bytes
    filter: SubscriptionFilter
    wake: Callable[[], object]
    scanned: int
    busy_until: int = 0


class Lookout:
    def __init__(self, ledger: Ledger, tenant: Tenant) -> None:
        self._ledger = ledger
        self._tenant = tenant
        self._position = 0
        self._watches: set[Watch] = set()
        self._following: asyncio.Task[None] | None = None
        self._wanting = lru_cache(4096)(self._find_wanting)

    @asynccontextmanager
    async def keeping(self, watch: Watch) -> AsyncIterator[None]:
        if not self._following:
            self._position = self._ledger.known_size(self._tenant)
            self._following = asyncio.create_task(keep_running(self._follow), name="webhook-lookout")
        self._watches.add(watch)
        self.refilter(watch, watch.filter)
        try:
            yield
        finally:
            self._watches.remove(watch)
            self._wanting.cache_clear()
            if not self._watches:
                following, self._following = self._following, None
                await stop(following)

    def refilter(self, watch: Watch, filter: SubscriptionFilter) -> None:
        """What was passed under another filter, or before this one's start, the subscription must read itself."""
        watch.filter = filter
        watch.busy_until = max(self._position, filter.from_seq - 1)
        self._wanting.cache_clear()

    def skip(self, watch: Watch) -> None:
        """Move a subscription that has read all it was woken for past what has come since."""
        if watch.scanned >= watch.busy_until:
            watch.scanned = max(watch.scanned, self._position)

    async def _follow(self) -> None:
        async for records, reached in self._ledger.follow(self._tenant, self._position + 1):
            for watch in self._concerned(records):
                self.skip(watch)
                watch.busy_until = max(watch.busy_until, reached)
                watch.wake()
            self._position = reached

    def _concerned(self, records: list[Record]) -> set[Watch]:
        kinds = {(record.header.event_type, record.header.source.service) for record in records}
        concerned = set().union(*(self._wanting(*kind) for kind in kinds))
        if any(type == "admin.recorded" for type, _ in kinds):
            # A filter changes together with such a record, and the one that we hold may not have caught up.
            acts = b"".join(record.payload or b"" for record in records if record.type == "admin.recorded")
            concerned.update(watch for watch in self._watches if watch.subscription_id in acts)
        return concerned

    def _find_wanting(self, type: str, source: str) -> list[Watch]:
        return [watch for watch in self._watches if watch.filter.copies(type, source)]
