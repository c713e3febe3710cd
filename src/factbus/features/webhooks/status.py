"""What has not arrived and why, as a status and as metrics. The cost does not grow with a subscription's history."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from factbus.features.webhooks.api import SubscriptionState, SubscriptionStatus, WaitingEvent
from factbus.features.webhooks.delivery import LIVE, WAITING
from factbus.features.webhooks.delivery_store import with_status
from factbus.features.webhooks.filters import SubscriptionFilter, filter_ranges
from factbus.features.webhooks.retry import AttemptOutcome
from factbus.features.webhooks.subscription_store import (
    StoredReplay,
    StoredSubscription,
    decrypt_subscription,
    read_progress,
    read_replays,
)
from factbus.features.webhooks.tables import deliveries, subscriptions
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.queries import arrival_time, count, records_in_reach
from factbus.ledger.tenants import Tenant, find_tenant
from factbus.ledger.tree import read_head
from factbus.server.services import Services
from factbus.store.columns import from_micros, to_micros
from factbus.store.store import Store
from factbus.store.transaction import Transaction

COUNTED_AHEAD = 200_000
COUNTED_WHEN_IDLE = 5000

RequestKey = tuple[str, str, int]  # tenant, outcome, milliseconds


class LogRange(NamedTuple):
    """Records that a subscription's live feed or replay has yet to read. Both ends are included."""

    subscription_id: str
    replay: int
    filter: SubscriptionFilter
    first: int
    last: int

    def within(self, first: int, last: int | None = None) -> "LogRange":
        return self._replace(first=max(self.first, first), last=self.last if last is None else min(self.last, last))


def uncaptured_ranges(
    subscription: StoredSubscription, cursor: int, replays: Sequence[StoredReplay], size: int
) -> list[LogRange]:
    id = subscription.id
    return [
        *(LogRange(id, LIVE, *part) for part in filter_ranges(subscription.filters, cursor + 1, size)),
        *(LogRange(id, run.number, run.filter, run.cursor + 1, run.to_seq) for run in replays if run.is_running),
    ]


def read_status(
    tx: Transaction, tenant: Tenant, subscription: StoredSubscription, *, in_list: bool
) -> SubscriptionStatus:
    id, options = subscription.id, subscription.options
    saved, replays = read_progress(tx, id), read_replays(tx, id)
    health = saved.health

    cursor, size = saved.cursor, read_head(tx, tenant).size
    if in_list and not saved.waiting:
        # An idle cursor is seldom saved, and a list cannot afford to search behind each. Older matches would have rows.
        cursor = max(cursor, size - COUNTED_WHEN_IDLE)
    ahead = uncaptured_ranges(subscription, cursor, replays, size)
    counts = [
        count(tx, tenant, part.first, min(part.last, part.first + COUNTED_AHEAD - 1), selection)
        for part in ahead
        for selection in part.filter.selections()
    ]
    firsts = [first for _, first in counts]
    if saved.waiting:
        lowest = sa.func.min(deliveries.c.event_seq)
        firsts += [tx.scalar(with_status(id, status).with_only_columns(lowest)) for status in WAITING]
    oldest, waiting_since = _waiting_event(tx, tenant, min(filter(None, firsts), default=None))

    paused = options.hold_on_outage and health.is_down
    is_throttled = health.throttled_until_micros > to_micros(tx.now)
    state: SubscriptionState = "paused" if paused else "failing" if health.failing_since_micros else "ok"
    return SubscriptionStatus(
        state=state if options.enabled else "disabled",
        lag=saved.waiting + sum(found for found, _ in counts),
        lag_is_partial=any(part.last - part.first >= COUNTED_AHEAD for part in ahead),
        lag_seconds=max(round((tx.now - waiting_since).total_seconds(), 3), 0) if waiting_since else 0,
        oldest_waiting=oldest,
        last_error=health.last_error.report() if health.last_error else None,
        last_success_at=_time(health.last_success_micros),
        failing_since=_time(health.failing_since_micros),
        next_probe_at=_time(health.probe_at_micros) if paused else None,
        throttled_until=_time(health.throttled_until_micros) if is_throttled else None,
        delivered=saved.delivered,
        dead=saved.dead,
        denied=saved.denied,
        redacted=saved.redacted,
        replays=[replay.report() for replay in replays],
    )


def _waiting_event(tx: Transaction, tenant: Tenant, seq: int | None) -> tuple[WaitingEvent | None, datetime | None]:
    """With when it arrived or, if the archive does not give it, the latest that this can have been."""
    if not seq:
        return None, None
    if record := records_in_reach(tx, tenant, [seq])[0].get(seq):
        header = record.header
        return WaitingEvent(header.event_id, seq, header.event_type, header.observed_at), header.observed_at
    return None, arrival_time(tx, tenant, max(seq, archived_through(tx, tenant)))


def _time(micros: int | None) -> datetime | None:
    return from_micros(micros) if micros else None


def request_key(tenant: str, outcome: AttemptOutcome) -> RequestKey:
    return (
        tenant,
        f"http_{outcome.http_status // 100}xx" if outcome.http_status else outcome.status,
        outcome.duration_ms,
    )


def count_requests(services: Services, counts: Mapping[RequestKey, int]) -> None:
    for key, requests in counts.items():
        services[WebhookMetrics].count(key, requests)


class WebhookMetrics:
    def __init__(self, store: Store, registry: CollectorRegistry) -> None:
        def gauge(name: str, help: str) -> Gauge:
            return Gauge(f"factbus_webhook_{name}", help, ["tenant", "subscription"], registry=registry)

        requests = Counter(
            "factbus_webhook_requests", "Requests that this server made.", ["tenant", "outcome"], registry=registry
        )
        self._store = store
        self._requests = cache(requests.labels)
        self._seconds = Histogram("factbus_webhook_request_seconds", "How long a request took.", registry=registry)
        self._lag = gauge("lag", "Events that have yet to arrive.")
        self._lag_seconds = gauge("lag_seconds", "How long the oldest of them has waited.")
        self._dead = gauge("dead_letters", "Dead letters that nobody has redelivered or discarded.")
        self._failing = gauge("failing", "1 while the endpoint's last answer was a failure.")

    def count(self, key: RequestKey, requests: int) -> None:
        tenant, outcome, duration_ms = key
        self._requests(tenant, outcome).inc(requests)
        for _ in range(requests):
            self._seconds.observe(duration_ms / 1000)

    async def refresh(self) -> None:
        """The gauges come from the database, so every server reports the same ones."""
        statuses = await self._store.read(self._read_statuses)
        for gauge in self._lag, self._lag_seconds, self._dead, self._failing:
            gauge.clear()
        for labels, status in statuses.items():
            self._lag.labels(*labels).set(status.lag)
            self._lag_seconds.labels(*labels).set(status.lag_seconds)
            self._dead.labels(*labels).set(status.dead)
            self._failing.labels(*labels).set(status.failing_since is not None)

    def _read_statuses(self, tx: Transaction) -> dict[tuple[str, str], SubscriptionStatus]:
        vault, rows = self._store.vault, tx.rows(sa.select(subscriptions))
        tenants = {id: find_tenant(tx, vault, id) for id in {row.tenant_id for row in rows}}
        statuses = {}
        for row in rows:
            tenant = tenants[row.tenant_id]
            statuses[tenant.name, row.id] = read_status(tx, tenant, decrypt_subscription(vault, row), in_list=True)
        return statuses
