"""Delivering one subscription's events. `Dispatcher._loop` is the whole path.

    the log ─▶ DeliveryQueue ─▶ Dispatcher ─▶ WebhookEndpoint
                   │     ▲
                   ▼     │ retries that are due, and redeliveries
        ProgressWriter ─▶ rows

Invariants:
1. At least once. The saved cursor passes an event only in the commit that writes its row, so whatever a crash loses
   is captured again, under the same id. A clean stop sends nothing twice.
2. An event is matched by the filter that was in force when it was committed.
3. Each attempt uses the latest settings and permissions, and a payload that was read after the latest erasure.
4. An ordered subscription has one request in flight, and a failed delivery keeps its place at the head.
5. A failed delivery is retried by its ladder (`retry.py`), then kept as a dead letter.
6. Memory is bounded. The queue holds a window, and the rest of a backlog stays in rows or in the log.
7. One server at a time. No attempt starts once the lease may have lapsed, and every save is fenced.
8. A subscription that matches nothing reads nothing: one `LogWatcher` follows the log for the whole tenant.
9. A 429 with `Retry-After` holds every delivery, a 410 disables the subscription, and a 413 splits its batch.
10. It reaches the database only through `MainProcess`, so it is the same in a worker and in the main process.
"""

import asyncio
import math
import random

from factbus.features.webhooks import subscription_store as store
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.batch import Batch, send_batch, take_batch
from factbus.features.webhooks.dispatch_settings import DispatchSettings, read_settings
from factbus.features.webhooks.progress import ProgressWriter
from factbus.features.webhooks.queue import DeliveryQueue
from factbus.features.webhooks.retry import AttemptOutcome, settle
from factbus.features.webhooks.status import count_requests, request_key
from factbus.server.workers.main_process import MainProcess
from factbus.store.columns import to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.tasks import stop

DRAIN_SECONDS = 2

_CLOCK_SLACK_MICROS = 10**6  # a smaller step is not worth a retry that comes early
_LEASE_POLL_MICROS = 200_000
_RATE_SLACK_MICROS = 10_000  # a timer fires late, which a high rate must be allowed to make up


class Dispatcher:
    """Owns the settings and the requests in flight. Whatever may have made work for it sets `wake`."""

    def __init__(
        self,
        main: MainProcess,
        task: LeasedTask,
        settings: DispatchSettings,
        queue: DeliveryQueue,
        progress: ProgressWriter,
        wake: asyncio.Event,
    ) -> None:
        self._main = main
        self._task = task
        self._settings = settings
        self._queue = queue
        self._progress = progress
        self._wake = wake
        self._in_flight: set[asyncio.Task[None]] = set()
        self._last_start_micros = 0
        self._latest_micros = progress.health.last_error.at_micros if progress.health.last_error else 0
        self._is_gone = False  # it answered 410, and nothing is sent while the save that disables it is under way

    async def run(self) -> None:
        try:
            await self._loop()
        finally:
            await self._drain()

    async def _loop(self) -> None:
        queue, progress = self._queue, self._progress
        while True:
            self._wake.clear()
            self._notice_clock_set_back(self._now())
            log_end = queue.log_end()  # before the settings, so that every filter up to there is known
            await self._refresh_settings()
            if self._settings.subscription.options.ordered != queue.is_ordered:
                return  # the queue was filled under the other rule, so start afresh
            self._start_attempts()  # with no wait since the refresh

            has_read = await queue.capture(log_end)
            if not progress.is_saving():  # a load must not see rows that are half saved
                has_read |= await queue.load_due(self._now())
                progress.start_saving_if_due(self._now(), then=self._wake.set)

            now = self._now()
            start_at = self._next_start(now)
            if start_at <= now:
                await queue.fetch_records()
            await self._sleep(now if has_read else start_at, now)

    async def _refresh_settings(self) -> None:
        """Take in every change that any server has committed. Raises once the subscription is deleted."""
        while await self._main.revision(self._settings.principal.tenant.id) > self._settings.revision:
            before = self._settings
            settings = await read_settings(
                self._main, before.dialler, before.principal.tenant, before.subscription.id, before
            )
            if settings.subscription != before.subscription:  # the edit may have cured the endpoint, so try it now
                self._progress.health.probe_at_micros = 0
                self._queue.make_due(self._now())
                self._is_gone = False
            if settings.subscription.credentials.endpoint != before.subscription.credentials.endpoint:
                self._progress.health.end_throttling()
            self._queue.configure(settings.subscription, settings.replays)
            self._settings = settings
            self._wake.set()

    def _notice_clock_set_back(self, now: int) -> None:
        """End the waits that were timed before the step, which would otherwise grow by its length."""
        if now < self._latest_micros - _CLOCK_SLACK_MICROS:
            self._progress.health.probe_at_micros = self._last_start_micros = 0
            self._progress.health.end_throttling()
            self._queue.doubt_clock()
        self._latest_micros = now

    async def _sleep(self, until: float, now: int) -> None:
        until = min(until, self._queue.capture_at_micros)
        if not self._progress.is_saving():  # otherwise its end wakes the loop
            until = min(until, self._queue.load_at_micros, self._progress.save_at_micros)
        if until <= now or self._wake.is_set():
            await asyncio.sleep(0)  # a backlog that is served from memory must not starve other tasks
        elif until == math.inf:
            await self._wake.wait()
        else:
            await self._main.clock.sleep((until - now) / 1e6, unless=self._wake)

    def _next_start(self, now: int) -> float:
        """When the next attempt may start: infinity if that depends on something other than time."""
        options, ready, health = self._settings.subscription.options, self._queue.ready, self._progress.health
        paused = options.hold_on_outage and health.is_down
        width = 1 if paused or options.ordered else health.width(options.max_in_flight)
        if not ready or not options.enabled or self._is_gone or len(self._in_flight) >= width:
            return math.inf
        return max(
            0 if self._main.holds(self._task) else now + _LEASE_POLL_MICROS,
            ready[0].due_at(now) if ready[0].history else 0,
            health.probe_at_micros if paused else 0,
            health.throttled_until_micros,
            self._last_start_micros + 1e6 / options.rate_limit if options.rate_limit else 0,
        )

    def _start_attempts(self) -> None:
        now = self._now()
        while (start_at := self._next_start(now)) <= now and not self._queue.first_without_record():
            batch = take_batch(self._queue, self._settings)
            if batch.deliveries:
                self._last_start_micros = int(start_at) if now - start_at < _RATE_SLACK_MICROS else now
                self._queue.note_change(batch.deliveries)
                self._in_flight.add(asyncio.create_task(self._attempt(self._settings, batch)))

    async def _attempt(self, settings: DispatchSettings, batch: Batch) -> None:
        try:
            outcome = await send_batch(batch, settings)
            self._main.count(count_requests, request_key(settings.principal.tenant.name, outcome))
            if outcome.http_status == 413 and len(batch.deliveries) > 1:
                self._queue.put_back(batch.deliveries)  # the endpoint has lowered its limit, so they go in parts
            else:
                self._settle(batch, outcome, settings.subscription)
        except asyncio.CancelledError:
            for delivery in batch.deliveries:
                delivery.move(DeliveryStatus.QUEUED)
            raise
        finally:
            self._in_flight.discard(asyncio.current_task())
            self._queue.note_change(batch.deliveries)
            self._wake.set()

    def _settle(self, batch: Batch, outcome: AttemptOutcome, sent_under: store.StoredSubscription) -> None:
        now, progress, subscription = self._now(), self._progress, self._settings.subscription
        self._notice_clock_set_back(now)
        settle(batch.deliveries, outcome, progress.health, self._settings.retry_rules, now, random.uniform(-1, 1))
        if outcome.http_status == 410:
            if sent_under == subscription and not self._is_gone:  # an edit may have replaced the endpoint meanwhile
                self._is_gone = True
                progress.report_gone(subscription)
        elif not batch.is_own_findings:  # or each finding that fails would cause another
            progress.report_trouble(subscription.options.name, outcome, batch.deliveries[0].status, now)

    async def _drain(self) -> None:
        """Give the requests in flight a moment to end, put back those that do not, and save everything."""
        try:
            await self._progress.stop_saving()
            # This raises if the subscription is deleted, and then nothing is worth waiting for.
            await self._main.read(store.read_progress, self._settings.subscription.id)
            if self._in_flight:
                await asyncio.wait(self._in_flight, timeout=DRAIN_SECONDS)
        finally:
            await stop(*self._in_flight)
        await self._progress.save(all=True)

    def _now(self) -> int:
        return to_micros(self._main.clock.now())
