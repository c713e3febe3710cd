"""Making, listing and revoking tokens."""

import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from factbus.access.cedar import Identity
from factbus.access.principal import Principal
from factbus.access.requests import Body, Name, Seconds
from factbus.access.roles import Role, SystemPermission
from factbus.access.tables import tokens
from factbus.errors import ForbiddenError, InvalidError, NotFoundError
from factbus.events.protection import Protector
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.paging import Page, PageRequest, from_row, read_page
from factbus.store.transaction import Transaction

MAX_LABELS = 16

TokenLabels = Annotated[
    dict[Name, Name], Meta(max_length=MAX_LABELS, description="Put on every cost that the token reports.")
]


class NewToken(Body, frozen=True, kw_only=True):
    name: Name
    role: Role
    user: Name | None = None
    agent: Name | None = None
    expires_in_seconds: Seconds | None = None
    system_permissions: tuple[SystemPermission, ...] = ()
    labels: TokenLabels = field(default_factory=dict)


class Token(Struct, kw_only=True):
    id: str
    name: str
    role: str
    user: str | None
    agent: str | None
    system_permissions: list[str]
    labels: dict[str, str]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_seen_at: datetime | None


class IssuedToken(Token, kw_only=True):
    token: str


def hash_token(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


def issue_token(change: Change, wanted: NewToken, *, maker: Principal | None = None) -> IssuedToken:
    id, secret = new_id(), f"fb_{secrets.token_urlsafe(32)}"
    lifetime = wanted.expires_in_seconds
    # A token does not outlive its maker's term, or a day's access could be turned into a permanent one.
    ends = [change.now + timedelta(seconds=lifetime) if lifetime else None, maker.expires_at if maker else None]
    makers: tuple[Identity, ...] = tuple(dict.fromkeys(maker.lineage)) if maker else ()
    insert = sa.insert(tokens).values(
        id=id,
        tenant_id=change.tenant.id,
        hash=hash_token(secret),
        name=wanted.name,
        role=wanted.role,
        user=wanted.user,
        agent=wanted.agent,
        system_permissions=sorted(set(wanted.system_permissions)),
        labels={**wanted.labels, **(maker.labels if maker else {})},
        makers=makers,
        created_at=change.now,
        expires_at=min(filter(None, ends), default=None),
    )
    change.tx.execute(insert)
    names_another = bool(maker and wanted.user and wanted.user != maker.user)
    system = " ".join(wanted.system_permissions)
    change.record_admin("token.created", id, role=wanted.role, names_another_user=names_another, system=system)
    return IssuedToken(**asdict(find_token(change.tx, change.tenant, id)), token=secret)


def find_token(tx: Transaction, tenant: Tenant, id: str) -> Token:
    row = tx.row(sa.select(tokens).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such token.", hint="See `factbus tokens list` for the ids.")
    return from_row(Token, row)


def _check_labels(labels: dict[str, str], maker: Principal) -> None:
    if Protector(None).mask(labels, "labels") != labels:
        raise InvalidError(
            "A label looks like a secret, which every cost would then carry.",
            field="labels",
            hint="Choose other words.",
        )
    if changed := [name for name, value in maker.labels.items() if labels.get(name, value) != value]:
        raise ForbiddenError(
            f"A token keeps its maker's labels, and yours has another value for {changed[0]}.",
            field="labels",
            hint="Leave that label out, or make the token with one that does not have it.",
        )


class Tokens:
    def __init__(self, ledger: Ledger) -> None:
        self.on_revoke: list[Callable[[Change, str], object]] = []
        self._ledger = ledger
        self._store = ledger.store

    async def create(self, maker: Principal, wanted: NewToken) -> IssuedToken:
        maker.require("tokens:admin")
        maker.require_covers(wanted.role)
        for permission in wanted.system_permissions:
            maker.require(permission)
        if wanted.user not in {None, maker.user} and not maker.may("tokens:delegate"):
            raise ForbiddenError(
                "Only an owner may name another person as a token's user.",
                field="user",
                hint="Ask an owner to make it.",
            )
        _check_labels(wanted.labels, maker)
        return await self._ledger.change(maker.tenant, lambda it: issue_token(it, wanted, maker=maker), by=maker.id)

    async def get(self, principal: Principal, id: str) -> Token:
        principal.require("tokens:admin")
        return await self._store.read(lambda tx: find_token(tx, principal.tenant, id))

    async def list(self, principal: Principal, page: PageRequest) -> Page[Token]:
        principal.require("tokens:admin")
        query = sa.select(tokens).filter_by(tenant_id=principal.tenant.id, revoked_at=None)
        return await self._store.read(
            lambda tx: read_page(tx, query, page, by=tokens.c.id, build=lambda row: from_row(Token, row))
        )

    async def revoke(self, principal: Principal, id: str) -> None:
        principal.require("tokens:admin")

        def revoke(change: Change) -> None:
            token = find_token(change.tx, change.tenant, id)
            principal.require_covers(token.role, field="id")
            for permission in token.system_permissions:
                principal.require(permission)
            if token.revoked_at:
                return
            change.tx.execute(sa.update(tokens).filter_by(id=id).values(revoked_at=change.now))
            change.record_admin("token.revoked", id)
            for hook in self.on_revoke:
                hook(change, id)
            self._store.revise(change.tx)

        await self._ledger.change(principal.tenant, revoke, by=principal.id)
