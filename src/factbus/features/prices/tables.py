"""Each tenant's price list, stored whole because it is replaced whole."""

import sqlalchemy as sa

from factbus.features.prices.api import TenantPrice
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Document, Number, key, metadata, required
from factbus.store.transaction import Transaction

price_lists = sa.Table(
    "price_lists",
    metadata,
    key("tenant_id", Number),
    required("prices", Document(list[TenantPrice])),
)


def read_prices(tx: Transaction, tenant: Tenant) -> list[TenantPrice]:
    return next(iter(tx.scalars(sa.select(price_lists.c.prices).filter_by(tenant_id=tenant.id))), [])


def save_prices(tx: Transaction, tenant: Tenant, prices: list[TenantPrice]) -> None:
    tx.execute(sa.delete(price_lists).filter_by(tenant_id=tenant.id))
    tx.execute(sa.insert(price_lists).values(tenant_id=tenant.id, prices=prices))
