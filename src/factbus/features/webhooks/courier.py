"""Makes a subscription's attempts, as fast as its limits and its endpoint's health allow."""

import asyncio
import math
import random
from collections.abc import Callable
from typing import cast

import structlog

from factbus.events.catalog import read_permission
from factbus.events.record import Record
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.backlog import Backlog
from factbus.features.webhooks.delivery import QueuedDelivery, delivery_id
from factbus.features.webhooks.health import EndpointHealth, Trouble, TroubleReport
from factbus.features.webhooks.outcomes import AttemptOutcome
from factbus.features.webhooks.plan import Outbound, Plan, Planner
from factbus.features.webhooks.settling import settle
from factbus.features.webhooks.wrapping import OWN_SOURCE, audit_record
from factbus.store.columns import to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.tasks import stop

MAX_BATCH_BYTES = 2**20

_LEASE_POLL_MICROS = 200_000
_RATE_SLACK_MICROS = 10_000  # a timer fires late, which a high rate must be allowed to make up

log = structlog.get_logger()


class Courier:
    def __init__(
        self,
        outbound: Outbound,
        planner: Planner,
        backlog: Backlog,
        health: EndpointHealth,
        task: LeasedTask,
        on_progress: Callable[[], object],
    ) -> None:
        self.bell = asyncio.Event()
        self.reports: list[TroubleReport] = []  # until the next save
        self._metrics = outbound.metrics
        self._clock = outbound.ledger.store.clock
        self._planner = planner
        self._backlog = backlog
        self._health = health
        self._task = task
        self._on_progress = on_progress
        self._in_flight: set[asyncio.Task[None]] = set()
        self._last_start_micros = 0

    async def run(self) -> None:
        while True:
            self.bell.clear()
            now = self._now()
            start_at = self._next_start(now)
            if start_at == math.inf:
                await self.bell.wait()
            elif start_at > now:
                await self._clock.sleep((start_at - now) / 1e6, unless=self.bell)
            else:
                await self._backlog.fetch_records(self._planner.plan.subscription.options.batch_size or 1)
                await self._planner.refresh()
                self._start_attempts()

    async def finish(self, seconds: float) -> None:
        """Give the requests under way this long, then put back those that are still unanswered."""
        try:
            if self._in_flight:
                await asyncio.wait(self._in_flight, timeout=seconds)
        finally:
            await stop(*self._in_flight)

    def _next_start(self, now: int) -> float:
        """When the next attempt may start: infinity if that depends on something other than time."""
        options, ready = self._planner.plan.subscription.options, self._backlog.ready
        paused = options.hold_on_outage and self._health.is_down
        width = 1 if paused or options.ordered else options.max_in_flight
        if not ready or not options.enabled or len(self._in_flight) >= width:
            return math.inf
        return max(
            0 if self._task.is_held else now + _LEASE_POLL_MICROS,
            ready[0].due_micros if ready[0].history else 0,
            self._health.probe_at_micros if paused else 0,
            self._last_start_micros + 1e6 / options.rate_per_second if options.rate_per_second else 0,
        )

    def _start_attempts(self) -> None:
        plan, backlog, now = self._planner.plan, self._backlog, self._now()
        while (start_at := self._next_start(now)) <= now and backlog.has_record(backlog.ready[0]):
            batch, records = self._take_batch(plan)
            if batch:
                self._last_start_micros = int(start_at) if now - start_at < _RATE_SLACK_MICROS else now
                backlog.note_change(batch)
                self._in_flight.add(asyncio.create_task(self._attempt(plan, batch, records)))
        self._on_progress()

    def _take_batch(self, plan: Plan) -> tuple[list[QueuedDelivery], list[Record]]:
        """The next deliveries that may go together. Those that may not go at all end here."""
        backlog, size = self._backlog, plan.subscription.options.batch_size or 1
        batch: list[QueuedDelivery] = []
        records, room = [], MAX_BATCH_BYTES
        while len(batch) < size and room > 0 and backlog.ready and backlog.has_record(delivery := backlog.ready[0]):
            if batch and _round(delivery) != _round(batch[0]):
                break  # a retried batch keeps its members, and so its id
            record, type = cast(Record, backlog.ready.popleft().record), delivery.event_type
            if denial := plan.principal.denial(read_permission(type), type, record.header.source.service):
                delivery.withhold(DeliveryStatus.DENIED, denial.code, denial.reason)
            elif record.payload is None and not delivery.key.audit:
                delivery.withhold(
                    DeliveryStatus.REDACTED, "redacted", "The payload expired or was erased before it was sent."
                )
            else:
                delivery.move(DeliveryStatus.DELIVERING)
                batch.append(delivery)
                records.append(record)
                room -= len(record.header_bytes) + len(record.payload or b"")
                continue
            backlog.note_change([delivery])
            if not batch:
                break  # the next one may not be due
        return batch, records

    async def _attempt(self, plan: Plan, batch: list[QueuedDelivery], records: list[Record]) -> None:
        try:
            outcome = await self._send(plan, batch, records)
            now = self._now()
            settle(batch, outcome, self._health, self._planner.plan.rules, now, random.uniform(-1, 1))
            self._metrics.count(plan.principal.tenant.name, outcome)
            # What becomes of our own findings is never reported, or they would feed on themselves.
            if any(record.source != OWN_SOURCE for record in records):
                self._notice_trouble(outcome, batch[0].status, now)
        except asyncio.CancelledError:
            for delivery in batch:
                delivery.move(DeliveryStatus.QUEUED)
            raise
        finally:
            self._in_flight.discard(asyncio.current_task())
            self._backlog.note_change(batch)
            self.bell.set()
            self._on_progress()

    async def _send(self, plan: Plan, batch: list[QueuedDelivery], records: list[Record]) -> AttemptOutcome:
        id = plan.subscription.id
        try:
            events = [
                audit_record(record, plan.ledger_signer) if delivery.key.audit else record
                for delivery, record in zip(batch, records, strict=True)
            ]
            return await plan.endpoint.send(events, [delivery_id(id, delivery.key) for delivery in batch])
        except Exception:  # one event that cannot be written must not stop those behind it
            log.exception("webhook_not_sent", subscription=id, seq=batch[0].key.seq)
            return AttemptOutcome("internal_error", reason="The server could not make this request. Its log says why.")

    def _notice_trouble(self, outcome: AttemptOutcome, status: DeliveryStatus, now: int) -> None:
        if outcome.delivered:
            self._health.reported = ()
            return
        troubles: list[Trouble] = ["failing", "dead_letter"] if status is DeliveryStatus.DEAD else ["failing"]
        self.reports += [
            TroubleReport(each, outcome.status) for each in troubles if self._health.should_report(each, now)
        ]

    def _now(self) -> int:
        return to_micros(self._clock.now())


def _round(delivery: QueuedDelivery) -> tuple[int, int]:
    """Equal for deliveries that are all untried, or that failed together."""
    return delivery.failures, delivery.due_micros if delivery.history else 0
