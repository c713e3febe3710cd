"""Budgets: a limit on some part of spend, and one finding in each period that goes over it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from hashlib import sha256
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec import structs
from msgspec.structs import asdict

from factbus.access.agents import bare_name, require_no_stopped_agent
from factbus.access.principal import Principal
from factbus.api.queries import PageRequest
from factbus.api.views import ViewPage
from factbus.errors import ConflictError, ForbiddenError, NotFoundError
from factbus.events.masking import scrub, without_addresses
from factbus.events.payloads import FindingReport
from factbus.features.spend import api
from factbus.features.spend.api import Budget, NewBudget, StoredBudget
from factbus.features.spend.charges import Charge, dimension
from factbus.features.spend.periods import HOUR, period_at, period_name, read_zone
from factbus.features.spend.ranges import EARLIEST, LATEST, Share, shares
from factbus.features.spend.service import hidden_cost_sources
from factbus.features.spend.tables import AMOUNTS, budget_crossings, budgets
from factbus.ids import new_id
from factbus.ledger.change import Change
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

_QUARTER_HOUR = HOUR // 4  # the day of every time zone starts on one
_COST = AMOUNTS.index("cost_micro_usd")


class BudgetMeter:
    """Reads each period once, however many budgets ask about it."""

    def __init__(self, tx: Transaction, tenant: Tenant, hidden: Collection[str] = ()) -> None:
        @cache
        def read(start: int, end: int, by_session: bool) -> list[Share]:
            return [each for each in shares(tx, tenant, start, end, by_session=by_session) if each.source not in hidden]

        self._read: Callable[[int, int, bool], list[Share]] = read
        self._tx = tx
        self._tenant = tenant

    def spent(self, budget: StoredBudget, period: tuple[int, int]) -> int:
        within = self._read(*period, "session" in budget.scope)
        return sum(share.numbers[_COST] for share in within if _covers(budget, share.charge))

    def agents(self, budget: StoredBudget, period: tuple[int, int]) -> set[str]:
        """Those that have spent from it."""
        charges = (share.charge for share in self._read(*period, "session" in budget.scope))
        return {bare_name(charge.agent) for charge in charges if charge.agent and _covers(budget, charge)}

    def is_newly_over(self, budget: StoredBudget, period: tuple[int, int]) -> bool:
        known = sa.select(budget_crossings).filter_by(tenant_id=self._tenant.id, budget_id=budget.id, start=period[0])
        return not self._tx.row(known) and self.spent(budget, period) > budget.limit_micro_usd

    def standing(self, budget: StoredBudget) -> Budget:
        period = period_around(budget, to_micros(self._tx.now))
        spent, start = self.spent(budget, period), None if budget.period == "total" else from_micros(period[0])
        return Budget(
            **asdict(budget), period_start=start, spent_micro_usd=spent, crossed=spent > budget.limit_micro_usd
        )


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

    return await _save(services, principal, create)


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

    return await _save(services, principal, replace)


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
    return await services.store.read(lambda tx: _meter(tx, principal).standing(_find(tx, principal.tenant, id)))


@serves(api.LIST_BUDGETS)
async def list_budgets(services: Services, principal: Principal, page: PageRequest) -> ViewPage[Budget]:
    """The budgets, and how each stands in its present period."""
    is_current = await services.views.catch_up(principal.tenant, "spend")

    def read(tx: Transaction) -> ViewPage[Budget]:
        meter, query = _meter(tx, principal), sa.select(budgets).filter_by(tenant_id=principal.tenant.id)
        found = read_page(tx, query, page, by=budgets.c.id, build=lambda row: from_row(StoredBudget, row))
        return ViewPage(list(map(meter.standing, found.items)), found.cursor, found.has_more, not is_current)

    return await services.store.read(read)


async def _save(services: Services, principal: Principal, write: Callable[[Change], str]) -> Budget:
    """Run `write`, which returns a budget's id, and raise a finding if spend is over that budget already."""
    await services.views.catch_up(principal.tenant, "spend")

    def save(change: Change) -> Budget:
        if hidden_cost_sources(change.tx, principal):
            raise ForbiddenError(
                "A budget counts all spend, and a policy hides some of it from you.",
                hint="Ask someone who may read every source to set it.",
            )
        budget, meter = _find(change.tx, change.tenant, write(change)), BudgetMeter(change.tx, change.tenant)
        services.store.revise(change.tx, change.tenant.id)  # gates remember whether any budget is enforced
        if meter.is_newly_over(budget, period := period_around(budget, to_micros(change.now))):
            report_crossing(change, budget, period)
        return meter.standing(budget)

    return await services.views.change(principal.tenant, save, by=principal.id)


def new_crossings(
    tx: Transaction, tenant: Tenant, touched: Iterable[tuple[Charge, int]], *, arrived_at: datetime
) -> Iterator[tuple[StoredBudget, tuple[int, int]]]:
    """Each budget and period that these charges, at their times, have put over its limit for the first time."""
    # A budget does not judge what arrived before it was set, though a rebuild folds that again.
    watching = [budget for budget in _all(tx, tenant) if budget.created_at <= arrived_at]
    meter = BudgetMeter(tx, tenant)
    quarters: defaultdict[Charge, set[int]] = defaultdict(set)
    for charge, time in touched if watching else ():
        quarters[charge].add(time - time % _QUARTER_HOUR)
    for budget in watching:
        times = set[int]().union(*(times for charge, times in quarters.items() if _covers(budget, charge)))
        for period in sorted({period_around(budget, time) for time in times}):
            if meter.is_newly_over(budget, period):
                yield budget, period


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


def period_around(budget: StoredBudget, time: int) -> tuple[int, int]:
    if budget.period == "total":
        return EARLIEST, LATEST
    return period_at(budget.period, time, ZoneInfo(budget.timezone))[:2]


def _covers(budget: StoredBudget, charge: Charge) -> bool:
    in_scope = all(_is_charged_to(charge, name, value) for name, value in budget.scope.items())
    return in_scope and charge.provenance == budget.provenance


def _is_charged_to(charge: Charge, name: str, value: str) -> bool:
    if name == "agent" and charge.agent:
        return bare_name(charge.agent) == bare_name(value)
    return dimension(name, field="scope")(charge) == value


def _meter(tx: Transaction, principal: Principal) -> BudgetMeter:
    return BudgetMeter(tx, principal.tenant, hidden_cost_sources(tx, principal))


def _all(tx: Transaction, tenant: Tenant) -> list[StoredBudget]:
    rows = tx.rows(sa.select(budgets).filter_by(tenant_id=tenant.id).order_by(budgets.c.id))
    return [from_row(StoredBudget, row) for row in rows]


def _find(tx: Transaction, tenant: Tenant, id: str) -> StoredBudget:
    row = tx.row(sa.select(budgets).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such budget.", hint="See `factbus budgets list` for the ids.")
    return from_row(StoredBudget, row)


def _delete(change: Change, id: str) -> None:
    _find(change.tx, change.tenant, id)
    change.tx.execute(sa.delete(budgets).filter_by(tenant_id=change.tenant.id, id=id))
    change.tx.execute(sa.delete(budget_crossings).filter_by(tenant_id=change.tenant.id, budget_id=id))
    change.record_admin("budget.deleted", id)
