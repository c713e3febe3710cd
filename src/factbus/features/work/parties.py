"""Finding the party (a person, an agent or a session) that a token or a name stands for."""

import msgspec
import sqlalchemy as sa

from factbus.access.agents import agents_behind
from factbus.access.principal import Principal
from factbus.access.stops import require_not_stopped
from factbus.access.tables import tokens
from factbus.errors import InvalidError
from factbus.features.work.api.model import Party
from factbus.features.work.tables import sessions
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

_SPELLING = "Write agent:NAME, user:NAME or session:SID."


def party_of(principal: Principal) -> Party:
    return _named_by(principal.name, principal.user, principal.agent)


def is_editor(principal: Principal) -> bool:
    return principal.may("sessions:review:write")


def require_may_lease(tx: Transaction, principal: Principal) -> None:
    """A stopped agent takes on no work. A person, or an admin's token that is no agent's, can still take over its."""
    if agents_behind(tx, principal) or not (principal.user or principal.may("sessions:lease:admin")):
        require_not_stopped(tx, principal)


def read_party(tx: Transaction, tenant: Tenant, who: Party | str, field: str) -> Party:
    """The party that a request names. A bare name will do if it is that of exactly one person or agent."""
    party = who if isinstance(who, Party) else _parse(tx, tenant, who, field)
    if party.kind == "session" and party_behind(tx, tenant, party) == party:
        raise InvalidError("There is no such session.", field=field, hint="A session begins with its first lease.")
    return party


def party_behind(tx: Transaction, tenant: Tenant, party: Party) -> Party:
    """The party itself, or for a session whoever opened it."""
    if party.kind != "session":
        return party
    opener: Party | None = tx.scalar(sa.select(sessions.c.party).filter_by(tenant_id=tenant.id, sid=party.ref))
    return opener or party


def speaks_for(tx: Transaction, principal: Principal, party: Party | None) -> bool:
    return party is not None and party_behind(tx, principal.tenant, party) == party_of(principal)


def open_session(change: Change, sid: str, party: Party) -> None:
    """The first to use a name keeps it, so that nobody else can read the session's messages by using it too."""
    insert = change.tx.upsert(sessions).values(tenant_id=change.tenant.id, sid=sid, party=party)
    change.tx.execute(insert.on_conflict_do_nothing())


def _named_by(name: str, user: str | None, agent: str | None) -> Party:
    """An agent that acts for a person is still not that person."""
    return Party(kind="user", ref=user) if user and not agent else Party(kind="agent", ref=agent or name)


def _parse(tx: Transaction, tenant: Tenant, text: str, field: str) -> Party:
    kind, colon, ref = text.partition(":")
    if colon:
        try:
            return msgspec.convert({"kind": kind, "ref": ref}, Party)
        except msgspec.ValidationError:
            raise InvalidError(f"{field} is not a kind and a name.", field=field, hint=_SPELLING) from None
    names = tokens.c.name, tokens.c.user, tokens.c.agent
    query = sa.select(*names).filter_by(tenant_id=tenant.id, revoked_at=None).where(sa.literal(text).in_(names))
    known = {party for row in tx.rows(query) if (party := _named_by(*row)).ref == text}
    if len(known) != 1:
        problem = "names both a person and an agent" if known else "names nobody who has a token"
        raise InvalidError(f"{field} {problem}.", field=field, hint=_SPELLING)
    return known.pop()
