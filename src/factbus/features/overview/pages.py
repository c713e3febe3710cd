"""The first page: what is happening, and what needs a person."""

from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple, TypeVar

from factbus.api.queries import MAX_LIMIT, PageRequest
from factbus.errors import NotFoundError
from factbus.features.approvals.api import approvals
from factbus.features.auditing import api as auditing
from factbus.features.findings import api as findings
from factbus.features.overview.activity import PERMISSION, count_arrivals, first_arrival
from factbus.features.spend import api as spend
from factbus.features.webhooks import api as webhooks
from factbus.ledger.archived.gaps import ARCHIVE_FAILURES
from factbus.server.console.charts import Bar, Chart, bar_chart
from factbus.server.console.context import PageContext
from factbus.server.console.daily_spend import daily_spend
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages, if_allowed
from factbus.server.console.wording import compact
from factbus.text import counted

T = TypeVar("T")

SPEND_DAYS = 14
ROWS = 4


class ChartRange(NamedTuple):
    name: str
    bars: int
    step: timedelta
    tick: str


SPANS = {
    "5m": ChartRange("5 minutes", 30, timedelta(seconds=10), "%H:%M:%S"),
    "1h": ChartRange("hour", 30, timedelta(minutes=2), "%H:%M"),
    "24h": ChartRange("24 hours", 48, timedelta(minutes=30), "%H:%M"),
    "7d": ChartRange("7 days", 42, timedelta(hours=4), "%a %Hh"),
    "30d": ChartRange("30 days", 30, timedelta(days=1), "%-d %b"),
}

pages = Pages("/", MenuEntry(0, "Overview", "overview"))


@pages.show()
async def show_overview(ctx: PageContext) -> Html:
    services, principal = ctx.services, ctx.principal
    began_at = await if_allowed(first_arrival(services.ledger, principal))
    if began_at is None and principal.may(PERMISSION):
        return ctx.render("welcome")
    age = ctx.now - (began_at or ctx.now)
    span = ctx.choice(
        "span", SPANS, "5m" if age < timedelta(minutes=4) else "1h" if age < timedelta(minutes=55) else "24h"
    )
    subscriptions = await if_allowed(services.call(webhooks.LIST, principal, PageRequest(MAX_LIMIT)))
    recent_spend = spend.SpendQuery.of_last_days(SPEND_DAYS, ctx.now.date(), "day", "model")
    report = await if_allowed(services.call(spend.GET_SPEND, principal, recent_spend))
    left_out: list[str] = []

    async def if_in_reach(name: str, part: Awaitable[T]) -> T | None:
        try:
            return await if_allowed(part)
        except ARCHIVE_FAILURES:
            left_out.append(name)
            return None

    return ctx.render(
        "overview",
        left_out=left_out,
        rows=ROWS,
        spans=SPANS,
        span=span,
        arrivals=await if_in_reach(f"events of the last {SPANS[span].name}", _arrivals(ctx, SPANS[span])),
        spend_days=SPEND_DAYS,
        spend=report and daily_spend(report, SPEND_DAYS, ctx.now.date()),
        approvals=await if_allowed(services.call(approvals.LIST, principal, approvals.ApprovalQuery(status="pending"))),
        subscriptions=subscriptions,
        failing=[
            each
            for each in (subscriptions.items if subscriptions else ())
            if each.status.state in {"failing", "paused"} or each.status.dead
        ],
        findings=await if_in_reach(
            "latest findings", services.call(findings.LIST, principal, findings.FindingQuery(limit=ROWS))
        ),
        ledger=await if_allowed(services.call(auditing.STATUS, principal)),
    )


@pages.show("console")
async def show_root(_ctx: PageContext) -> Html:
    return redirect("/")


@pages.show("console/{rest:path}")
@pages.show("console/settings/{rest:path}")
async def show_nothing(_ctx: PageContext, rest: str) -> Html:
    raise NotFoundError("The console has no such page.", hint="Check the address, or pick a page from the menu.")


async def _arrivals(ctx: PageContext, span: ChartRange) -> tuple[int, Chart]:
    current = ctx.now - (ctx.now - datetime.fromtimestamp(0, UTC)) % span.step
    times = [current + span.step * bar for bar in range(1 - span.bars, 2)]
    counts = await count_arrivals(ctx.services.ledger, ctx.principal, times)
    bars = [
        Bar(
            f"{start:{span.tick}}", f"{counted(count, 'event')} from {start:%-d %b %H:%M:%S} to {end:%H:%M:%S}", [count]
        )
        for (start, end), count in zip(pairwise(times), counts, strict=True)
    ]
    return sum(counts), bar_chart(bars, compact)
