"""Enforced budgets: while one is over its limit, the agents in its scope are stopped.

- `agent`, `actor` and `label:NAME` are compared with the token: its agent, its user and its labels.
- `model`, `provider` and `session` are compared with each call by the gate, and so is `agent` if the token's differs.
- A label that no token has comes from the costs themselves, so it stops the agents that spent under it.
"""

from collections.abc import Iterator

import sqlalchemy as sa

from factbus.access.agents import agents_behind, bare_name
from factbus.access.principal import Principal
from factbus.access.stops import stop_check
from factbus.access.tables import tokens
from factbus.api.stops import AgentStop
from factbus.events.masking import scrub
from factbus.features.spend.api import StoredBudget
from factbus.features.spend.budget_totals import BudgetMeter, period_around
from factbus.features.spend.tables import budget_crossings, budgets
from factbus.ledger.tables import cursors, records
from factbus.server.gates import before_gate
from factbus.server.services import Services
from factbus.store.columns import to_micros
from factbus.store.paging import from_row
from factbus.store.transaction import Transaction

CATCH_UP_SECONDS = 1  # a hook waits two for its rules

_OF_A_CALL = ("model", "provider", "session")
_TENANT = sa.bindparam("tenant", type_=sa.BigInteger)
_ENFORCED = sa.select(budgets).where(budgets.c.tenant_id == _TENANT, budgets.c.enforce)
_CROSSED = _ENFORCED.add_columns(budget_crossings.c.start).join(
    budget_crossings,
    sa.and_(budget_crossings.c.tenant_id == budgets.c.tenant_id, budget_crossings.c.budget_id == budgets.c.id),
)
_FOLDED = sa.select(cursors.c.seq).filter_by(tenant_id=_TENANT, name="view/spend").scalar_subquery()
_IS_BEHIND = sa.select(
    sa.exists().where(
        records.c.tenant_id == _TENANT, records.c.type == "cost.sampled", records.c.seq > sa.func.coalesce(_FOLDED, 0)
    )
)


class EnforcingTenants(dict[int, tuple[int, bool]]):
    """Whether each tenant has an enforced budget, with the revision at which that was read."""


@before_gate
async def count_new_spend(services: Services, principal: Principal) -> bool:
    """Before a gate is answered, so that it hears of a limit that the last reported call has crossed."""
    store, id, known = services.store, principal.tenant.id, services[EnforcingTenants]
    revision = await store.revision(id)
    read_at, is_enforced = known.get(id, (None, False))
    if read_at != revision:
        is_enforced = await store.read(lambda tx: tx.row(_ENFORCED, {"tenant": id})) is not None
        known[id] = revision, is_enforced
    if is_enforced and await store.read(lambda tx: tx.scalar(_IS_BEHIND, {"tenant": id})):
        await services.views.catch_up(principal.tenant, "spend", seconds=CATCH_UP_SECONDS)
    return is_enforced


@stop_check
def stops_by_budget(tx: Transaction, principal: Principal) -> Iterator[AgentStop]:
    meter = BudgetMeter(tx, principal.tenant)
    for row in tx.rows(_CROSSED, {"tenant": principal.tenant.id}):
        budget = from_row(StoredBudget, row)
        period = period_around(budget, to_micros(tx.now))
        if row.start != period[0] or (when := _conditions(tx, principal, budget, meter, period)) is None:
            continue
        # A reversal or a new price can bring spend back under the limit.
        if meter.spent(budget, period) > budget.limit_micro_usd:
            until = "" if budget.period == "total" else f"the {budget.period} ends or "
            message = f"Spend is over the budget {budget.name}. Do not retry until {until}its limit is raised."
            yield AgentStop("budget_exceeded", message, when=when)


def _conditions(
    tx: Transaction, principal: Principal, budget: StoredBudget, meter: BudgetMeter, period: tuple[int, int]
) -> dict[str, str] | None:
    """What must be true of a call for the budget to stop it. None if the caller is outside its scope."""
    when, agents = {}, agents_behind(tx, principal)
    for name, value in budget.scope.items():
        label = name.removeprefix("label:")
        if name in _OF_A_CALL:
            when[name] = value
        elif name == "agent":
            when |= {} if bare_name(value) in agents else {name: bare_name(value)}
        elif name == "actor":
            if not (principal.user and scrub(principal.user) == value):
                return None
        elif label in principal.labels:
            if principal.labels[label] != value:
                return None
        elif agents.isdisjoint(meter.agents(budget, period)) or _is_on_a_token(tx, principal, label):
            return None
    return when


def _is_on_a_token(tx: Transaction, principal: Principal, label: str) -> bool:
    query = sa.select(tokens.c.labels).filter_by(tenant_id=principal.tenant.id, revoked_at=None)
    return any(label in (labels or {}) for labels in tx.scalars(query))
