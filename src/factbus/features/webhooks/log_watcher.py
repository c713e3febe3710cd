"""One follower of a tenant's log for all its subscriptions, so that one which matches nothing does no work."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache

from factbus.events.record import Record
from factbus.features.webhooks.filters import SubscriptionFilter
from factbus.ledger.tenants import Tenant
from factbus.server.workers.main_process import FollowedLog
from factbus.store.tasks import keep_running, stop


@dataclass(eq=False, slots=True)
class LogWatch:
    """A subscription's place in the log. It wants nothing between `wanted_until` and the watcher's position."""

    subscription_id: bytes
    filter: SubscriptionFilter
    wake: Callable[[], object]
    scanned: int
    wanted_until: int = 0


class LogWatcher:
    def __init__(self, ledger: FollowedLog, tenant: Tenant) -> None:
        self._ledger = ledger
        self._tenant = tenant
        self._position = 0
        self._watches: set[LogWatch] = set()
        self._following: asyncio.Task[None] | None = None
        self._wanting = lru_cache(4096)(self._find_wanting)

    @asynccontextmanager
    async def watching(self, watch: LogWatch) -> AsyncIterator[None]:
        if not self._following:
            self._position = self._ledger.known_size(self._tenant)
            self._following = asyncio.create_task(keep_running(self._follow), name="webhook-log-watcher")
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

    def refilter(self, watch: LogWatch, filter: SubscriptionFilter) -> None:
        """The subscription must itself read what the watcher passed under another filter, or before this one."""
        watch.filter = filter
        watch.wanted_until = max(self._position, filter.from_seq - 1)
        self._wanting.cache_clear()

    def skip(self, watch: LogWatch) -> None:
        """If a subscription has read all that it was woken for, move it past the unwanted records since."""
        if watch.scanned >= watch.wanted_until:
            watch.scanned = max(watch.scanned, self._position)

    async def _follow(self) -> None:
        async for records, reached in self._ledger.follow(self._tenant, self._position + 1):
            for watch in self._to_wake(records):
                self.skip(watch)
                watch.wanted_until = max(watch.wanted_until, reached)
                watch.wake()
            self._position = reached

    def _to_wake(self, records: list[Record]) -> set[LogWatch]:
        kinds = {(record.header.event_type, record.header.source.service) for record in records}
        woken = set().union(*(self._wanting(*kind) for kind in kinds))
        if any(type == "admin.recorded" for type, _ in kinds):
            # A filter changes together with such a record, and the one that we hold may not have caught up.
            acts = b"".join(record.payload or b"" for record in records if record.type == "admin.recorded")
            woken.update(watch for watch in self._watches if watch.subscription_id in acts)
        return woken

    def _find_wanting(self, type: str, source: str) -> list[LogWatch]:
        return [watch for watch in self._watches if watch.filter.copies(type, source)]
