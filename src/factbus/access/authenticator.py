"""Finding the principal for a token. Results are cached until one of its tenant's tokens or policies changes."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from factbus.access.cedar import Identity, Rules
from factbus.access.cedar_mistakes import PrincipalKind
from factbus.access.principal import Principal
from factbus.access.roles import permissions_of
from factbus.access.tables import policies, tokens
from factbus.access.throttle import Throttle
from factbus.access.tokens import hash_token
from factbus.errors import UnauthenticatedError
from factbus.ledger.tenants import Tenant, find_tenant
from factbus.store.edits import Revisions
from factbus.store.store import Store
from factbus.store.transaction import Row, Transaction

LAST_SEEN_SECONDS = 30

_LOG_IN_AGAIN = "Sign in again with `factbus login`."
_CONNECT_AGAIN = "Sign in again with `factbus login`. An agent then needs a new token from `factbus connect`."


class BadTokenError(UnauthenticatedError):
    hint = "Send `Authorization: Bearer TOKEN`. An admin makes tokens with `factbus tokens create`."


class Authenticator:
    def __init__(self, store: Store, throttle: Throttle | None = None) -> None:
        self._store = store
        self._throttle = throttle
        self._revisions = Revisions(-1, {})
        self._principals: dict[bytes | str, Principal] = {}
        self._rules: dict[int, Rules] = {}
        self._last_seen: dict[str, datetime] = {}

    async def authenticate(self, authorization: str) -> Principal:
        """The principal behind an `Authorization` header. This counts as a use of the token."""
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not secret.isascii():
            raise BadTokenError("This request has no bearer token.")
        principal = await self._look_up(hash_token(secret.strip()))
        self._last_seen[principal.id] = now = self._store.clock.now()
        if self._throttle:
            self._throttle.spend(principal.id, now)
        return principal

    async def token(self, id: str) -> Principal:
        """The token with this id as it stands now, for work that outlasts a request. Raises once it is revoked."""
        return await self._look_up(id)

    async def token_in_use(self, id: str) -> Principal:
        """As `token`, for a request of a console session. This counts as a use of the token."""
        principal = await self._look_up(id)
        self._last_seen[id] = self._store.clock.now()
        return principal

    def token_in(self, tx: Transaction, id: str) -> Principal:
        """As `token`, inside a transaction."""
        return _unexpired(self._read(tx, id, {}), tx.now)

    async def past_token(self, id: str) -> Principal:
        """The token with this id under today's policies, even if revoked or expired: to judge what it once sent."""
        query = sa.select(tokens).filter_by(id=id)
        return await self._store.read(lambda tx: self._principal(tx, tx.rows(query)[0], {}))

    async def derived(self, tenant: Tenant, id: str, lineage: Sequence[Identity]) -> Principal:
        """A principal without a token, such as a subscription: its own identity first, then its maker's lineage."""
        await self._forget_if_revised()
        rules = self._rules.get(tenant.id)
        if rules is None:
            known = self._rules
            rules = known[tenant.id] = await self._store.read(lambda tx: _read_rules(tx, tenant))
        permissions = permissions_of(lineage[0].role)
        return Principal(tenant=tenant, id=id, lineage=tuple(lineage), permissions=permissions, rules=rules)

    async def save_last_seen(self) -> None:
        seen, self._last_seen = self._last_seen, {}
        if seen:
            update = sa.update(tokens).filter_by(id=sa.bindparam("token"))
            rows = [{"token": id, "last_seen_at": time} for id, time in sorted(seen.items())]
            await self._store.write(lambda tx: tx.execute(update, rows).close())

    async def keep_saving_last_seen(self) -> None:
        while True:
            await self._store.clock.sleep(LAST_SEEN_SECONDS)
            await self.save_last_seen()

    async def _look_up(self, hash_or_id: bytes | str) -> Principal:
        await self._forget_if_revised()
        principal = self._principals.get(hash_or_id)
        if principal is None:
            # The caches of this revision: if another replaces it during the read, the result is dropped with them.
            known, rules = self._principals, self._rules
            principal = known[hash_or_id] = await self._store.read(lambda tx: self._read(tx, hash_or_id, rules))
        return _unexpired(principal, self._store.clock.now())

    async def _forget_if_revised(self) -> None:
        now = await self._store.revisions()
        if now.total != self._revisions.total:
            before, self._revisions = self._revisions, now
            self._rules = {id: rules for id, rules in self._rules.copy().items() if now.of(id) == before.of(id)}
            self._principals = {key: it for key, it in self._principals.items() if it.tenant.id in self._rules}

    def _read(self, tx: Transaction, hash_or_id: bytes | str, rules: dict[int, Rules]) -> Principal:
        column = tokens.c.hash if isinstance(hash_or_id, bytes) else tokens.c.id
        row = tx.row(sa.select(tokens).where(column == hash_or_id))
        if row is None or row.revoked_at:
            hint = _CONNECT_AGAIN if row and row.person_id else None
            raise BadTokenError("This token is unknown or has been revoked.", hint=hint)
        return self._principal(tx, row, rules)

    def _principal(self, tx: Transaction, row: Row, rules: dict[int, Rules]) -> Principal:
        tenant = find_tenant(tx, self._store.vault, row.tenant_id)
        if tenant.id not in rules:
            rules[tenant.id] = _read_rules(tx, tenant)
        other_roles = map(permissions_of, row.other_roles or ())
        return Principal(
            tenant=tenant,
            id=row.id,
            lineage=(Identity(row.role, _kind(row), row.name), *row.makers),
            permissions=permissions_of(row.role).union(row.system_permissions, *other_roles),
            rules=rules[tenant.id],
            user=row.user,
            agent=row.agent,
            expires_at=row.expires_at,
            person_id=row.person_id,
            labels=row.labels,
        )


def _unexpired(principal: Principal, now: datetime) -> Principal:
    if principal.expires_at and principal.expires_at <= now:
        raise BadTokenError("This token has expired.", hint=_LOG_IN_AGAIN if principal.person_id else None)
    return principal


def _kind(token: Row) -> PrincipalKind:
    if token.agent or token.role == "agent":
        return "agent"
    return "user" if token.user else "service"


def _read_rules(tx: Transaction, tenant: Tenant) -> Rules:
    query = sa.select(policies).filter_by(tenant_id=tenant.id, kind="abac", enabled=True).order_by(policies.c.id)
    rows = tx.rows(query)
    return Rules({row.id: row.spec["cedar"] for row in rows}, {row.id: row.name for row in rows})
