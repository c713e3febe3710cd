"""What has been spent from a budget: a running total for each period, and adding it up where there is none.

A total is made by adding up its period once, and from then on moves with each batch of costs. It is dropped whenever
that could go wrong: when the budget changes, the view is rebuilt, or an erasure or expiry renames charges.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from factbus.access.agents import bare_name
from factbus.features.spend.api import BudgetPeriod, StoredBudget
from factbus.features.spend.charges import DIMENSIONS, Charge
from factbus.features.spend.periods import HOUR, period_at
from factbus.features.spend.ranges import EARLIEST, LATEST, shares
from factbus.features.spend.tables import AMOUNTS, budget_totals
from factbus.ledger.tenants import Tenant
from factbus.store.sums import CEILING
from factbus.store.transaction import Transaction

Period = tuple[int, int]
_Term = tuple[str, str]  # such as ("label:team", "search")

COST = AMOUNTS.index("cost_micro_usd")

_QUARTER_HOUR = HOUR // 4  # the day of every time zone starts on one
_REPLACE = "(tenant_id, budget_id, start) DO UPDATE SET spent = excluded.spent"


class Cost(NamedTuple):
    charge: Charge
    time: int
    micro_usd: int


class CostIndex:
    """Finds the costs in a budget's scope without trying each."""

    def __init__(self, costs: Iterable[Cost]) -> None:
        self._costs = list(costs)
        self._with_term: dict[_Term, set[int]] = defaultdict(set)
        for number, cost in enumerate(self._costs):
            for term in _terms_of(cost.charge):
                self._with_term[term].add(number)

    def within(self, scope: frozenset[_Term]) -> Iterator[Cost]:
        fewest, *others = sorted((self._with_term[term] for term in scope), key=len)
        return (self._costs[number] for number in fewest.intersection(*others))


class BudgetMeter:
    """Adds up each period at most once, however many budgets ask about it."""

    def __init__(self, tx: Transaction, tenant: Tenant, hidden: Collection[str] = ()) -> None:
        @cache
        def read(period: Period, by_session: bool) -> CostIndex:
            found = shares(tx, tenant, *period, by_session=by_session)
            return CostIndex(Cost(it.charge, it.period, it.numbers[COST]) for it in found if it.source not in hidden)

        self._read: Callable[[Period, bool], CostIndex] = read
        self._tx = tx
        self._tenant = tenant
        self._sees_all = not hidden

    def spent(self, budget: StoredBudget, period: Period) -> int:
        key = {"tenant_id": self._tenant.id, "budget_id": budget.id, "start": period[0]}
        total: int | None = self._tx.scalar(sa.select(budget_totals.c.spent).filter_by(**key))
        return total if total is not None and self._sees_all else self.add_up(budget, period)

    def add_up(self, budget: StoredBudget, period: Period) -> int:
        return sum(cost.micro_usd for cost in self._costs(budget, period))

    def agents(self, budget: StoredBudget, period: Period) -> set[str]:
        """Those that have spent from it."""
        return {bare_name(cost.charge.agent) for cost in self._costs(budget, period) if cost.charge.agent}

    def _costs(self, budget: StoredBudget, period: Period) -> Iterator[Cost]:
        return self._read(period, "session" in budget.scope).within(_scope_of(budget))


def add_to_totals(
    tx: Transaction, tenant: Tenant, budgets: Sequence[StoredBudget], costs: Iterable[Cost]
) -> list[tuple[StoredBudget, Period, int]]:
    """Count costs that the view has just folded in. Returns each budget and period that they touch, with its total."""
    changes = list(_changes(budgets, costs)) if budgets else []
    if not changes:
        return []
    starts = [period[0] for _, period, _ in changes]
    stored = sa.select(*budget_totals.c["budget_id", "start", "spent"]).filter_by(tenant_id=tenant.id)
    rows = tx.rows(stored.where(budget_totals.c.start.between(min(starts), max(starts))))
    before, meter = {(id, start): spent for id, start, spent in rows}, BudgetMeter(tx, tenant)
    totals = []
    for budget, period, more in changes:
        spent = before.get((budget.id, period[0]))
        totals.append((budget, period, meter.add_up(budget, period) if spent is None else spent + more))
    save_totals(tx, tenant, totals)
    return totals


def save_totals(tx: Transaction, tenant: Tenant, totals: Iterable[tuple[StoredBudget, Period, int]]) -> None:
    rows = []
    for budget, period, spent in totals:
        if abs(spent) < CEILING:
            rows.append((tenant.id, budget.id, period[0], spent))
        else:  # too large for its column
            drop_totals(tx, tenant, budget.id)
    tx.insert_rows(budget_totals, rows, on_conflict=_REPLACE)


def drop_totals(tx: Transaction, tenant: Tenant, budget_id: str | None = None) -> None:
    of_budget = [budget_totals.c.budget_id == budget_id] if budget_id else []
    tx.execute(sa.delete(budget_totals).where(budget_totals.c.tenant_id == tenant.id, *of_budget))


def period_around(budget: StoredBudget, time: int) -> Period:
    return _period(budget.period, budget.timezone, time)


def _period(unit: BudgetPeriod, timezone: str, time: int) -> Period:
    return (EARLIEST, LATEST) if unit == "total" else period_at(unit, time, ZoneInfo(timezone))[:2]


def _changes(budgets: Sequence[StoredBudget], costs: Iterable[Cost]) -> Iterator[tuple[StoredBudget, Period, int]]:
    by_quarter: dict[tuple[Charge, int], int] = defaultdict(int)
    for charge, time, micro_usd in costs:
        by_quarter[charge, time - time % _QUARTER_HOUR] += micro_usd
    index, period_of = CostIndex(Cost(*key, micro_usd) for key, micro_usd in by_quarter.items()), cache(_period)

    @cache
    def by_period(scope: frozenset[_Term], unit: BudgetPeriod, timezone: str) -> list[tuple[Period, int]]:
        sums: dict[Period, int] = defaultdict(int)
        for cost in index.within(scope):
            sums[period_of(unit, timezone, cost.time)] += cost.micro_usd
        return sorted(sums.items())

    for budget in budgets:
        for period, more in by_period(_scope_of(budget), budget.period, budget.timezone):
            yield budget, period, more


def _scope_of(budget: StoredBudget) -> frozenset[_Term]:
    return frozenset([("provenance", budget.provenance), *(_term(*each) for each in budget.scope.items())])


def _terms_of(charge: Charge) -> Iterator[_Term]:
    yield "provenance", charge.provenance
    yield from (_term(name, value) for name in DIMENSIONS if (value := getattr(charge, name)))
    yield from ((f"label:{name}", value) for name, value in dict(charge.labels).items())


def _term(name: str, value: str) -> _Term:
    """An agent is the same with and without `agent:` before its name."""
    return name, bare_name(value) if name == "agent" else value
