"""Spend for any days, grouped and narrowed as the reader chooses; the same as CSV; and the budgets."""

import csv
import io
import sys
from datetime import date
from decimal import Decimal
from typing import NamedTuple, get_args
from urllib.parse import parse_qsl, urlencode
from zoneinfo import ZoneInfo

from litestar import Response
from msgspec.structs import replace

from factbus.api.queries import PageRequest
from factbus.api.views import ViewPage
from factbus.errors import InvalidError, NotFoundError, UnavailableError
from factbus.features.spend import api
from factbus.features.spend.charges import DIMENSIONS
from factbus.features.spend.day_ranges import DayRange, days_to_draw, named_ranges, read_days
from factbus.features.spend.periods import CALENDAR_UNITS, period_at, read_zone, zone_names
from factbus.features.spend.tables import AMOUNTS
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.daily_spend import daily_spend
from factbus.server.console.rendering import HEADERS, Html
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.wording import spelt_out
from factbus.store.columns import from_micros, to_micros
from factbus.text import spreadsheet_text

SHORT_LIST = 10

_DEFAULT_PERIOD = "30d"
# Opening a group shows it by the first of these that is still open.
_NEXT_GROUPINGS = ("agent", "actor", "session", "provider")

pages = Pages("/console/spend", MenuEntry(40, "Spend", "spend", "finops:spend:read"))


class SpendChoice(NamedTuple):
    """What the page's address asks for. `period` is None if it gives dates. An empty value in `scope` is no value."""

    period: str | None
    days: DayRange
    today: date
    scope: dict[str, str]
    group_by: str
    query: api.SpendQuery

    def scope_with(self, name: str, value: str | None) -> str:
        return urlencode(self.scope | {name: value or ""})

    def scope_without(self, name: str) -> str | None:
        return urlencode({other: value for other, value in self.scope.items() if other != name}) or None


@pages.show()
async def show_spend(ctx: PageContext) -> Html:
    try:
        return await _render_spend(ctx, _choice(ctx))
    except InvalidError as error:
        ctx.error = error
        return ctx.render("spend", choice=None, zones=zone_names(), groupings=_groupings(ctx, []))


@pages.show("/csv")
async def download_spend(ctx: PageContext) -> Html:
    """Every group, not only a page of them."""
    choice = _choice(ctx)
    names = ("day", "model") if "chart" in ctx.query else (choice.group_by,)
    report = await _report(ctx, choice, *names, limit=sys.maxsize)
    if report.stale:  # a file has nowhere to say so
        raise UnavailableError("Spend is still catching up with the log.", hint="Download it again in a moment.")
    file = f"{report.provenance}-spend-{choice.days.first or 'start'}-to-{choice.days.last or 'end'}.csv"
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{file}"'}
    # Without the byte-order mark, Excel garbles names that are not ASCII.
    return Response(_as_csv(report, names).encode("utf-8-sig"), media_type="text/csv", headers=headers)


@pages.show("/budgets")
async def show_budgets(ctx: PageContext) -> Html:
    budgets = await ctx.services.call(api.LIST_BUDGETS, ctx.principal, ctx.page)
    return ctx.render("budgets", budgets=budgets, spend_under=_spend_under, heading="Budgets")


@pages.show("/budgets/{id:str}")
async def show_budget(ctx: PageContext, id: str) -> Html:
    budget = await ctx.services.call(api.GET_BUDGET, ctx.principal, id)
    return ctx.render("budgets", budgets=ViewPage([budget], None, False), spend_under=_spend_under, heading=budget.name)


@pages.show("/{rest:path}")
async def show_nothing(_ctx: PageContext, rest: str) -> Html:
    raise NotFoundError("Spend has no such page.", hint="Check the address, or pick a page from the menu.")


def _choice(ctx: PageContext) -> SpendChoice:
    zone = read_zone(ctx.query.get("timezone", "UTC"))
    today = ctx.now.astimezone(zone).date()
    named, days, period = named_ranges(today), read_days(ctx.query.get("from"), ctx.query.get("to")), None
    if not any(days):
        period = ctx.choice("period", named, _DEFAULT_PERIOD)
        days = named[period]
    scope = dict(parse_qsl(ctx.query.get("scope", ""), keep_blank_values=True))
    group_by = ctx.query.get("group_by") or next((name for name in _NEXT_GROUPINGS if name not in scope), "day")
    query = api.SpendQuery(
        since=days.since,
        until=days.until,
        provenance=ctx.choice("provenance", get_args(api.Provenance), "estimated"),
        timezone=zone.key,
        scope=tuple(f"{name}={value}" for name, value in scope.items()),
    )
    return SpendChoice(period, days, today, scope, group_by, query)


async def _report(
    ctx: PageContext, choice: SpendChoice, *group_by: str, limit: int | None = None, cursor: str | None = None
) -> api.SpendReport:
    query = replace(choice.query, group_by=group_by, limit=limit, cursor=cursor)
    return await ctx.services.call(api.GET_SPEND, ctx.principal, query)


async def _render_spend(ctx: PageContext, choice: SpendChoice) -> Html:
    def address(first: date, last: date) -> str:
        return ctx.url(None, period=None, to=last, **{"from": first})

    by_day = await _report(ctx, choice, "day", "model")
    with_spend = {date.fromisoformat(str(group.key["day"])) for group in by_day.groups}
    last, length = days_to_draw(choice.days, with_spend, choice.today)
    beside = "agent" if choice.group_by == "model" else "model"
    return ctx.render(
        "spend",
        choice=choice,
        zones=zone_names(),
        groupings=_groupings(ctx, by_day.labels),
        daily=daily_spend(by_day, length, last, address),
        grouped=await _report(ctx, choice, choice.group_by, limit=PAGE_SIZE, cursor=ctx.query.get("cursor")),
        beside=beside,
        beside_report=await _report(ctx, choice, beside, limit=SHORT_LIST),
        budgets=await ctx.services.call(api.LIST_BUDGETS, ctx.principal, PageRequest(SHORT_LIST)),
        spend_under=_spend_under,
    )


def _groupings(ctx: PageContext, labels: list[str]) -> list[str]:
    """The one that is chosen stays on the menu, though no spend in this range has that label."""
    offered = [*DIMENSIONS, *(f"label:{name}" for name in labels), *CALENDAR_UNITS]
    return list(dict.fromkeys([*offered, ctx.query.get("group_by", "agent")]))


def _spend_under(budget: api.Budget) -> str:
    """The address of the spend that a budget counts in its present period."""
    query = {"timezone": budget.timezone, "provenance": budget.provenance, "scope": urlencode(budget.scope)}
    if budget.period == "total" or budget.period_start is None:
        return f"{pages.prefix}?{urlencode(query | {'period': 'all'})}"
    zone = ZoneInfo(budget.timezone)
    period = period_at(budget.period, to_micros(budget.period_start), zone)
    days = {"from": str(period.first_day), "to": str(from_micros(period.end - 1).astimezone(zone).date())}
    return f"{pages.prefix}?{urlencode(query | days)}"


def _as_csv(report: api.SpendReport, names: tuple[str, ...]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*names, "cost_usd", *AMOUNTS])
    for group in report.groups:
        key = (spreadsheet_text(spelt_out(group.key[name] or "")) for name in names)
        writer.writerow([*key, Decimal(group.cost_micro_usd).scaleb(-6), *(getattr(group, name) for name in AMOUNTS)])
    return text.getvalue()
