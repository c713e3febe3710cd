"""The chart of spend by day and model, which the overview and the spend page both show."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from typing import Any, NamedTuple

from factbus.server.console.charts import Bar, Chart, bar_chart
from factbus.server.console.wording import compact
from factbus.text import counted, dollars

MAX_SERIES = 5

_MOST_DAYS_DRAWN = 90


class DailySpend(NamedTuple):
    """`models` names the chart's series, the dearest first."""

    report: Any
    models: list[str]
    chart: Chart


def daily_spend(report: Any, days: int | None, today: date) -> DailySpend:
    """Draw a spend report that is grouped by day and model. With no `days`, the chart ends on the last day of spend."""
    by_day: defaultdict[date, list[Any]] = defaultdict(list)
    costs: Counter[str] = Counter()
    for group in report.groups:
        by_day[date.fromisoformat(str(group.key["day"]))].append(group)
        costs[str(group.key["model"])] += group.cost_micro_usd
    priced = [model for model, cost in costs.most_common() if cost > 0]
    named = priced[:MAX_SERIES]
    last = today if days else max(by_day, default=today)
    drawn = min(days or _MOST_DAYS_DRAWN, last.toordinal())
    bars = [_bar(day := last - timedelta(days=back), by_day[day], named) for back in reversed(range(drawn))]
    models = named if priced == named else [*named, "others"]
    return DailySpend(report, models, bar_chart(bars, _axis_label, least_step=1000))


def _bar(day: date, groups: list[Any], models: list[str]) -> Bar:
    costs = {group.key["model"]: group.cost_micro_usd for group in groups}
    values, total = [costs.get(model, 0) for model in models], sum(costs.values())
    unpriced = sum(group.unpriced_calls for group in groups)
    title = f"{day:%a %-d %b %Y}: {dollars(total)}" + (
        f", and {counted(unpriced, 'unpriced call')}" if unpriced else ""
    )
    return Bar(f"{day:%-d %b}", title, [*values, total - sum(values)], flagged=unpriced > 0)


def _axis_label(micro_usd: int) -> str:
    return f"${compact(micro_usd / 1e6)}"
