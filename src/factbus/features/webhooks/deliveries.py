"""Listing deliveries, and sending them again. One that still waits in the log is shown as the row that it will be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from typing import TypeVar

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.features.webhooks import api
from factbus.features.webhooks import delivery_store as store
from factbus.features.webhooks.api import DeliveryDetail, DeliveryReport, DeliveryStatus
from factbus.features.webhooks.delivery import (
    NEXT_STATES,
    WAITING,
    DeliveryKey,
    QueuedDelivery,
    delivery_id,
    parse_delivery_id,
)
from factbus.features.webhooks.queue import deliveries_in
from factbus.features.webhooks.status import LogRange, uncaptured_ranges
from factbus.features.webhooks.subscription_store import (
    StoredSubscription,
    find_subscription,
    insert_replay,
    read_progress,
    read_replays,
)
from factbus.features.webhooks.subscriptions import change_subscription
from factbus.features.webhooks.tables import UNDELIVERED, deliveries, progress, subscriptions
from factbus.ledger.change import Change
from factbus.ledger.queries import scan
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.columns import from_micros
from factbus.store.transaction import Row, Transaction
from factbus.store.vault import Vault

T = TypeVar("T")
ListPosition = tuple[DeliveryKey, str]  # with its subscription's id

_ORDER = (*store.KEY_COLUMNS, deliveries.c.subscription_id)
_RECORDS_PER_SCAN = 200


class NoSuchDeliveryError(NotFoundError):
    hint = "See `factbus deliveries list`. Old ones that arrived are forgotten."

    def __init__(self) -> None:
        super().__init__("There is no such delivery.")


@serves(api.LIST_DELIVERIES)
async def list_deliveries(services: Services, principal: Principal, query: api.DeliveryQuery) -> Page[DeliveryReport]:
    """Deliveries, the latest event first."""
    tenant, vault, before = principal.tenant, services.store.vault, _position_of(query.cursor)

    def uncaptured(tx: Transaction) -> dict[ListPosition, DeliveryReport]:
        ranges = [part for id in _backlogged(tx, tenant, query.subscription) for part in _ranges(tx, vault, tenant, id)]
        if query.event_type:
            ranges = [part._replace(filter=part.filter.only(query.event_type)) for part in ranges]
        if query.event_seq is not None:
            ranges = [part.within(query.event_seq, query.event_seq) for part in ranges]
        return _read_uncaptured(tx, tenant, ranges, limit=query.limit + 1, before=before)

    def read(tx: Transaction) -> Page[DeliveryReport]:
        if query.subscription:
            find_subscription(tx, vault, tenant, query.subscription)
        # The log before the rows: one that is captured in between is then seen twice, rather than missed.
        found = uncaptured(tx) if query.status in (None, DeliveryStatus.QUEUED) else {}
        found |= {(store.key_of(row), row.subscription_id): _report(row) for row in _rows(tx, tenant, query, before)}
        shown, has_more = [found[position] for position in nlargest(query.limit, found)], len(found) > query.limit
        return Page(shown, shown[-1].id if has_more else None, has_more)

    return await services.store.read(read)


@serves(api.LIST_DEAD_LETTERS)
async def list_dead_letters(
    services: Services, principal: Principal, query: api.DeadLetterQuery
) -> Page[DeliveryReport]:
    """Deliveries that were given up on. They are kept until they are redelivered or discarded."""
    return await list_deliveries(services, principal, api.DeliveryQuery(**asdict(query), status=DeliveryStatus.DEAD))


@serves(api.GET_DELIVERY)
async def get_delivery(services: Services, principal: Principal, id: str) -> DeliveryDetail:
    """One delivery, with the time, status and duration of each attempt."""
    return await services.store.read(lambda tx: _find(tx, services.store.vault, principal.tenant, id))


@serves(api.REPLAY)
async def replay_subscription(services: Services, principal: Principal, id: str, wanted: api.NewReplay) -> api.Replay:
    """Send part of the log again under the current filter, as new deliveries of the same events."""

    def replay(change: Change, stored: StoredSubscription) -> api.Replay:
        size = read_head(change.tx, change.tenant).size
        first, last = max(wanted.from_seq, 1), size if wanted.to_seq is None else min(wanted.to_seq, size)
        if first > size + 1:  # a reader that has seen everything holds `size + 1`, which is an empty replay
            raise InvalidError(f"from_seq is past the end of the log, which is {size}.", field="from_seq")
        if wanted.to_seq is not None and wanted.to_seq < first:
            raise InvalidError("to_seq is before from_seq.", field="to_seq")
        change.record_admin("subscription.replayed", id, from_seq=first, to_seq=last)
        return insert_replay(change.tx, id, replace(stored.filters[-1], from_seq=first), last).report()

    return await change_subscription(services, principal, id, replay)


@serves(api.REDELIVER)
async def redeliver(services: Services, principal: Principal, id: str) -> DeliveryDetail:
    """Queue a dead, denied or delivered delivery again, under the same id and with all its retries."""

    def requeue(change: Change, delivery: DeliveryDetail, key: DeliveryKey) -> DeliveryDetail:
        if (status := delivery.status) in WAITING or DeliveryStatus.QUEUED not in NEXT_STATES[status]:
            raise ConflictError(f"This delivery is {status}, so it cannot be redelivered.", code="not_redeliverable")
        store.requeue(change.tx, delivery.subscription, status, store.has_key(key))
        change.record_admin("delivery.redelivered", id)
        return _find(change.tx, services.store.vault, change.tenant, id)

    return await _change_delivery(services, principal, id, requeue)


@serves(api.REDELIVER_DEAD)
async def redeliver_dead_letters(services: Services, principal: Principal, id: str) -> api.Redelivery:
    """Queue all of a subscription's dead letters again."""

    # A part at a time, in the log's order, so that one which dies again meanwhile is not taken twice.
    def requeue_part(after_seq: int, change: Change, _: StoredSubscription) -> tuple[int, int]:
        seqs = store.next_dead_letters(change.tx, id, after_seq)
        if not seqs:
            return 0, after_seq
        part = sa.and_(UNDELIVERED, deliveries.c.event_seq.between(seqs[0], seqs[-1]))
        count = store.requeue(change.tx, id, DeliveryStatus.DEAD, part)
        change.record_admin("subscription.redelivered", id, count=count)
        return count, seqs[-1]

    total, reached = 0, 0
    while True:
        count, reached = await change_subscription(services, principal, id, partial(requeue_part, reached))
        total += count
        if count < store.ROWS_PER_WRITE:
            return api.Redelivery(total)


@serves(api.DISCARD)
async def discard_dead_letter(services: Services, principal: Principal, id: str) -> None:
    """Forget a dead letter without sending it. Its event stays in the log."""

    def discard(change: Change, delivery: DeliveryDetail, key: DeliveryKey) -> None:
        if delivery.status is not DeliveryStatus.DEAD:
            raise ConflictError(f"This delivery is {delivery.status}, not a dead letter.", code="not_dead")
        store.discard_dead_letter(change.tx, delivery.subscription, key)
        change.record_admin("delivery.discarded", id)

    await _change_delivery(services, principal, id, discard)


async def _change_delivery(
    services: Services, principal: Principal, id: str, act: Callable[[Change, DeliveryDetail, DeliveryKey], T]
) -> T:
    if not (parsed := parse_delivery_id(id)):
        raise NoSuchDeliveryError
    subscription_id, key = parsed

    def locked(change: Change, _: StoredSubscription) -> T:
        read_progress(change.tx, subscription_id, lock=True)
        return act(change, _find(change.tx, services.store.vault, change.tenant, id), key)

    return await change_subscription(services, principal, subscription_id, locked)


def _find(tx: Transaction, vault: Vault, tenant: Tenant, id: str) -> DeliveryDetail:
    if parsed := parse_delivery_id(id):
        subscription_id, key = parsed
        ranges = _ranges(tx, vault, tenant, subscription_id)
        if row := tx.row(sa.select(deliveries).filter_by(subscription_id=subscription_id).where(store.has_key(key))):
            return DeliveryDetail(**asdict(_report(row)), history=[attempt.report() for attempt in row.history])
        its_own = [part.within(key.seq, key.seq) for part in ranges if part.replay == key.replay]
        if queued := _read_uncaptured(tx, tenant, its_own, limit=2).get((key, subscription_id)):
            return DeliveryDetail(**asdict(queued), history=[])
    raise NoSuchDeliveryError


def _rows(tx: Transaction, tenant: Tenant, query: api.DeliveryQuery, before: ListPosition | None) -> Sequence[Row]:
    column, rows = deliveries.c.subscription_id, sa.select(deliveries)
    rows = rows.where(column == query.subscription if query.subscription else column.in_(_subscription_ids(tenant)))
    if status := query.status:
        rows = rows.filter_by(status=status.value).where(
            sa.true() if status is DeliveryStatus.DELIVERED else UNDELIVERED
        )
    if query.event_type:
        rows = rows.filter_by(event_type=query.event_type)
    if query.event_seq is not None:
        rows = rows.filter_by(event_seq=query.event_seq)
    if before:
        rows = rows.where(sa.tuple_(*_ORDER) < (*before[0], before[1]))
    return tx.rows(rows.order_by(*(column.desc() for column in _ORDER)).limit(query.limit + 1))


def _subscription_ids(tenant: Tenant) -> sa.Select[str]:
    return sa.select(subscriptions.c.id).filter_by(tenant_id=tenant.id)


def _backlogged(tx: Transaction, tenant: Tenant, only: str | None) -> Sequence[str]:
    """A subscription leaves deliveries in the log for long only while it has rows waiting."""
    ids = _subscription_ids(tenant).where(subscriptions.c.id == only if only else sa.true())
    return tx.scalars(ids.where(progress.c.subscription_id == subscriptions.c.id, progress.c.waiting > 0))


def _ranges(tx: Transaction, vault: Vault, tenant: Tenant, id: str) -> Sequence[LogRange]:
    """Raises if the tenant has no such subscription."""
    stored = find_subscription(tx, vault, tenant, id)
    return uncaptured_ranges(stored, read_progress(tx, id).cursor, read_replays(tx, id), read_head(tx, tenant).size)


def _read_uncaptured(
    tx: Transaction, tenant: Tenant, ranges: Iterable[LogRange], *, limit: int, before: ListPosition | None = None
) -> dict[ListPosition, DeliveryReport]:
    """The latest deliveries that these ranges will yield, under the keys that they will have."""
    found: list[tuple[ListPosition, QueuedDelivery]] = []
    for part in ranges:
        too_early = found[-1][1].key.seq if len(found) == limit else 0
        placed = _latest_first(tx, tenant, part.within(too_early, before[0].seq if before else None))
        wanted = (each for each in placed if not before or each[0] < before)
        found = nlargest(limit, [*found, *islice(wanted, limit)], key=itemgetter(0))
    return {position: _queued(position[1], delivery) for position, delivery in found}


def _latest_first(tx: Transaction, tenant: Tenant, part: LogRange) -> Iterator[tuple[ListPosition, QueuedDelivery]]:
    id, replay, filter, first, last = part
    selections = filter.selections()
    while selections and last >= first:
        records, reached = scan(tx, tenant, last, first, limit=_RECORDS_PER_SCAN, selection=selections[-1])
        for delivery in reversed(deliveries_in(reversed(records), filter, replay)):
            delivery.record = None  # payloads can be large
            yield (delivery.key, id), delivery
        last = reached - 1


def _position_of(cursor: str | None) -> ListPosition | None:
    if not cursor:
        return None
    if not (parsed := parse_delivery_id(cursor)):
        raise InvalidError("This cursor does not belong to this list.", field="cursor")
    return parsed[1], parsed[0]


def _queued(subscription_id: str, delivery: QueuedDelivery) -> DeliveryReport:
    accepted_at = from_micros(delivery.accepted_micros)
    return DeliveryReport(
        id=delivery_id(subscription_id, delivery.key),
        subscription=subscription_id,
        event_id=delivery.event_id,
        event_seq=delivery.key.seq,
        event_type=delivery.event_type,
        status=DeliveryStatus.QUEUED,
        origin="replay" if delivery.key.replay else "live",
        attempts=0,
        next_attempt_at=accepted_at,
        last_status=None,
        reason=None,
        updated_at=accepted_at,
    )


def _report(row: Row) -> DeliveryReport:
    return DeliveryReport(
        id=delivery_id(row.subscription_id, store.key_of(row)),
        subscription=row.subscription_id,
        event_id=row.event_id,
        event_seq=row.event_seq,
        event_type=row.event_type,
        status=DeliveryStatus(row.status),
        origin="replay" if row.replay else "live",
        attempts=row.attempts,
        next_attempt_at=row.next_attempt_at,
        last_status=row.last_status,
        reason=row.reason,
        updated_at=row.updated_at,
    )
