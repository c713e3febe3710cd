"""Signing a command line in: it shows a code, a person confirms that in any browser, and it collects a token."""

import re
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import sqlalchemy as sa
from msgspec import Struct

from factbus.access.principal import Principal
from factbus.access.tables import tokens
from factbus.access.tokens import Revoker
from factbus.errors import ForbiddenError, NotFoundError
from factbus.features.sso import api
from factbus.features.sso.people import People
from factbus.features.sso.sealing import TIME_TO_SIGN_IN, seal, unseal
from factbus.features.sso.tables import login_answers
from factbus.operations.handlers import serves
from factbus.server.console.signing_in import SSO_START
from factbus.server.services import Services
from factbus.store.transaction import Transaction

if TYPE_CHECKING:
    from factbus.features.sso.provider import Provider

POLL_SECONDS = 1

_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # as RFC 8628 suggests: they spell no words, and none looks like a digit
CODE = re.compile("-".join([f"[{_LETTERS}]{{4}}"] * 3))


@dataclass(frozen=True)
class SingleSignOn:
    provider: "Provider"
    people: People


class _Ticket(Struct):
    code: str


def single_sign_on(services: Services) -> SingleSignOn:
    if not services.settings.oidc_issuer:
        hint = "Use a token from an admin, or start the server with --oidc-issuer."
        raise NotFoundError("This server has no single sign-on.", code="no_single_sign_on", hint=hint)
    return services[SingleSignOn]


@serves(api.START_LOGIN)
async def start_login(services: Services, _: Principal, wanted: api.NewLogin) -> api.PendingLogin:
    """Begin to sign a command line in."""
    single_sign_on(services)
    code = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(3))
    query = urlencode({"login": code, **({"tenant": wanted.tenant} if wanted.tenant else {})})
    url = f"{services.public_url}{SSO_START}?{query}"
    return api.PendingLogin(url=url, code=code, ticket=seal(services, _Ticket(code)), poll_seconds=POLL_SECONDS)


@serves(api.COLLECT_LOGIN)
async def collect_login(services: Services, _: Principal, given: api.LoginTicket) -> api.LoginProgress:
    """The token, once its code has been confirmed. It is given only once."""
    people, code = single_sign_on(services).people, unseal(services, given.ticket, _Ticket).code

    def collect(tx: Transaction) -> api.SignedIn | None:
        answer = tx.row(sa.delete(login_answers).filter_by(code=code, refusal=None).returning(login_answers))
        return people.sign_in(tx, answer.person_id, answer.tenant, to="command line")[1] if answer else None

    answer = await services.store.read(lambda tx: tx.row(sa.select(login_answers).filter_by(code=code)))
    if answer and answer.refusal:
        raise ForbiddenError(**answer.refusal)
    return api.LoginProgress(await services.store.write(collect) if answer else None)


@serves(api.LOG_OUT)
async def log_out(services: Services, principal: Principal) -> None:
    """Revoke the caller's sign-in. The tokens that it made go on working."""
    revoker, is_sign_in = services[Revoker], sa.select(tokens.c.is_sign_in).filter_by(id=principal.id)
    if not await services.store.read(lambda tx: tx.scalar(is_sign_in)):
        raise ForbiddenError("This token is not a sign-in.", hint="An admin ends it with `factbus tokens revoke`.")
    await services.ledger.change(principal.tenant, lambda change: revoker.revoke(change, principal.id), by=principal.id)
    for hook in revoker.after_revoke:
        await hook()


async def answer_login(services: Services, code: str, **answer: object) -> None:
    """Leave a person and tenant, or a refusal, for the command that shows this code. The first answer stands."""

    def leave(tx: Transaction) -> None:
        tx.execute(sa.delete(login_answers).where(login_answers.c.expires_at <= tx.now))
        insert = tx.upsert(login_answers).values(code=code, expires_at=tx.now + TIME_TO_SIGN_IN, **answer)
        tx.execute(insert.on_conflict_do_nothing())

    await services.store.write(leave)
