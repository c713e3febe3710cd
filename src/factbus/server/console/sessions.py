"""Sessions and one-time sign-in links. Each stands for a token, and ends when that token does."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.access.tokens import hash_token
from factbus.errors import ConflictError, FactbusError, UnauthenticatedError
from factbus.server.console.tables import passes
from factbus.server.services import Services
from factbus.store.transaction import Transaction

PassKind = Literal["session", "link"]

LINK_PATH = "/console/enter"
LIFETIMES: dict[PassKind, timedelta] = {"session": timedelta(hours=12), "link": timedelta(hours=1)}


class AlreadySentError(ConflictError):
    code = "already_sent"
    hint = "If it made a secret that you did not see, rotate that secret or revoke that token."


async def sign_in_link(services: Services, principal: Principal) -> str:
    """An address that signs one browser in as this token."""
    return f"{services.public_url}{LINK_PATH}?code={await issue_pass(services, 'link', principal)}"


async def redeem_link(services: Services, code: str) -> Principal:
    use_up = sa.delete(passes).returning(passes.c.token_id)
    if token_id := await services.store.write(lambda tx: tx.scalar(use_up.where(_valid(tx, "link", code)))):
        return await services.authenticator.token(token_id)
    raise UnauthenticatedError("This link has been used, or has expired.", hint="Sign in with a token instead.")


async def signed_in_as(services: Services, secret: str) -> Principal:
    """The session's token as it stands now, so that a revocation or a new policy holds from the next request."""
    holder = sa.select(passes.c.token_id)
    if token_id := await services.store.read(lambda tx: tx.scalar(holder.where(_valid(tx, "session", secret)))):
        return await services.authenticator.token_in_use(token_id)
    raise UnauthenticatedError("You are not signed in.")


async def end_pass(services: Services, secret: str) -> None:
    await services.store.write(lambda tx: tx.execute(sa.delete(passes).filter_by(hash=hash_token(secret))).close())


@asynccontextmanager
async def only_once(services: Services, principal: Principal, nonce: str) -> AsyncIterator[None]:
    """Refuse a form that was sent before with this nonce, on any server. One that was refused may be sent again."""
    secret = f"form/{principal.id}/{nonce}"

    def note(tx: Transaction) -> bool:
        ends = tx.now + LIFETIMES["session"]
        row = {"hash": hash_token(secret), "kind": "form", "token_id": principal.id, "expires_at": ends}
        return bool(tx.scalar(tx.upsert(passes).values(row).on_conflict_do_nothing().returning(passes.c.kind)))

    if not await services.store.write(note):
        raise AlreadySentError("This form was sent twice, and was carried out only the first time.")
    try:
        yield
    except FactbusError:
        await end_pass(services, secret)
        raise


async def issue_pass(services: Services, kind: PassKind, principal: Principal) -> str:
    """Store a new session or link, and return its secret."""
    secret = secrets.token_urlsafe(32)

    def issue(tx: Transaction) -> None:
        tx.execute(sa.delete(passes).where(passes.c.expires_at <= tx.now))
        ends = tx.now + LIFETIMES[kind]
        tx.execute(sa.insert(passes).values(hash=hash_token(secret), kind=kind, token_id=principal.id, expires_at=ends))

    await services.store.write(issue)
    return secret


def _valid(tx: Transaction, kind: PassKind, secret: str) -> sa.ColumnElement[bool]:
    return sa.and_(passes.c.hash == hash_token(secret), passes.c.kind == kind, passes.c.expires_at > tx.now)
