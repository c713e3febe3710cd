"""One subscription's worker, which keeps these parts going and wakes each when another has made work for it.

    the log ─▶ Feeds ─▶ Backlog ─▶ Courier ─▶ the endpoint
                 │       │   ▲
                 ▼       ▼   │ retries that are due, and redeliveries
                  Books ─▶ rows

The `Lookout` says when the log has something for the feeds, and the `Planner` keeps the settings current for all.
"""

import asyncio
from contextlib import suppress

from factbus.errors import UnavailableError
from factbus.features.webhooks.backlog import WINDOW, Backlog
from factbus.features.webhooks.books import Books
from factbus.features.webhooks.courier import Courier
from factbus.features.webhooks.delivery import QueuedDelivery
from factbus.features.webhooks.feeds import Feeds
from factbus.features.webhooks.lookout import Lookout, Watch
from factbus.features.webhooks.plan import Outbound, Plan, Planner
from factbus.features.webhooks.subscription_store import (
    NoSuchSubscriptionError,
    SubscriptionProgress,
    changes_topic,
    read_progress,
)
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.tasks import stop

SAVE_EVERY_SECONDS = 0.1
IDLE_SAVE_SECONDS = 30
DRAIN_SECONDS = 2
MAX_UNSAVED = 20_000  # while the database refuses writes, this is the most that a crash would send again


class _OrderingChangedError(Exception):
    """What is in memory was queued under the other rule, so the worker starts afresh."""


class Workers:
    """Runs the subscriptions whose duties this server holds."""

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._lookouts: dict[int, Lookout] = {}

    async def serve(self, leased: LeasedTask) -> None:
        ledger = self._outbound.ledger
        tenant_id, _, id = leased.key.partition("/")
        tenant = await ledger.tenant(int(tenant_id))
        lookout = self._lookouts.setdefault(tenant.id, Lookout(ledger, tenant))
        with suppress(NoSuchSubscriptionError):
            while True:
                planner = Planner(self._outbound, tenant, id)
                await planner.refresh()
                saved = await ledger.store.read(lambda tx: read_progress(tx, id))
                with suppress(_OrderingChangedError):
                    await Worker(self._outbound, tenant, leased, lookout, planner, saved).run()


class Worker:
    def __init__(
        self,
        outbound: Outbound,
        tenant: Tenant,
        leased: LeasedTask,
        lookout: Lookout,
        planner: Planner,
        saved: SubscriptionProgress,
    ) -> None:
        ledger, subscription = outbound.ledger, planner.plan.subscription
        self._store = ledger.store
        self._id = subscription.id
        self._lookout = lookout
        self._planner = planner
        self._health = saved.health
        self._may_capture, self._may_save = asyncio.Event(), asyncio.Event()
        self._watch = Watch(self._id.encode(), subscription.filters[-1], self._may_capture.set, saved.cursor)
        self._feeds = Feeds(ledger, tenant, planner, lookout, self._watch)
        self._backlog = Backlog(ledger, tenant, self._id, ordered=subscription.options.ordered)
        self._courier = Courier(outbound, planner, self._backlog, saved.health, leased, self._on_progress)
        self._books = Books(ledger, tenant, leased, planner, saved, self._feeds, self._backlog)
        planner.on_change = self._on_change

    async def run(self) -> None:
        async with self._lookout.keeping(self._watch):
            jobs = self._heed_changes(), self._capture(), self._courier.run(), self._keep_books()
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                await asyncio.gather(*tasks)
            finally:
                await stop(*tasks)
                await self._wind_down()

    def _on_progress(self) -> None:
        self._may_save.set()
        if len(self._backlog.ready) < WINDOW // 2:
            self._may_capture.set()

    def _on_change(self, plan: Plan, before: Plan) -> None:
        now, then = plan.subscription, before.subscription
        if now.options.ordered != then.options.ordered:
            raise _OrderingChangedError
        if now.filters[-1] != then.filters[-1]:
            self._lookout.refilter(self._watch, now.filters[-1])
        if now != then:  # the edit may be the cure
            self._health.probe_at_micros = 0
            self._backlog.hurry(self._now())
        self._courier.bell.set()
        self._may_capture.set()

    async def _heed_changes(self) -> None:
        with self._store.signals.watch(changes_topic(self._id)) as changed:
            heeded = None
            while True:
                changed.clear()
                await self._planner.refresh()
                if heeded is not self._planner.plan:  # rows may have been put back in the queue
                    heeded = self._planner.plan
                    self._backlog.look_at_disk()
                    self._may_save.set()
                await changed.wait()

    async def _capture(self) -> None:
        while True:
            self._may_capture.clear()
            if self._has_room() and await self._capture_a_page_of_each():
                await asyncio.sleep(0)  # a backlog served from memory would otherwise starve the loop
            else:
                await self._may_capture.wait()

    def _has_room(self) -> bool:
        options, backlog = self._planner.plan.subscription.options, self._backlog
        if options.ordered and backlog.next_due_micros is not None:
            return False  # earlier deliveries may be waiting on disk
        return len(backlog.ready) < max(WINDOW // 2, options.batch_size or 0) and self._feeds.unsaved < MAX_UNSAVED

    async def _capture_a_page_of_each(self) -> bool:
        """Whether there was anything to read."""
        if live := await self._feeds.capture_live():
            self._queue(live)
        if (replayed := await self._feeds.capture_replay()) is not None:
            self._queue(replayed)  # even if empty, since the replay's progress is to be saved
        return live is not None or replayed is not None

    def _queue(self, found: list[QueuedDelivery]) -> None:
        self._backlog.ready += found
        self._courier.bell.set()
        self._may_save.set()

    async def _keep_books(self) -> None:
        """Saving and loading take turns in one task, so that a load never sees rows that are half saved."""
        while True:
            self._may_save.clear()
            try:
                await self._books.save(self._courier.reports)
            except UnavailableError:
                await asyncio.sleep(1)
                continue
            if self._backlog.wants_rows(by_micros=self._now()):
                await self._backlog.load(self._now())
                self._courier.bell.set()
            self._may_capture.set()
            if not self._feeds.unsaved:
                await self._store.clock.sleep(self._seconds_until_rows_are_due(), unless=self._may_save)
            if self._feeds.unsaved or self._may_save.is_set():
                await asyncio.sleep(SAVE_EVERY_SECONDS)  # so that one commit carries many deliveries

    def _seconds_until_rows_are_due(self) -> float:
        if self._backlog.wants_rows(by_micros=self._now() + IDLE_SAVE_SECONDS * 10**6):
            return ((self._backlog.next_due_micros or 0) - self._now()) / 1e6
        return IDLE_SAVE_SECONDS

    def _now(self) -> int:
        return to_micros(self._store.clock.now())

    async def _wind_down(self) -> None:
        """Settle what is in hand, so that a clean stop sends nothing twice."""
        try:
            await self._store.read(lambda tx: read_progress(tx, self._id))  # if it is deleted, nothing is worth a wait
            await self._courier.finish(DRAIN_SECONDS)
            await self._books.save(self._courier.reports, all=True)
        finally:
            await self._courier.finish(0)
