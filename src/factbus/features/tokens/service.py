"""Making, listing and revoking tokens."""

import secrets
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal

import sqlalchemy as sa
from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from factbus.access.admin_acts import admin_acts
from factbus.access.cedar import Identity
from factbus.access.principal import Principal
from factbus.access.roles import Role, SystemPermission
from factbus.access.tables import tokens
from factbus.access.tokens import Revoker
from factbus.access.tokens import hash_token as hash_token
from factbus.api.bodies import Body, Name, Seconds
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from factbus.events.protection import Protector
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction

MAX_LABELS = 16

TokenLabels = Annotated[
    dict[Name, Name], Meta(max_length=MAX_LABELS, description="Put on every cost that the token reports.")
]


MadeKind = Literal["token", "subscription"]

_KINDS_MADE: dict[str, MadeKind] = {"token.created": "token", "subscription.created": "subscription"}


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


class Made(Struct):
    kind: MadeKind
    id: str
    name: str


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


class Tokens(Revoker):
    def __init__(self, ledger: Ledger, on_revoke: Sequence[Callable[[Change, str], object]]) -> None:
        super().__init__(ledger.store, on_revoke)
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

    async def made_by(self, principal: Principal, id: str, page: PageRequest) -> Page[Made]:
        principal.require("tokens:admin")
        made = await self._store.read(lambda tx: self._made_by(tx, principal.tenant, id))
        rest = sorted((each for each in made if each.id > (page.cursor or "")), key=lambda each: each.id)
        has_more = len(rest) > page.limit
        return Page(rest[: page.limit], rest[page.limit - 1].id if has_more else None, has_more)

    async def revoke_as(self, principal: Principal, id: str, *, cascade: bool = False) -> None:
        principal.require("tokens:admin")

        def revoke(change: Change) -> None:
            token = find_token(change.tx, change.tenant, id)
            principal.require_covers(token.role, field="id")
            for permission in token.system_permissions:
                principal.require(permission)
            made = self._made_by(change.tx, change.tenant, id) if cascade else []
            if principal.id in {each.id for each in made}:
                raise ConflictError(
                    "That token made yours, so this would revoke yours too.",
                    code="revoking_oneself",
                    hint="Use a token that it did not make, such as one from `factbus tokens recover`.",
                )
            if not token.revoked_at:
                self.revoke(change, id)
            for each in made:
                (self.revoke if each.kind == "token" else self.disable)(change, each.id)

        await self._ledger.change(principal.tenant, revoke, by=principal.id)
        for hook in self.after_revoke:
            await hook()

    def _made_by(self, tx: Transaction, tenant: Tenant, id: str) -> Sequence[Made]:
        """What still works of all that the token made, directly or through tokens that it made."""
        find_token(tx, tenant, id)
        live = sa.select(*tokens.c["id", "name"]).filter_by(tenant_id=tenant.id, revoked_at=None)
        unexpired = sa.or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > tx.now)
        names = {row.id: row.name for row in tx.rows(live.where(unexpired))} | self.enabled_subscriptions(tx, tenant)
        makers, made = {id}, []
        for act in admin_acts(tx, tenant.id, *_KINDS_MADE):
            if act.by in makers:
                makers.add(act.subject_id)
                if act.subject_id in names:
                    made.append(Made(_KINDS_MADE[act.action], act.subject_id, names[act.subject_id]))
        return made
