"""Who touches what, and where that differs from what they were granted."""

from typing import get_args

from factbus.errors import InvalidError
from factbus.features.access_map import api
from factbus.features.access_map.api import DriftQuery, OwnerKind
from factbus.features.access_map.graph import Side, draw, importance, overflow
from factbus.features.access_map.summaries import Summaries
from factbus.features.access_map.summary import TABS
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.time_range import chosen_times

pages = Pages("/console/access", MenuEntry(30, "Access map", "access", "accessgraph:read"))


@pages.show()
async def show_access_map(ctx: PageContext) -> Html:
    group_by, view = ctx.choice("group_by", get_args(OwnerKind), None), ctx.choice("show", TABS, "all")
    turns = {side: ctx.position(f"more_{side}s") or 0 for side in get_args(Side)}
    try:
        since, until = chosen_times(ctx)
    except InvalidError as error:
        ctx.error = error
        return ctx.render("access", view=view, group_by=group_by, turns=turns)
    ctx.services.handlers[api.GET_DRIFT].authorise(ctx.principal)
    query = DriftQuery(
        origin=ctx.query.get("origin"), resource=ctx.query.get("resource"), group_by=group_by, since=since, until=until
    )
    found = await ctx.services[Summaries].read(ctx.principal, query)
    drift, drift_counts = found.summary.drift(found.criteria, PAGE_SIZE)
    shown = found.summary.tab_edges(view)
    listed = len(shown)
    for side in filter(turns.get, turns):
        shown = overflow(shown, side, turns[side])
    shown.sort(key=lambda each: importance([each]), reverse=True)
    first = ctx.position("cursor") or 0
    return ctx.render(
        "access",
        found=found,
        listed=listed,
        has_grants=bool(found.criteria.grants.edges),
        report=drift,
        unused_grants=drift_counts["permitted_not_used"],
        view=view,
        group_by=group_by,
        turns=turns,
        counts=found.summary.tab_counts(),
        graph=draw(shown),
        rows=shown[first : first + PAGE_SIZE],
        cursor=first + PAGE_SIZE if first + PAGE_SIZE < len(shown) else None,
    )
