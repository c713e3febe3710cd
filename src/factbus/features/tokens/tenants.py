"""Making tenants and their first owners."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import sqlalchemy as sa
from msgspec import Struct

from factbus.access.principal import Principal
from factbus.access.roles import SYSTEM_PERMISSIONS
from factbus.api.bodies import Body, shaped
from factbus.api.queries import Page, PageRequest
from factbus.features.tokens.service import IssuedToken, NewToken, issue_token
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tables import tenants
from factbus.ledger.tenants import create_tenant, find_tenant, tenant_names
from factbus.store.files import write_private
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction

FIRST_TENANT = "default"

TenantName = Annotated[str, shaped(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "up to 63 letters, digits and . _ -")]


class NewTenant(Body, frozen=True):
    name: TenantName


class CreatedTenant(Struct):
    name: str
    token: str


class ListedTenant(Struct):
    name: str
    created_at: datetime


class Tenants:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._store = ledger.store

    async def create_first(self, token_file: Path) -> bool:
        """Make the first tenant and write its owner's token, unless that has been done."""

        def create(tx: Transaction) -> bool:
            tx.lock("tenants")
            if tenant_names(tx):
                return False
            # Written before the commit: the other way round, a crash would leave an owner whom nobody can be.
            write_private(token_file, f"{self._found(tx, FIRST_TENANT).token}\n".encode())
            return True

        return await self._store.write(create)

    async def create(self, principal: Principal, wanted: NewTenant) -> CreatedTenant:
        principal.require("system:admin")

        def create(change: Change) -> CreatedTenant:
            change.record_admin("tenant.created", wanted.name)
            return CreatedTenant(wanted.name, self._found(change.tx, wanted.name, by=principal.id).token)

        return await self._ledger.change(principal.tenant, create, by=principal.id)

    async def list(self, principal: Principal, page: PageRequest) -> Page[ListedTenant]:
        principal.require("system:read")
        query = sa.select(tenants)
        return await self._store.read(
            lambda tx: read_page(tx, query, page, by=tenants.c.id, build=lambda row: from_row(ListedTenant, row))
        )

    async def recover(self, name: str) -> IssuedToken:
        """A new owner token for whoever holds the master key."""

        def recover(tx: Transaction) -> IssuedToken:
            change = self._ledger.begin(tx, find_tenant(tx, self._store.vault, name))
            change.record_admin("tenant.recovered", name)
            return _issue_owner(change)

        return await self._store.write(recover)

    def _found(self, tx: Transaction, name: str, *, by: str | None = None) -> IssuedToken:
        return _issue_owner(self._ledger.begin(tx, create_tenant(tx, self._store.vault, name), by=by))


def _issue_owner(change: Change) -> IssuedToken:
    system = SYSTEM_PERMISSIONS if change.tenant.name == FIRST_TENANT else ()
    return issue_token(change, NewToken(name="owner", role="owner", user="owner", system_permissions=system))
