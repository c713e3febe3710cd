"""Which agents a token stands for."""

from collections.abc import Sequence

import sqlalchemy as sa

from factbus.access.cedar import Identity
from factbus.access.principal import Principal
from factbus.access.stops import agent_name, require_not_stopped
from factbus.access.tables import tokens
from factbus.store.transaction import Row, Transaction


def bare_name(name: str) -> str:
    """`billing` and `agent:billing` are one agent."""
    return name.strip().removeprefix("agent:")


def token_agent(token: Row) -> str | None:
    """As `agent_name`, for a stored token."""
    name = token.agent or (token.name if token.role == "agent" else None)
    return name and bare_name(name)


def agents_behind(tx: Transaction, principal: Principal) -> set[str]:
    """The caller's agent and those whose tokens made its own, so that no agent escapes a stop by making a token."""
    own = agent_name(principal)
    return ({bare_name(own)} if own else set()) | agents_among(tx, principal.tenant.id, principal.lineage[1:])


def require_no_stopped_agent(tx: Transaction, principal: Principal) -> None:
    """For what people must still be able to do while every agent is stopped, such as raising a budget."""
    if agents_behind(tx, principal):
        require_not_stopped(tx, principal)


def agents_among(tx: Transaction, tenant_id: int, makers: Sequence[Identity]) -> set[str]:
    """A maker is known by its role and name, so tokens that share both are taken for one."""
    named = [(maker.role, maker.name) for maker in makers if maker.kind == "agent"]
    query = sa.select(*tokens.c["name", "role", "agent"]).filter_by(tenant_id=tenant_id)
    rows = tx.rows(query.where(sa.tuple_(tokens.c.role, tokens.c.name).in_(named))) if named else ()
    return set(filter(None, map(token_agent, rows)))
