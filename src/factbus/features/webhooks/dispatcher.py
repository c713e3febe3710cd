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
"""

import asyncio
import math
import random
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import structlog

from factbus.access.principal import Principal
from factbus.events.catalog import read_permission
from factbus.events.record import Record
from factbus.features.webhooks import subscription_store as store
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import OWN_SOURCE, QueuedDelivery, audit_record, delivery_id
from factbus.features.webhooks.endpoint import WebhookEndpoint
from factbus.features.webhooks.log_watcher import LogWatch, LogWatcher
from factbus.features.webhooks.progress import ProgressWriter
from factbus.features.webhooks.queue import DeliveryQueue
from factbus.features.webhooks.retry import AttemptOutcome, RetryRules, settle
from factbus.features.webhooks.sender import WebhookDialler
from factbus.features.webhooks.status import WebhookMetrics
from factbus.ledger.signing.keys import read_keyring
from factbus.ledger.tenants import Tenant
from factbus.proofs.notes import Signer
from factbus.server.services import Services
from factbus.store.columns import to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.tasks import stop

MAX_BATCH_BYTES = 2**20
DRAIN_SECONDS = 2

_LEASE_POLL_MICROS = 200_000
_RATE_SLACK_MICROS = 10_000  # a timer fires late, which a high rate must be allowed to make up

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class DispatchSettings:
    """What an operator can change, as of one revision of the store."""

    revision: int
    subscription: store.StoredSubscription
    replays: list[store.StoredReplay]
    principal: Principal
    endpoint: WebhookEndpoint
    retry_rules: RetryRules
    ledger_signer: Signer


async def run_subscription(services: Services, watchers: dict[int, LogWatcher], task: LeasedTask) -> None:
    """Deliver for as long as this server holds the task and the subscription exists. `watchers` are by tenant."""
    tenant_id, _, id = task.key.partition("/")
    tenant = await services.ledger.tenant(int(tenant_id))
    watcher = watchers.setdefault(tenant.id, LogWatcher(services.ledger, tenant))
    with suppress(store.NoSuchSubscriptionError), services.store.signals.watch(store.changes_topic(id)) as wake:
        while True:
            settings = await _read_settings(services, tenant, id)
            saved = await services.store.read(lambda tx: store.read_progress(tx, id))
            watch = LogWatch(id.encode(), settings.subscription.filters[-1], wake.set, saved.cursor)
            async with watcher.watching(watch):
                queue = DeliveryQueue(services.ledger, tenant, settings.subscription, settings.replays, watcher, watch)
                progress = ProgressWriter(services.ledger, tenant, id, task, saved, queue)
                await Dispatcher(services, task, settings, queue, progress, wake).run()


class Dispatcher:
    """Owns the settings and the requests in flight. Whatever may have made work for it sets `wake`."""

    def __init__(
        self,
        services: Services,
        task: LeasedTask,
        settings: DispatchSettings,
        queue: DeliveryQueue,
        progress: ProgressWriter,
        wake: asyncio.Event,
    ) -> None:
        self._services = services
        self._task = task
        self._settings = settings
        self._queue = queue
        self._progress = progress
        self._wake = wake
        self._in_flight: set[asyncio.Task[None]] = set()
        self._last_start_micros = 0

    async def run(self) -> None:
        try:
            await self._loop()
        finally:
            await self._drain()

    async def _loop(self) -> None:
        queue, progress = self._queue, self._progress
        while True:
            self._wake.clear()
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
        while await self._services.store.revision() > self._settings.revision:
            before = self._settings
            settings = await _read_settings(self._services, before.principal.tenant, before.subscription.id, before)
            if settings.subscription != before.subscription:  # the edit may have cured the endpoint, so try it now
                self._progress.health.probe_at_micros = 0
                self._queue.make_due(self._now())
            self._queue.configure(settings.subscription, settings.replays)
            self._settings = settings
            self._wake.set()

    async def _sleep(self, until: float, now: int) -> None:
        if not self._progress.is_saving():  # otherwise its end wakes the loop
            until = min(until, self._queue.load_at_micros, self._progress.save_at_micros)
        if until <= now or self._wake.is_set():
            await asyncio.sleep(0)  # a backlog that is served from memory must not starve other tasks
        elif until == math.inf:
            await self._wake.wait()
        else:
            await self._services.clock.sleep((until - now) / 1e6, unless=self._wake)

    def _next_start(self, now: int) -> float:
        """When the next attempt may start: infinity if that depends on something other than time."""
        options, ready, health = self._settings.subscription.options, self._queue.ready, self._progress.health
        paused = options.hold_on_outage and health.is_down
        width = 1 if paused or options.ordered else options.max_in_flight
        if not ready or not options.enabled or len(self._in_flight) >= width:
            return math.inf
        return max(
            0 if self._task.is_held else now + _LEASE_POLL_MICROS,
            ready[0].due_micros if ready[0].history else 0,
            health.probe_at_micros if paused else 0,
            self._last_start_micros + 1e6 / options.rate_per_second if options.rate_per_second else 0,
        )

    def _start_attempts(self) -> None:
        now = self._now()
        while (start_at := self._next_start(now)) <= now and not self._queue.first_without_record():
            batch, records = self._take_batch()
            if batch:
                self._last_start_micros = int(start_at) if now - start_at < _RATE_SLACK_MICROS else now
                self._queue.note_change(batch)
                self._in_flight.add(asyncio.create_task(self._attempt(self._settings, batch, records)))

    def _take_batch(self) -> tuple[list[QueuedDelivery], list[Record]]:
        """The next deliveries that may go together. Those that are denied or erased end here."""
        queue, principal = self._queue, self._settings.principal
        batch: list[QueuedDelivery] = []
        records, room = [], MAX_BATCH_BYTES
        while len(batch) < queue.batch_size and room > 0 and queue.ready and queue.has_record(queue.ready[0]):
            if batch and queue.ready[0].retry_group != batch[0].retry_group:
                break  # a retried batch keeps its members, and so its id
            delivery = queue.ready.popleft()
            record, type = cast(Record, delivery.record), delivery.event_type
            if denial := principal.denial(read_permission(type), type, record.header.source.service):
                delivery.withhold(DeliveryStatus.DENIED, denial.code, denial.reason)
            elif record.payload is None and not delivery.key.audit:
                reason = "The payload expired or was erased before it was sent."
                delivery.withhold(DeliveryStatus.REDACTED, "redacted", reason)
            else:
                delivery.move(DeliveryStatus.DELIVERING)
                batch.append(delivery)
                records.append(record)
                room -= len(record.header_bytes) + len(record.payload or b"")
                continue
            queue.note_change([delivery])
            if not batch:
                break  # the next one may not be due
        return batch, records

    async def _attempt(self, settings: DispatchSettings, batch: list[QueuedDelivery], records: list[Record]) -> None:
        try:
            outcome = await _send(settings, batch, records)
            now = self._now()
            settle(batch, outcome, self._progress.health, self._settings.retry_rules, now, random.uniform(-1, 1))
            self._services[WebhookMetrics].count(settings.principal.tenant.name, outcome)
            # A failure to deliver one of our own findings is never reported, or each would cause another.
            if any(record.source != OWN_SOURCE for record in records):
                self._progress.report_trouble(self._settings.subscription.options.name, outcome, batch[0].status, now)
        except asyncio.CancelledError:
            for delivery in batch:
                delivery.move(DeliveryStatus.QUEUED)
            raise
        finally:
            self._in_flight.discard(asyncio.current_task())
            self._queue.note_change(batch)
            self._wake.set()

    async def _drain(self) -> None:
        """Give the requests in flight a moment to end, put back those that do not, and save everything."""
        try:
            await self._progress.stop_saving()
            # This raises if the subscription is deleted, and then nothing is worth waiting for.
            await self._services.store.read(lambda tx: store.read_progress(tx, self._settings.subscription.id))
            if self._in_flight:
                await asyncio.wait(self._in_flight, timeout=DRAIN_SECONDS)
        finally:
            await stop(*self._in_flight)
        await self._progress.save(all=True)

    def _now(self) -> int:
        return to_micros(self._services.clock.now())


async def _send(settings: DispatchSettings, batch: list[QueuedDelivery], records: list[Record]) -> AttemptOutcome:
    id = settings.subscription.id
    try:
        events = [
            audit_record(record, settings.ledger_signer) if delivery.key.audit else record
            for delivery, record in zip(batch, records, strict=True)
        ]
        return await settings.endpoint.send(events, [delivery_id(id, delivery.key) for delivery in batch])
    except Exception:  # one event that cannot be written must not stop those behind it
        log.exception("webhook_not_sent", subscription=id, seq=batch[0].key.seq)
        return AttemptOutcome("internal_error", reason="The server could not make this request. Its log says why.")


async def _read_settings(
    services: Services, tenant: Tenant, id: str, before: DispatchSettings | None = None
) -> DispatchSettings:
    revision = await services.store.revision()
    subscription, replays, keyring = await services.store.read(
        lambda tx: (
            store.find_subscription(tx, services.store.vault, tenant, id),
            store.read_replays(tx, id),
            read_keyring(tx, services.store, tenant),
        )
    )
    principal = await services.authenticator.derived(tenant, id, subscription.lineage)
    if before and before.subscription == subscription:
        endpoint = before.endpoint  # with its open connections
    else:
        endpoint = WebhookEndpoint(services[WebhookDialler], subscription, public_url=services.public_url)
    if (ladder := subscription.options.ladder) is None:
        ladder = [delay.total_seconds() for delay in services.settings.retry_ladder]
    rules = RetryRules(ladder, subscription.options.hold_on_outage)
    return DispatchSettings(revision, subscription, replays, principal, endpoint, rules, keyring.signer)
