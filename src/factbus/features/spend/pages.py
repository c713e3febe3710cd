"""Spend by day, model and agent."""

from typing import get_args

from factbus.api.queries import PageRequest
from factbus.features.spend import api
from factbus.server.console.context import PageContext
from factbus.server.console.daily_spend import daily_spend
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages

PERIODS = {"7d": 7, "30d": 30, "90d": 90, "all": None}

pages = Pages("/console/spend", MenuEntry(40, "Spend", "spend", "finops:spend:read"))


@pages.show()
async def show_spend(ctx: PageContext) -> Html:
    period = ctx.choice("period", PERIODS, "30d")
    provenance: api.Provenance = ctx.choice("provenance", get_args(api.Provenance), "estimated")
    days, today = PERIODS[period], ctx.now.date()

    async def report(*group_by: str) -> api.SpendReport:
        query = api.SpendQuery.of_last_days(days, today, *group_by, provenance=provenance)
        return await ctx.services.call(api.GET_SPEND, ctx.principal, query)

    return ctx.render(
        "spend",
        period=period,
        provenance=provenance,
        daily=daily_spend(await report("day", "model"), days, today),
        by_model=await report("model"),
        by_agent=await report("agent"),
        budgets=await ctx.services.call(api.LIST_BUDGETS, ctx.principal, PageRequest()),
    )
