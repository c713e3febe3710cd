"""What has not arrived, and why. The cost of asking does not grow with a subscription's history."""

from datetime import datetime
from typing import Literal, Self

import sqlalchemy as sa
from msgspec import Struct

from factbus.features.webhooks.deliveries import WAITING, Attempt
from factbus.features.webhooks.delivery_store import with_status
from factbus.features.webhooks.subscription_store import Stored, StoredReplay, read_progress, read_replays
from factbus.features.webhooks.tables import deliveries
from factbus.features.webhooks.uncaptured import stretches_ahead
from factbus.ledger.queries import count, records_at
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.store.columns import from_micros
from factbus.store.transaction import Transaction

COUNTED_AHEAD = 200_000
COUNTED_WHEN_IDLE = 5000

State = Literal["ok", "failing", "paused", "disabled"]


class AttemptReport(Struct):
    at: datetime
    status: str
    duration_ms: int
    reason: str | None
    probe: bool

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return cls(from_micros(attempt.at_micros), attempt.status, attempt.duration_ms, attempt.reason, attempt.probe)


class Replay(Struct):
    """It is `done` once it has queued everything in its range."""

    id: str
    from_seq: int
    to_seq: int
    reached_seq: int
    status: Literal["running", "done"]
    created_at: datetime

    @classmethod
    def of(cls, replay: StoredReplay) -> Self:
        status: Literal["running", "done"] = "running" if replay.is_running else "done"
        return cls(replay.id, replay.filter.from_seq, replay.to_seq, replay.cursor, status, replay.created_at)


class WaitingEvent(Struct):
    event_id: str
    event_seq: int
    event_type: str
    accepted_at: datetime


class SubscriptionStatus(Struct, kw_only=True):
    """`lag` is how many events have yet to arrive, and `lag_seconds` the age of the oldest.

    With `lag_is_partial` the backlog reaches too far into the log to be counted, and `lag` is a lower bound.
    """

    state: State
    lag: int
    lag_is_partial: bool
    lag_seconds: float
    oldest_waiting: WaitingEvent | None
    last_error: AttemptReport | None
    last_success_at: datetime | None
    failing_since: datetime | None
    next_probe_at: datetime | None
    delivered: int
    dead: int
    denied: int
    redacted: int
    replays: list[Replay]


def read_status(tx: Transaction, tenant: Tenant, subscription: Stored, *, one_of_many: bool) -> SubscriptionStatus:
    id, options = subscription.id, subscription.options
    saved, replays = read_progress(tx, id), read_replays(tx, id)
    health = saved.health

    cursor, size = saved.cursor, read_head(tx, tenant).size
    if one_of_many and not saved.waiting:
        # An idle cursor is seldom saved, and a list cannot afford to search behind each. Older matches would have rows.
        cursor = max(cursor, size - COUNTED_WHEN_IDLE)
    ahead = stretches_ahead(subscription, cursor, replays, size)
    counts = [
        count(tx, tenant, stretch.first, min(stretch.last, stretch.first + COUNTED_AHEAD - 1), selection)
        for stretch in ahead
        for selection in stretch.filter.selections()
    ]
    firsts = [first for _, first in counts]
    if saved.waiting:
        lowest = sa.func.min(deliveries.c.event_seq)
        firsts += [tx.scalar(with_status(id, status).with_only_columns(lowest)) for status in WAITING]
    oldest = _waiting_event(tx, tenant, min(filter(None, firsts), default=None))

    paused = options.hold_on_outage and health.is_down
    state: State = "paused" if paused else "failing" if health.failing_since_micros else "ok"
    return SubscriptionStatus(
        state=state if options.enabled else "disabled",
        lag=saved.waiting + sum(found for found, _ in counts),
        lag_is_partial=any(stretch.last - stretch.first >= COUNTED_AHEAD for stretch in ahead),
        lag_seconds=max(round((tx.now - oldest.accepted_at).total_seconds(), 3), 0) if oldest else 0,
        oldest_waiting=oldest,
        last_error=AttemptReport.of(health.last_error) if health.last_error else None,
        last_success_at=_time(health.last_success_micros),
        failing_since=_time(health.failing_since_micros),
        next_probe_at=_time(health.probe_at_micros) if paused else None,
        delivered=saved.delivered,
        dead=saved.dead,
        denied=saved.denied,
        redacted=saved.redacted,
        replays=[Replay.of(replay) for replay in replays],
    )


def _waiting_event(tx: Transaction, tenant: Tenant, seq: int | None) -> WaitingEvent | None:
    record = records_at(tx, tenant, [seq]).get(seq) if seq else None
    if record is None:
        return None
    header = record.header
    return WaitingEvent(header.event_id, record.seq, header.event_type, header.observed_at)


def _time(micros: int | None) -> datetime | None:
    return from_micros(micros) if micros else None
