"""Counting each tenant's edits and redactions, by which servers know that what they hold in memory is out of date."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from factbus.store.tables import installation, revisions
from factbus.store.transaction import Transaction

ALL_TENANTS = 0


class Revisions(NamedTuple):
    """The counts of edits at one moment. `total` moves with each, so one small query shows whether any has."""

    total: int
    edits: Mapping[int, int]

    def of(self, tenant_id: int) -> int:
        return self.edits.get(tenant_id, 0) + self.edits.get(ALL_TENANTS, 0)

    def after_edit(self, tenant_id: int) -> "Revisions":
        return Revisions(self.total + 1, {**self.edits, tenant_id: self.edits.get(tenant_id, 0) + 1})


def count_edit(tx: Transaction, tenant_id: int) -> None:
    _count(tx, tenant_id, edits=1, redactions=0)
    tx.execute(sa.update(installation).values(revision=installation.c.revision + 1))


def count_redaction(tx: Transaction, tenant_id: int) -> None:
    _count(tx, tenant_id, edits=0, redactions=1)


def read_revisions(tx: Transaction) -> Revisions:
    edits = {row.tenant_id: row.edits for row in tx.rows(sa.select(revisions))}
    return Revisions(tx.scalar(sa.select(installation.c.revision)), edits)


def read_redactions(tx: Transaction) -> dict[int, int]:
    return {row.tenant_id: row.redactions for row in tx.rows(sa.select(revisions).where(revisions.c.redactions > 0))}


def _count(tx: Transaction, tenant_id: int, **more: int) -> None:
    sums = {name: revisions.c[name] + count for name, count in more.items()}
    insert = tx.upsert(revisions).values(tenant_id=tenant_id, **more)
    tx.execute(insert.on_conflict_do_update(index_elements=["tenant_id"], set_=sums))
