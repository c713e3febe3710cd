"""Spend by day, model and agent."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from factbus.api.queries import PageRequest
from factbus.features.insights.budgets import Budgets
from factbus.features.insights.charges import Provenance
from factbus.features.insights.spend import Spend, SpendGroup, SpendQuery, SpendReport
from factbus.server.console.charts import Bar, Chart, bar_chart
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.wording import compact, counted, dollars

PERIODS = {"7d": 7, "30d": 30, "90d": 90, "all": None}
MAX_SERIES = 5

_MOST_DAYS_DRAWN = 90
_PROVENANCES: tuple[Provenance, ...] = ("estimated", "billed")

pages = Pages("/console/spend", MenuEntry(40, "Spend", "spend", "finops:spend:read"))


class DailySpend(NamedTuple):
    """`models` names the chart's series, the dearest first."""

    report: SpendReport
    models: list[str]
    chart: Chart


@pages.show()
async def show_spend(ctx: PageContext) -> Html:
    period, provenance = ctx.choice("period", PERIODS, "30d"), ctx.choice("provenance", _PROVENANCES, "estimated")
    days = PERIODS[period]
    return ctx.render(
        "spend",
        period=period,
        provenance=provenance,
        daily=await daily_spend(ctx, days, provenance),
        by_model=await _report(ctx, days, provenance, "model"),
        by_agent=await _report(ctx, days, provenance, "agent"),
        budgets=await ctx.services[Budgets].list(ctx.principal, PageRequest()),
    )


async def daily_spend(ctx: PageContext, days: int | None, provenance: Provenance = "estimated") -> DailySpend:
    """The last so many days. Of all time, the chart has the latest stretch in which anything was spent."""
    report = await _report(ctx, days, provenance, "day", "model")
    by_day: defaultdict[date, list[SpendGroup]] = defaultdict(list)
    costs: Counter[str] = Counter()
    for group in report.groups:
        by_day[date.fromisoformat(str(group.key["day"]))].append(group)
        costs[str(group.key["model"])] += group.cost_micro_usd
    priced = [model for model, cost in costs.most_common() if cost > 0]
    named = priced[:MAX_SERIES]
    last = ctx.now.date() if days else max(by_day, default=ctx.now.date())
    drawn = min(days or _MOST_DAYS_DRAWN, last.toordinal())
    bars = [_bar(day := last - timedelta(days=back), by_day[day], named) for back in reversed(range(drawn))]
    models = named if priced == named else [*named, "others"]
    return DailySpend(report, models, bar_chart(bars, _axis_label, least_step=1000))


async def _report(ctx: PageContext, days: int | None, provenance: Provenance, *group_by: str) -> SpendReport:
    tomorrow = datetime.combine(ctx.now.date(), time(), UTC) + timedelta(days=1)
    since, until = (tomorrow - timedelta(days=days), tomorrow) if days else (None, None)
    query = SpendQuery(group_by=group_by, since=since, until=until, provenance=provenance)
    return await ctx.services[Spend].report(ctx.principal, query)


def _bar(day: date, groups: list[SpendGroup], models: list[str]) -> Bar:
    costs = {group.key["model"]: group.cost_micro_usd for group in groups}
    values, total = [costs.get(model, 0) for model in models], sum(costs.values())
    unpriced = sum(group.unpriced_calls for group in groups)
    title = f"{day:%a %-d %b %Y}: {dollars(total)}" + (
        f", and {counted(unpriced, 'unpriced call')}" if unpriced else ""
    )
    return Bar(f"{day:%-d %b}", title, [*values, total - sum(values)], flagged=unpriced > 0)


def _axis_label(micro_usd: int) -> str:
    return f"${compact(micro_usd / 1e6)}"
