"""The ids under which a reader may look for an actor."""

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.events.field_rules import stored_name
from factbus.events.protection import token_for
from factbus.events.subjects import actor_id
from factbus.ledger.tables import identities
from factbus.store.transaction import Transaction


def actor_spellings(tx: Transaction, principal: Principal, name: str) -> set[str]:
    """Finding a person's records by name resolves their pseudonym, so it takes the right to do that.

    A vote has a pseudonym that is used nowhere else, and whoever may read the approval sees the voter's name.
    """
    tenant = principal.tenant
    ids, pseudonym = {actor_id(name), actor_id(stored_name(name, tenant.key))}, token_for(name, tenant.key)
    tokens = sa.select(identities.c.token).filter_by(tenant_id=tenant.id)
    if principal.may("privacy:admin"):
        ids |= set(tx.scalars(tokens.filter_by(token=pseudonym)))
    if principal.may("governance:approval:read"):
        ids |= set(tx.scalars(tokens.filter_by(value=name.replace("\0", "\ufffd")))) - {pseudonym}
    return ids
