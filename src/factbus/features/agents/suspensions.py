"""Suspending and resuming agents.

- A suspension is of a name, so it covers every token of that agent, present or future, and the tokens that those made.
- `*` is every agent. It is lifted only as `*`, and doing so leaves the suspensions of single agents in force.
- A suspended agent can neither resume itself nor any other.
"""

from collections.abc import Iterator

import sqlalchemy as sa

from factbus.access.agents import agents_behind, bare_name, token_agent
from factbus.access.principal import Principal
from factbus.access.stops import stop_check
from factbus.access.tables import tokens
from factbus.api.stops import AgentStop
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.masking import scrub
from factbus.events.mentions import Mentions
from factbus.features.agents import api
from factbus.features.agents.api import EVERY_AGENT, AgentState, Suspension, SuspensionChange
from factbus.features.agents.tables import suspensions
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes
from factbus.store.store import Store
from factbus.store.transaction import Transaction

MAX_SUSPENSIONS = 1000

_IN_FORCE = sa.select(suspensions).filter_by(tenant_id=sa.bindparam("tenant"), until=None)


@changes(api.SUSPEND, using=[Store])
def suspend_agent(
    change: Change, principal: Principal, name: str, wanted: SuspensionChange, store: Store
) -> AgentState:
    """Deny an agent's gated calls, approvals and leases, or with `*` every agent's. It can still report."""
    tx, tenant, name = change.tx, change.tenant, _checked(name)
    if name not in (current := in_force(tx, tenant)):
        if len(current) >= MAX_SUSPENSIONS and name != EVERY_AGENT:
            raise ConflictError(f"{MAX_SUSPENSIONS} agents are suspended.", hint="Resume some, or suspend *.")
        row = {"agent": name, "reason": wanted.reason and scrub(wanted.reason), "token_id": principal.id}
        tx.execute(sa.insert(suspensions).values(tenant_id=tenant.id, id=new_id(), since=change.now, **row))
        _record(change, store, "agent.suspended", name, wanted)
    return _state(tx, tenant, name)


@changes(api.RESUME, using=[Store])
def resume_agent(change: Change, principal: Principal, name: str, wanted: SuspensionChange, store: Store) -> AgentState:
    """Lift the suspension of that name. An agent stays suspended while `*` is."""
    tx, tenant, name = change.tx, change.tenant, _checked(name)
    current, own = in_force(tx, tenant), agents_behind(tx, principal)
    if own and not current.keys().isdisjoint([*own, EVERY_AGENT]):
        message = "A suspended agent cannot lift a suspension."
        raise ForbiddenError(message, code="agent_suspended", hint="Use an admin's token that is not an agent's.")
    if name in current:
        ended = sa.update(suspensions).filter_by(tenant_id=tenant.id, agent=name, until=None)
        tx.execute(ended.values(until=change.now))
        _record(change, store, "agent.resumed", name, wanted)
    return _state(tx, tenant, name)


@stop_check
def stops_by_suspension(tx: Transaction, principal: Principal) -> Iterator[AgentStop]:
    current = in_force(tx, principal.tenant)
    own = agents_behind(tx, principal) if current else ()
    for name in sorted(current):
        who = "Every agent" if name == EVERY_AGENT else f"The agent {name}"
        message = f"{who} is suspended. Do not retry: an admin must resume it."
        if name == EVERY_AGENT or name in own:
            yield AgentStop("agent_suspended", message)
        else:
            yield AgentStop("agent_suspended", message, when={"agent": name})


def in_force(tx: Transaction, tenant: Tenant) -> dict[str, Suspension]:
    return {
        row.agent: Suspension(agent=row.agent, reason=row.reason, suspended_at=row.since, suspended_by=row.token_id)
        for row in tx.rows(_IN_FORCE, {"tenant": tenant.id})
    }


def erase_from_suspensions(change: Change, subject: str) -> None:
    """A suspension that is in force keeps its agent's name, or the erasure would lift it."""
    person = Mentions(subject)
    for row in change.tx.rows(sa.select(suspensions).filter_by(tenant_id=change.tenant.id)):
        if person.found_in([row.agent, row.reason]):
            agent = person.removed_from(row.agent) if row.until else row.agent
            update = sa.update(suspensions).filter_by(tenant_id=change.tenant.id, id=row.id)
            change.tx.execute(update.values(agent=agent, reason=row.reason and person.removed_from(row.reason)))


def _checked(given: str) -> str:
    name = bare_name(given.replace(api.SLASH, "/"))
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise InvalidError("An agent's name is one line of 1 to 200 characters.", field="name")
    if "*" in name and name != EVERY_AGENT:
        hint = "Give one agent's whole name, or * alone for every agent."
        raise InvalidError("The name is a pattern, which would match no agent.", field="name", hint=hint)
    return name


def _record(change: Change, store: Store, action: str, name: str, wanted: SuspensionChange) -> None:
    change.record_admin(action, name, **({"reason": scrub(wanted.reason)} if wanted.reason else {}))
    store.revise(change.tx, change.tenant.id)


def _state(tx: Transaction, tenant: Tenant, name: str) -> AgentState:
    current = in_force(tx, tenant)
    suspension = current.get(name) or current.get(EVERY_AGENT)
    live = tx.rows(sa.select(*tokens.c["name", "role", "agent"]).filter_by(tenant_id=tenant.id, revoked_at=None))
    known = name == EVERY_AGENT or name in map(token_agent, live)
    return AgentState(name=name, suspended=bool(suspension), suspension=suspension, known=known)
