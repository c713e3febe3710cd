"""Telling which events have lost their payloads, so that a rebuild keeps what a view counted from them."""

from collections.abc import Collection

import sqlalchemy as sa

from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


def has_payload(tenant: Tenant, seq: sa.ColumnElement[int]) -> sa.Exists:
    return sa.exists().where(records.c.tenant_id == tenant.id, records.c.seq == seq, records.c.payload.is_not(None))


def any_removed(tx: Transaction, tenant: Tenant, types: Collection[str]) -> bool:
    removed = sa.select(records.c.seq).filter_by(tenant_id=tenant.id, payload=None).where(records.c.type.in_(types))
    return tx.row(removed.limit(1)) is not None
