"""What merging needs to know of the tokens that sent reports."""

from typing import NamedTuple

import sqlalchemy as sa

from factbus.access.tables import tokens
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


class ReportingToken(NamedTuple):
    role: str = ""
    user: str | None = None
    agent: str | None = None


class ReportingTokens(dict[str, ReportingToken]):
    """By id, read when first asked for. Reports that were stored without a token have the id ""."""

    def __init__(self, tx: Transaction, tenant: Tenant) -> None:
        self._tx, self._tenant = tx, tenant

    def __missing__(self, id: str) -> ReportingToken:
        query = sa.select(tokens.c.role, tokens.c.user, tokens.c.agent).filter_by(tenant_id=self._tenant.id, id=id)
        self[id] = ReportingToken(*(self._tx.row(query) or ()))
        return self[id]
