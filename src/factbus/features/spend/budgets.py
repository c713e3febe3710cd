"""Budgets: a limit on some part of spend, and one finding in each period that goes over it."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from hashlib import sha256
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec import structs
from msgspec.structs import asdict

from factbus.access.agents import require_no_stopped_agent
from factbus.access.principal import Principal
from factbus.api.queries import PageRequest
from factbus.api.views import ViewPage
from factbus.errors import ConflictError, ForbiddenError, NotFoundError
from factbus.events.masking import scrub, without_addresses
from factbus.events.payloads import FindingReport
from factbus.features.spend import api
from factbus.features.spend.api import Budget, NewBudget, StoredBudget
from factbus.features.spend.budget_totals import (
    BudgetMeter,
    Cost,
    Period,
    add_to_totals,
    drop_totals,
    period_around,
    save_totals,
)
from factbus.features.spend.charges import dimension
from factbus.features.spend.periods import period_name, read_zone
from factbus.features.spend.service import hidden_cost_sources
from factbus.features.spend.tables import budget_crossings, budgets
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor
from factbus.ledger.tenants import Tenant
from factbus.ledger.view_retention import (
    mentions_of,
)
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.columns import from_micros, to_micros
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction

MAX_BUDGETS = 1000

_ALL = sa.select(budgets).filter_by(tenant_id=sa.bindparam("tenant")).order_by(budgets.c.id)


@serves(api.CREATE_BUDGET)
async def create_budget(services: Services, principal: Principal, wanted: NewBudget) -> Budget:
    """Set a limit on spend. Going over it raises one finding in each period and, with `enforce`, stops agents."""
    wanted = _checked(principal, wanted)

    def create(change: Change) -> str:
        tx, tenant, id = change.tx, change.tenant, new_id()
        if tx.scalar(sa.select(sa.func.count()).where(budgets.c.tenant_id == tenant.id)) >= MAX_BUDGETS:
            raise ConflictError(f"A tenant may have {MAX_BUDGETS} budgets.", hint="Delete some.")
        tx.execute(sa.insert(budgets).values(tenant_id=tenant.id, id=id, created_at=change.now, **asdict(wanted)))
        change.record_admin("budget.created", id, **_terms(wanted))
        return id

    return await _save(services, principal, wanted, create)


@serves(api.REPLACE_BUDGET)
async def replace_budget(services: Services, principal: Principal, id: str, wanted: NewBudget) -> Budget:
    """Replace a budget. A change to anything but `name` and `enforce` makes a new limit, which can be crossed anew."""
    wanted = _checked(principal, wanted)

    def replace(change: Change) -> str:
        require_no_stopped_agent(change.tx, principal)
        before = _find(change.tx, change.tenant, id)
        change.tx.execute(sa.update(budgets).filter_by(tenant_id=change.tenant.id, id=id).values(**asdict(wanted)))
        if {name for name, value in asdict(wanted).items() if getattr(before, name) != value} - {"name", "enforce"}:
            change.tx.execute(sa.delete(budget_crossings).filter_by(tenant_id=change.tenant.id, budget_id=id))
        change.record_admin("budget.updated", id, **_terms(wanted))
        return id

    return await _save(services, principal, wanted, replace)


@serves(api.DELETE_BUDGET)
async def delete_budget(services: Services, principal: Principal, id: str) -> None:
    """Delete a budget. The findings that it raised stay."""

    def delete(change: Change) -> None:
        require_no_stopped_agent(change.tx, principal)
        _delete(change, id)
        services.store.revise(change.tx, change.tenant.id)

    await services.views.change(principal.tenant, delete, by=principal.id)


@serves(api.GET_BUDGET)
async def get_budget(services: Services, principal: Principal, id: str) -> Budget:
    """One budget, and how it stands in its present period."""
    await services.views.catch_up(principal.tenant, "spend")
    return await services.store.read(lambda tx: _standing(tx, _meter(tx, principal), _find(tx, principal.tenant, id)))


@serves(api.LIST_BUDGETS)
async def list_budgets(services: Services, principal: Principal, page: PageRequest) -> ViewPage[Budget]:
    """The budgets, and how each stands in its present period."""
    is_current = await services.views.catch_up(principal.tenant, "spend")

    def read(tx: Transaction) -> ViewPage[Budget]:
        meter, query = _meter(tx, principal), sa.select(budgets).filter_by(tenant_id=principal.tenant.id)
        found = read_page(tx, query, page, by=budgets.c.id, build=lambda row: from_row(StoredBudget, row))
        return ViewPage([_standing(tx, meter, it) for it in found.items], found.cursor, found.has_more, not is_current)

    return await services.store.read(read)


async def _save(services: Services, principal: Principal, wanted: NewBudget, write: Callable[[Change], str]) -> Budget:
    """Run `write`, which returns a budget's id, and raise a finding if spend is over that budget already."""
    tenant = principal.tenant
    await services.views.catch_up(tenant, "spend")

    def add_up(tx: Transaction) -> tuple[int, Period, int]:
        budget = StoredBudget(id="", created_at=tx.now, **asdict(wanted))
        period = period_around(budget, to_micros(tx.now))
        return read_cursor(tx, tenant, "view/spend"), period, BudgetMeter(tx, tenant).add_up(budget, period)

    # Beforehand, so that the writer has to add it up only if the view moves meanwhile.
    folded, added_period, added = await services.store.read(add_up)

    def save(change: Change) -> Budget:
        if hidden_cost_sources(change.tx, principal):
            raise ForbiddenError(
                "A budget counts all spend, and a policy hides some of it from you.",
                hint="Ask someone who may read every source to set it.",
            )
        tx = change.tx
        budget, meter = _find(tx, tenant, write(change)), BudgetMeter(tx, tenant)
        services.store.revise(tx, tenant.id)  # gates remember whether any budget is enforced
        period = period_around(budget, to_micros(change.now))
        is_same = (folded, added_period) == (read_cursor(tx, tenant, "view/spend"), period)
        spent = added if is_same else meter.add_up(budget, period)
        drop_totals(tx, tenant, budget.id)
        save_totals(tx, tenant, [(budget, period, spent)])
        if spent > budget.limit_micro_usd and (budget.id, period[0]) not in _crossed(tx, tenant, period[:1]):
            report_crossing(change, budget, period)
        return _standing(tx, meter, budget)

    return await services.views.change(principal.tenant, save, by=principal.id)


def count_against_budgets(
    tx: Transaction, tenant: Tenant, costs: Iterable[Cost], *, arrived_at: datetime
) -> list[tuple[StoredBudget, Period]]:
    """Add the costs to the totals. Returns each budget and period that they put over its limit for the first time."""
    over = [
        (budget, period)
        for budget, period, spent in add_to_totals(tx, tenant, _all(tx, tenant), costs)
        # A budget does not judge what arrived before it was set, though a rebuild folds that again.
        if spent > budget.limit_micro_usd and budget.created_at <= arrived_at
    ]
    known = _crossed(tx, tenant, [period[0] for _, period in over]) if over else set()
    return [(budget, period) for budget, period in over if (budget.id, period[0]) not in known]


def erase_from_budgets(change: Change, subject: str) -> None:
    """Delete a budget whose scope is the person, and rename one whose name mentions them."""
    person = mentions_of(subject, change.tenant)
    for budget in _all(change.tx, change.tenant):
        if person.found_in(budget.scope):
            _delete(change, budget.id)
        elif (name := person.removed_from(budget.name)) != budget.name:
            change.tx.execute(sa.update(budgets).filter_by(tenant_id=change.tenant.id, id=budget.id).values(name=name))


def report_crossing(change: Change, budget: StoredBudget, period: tuple[int, int]) -> None:
    change.tx.execute(
        sa.insert(budget_crossings).values(tenant_id=change.tenant.id, budget_id=budget.id, start=period[0])
    )
    first_day = period_name("day", period[0], ZoneInfo(budget.timezone))
    when = "" if budget.period == "total" else f" in the {budget.period} of {first_day}"
    dollars = f"{budget.limit_micro_usd / 1e6:,.6f}".removesuffix("0000")
    title = scrub(f"Spend went over the budget {budget.name} (${dollars}){when}")
    finding = FindingReport(
        kind="budget",
        severity="high",
        subject_kind="budget",
        subject_ref=budget.id,
        title=title,
        detail_hash=sha256(f"{budget.id} {period[0]}".encode()).hexdigest(),
        occurred_at=change.now,
    )
    change.record("finding.reported", finding, source="factbus.finops")


def _checked(principal: Principal, wanted: NewBudget) -> NewBudget:
    for name in wanted.scope:
        dimension(name, field="scope")
    # An address in a session's id is stored masked.
    scope = {
        name: without_addresses(it, principal.tenant.key) if name == "session" else it
        for name, it in wanted.scope.items()
    }
    return structs.replace(wanted, scope=scope, timezone=read_zone(wanted.timezone).key)


def _terms(wanted: NewBudget) -> dict[str, str | int | bool]:
    return {"limit_micro_usd": wanted.limit_micro_usd, "period": wanted.period, "enforce": wanted.enforce}


def _standing(tx: Transaction, meter: BudgetMeter, budget: StoredBudget) -> Budget:
    period = period_around(budget, to_micros(tx.now))
    spent, start = meter.spent(budget, period), None if budget.period == "total" else from_micros(period[0])
    return Budget(**asdict(budget), period_start=start, spent_micro_usd=spent, crossed=spent > budget.limit_micro_usd)


def _crossed(tx: Transaction, tenant: Tenant, starts: Collection[int]) -> set[tuple[str, int]]:
    """The budgets and periods, from the first of these starts to the last, that have had their finding."""
    query = sa.select(*budget_crossings.c["budget_id", "start"]).filter_by(tenant_id=tenant.id)
    rows = tx.rows(query.where(budget_crossings.c.start.between(min(starts), max(starts))))
    return {(id, start) for id, start in rows}


def _meter(tx: Transaction, principal: Principal) -> BudgetMeter:
    return BudgetMeter(tx, principal.tenant, hidden_cost_sources(tx, principal))


def _all(tx: Transaction, tenant: Tenant) -> list[StoredBudget]:
    return [from_row(StoredBudget, row) for row in tx.rows(_ALL, {"tenant": tenant.id})]


def _find(tx: Transaction, tenant: Tenant, id: str) -> StoredBudget:
    row = tx.row(sa.select(budgets).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such budget.", hint="See `factbus budgets list` for the ids.")
    return from_row(StoredBudget, row)


def _delete(change: Change, id: str) -> None:
    _find(change.tx, change.tenant, id)
    change.tx.execute(sa.delete(budgets).filter_by(tenant_id=change.tenant.id, id=id))
    change.tx.execute(sa.delete(budget_crossings).filter_by(tenant_id=change.tenant.id, budget_id=id))
    drop_totals(change.tx, change.tenant, id)
    change.record_admin("budget.deleted", id)
