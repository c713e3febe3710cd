"""Sessions and one-time sign-in links. Each stands for a token, and ends when that token does."""

import secrets
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.access.tokens import hash_token
from factbus.errors import UnauthenticatedError
from factbus.server.console.tables import passes
from factbus.store.store import Store
from factbus.store.transaction import Transaction

Kind = Literal["session", "link"]

LINK_PATH = "/console/enter"
LIFETIMES: dict[Kind, timedelta] = {"session": timedelta(hours=12), "link": timedelta(hours=1)}


class Sessions:
    def __init__(self, store: Store, authenticator: Authenticator, public_url: str) -> None:
        self._store = store
        self._authenticator = authenticator
        self._public_url = public_url

    async def link(self, principal: Principal) -> str:
        """An address that signs one browser in as this token."""
        return f"{self._public_url}{LINK_PATH}?code={await self._issue('link', principal)}"

    async def redeem(self, code: str) -> Principal:
        def use_up(tx: Transaction) -> str | None:
            token_id: str | None = tx.scalar(
                sa.delete(passes).where(_valid(tx, "link", code)).returning(passes.c.token_id)
            )
            return token_id

        if token_id := await self._store.write(use_up):
            return await self._authenticator.token(token_id)
        raise UnauthenticatedError("This link has been used, or has expired.", hint="Sign in with a token instead.")

    async def open(self, principal: Principal) -> str:
        """The secret of a new session."""
        return await self._issue("session", principal)

    async def principal(self, secret: str) -> Principal:
        """The session's token as it stands now, so that a revocation or a new policy holds from the next request."""
        holder = sa.select(passes.c.token_id)
        if token_id := await self._store.read(lambda tx: tx.scalar(holder.where(_valid(tx, "session", secret)))):
            return await self._authenticator.token(token_id)
        raise UnauthenticatedError("You are not signed in.")

    async def close(self, secret: str) -> None:
        await self._store.write(lambda tx: tx.execute(sa.delete(passes).filter_by(hash=hash_token(secret))).close())

    async def _issue(self, kind: Kind, principal: Principal) -> str:
        secret = secrets.token_urlsafe(32)

        def issue(tx: Transaction) -> None:
            tx.execute(sa.delete(passes).where(passes.c.expires_at <= tx.now))
            ends = tx.now + LIFETIMES[kind]
            tx.execute(
                sa.insert(passes).values(hash=hash_token(secret), kind=kind, token_id=principal.id, expires_at=ends)
            )

        await self._store.write(issue)
        return secret


def _valid(tx: Transaction, kind: Kind, secret: str) -> sa.ColumnElement[bool]:
    return sa.and_(passes.c.hash == hash_token(secret), passes.c.kind == kind, passes.c.expires_at > tx.now)
