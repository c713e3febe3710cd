"""Budgets: a limit on some part of spend, and one finding in each period that goes over it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from hashlib import sha256
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec import Meta, Struct, field, structs
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name
from factbus.api.queries import PageRequest
from factbus.errors import ConflictError, ForbiddenError, NotFoundError
from factbus.events.canonical import MAX_INTEGER
from factbus.events.masking import scrub, without_addresses
from factbus.events.mentions import Mentions
from factbus.events.payloads import FindingReport
from factbus.features.insights.charges import CHARGES, Charge, Provenance, dimension
from factbus.features.insights.periods import HOUR, period_at, period_name, read_zone
from factbus.features.insights.spend import PERMISSION
from factbus.features.insights.spend_ranges import EARLIEST, LATEST, Share, shares
from factbus.features.insights.tables import AMOUNTS, budget_crossings, budgets
from factbus.features.insights.visibility import ViewPage, hidden_sources
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views
from factbus.store.columns import from_micros, to_micros
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction

MAX_BUDGETS = 1000
WRITE_PERMISSION = "finops:budget:write"

Period = Literal["day", "week", "month", "total"]

_QUARTER_HOUR = HOUR // 4  # the day of every time zone starts on one
_COST = AMOUNTS.index("cost_micro_usd")


class NewBudget(Body, frozen=True, kw_only=True):
    """`scope` narrows it, as in `{"agent": "invoice-reviewer", "label:team": "billing"}`."""

    name: Name
    limit_micro_usd: Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
    period: Period = "month"
    scope: Annotated[dict[Name, Name], Meta(max_length=20)] = field(default_factory=dict)
    provenance: Provenance = "estimated"
    timezone: Annotated[Name, Meta(description="The IANA time zone in which periods begin.")] = "UTC"


class StoredBudget(Struct, kw_only=True):
    id: str
    name: str
    limit_micro_usd: int
    period: Period
    scope: dict[str, str]
    provenance: Provenance
    timezone: str
    created_at: datetime

    def period_around(self, time: int) -> tuple[int, int]:
        return (
            (EARLIEST, LATEST) if self.period == "total" else period_at(self.period, time, ZoneInfo(self.timezone))[:2]
        )

    def covers(self, charge: Charge) -> bool:
        in_scope = all(dimension(name, field="scope")(charge) == value for name, value in self.scope.items())
        return in_scope and charge.provenance == self.provenance


class Budget(StoredBudget, kw_only=True):
    """A budget, and how it stands in the present period."""

    period_start: datetime | None
    spent_micro_usd: int
    crossed: bool


class _Meter:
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
        return sum(share.numbers[_COST] for share in within if budget.covers(share.charge))

    def is_newly_over(self, budget: StoredBudget, period: tuple[int, int]) -> bool:
        known = sa.select(budget_crossings).filter_by(tenant_id=self._tenant.id, budget_id=budget.id, start=period[0])
        return not self._tx.row(known) and self.spent(budget, period) > budget.limit_micro_usd

    def standing(self, budget: StoredBudget) -> Budget:
        period = budget.period_around(to_micros(self._tx.now))
        spent, start = self.spent(budget, period), None if budget.period == "total" else from_micros(period[0])
        return Budget(
            **asdict(budget), period_start=start, spent_micro_usd=spent, crossed=spent > budget.limit_micro_usd
        )


class Budgets:
    def __init__(self, ledger: Ledger, views: Views) -> None:
        self._ledger = ledger
        self._views = views

    async def create(self, principal: Principal, wanted: NewBudget) -> Budget:
        wanted = _checked(principal, wanted)

        def create(change: Change) -> str:
            tx, tenant, id_ = change.tx, change.tenant, new_id()
            if tx.scalar(sa.select(sa.func.count()).where(budgets.c.tenant_id == tenant.id)) >= MAX_BUDGETS:
                raise ConflictError(f"A tenant may have {MAX_BUDGETS} budgets.", hint="Delete some.")
            tx.execute(sa.insert(budgets).values(tenant_id=tenant.id, id=id_, created_at=change.now, **asdict(wanted)))
            change.record_admin("budget.created", id_, limit_micro_usd=wanted.limit_micro_usd, period=wanted.period)
            return id_

        return await self._save(principal, create)

    async def replace(self, principal: Principal, id: str, wanted: NewBudget) -> Budget:
        """A change to anything but the name makes it a new limit, which can be crossed anew."""

        wanted = _checked(principal, wanted)

        def replace(change: Change) -> str:
            before = _find(change.tx, change.tenant, id)
            change.tx.execute(sa.update(budgets).filter_by(tenant_id=change.tenant.id, id=id).values(**asdict(wanted)))
            if any(getattr(before, name) != value for name, value in asdict(wanted).items() if name != "name"):
                change.tx.execute(sa.delete(budget_crossings).filter_by(tenant_id=change.tenant.id, budget_id=id))
            change.record_admin("budget.updated", id, limit_micro_usd=wanted.limit_micro_usd, period=wanted.period)
            return id

        return await self._save(principal, replace)

    async def delete(self, principal: Principal, id: str) -> None:
        principal.require(WRITE_PERMISSION)
        await self._views.change(principal.tenant, lambda change: _delete(change, id), by=principal.id)

    async def get(self, principal: Principal, id: str) -> Budget:
        principal.require_role(PERMISSION)
        await self._views.catch_up(principal.tenant, "spend")
        return await self._ledger.store.read(lambda tx: _meter(tx, principal).standing(_find(tx, principal.tenant, id)))

    async def list(self, principal: Principal, page: PageRequest) -> ViewPage[Budget]:
        principal.require_role(PERMISSION)
        is_current = await self._views.catch_up(principal.tenant, "spend")

        def read(tx: Transaction) -> ViewPage[Budget]:
            meter, query = _meter(tx, principal), sa.select(budgets).filter_by(tenant_id=principal.tenant.id)
            found = read_page(tx, query, page, by=budgets.c.id, build=lambda row: from_row(StoredBudget, row))
            return ViewPage(list(map(meter.standing, found.items)), found.cursor, found.has_more, not is_current)

        return await self._ledger.store.read(read)

    async def _save(self, principal: Principal, write: Callable[[Change], str]) -> Budget:
        await self._views.catch_up(principal.tenant, "spend")

        def save(change: Change) -> Budget:
            if _hidden(change.tx, principal):
                raise ForbiddenError(
                    "A budget counts all spend, and a policy hides some of it from you.",
                    hint="Ask someone who may read every source to set it.",
                )
            budget, meter = _find(change.tx, change.tenant, write(change)), _Meter(change.tx, change.tenant)
            if meter.is_newly_over(budget, period := budget.period_around(to_micros(change.now))):
                report_crossing(change, budget, period)
            return meter.standing(budget)

        return await self._views.change(principal.tenant, save, by=principal.id)


def new_crossings(
    tx: Transaction, tenant: Tenant, touched: Iterable[tuple[Charge, int]], *, arrived_at: datetime
) -> Iterator[tuple[StoredBudget, tuple[int, int]]]:
    """Look at each period in which one of these charges, at its time, counts against a budget."""
    # A budget does not judge what arrived before it was set, though a rebuild folds that again.
    watching = [budget for budget in _all(tx, tenant) if budget.created_at <= arrived_at]
    meter = _Meter(tx, tenant)
    quarters: defaultdict[Charge, set[int]] = defaultdict(set)
    for charge, time in touched if watching else ():
        quarters[charge].add(time - time % _QUARTER_HOUR)
    for budget in watching:
        times = set[int]().union(*(times for charge, times in quarters.items() if budget.covers(charge)))
        for period in sorted(set(map(budget.period_around, times))):
            if meter.is_newly_over(budget, period):
                yield budget, period


def erase_from_budgets(change: Change, person: Mentions) -> None:
    """A budget for the person goes with them; one that only mentions them is renamed."""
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
    principal.require(WRITE_PERMISSION)
    for name in wanted.scope:
        dimension(name, field="scope")
    # An address in a session's id is stored masked.
    scope = {
        name: without_addresses(it, principal.tenant.key) if name == "session" else it
        for name, it in wanted.scope.items()
    }
    return structs.replace(wanted, scope=scope, timezone=read_zone(wanted.timezone).key)


def _hidden(tx: Transaction, principal: Principal) -> set[str]:
    return hidden_sources(tx, principal, PERMISSION, "cost.sampled", CHARGES.sources(principal.tenant))


def _meter(tx: Transaction, principal: Principal) -> _Meter:
    return _Meter(tx, principal.tenant, _hidden(tx, principal))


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
