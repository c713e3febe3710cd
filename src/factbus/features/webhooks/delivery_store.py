"""Delivery rows: written and settled in batches by a dispatcher, and put back in the queue by an operator."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from factbus.errors import ConflictError
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import LIVE, WAITING, DeliveryKey, QueuedDelivery
from factbus.features.webhooks.retry import EndpointHealth
from factbus.features.webhooks.subscription_store import read_progress
from factbus.features.webhooks.tables import SCHEDULED, UNDELIVERED, deliveries, progress, replays
from factbus.store.columns import from_micros, to_micros
from factbus.store.transaction import Row, Transaction

KEPT_HISTORY = 10_000
PRUNE_EVERY = 5000
ROWS_PER_WRITE = 5000

KEY_COLUMNS = deliveries.c.event_seq, deliveries.c.replay, deliveries.c.audit
TOTAL_OF = {status: "waiting" if status in WAITING else status.value for status in DeliveryStatus}

_CHANGING = "status", "attempts", "failures", "next_attempt_at", "last_status", "reason", "history", "updated_at"
_OR_UPDATE = "(subscription_id, event_seq, replay, audit) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in _CHANGING
)
_UPDATE_PROGRESS = sa.update(progress).filter_by(subscription_id=sa.bindparam("id"))
_encode = msgspec.json.Encoder().encode


class ProgressSave(NamedTuple):
    """What a dispatcher has done since its last save. `cursors` are by replay number, and include `LIVE`.

    `gone` is the subscription's name and `updated_at`, if its endpoint answered 410.
    """

    number: int
    rows: list[tuple[Any, ...]]
    totals: Counter[str]
    cursors: dict[int, int]
    health: EndpointHealth
    gone: tuple[str, datetime] | None = None


def as_row(subscription_id: str, delivery: QueuedDelivery, now_micros: int) -> tuple[Any, ...]:
    return (
        subscription_id,
        *delivery.key,
        delivery.event_id,
        delivery.event_type,
        delivery.accepted_micros,
        str(delivery.status),
        delivery.attempts,
        delivery.failures,
        delivery.due_micros if delivery.status in WAITING else None,
        delivery.last_status,
        delivery.reason,
        _encode(delivery.history).decode(),
        now_micros,
    )


def write_save(tx: Transaction, id: str, save: ProgressSave) -> bool:
    """Returns False, having done nothing, if an earlier try at this save did commit though its answer was lost."""
    before = read_progress(tx, id, lock=True)
    if before.saves == save.number:
        return False
    if before.saves != save.number - 1:
        raise ConflictError("Another server has saved this subscription's progress.")
    totals = {name: getattr(before, name) + save.totals[name] for name in TOTAL_OF.values()}
    tx.execute(
        _UPDATE_PROGRESS,
        {"id": id, "saves": save.number, "cursor": save.cursors[LIVE], "health": save.health, **totals},
    )
    tx.insert_rows(deliveries, save.rows, on_conflict=_OR_UPDATE)
    for number in save.cursors.keys() - {LIVE}:
        tx.execute(sa.update(replays).filter_by(subscription_id=id, number=number).values(cursor=save.cursors[number]))
    for status in DeliveryStatus.DELIVERED, DeliveryStatus.DENIED, DeliveryStatus.REDACTED:
        if totals[status] > KEPT_HISTORY and totals[status] // PRUNE_EVERY > getattr(before, status) // PRUNE_EVERY:
            _prune(tx, id, status)
    return True


def read_due(
    tx: Transaction, id: str, now_micros: int, *, besides: Collection[DeliveryKey], limit: int, doubt_clock: bool
) -> tuple[list[QueuedDelivery], int | None]:
    """The deliveries that have been due longest, and when another will be.

    With `doubt_clock`, those that were saved at a time still to come are due too. No index finds them.
    """
    now, due_at = from_micros(now_micros), deliveries.c.next_attempt_at
    waiting = sa.select(deliveries).filter_by(subscription_id=id).where(SCHEDULED)
    is_due = sa.or_(due_at <= now, deliveries.c.updated_at > now) if doubt_clock else due_at <= now
    found = _read(tx, waiting.where(is_due).order_by(due_at, *KEY_COLUMNS), besides, limit)
    for delivery in found:
        delivery.due_micros = min(delivery.due_micros, now_micros)
    if len(found) == limit:
        return found, now_micros
    later = tx.scalar(waiting.with_only_columns(sa.func.min(due_at)).where(due_at > now))
    return found, later and to_micros(later)


def read_in_order(tx: Transaction, id: str, *, besides: Collection[DeliveryKey], limit: int) -> list[QueuedDelivery]:
    """The first deliveries that are waiting, due or not."""
    return _read(tx, with_status(id, *WAITING).order_by(*KEY_COLUMNS), besides, limit)


def with_status(id: str, *statuses: DeliveryStatus) -> sa.Select[*tuple[Any, ...]]:
    """For any status but `delivered`."""
    named = deliveries.c.status.in_([status.value for status in statuses])
    return sa.select(deliveries).filter_by(subscription_id=id).where(UNDELIVERED, named)


def key_of(row: Row) -> DeliveryKey:
    return DeliveryKey(row.event_seq, row.replay, row.audit)


def has_key(key: DeliveryKey) -> sa.ColumnElement[bool]:
    return sa.tuple_(*KEY_COLUMNS) == key


def requeue(tx: Transaction, id: str, status: DeliveryStatus, which: sa.ColumnElement[bool]) -> int:
    """Start the ladder again for those of these deliveries that have this status. Returns how many did."""
    before = read_progress(tx, id, lock=True)
    update = sa.update(deliveries).filter_by(subscription_id=id, status=status.value).where(which)
    queued = update.values(status=DeliveryStatus.QUEUED.value, failures=0, next_attempt_at=tx.now, updated_at=tx.now)
    count = tx.execute(queued).rowcount
    totals = {"waiting": before.waiting + count, status.value: getattr(before, status) - count}
    tx.execute(_UPDATE_PROGRESS, {"id": id, **totals})
    return count


def discard_dead_letter(tx: Transaction, id: str, key: DeliveryKey) -> None:
    before = read_progress(tx, id, lock=True)
    dead = sa.delete(deliveries).filter_by(subscription_id=id, status=DeliveryStatus.DEAD.value)
    count = tx.execute(dead.where(has_key(key))).rowcount
    tx.execute(_UPDATE_PROGRESS, {"id": id, "dead": before.dead - count})


def next_dead_letters(tx: Transaction, id: str, after_seq: int) -> Sequence[int]:
    query = with_status(id, DeliveryStatus.DEAD).with_only_columns(deliveries.c.event_seq)
    return tx.scalars(query.where(deliveries.c.event_seq > after_seq).order_by("event_seq").limit(ROWS_PER_WRITE))


def delete_some(tx: Transaction, id: str) -> bool:
    """Delete part of a subscription's rows, so that a large backlog never holds the writer for long."""
    seqs = sa.select(deliveries.c.event_seq).filter_by(subscription_id=id).order_by("event_seq").limit(ROWS_PER_WRITE)
    delete = sa.delete(deliveries).filter_by(subscription_id=id).where(deliveries.c.event_seq.in_(seqs))
    return tx.execute(delete).rowcount >= ROWS_PER_WRITE


def _read(
    tx: Transaction, query: sa.Select[*tuple[Any, ...]], besides: Collection[DeliveryKey], limit: int
) -> list[QueuedDelivery]:
    rows = [row for row in tx.rows(query.limit(limit + len(besides))) if key_of(row) not in besides]
    return [
        QueuedDelivery(
            key_of(row),
            row.event_id,
            row.event_type,
            to_micros(row.accepted_at),
            to_micros(row.next_attempt_at),
            attempts=row.attempts,
            failures=row.failures,
            last_status=row.last_status,
            reason=row.reason,
            history=row.history,
            has_row=True,
        )
        for row in rows[:limit]
    ]


def _prune(tx: Transaction, id: str, status: DeliveryStatus) -> None:
    alike = deliveries.c.subscription_id == id, deliveries.c.status == status.value
    newest_first = sa.select(deliveries.c.updated_at).where(*alike).order_by(deliveries.c.updated_at.desc())
    if oldest_kept := tx.scalar(newest_first.offset(KEPT_HISTORY - 1).limit(1)):
        tx.execute(sa.delete(deliveries).where(*alike, deliveries.c.updated_at < oldest_kept))
