"""Reading what became of deliveries. One that still waits in the log is shown as the row that it will be."""

from collections.abc import Sequence
from datetime import datetime
from heapq import nlargest
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import InvalidError, NotFoundError
from factbus.features.webhooks.authority import READ
from factbus.features.webhooks.deliveries import Delivery, Status, delivery_id, parse_delivery_id
from factbus.features.webhooks.delivery_store import KEY_COLUMNS, has_key, key_of
from factbus.features.webhooks.status import AttemptReport
from factbus.features.webhooks.subscription_store import find_subscription, read_progress, read_replays
from factbus.features.webhooks.tables import UNDELIVERED, deliveries, progress, subscriptions
from factbus.features.webhooks.uncaptured import Place, Stretch, read_uncaptured, stretches_ahead
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.store.columns import from_micros
from factbus.store.store import Store
from factbus.store.transaction import Row, Transaction

_ORDER = (*KEY_COLUMNS, deliveries.c.subscription_id)


class DeliveryReport(Struct, kw_only=True):
    id: str
    subscription: str
    event_id: str
    event_seq: int
    event_type: str
    status: Status
    origin: Literal["live", "replay"]
    attempts: int
    next_attempt_at: datetime | None
    last_status: str | None
    reason: str | None
    updated_at: datetime


class DeliveryDetail(DeliveryReport, kw_only=True):
    history: list[AttemptReport]


class NoSuchDeliveryError(NotFoundError):
    hint = "See `factbus deliveries list`. Old ones that arrived are forgotten."

    def __init__(self) -> None:
        super().__init__("There is no such delivery.")


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def get(self, principal: Principal, id: str) -> DeliveryDetail:
        principal.require(READ)
        return await self._store.read(lambda tx: self.find(tx, principal.tenant, id))

    async def list(
        self,
        principal: Principal,
        page: PageRequest,
        *,
        subscription: str | None = None,
        status: Status | None = None,
        event_type: str | None = None,
        event_seq: int | None = None,
    ) -> Page[DeliveryReport]:
        """The latest event first."""
        principal.require(READ)
        tenant, before = principal.tenant, _place_of(page.cursor)
        query = sa.select(deliveries).filter_by(subscription_id=subscription) if subscription else _of_tenant(tenant)
        if status:
            query = query.filter_by(status=status.value).where(sa.true() if status is Status.DELIVERED else UNDELIVERED)
        if event_type:
            query = query.filter_by(event_type=event_type)
        if event_seq is not None:
            query = query.filter_by(event_seq=event_seq)
        if before:
            query = query.where(sa.tuple_(*_ORDER) < (*before[0], before[1]))
        query = query.order_by(*(column.desc() for column in _ORDER)).limit(page.limit + 1)

        def uncaptured(tx: Transaction) -> dict[Place, DeliveryReport]:
            ahead = [each for id in _backlogged(tx, tenant, subscription) for each in self._ahead(tx, tenant, id)]
            if event_type:
                ahead = [stretch._replace(filter=stretch.filter.only(event_type)) for stretch in ahead]
            if event_seq is not None:
                ahead = [stretch.within(event_seq, event_seq) for stretch in ahead]
            found = read_uncaptured(tx, tenant, ahead, limit=page.limit + 1, before=before)
            return {(key, id): _queued(id, delivery) for (key, id), delivery in found.items()}

        def read(tx: Transaction) -> Page[DeliveryReport]:
            if subscription:
                find_subscription(tx, self._store.vault, tenant, subscription)
            # The log before the rows: one that is captured in between is then seen twice, rather than missed.
            found = uncaptured(tx) if status in (None, Status.QUEUED) else {}
            found |= {(key_of(row), row.subscription_id): _report(row) for row in tx.rows(query)}
            shown, has_more = [found[place] for place in nlargest(page.limit, found)], len(found) > page.limit
            return Page(shown, shown[-1].id if has_more else None, has_more)

        return await self._store.read(read)

    def find(self, tx: Transaction, tenant: Tenant, id: str) -> DeliveryDetail:
        """For a caller that has checked the permission."""
        if parsed := parse_delivery_id(id):
            subscription_id, key = parsed
            ahead = self._ahead(tx, tenant, subscription_id)
            if row := tx.row(sa.select(deliveries).filter_by(subscription_id=subscription_id).where(has_key(key))):
                return DeliveryDetail(**asdict(_report(row)), history=[*map(AttemptReport.of, row.history)])
            its_own = [stretch.within(key.seq, key.seq) for stretch in ahead if stretch.replay == key.replay]
            if delivery := read_uncaptured(tx, tenant, its_own, limit=2).get((key, subscription_id)):
                return DeliveryDetail(**asdict(_queued(subscription_id, delivery)), history=[])
        raise NoSuchDeliveryError

    def _ahead(self, tx: Transaction, tenant: Tenant, id: str) -> Sequence[Stretch]:
        """Raises if the tenant has no such subscription."""
        stored = find_subscription(tx, self._store.vault, tenant, id)
        return stretches_ahead(stored, read_progress(tx, id).cursor, read_replays(tx, id), read_head(tx, tenant).size)


def _place_of(cursor: str | None) -> Place | None:
    if not cursor:
        return None
    if not (parsed := parse_delivery_id(cursor)):
        raise InvalidError("This cursor does not belong to this list.", field="cursor")
    return parsed[1], parsed[0]


def _backlogged(tx: Transaction, tenant: Tenant, only: str | None) -> Sequence[str]:
    """A subscription leaves deliveries in the log for long only while it has rows waiting."""
    own = (
        sa.select(subscriptions.c.id)
        .filter_by(tenant_id=tenant.id)
        .where(subscriptions.c.id == only if only else sa.true())
    )
    return tx.scalars(own.where(progress.c.subscription_id == subscriptions.c.id, progress.c.waiting > 0))


def _of_tenant(tenant: Tenant) -> sa.Select[*tuple[object, ...]]:
    own = sa.select(subscriptions.c.id).filter_by(tenant_id=tenant.id)
    return sa.select(deliveries).where(deliveries.c.subscription_id.in_(own))


def _queued(subscription_id: str, delivery: Delivery) -> DeliveryReport:
    accepted_at = from_micros(delivery.accepted_micros)
    return DeliveryReport(
        id=delivery_id(subscription_id, delivery.key),
        subscription=subscription_id,
        event_id=delivery.event_id,
        event_seq=delivery.key.seq,
        event_type=delivery.event_type,
        status=Status.QUEUED,
        origin="replay" if delivery.key.replay else "live",
        attempts=0,
        next_attempt_at=accepted_at,
        last_status=None,
        reason=None,
        updated_at=accepted_at,
    )


def _report(row: Row) -> DeliveryReport:
    return DeliveryReport(
        id=delivery_id(row.subscription_id, key_of(row)),
        subscription=row.subscription_id,
        event_id=row.event_id,
        event_seq=row.event_seq,
        event_type=row.event_type,
        status=Status(row.status),
        origin="replay" if row.replay else "live",
        attempts=row.attempts,
        next_attempt_at=row.next_attempt_at,
        last_status=row.last_status,
        reason=row.reason,
        updated_at=row.updated_at,
    )
