"""Who counts as one person, and when a person's tokens end."""

from datetime import datetime

import sqlalchemy as sa

from factbus.access.tables import person_names, tokens
from factbus.events.protection import token_for
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


def is_same_name(one: str | None, other: str | None) -> bool:
    return bool(one and other and one.strip().casefold() == other.strip().casefold())


def person_pseudonym(tenant: Tenant, name: str) -> str:
    """`Dana` and `dana` are one person."""
    return token_for(name.strip().casefold(), tenant.key)


def aliases(tx: Transaction, tenant: Tenant, pseudonym: str | None) -> set[str]:
    """This pseudonym, and those of every other name of anyone who has signed in under this one."""
    if not pseudonym:
        return set()
    bearers = sa.select(person_names.c.person_id).filter_by(tenant_id=tenant.id, pseudonym=pseudonym).correlate(None)
    names = sa.select(person_names.c.pseudonym).filter_by(tenant_id=tenant.id)
    return {pseudonym, *tx.scalars(names.where(person_names.c.person_id.in_(bearers)))}


def not_ended(now: datetime) -> sa.ColumnElement[bool]:
    """Of a person's tokens, those that work, or will again once the provider has confirmed the person."""
    return sa.and_(tokens.c.revoked_at.is_(None), sa.or_(tokens.c.own_end.is_(None), tokens.c.own_end > now))


def earliest(*ends: datetime | None) -> datetime | None:
    """None is never."""
    return min(filter(None, ends), default=None)


def refresh_token_purpose(person_id: str) -> str:
    return f"person/{person_id}/refresh token"
