"""The operations on spend and budgets."""

from datetime import date, datetime, timedelta
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, field

from factbus.api.bodies import Body, Name
from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import Names, PageRequest, Query, Seq
from factbus.api.views import ViewPage
from factbus.events.canonical import MAX_INTEGER

Provenance = Literal["estimated", "billed"]
BudgetPeriod = Literal["day", "week", "month", "total"]

MAX_GROUPS = 10_000


class SpendQuery(Query, frozen=True):
    """`since` and `until` stay text, since a bare date can only be read together with `timezone`."""

    group_by: Annotated[
        Names, Meta(description="model, provider, agent, actor, session, day, week, month or label:NAME.")
    ] = ()
    since: Annotated[str | None, Meta(description="From this time (RFC 3339), or this day in `timezone`.")] = None
    until: Annotated[str | None, Meta(description="Before this time or day.")] = None
    provenance: Provenance = "estimated"
    as_of_seq: Annotated[Seq | None, Meta(description="Leave out what was recorded later.")] = None
    timezone: Annotated[str, Meta(description="The IANA time zone of periods, and of days in the range.")] = "UTC"
    scope: Annotated[
        tuple[str, ...], Meta(description="Only this spend, as in `agent=triage` or `label:team=search`. Repeatable.")
    ] = ()
    limit: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_GROUPS)] | None,
        Meta(description="The most groups to return. The default is all of them, or 1,000 when grouping by session."),
    ] = None
    cursor: Annotated[str | None, Meta(description="The `cursor` of the page before.")] = None

    @classmethod
    def of_last_days(cls, days: int | None, today: date, *group_by: str, provenance: Provenance = "estimated") -> Self:
        """That many UTC days, ending with today. None is all time."""
        if days is None:
            return cls(group_by, provenance=provenance)
        tomorrow = today + timedelta(days=1)
        return cls(group_by, str(tomorrow - timedelta(days=days)), str(tomorrow), provenance)


class SpendTotals(Struct):
    """Unpriced calls are among `calls` but add no cost. Calls that never reported their usage are counted apart."""

    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_micro_usd: int
    unpriced_calls: int
    calls_without_usage: int


class SpendGroup(SpendTotals):
    key: dict[str, str | None]


class Reporter(Struct):
    """A token that may publish. One that has gone quiet is spend that nobody sees."""

    id: str
    name: str
    role: str
    user: str | None
    agent: str | None
    last_seen_at: datetime | None


class UncountedUsage(Struct):
    """Telemetry that was refused or not read, and may have held spend. `count` is of all time, not of the range."""

    reason: str
    description: str
    count: int
    last_seen: datetime


class SpendReport(Struct):
    """Asking again with this `as_of_seq` gives the same numbers, whatever has arrived since."""

    totals: SpendTotals
    groups: list[SpendGroup]
    provenance: Provenance
    as_of_seq: int
    tokens: list[Reporter]
    stale: bool
    timezone: str
    uncounted: list[UncountedUsage]
    damaged: list[tuple[int, int]]
    labels: list[str] = field(default_factory=list)  # the names of those on the spend in range
    cursor: str | None = None
    has_more: bool = False


class NewBudget(Body, frozen=True, kw_only=True):
    """`scope` narrows it, as in `{"agent": "invoice-reviewer", "label:team": "billing"}`."""

    name: Name
    limit_micro_usd: Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
    period: BudgetPeriod = "month"
    scope: Annotated[dict[Name, Name], Meta(max_length=20)] = field(default_factory=dict)
    provenance: Provenance = "estimated"
    timezone: Annotated[Name, Meta(description="The IANA time zone in which periods begin.")] = "UTC"
    enforce: Annotated[bool, Meta(description="While it is crossed, stop the agents in its scope.")] = False


class StoredBudget(Struct, kw_only=True):
    id: str
    name: str
    limit_micro_usd: int
    period: BudgetPeriod
    scope: dict[str, str]
    provenance: Provenance
    timezone: str
    enforce: bool = False
    created_at: datetime


class Budget(StoredBudget, kw_only=True):
    """A budget, and how it stands in the present period."""

    period_start: datetime | None
    spent_micro_usd: int
    crossed: bool


_BUDGETS = "/v1/m/finops/budgets"
_WRITE = "finops:budget:write"
READ = PerEvent("finops:spend:read")

GET_SPEND = Operation("GET", "/v1/m/finops/spend", SpendQuery, SpendReport, permission=READ)
LIST_BUDGETS = Operation("GET", _BUDGETS, PageRequest, ViewPage[Budget], permission=READ)
GET_BUDGET = Operation("GET", f"{_BUDGETS}/{{id}}", None, Budget, permission=READ)
CREATE_BUDGET = Operation("POST", _BUDGETS, NewBudget, Budget, permission=_WRITE, status=201)
REPLACE_BUDGET = Operation("PUT", f"{_BUDGETS}/{{id}}", NewBudget, Budget, permission=_WRITE)
DELETE_BUDGET = Operation("DELETE", f"{_BUDGETS}/{{id}}", None, None, permission=_WRITE)
