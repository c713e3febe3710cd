"""The chart of spend over time and by model, which the overview and the spend page both show."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from factbus.server.console.charts import Bar, Chart, bar_chart
from factbus.server.console.wording import compact
from factbus.text import counted, dollars

MAX_SERIES = 5

_MOST_BARS = 92
# What the days in one bar have in common.
_UNITS: dict[str, Callable[[date], object]] = {
    "day": lambda day: day,
    "week": lambda day: day.isocalendar()[:2],
    "month": lambda day: (day.year, day.month),
}


class DailySpend(NamedTuple):
    """`models` names the chart's series, the dearest first. `undrawn` holds the report's groups on other days."""

    report: Any
    models: list[str]
    chart: Chart
    unit: str
    undrawn: list[Any]


def _spend_page(first: date, last: date) -> str:
    return f"/console/spend?from={first}&to={last}"


def daily_spend(report: Any, days: int, last: date, address: Callable[[date, date], str] = _spend_page) -> DailySpend:
    """Draw that many days of a report that is grouped by day and model. A bar links to the `address` of its days."""
    drawn = [last - timedelta(days=back) for back in reversed(range(days))]
    by_day: defaultdict[date, list[Any]] = defaultdict(list)
    costs: Counter[str] = Counter()
    undrawn = []
    for group in report.groups:
        if drawn[0] <= (day := date.fromisoformat(group.key["day"])) <= last:
            by_day[day].append(group)
            costs[group.key["model"]] += group.cost_micro_usd
        else:
            undrawn.append(group)
    priced = [model for model, cost in costs.most_common() if cost > 0]
    named = priced[:MAX_SERIES]
    unit = "day" if days <= _MOST_BARS else "week" if days <= 7 * _MOST_BARS else "month"
    bars = []
    for _, together in groupby(drawn, _UNITS[unit]):
        span = list(together)
        groups = [group for day in span for group in by_day[day]]
        bars.append(_bar(span, unit, groups, named)._replace(address=address(span[0], span[-1]) if groups else None))
    models = named if priced == named else [*named, "others"]
    return DailySpend(report, models, bar_chart(bars, _axis_label, least_step=1000), unit, undrawn)


def _bar(span: list[date], unit: str, groups: list[Any], models: list[str]) -> Bar:
    values = [sum(group.cost_micro_usd for group in groups if group.key["model"] == model) for model in models]
    total, unpriced = sum(group.cost_micro_usd for group in groups), sum(group.unpriced_calls for group in groups)
    when = " to ".join(f"{day:%a %-d %b %Y}" for day in sorted({span[0], span[-1]}))
    title = f"{when}: {dollars(total)}" + (f", and {counted(unpriced, 'unpriced call')}" if unpriced else "")
    tick = f"{span[0]:%b %Y}" if unit == "month" else f"{span[0]:%-d %b}"
    return Bar(tick, title, [*values, total - sum(values)], flagged=unpriced > 0)


def _axis_label(micro_usd: int) -> str:
    return f"${compact(micro_usd / 1e6)}"
