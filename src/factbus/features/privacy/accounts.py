"""A person's traces among tokens and policies."""

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.policies import policies_naming as policies_naming
from factbus.access.tables import tokens
from factbus.events.mentions import Mentions
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


def live_tokens(tx: Transaction, tenant: Tenant, person: Mentions) -> dict[str, str | None]:
    """The ids of the tokens that act as this person, each with the name of its agent if it is an agent's."""
    rows = tx.rows(sa.select(tokens).filter_by(tenant_id=tenant.id, revoked_at=None))
    return {
        row.id: row.agent or (row.name if row.role == "agent" else None) for row in rows if person.found_in(row.user)
    }


def remove_from_tokens(change: Change, person: Mentions) -> None:
    """Take the name out of every token."""
    tx = change.tx
    # Policies pick tokens by name, so renaming one that a policy names would lift a limit.
    may_rename = not policies_naming(tx, change.tenant, person)
    for row in tx.rows(sa.select(tokens).filter_by(tenant_id=change.tenant.id)):
        cleared = {"user": row.user and person.removed_from(row.user)}
        cleared["labels"] = {
            name: person.removed_from(value) for name, value in row.labels.items() if not person.found_in({name: ""})
        }
        if row.revoked_at:  # A live agent's name is who it is, to its work items and messages.
            cleared["agent"] = row.agent and person.removed_from(row.agent)
        if may_rename or row.revoked_at:
            cleared["name"] = person.removed_from(row.name)
            cleared["makers"] = tuple(replace(maker, name=person.removed_from(maker.name)) for maker in row.makers)
        if any(value != getattr(row, name) for name, value in cleared.items()):
            tx.execute(sa.update(tokens).filter_by(id=row.id).values(cleared))
