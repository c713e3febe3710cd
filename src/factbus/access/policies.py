"""Reading a tenant's stored policies."""

from typing import Any

import sqlalchemy as sa

from factbus.access.tables import policies
from factbus.events.mentions import Mentions
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


def enabled_specs(tx: Transaction, tenant: Tenant, kind: str) -> dict[str, dict[str, Any]]:
    query = sa.select(policies).filter_by(tenant_id=tenant.id, kind=kind, enabled=True).order_by(policies.c.id)
    return {row.id: row.spec for row in tx.rows(query)}


def policies_naming(tx: Transaction, tenant: Tenant, person: Mentions) -> int:
    """How many policies mention the person."""
    rows = tx.rows(sa.select(*policies.c["name", "spec"]).filter_by(tenant_id=tenant.id))
    return sum(person.found_in([row.name, row.spec]) for row in rows)
