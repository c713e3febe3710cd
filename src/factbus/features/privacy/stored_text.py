"""Reading whatever a table holds as text, to look for a name in it."""

from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


def as_json(value: object) -> Any:
    """A column's value decoded if it is a JSON document, and otherwise as text. Numbers and the like are None."""
    if not isinstance(value, str | bytes):
        return None
    text = value if isinstance(value, str) else value.decode(errors="replace")
    try:
        return msgspec.json.decode(text) if text.startswith(("{", "[")) else text
    except msgspec.DecodeError:
        return text


def rows_of(tx: Transaction, tenant: Tenant) -> Iterator[list[Any]]:
    """Every row of every table that belongs to the tenant."""
    tables = sa.MetaData()
    tables.reflect(tx.connection)
    for table in tables.tables.values():
        if "tenant_id" in table.c:
            query = sa.select(table).filter_by(tenant_id=tenant.id).execution_options(yield_per=500)
            with tx.execute(query) as rows:
                yield from (list(map(as_json, row)) for row in rows)
