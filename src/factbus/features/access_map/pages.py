"""Who touches what, and where that differs from what they were granted."""

from collections.abc import Callable
from typing import Any, get_args

from factbus.errors import InvalidError
from factbus.features.access_map import api
from factbus.features.access_map.api import DriftQuery, DriftReport, Edge, EdgeQuery, OwnerKind
from factbus.features.access_map.graph import MarkedEdge, Side, draw, importance, overflow
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.time_range import chosen_times

MAX_EDGES = 10_000

VIEWS: dict[str, Callable[[MarkedEdge], bool]] = {
    "all": lambda access: True,
    "reads": lambda access: "read" in access.edge.mode,
    "writes": lambda access: "write" in access.edge.mode,
    "drift": lambda access: access.drift is not None,
    "undetermined": lambda access: access.is_undetermined,
}

pages = Pages("/console/access", MenuEntry(30, "Access map", "access", "accessgraph:read"))


@pages.show()
async def show_access_map(ctx: PageContext) -> Html:
    group_by, view = ctx.choice("group_by", get_args(OwnerKind), None), ctx.choice("show", VIEWS, "all")
    turns = {side: ctx.position(f"more_{side}s") or 0 for side in get_args(Side)}
    try:
        since, until = chosen_times(ctx)
    except InvalidError as error:
        ctx.error = error
        return ctx.render("access", view=view, group_by=group_by, turns=turns)
    only: dict[str, Any] = {
        "origin": ctx.query.get("origin"),
        "resource": ctx.query.get("resource"),
        "group_by": group_by,
        "since": since,
        "until": until,
    }
    observed = await ctx.services.call(api.LIST_EDGES, ctx.principal, EdgeQuery(limit=MAX_EDGES, **only))
    grants = await ctx.services.call(api.LIST_EDGES, ctx.principal, EdgeQuery(limit=1, basis="permitted"))
    report = await ctx.services.call(api.GET_DRIFT, ctx.principal, DriftQuery(limit=MAX_EDGES, **only))
    has_grants = bool(grants.items)
    marked = _marked(report, has_grants=has_grants)
    # Drift is shown even where it lies beyond the edges that were read.
    accesses = {_identity(edge): MarkedEdge(edge, None) for edge in observed.items} | marked
    shown = list(filter(VIEWS[view], accesses.values()))
    for side in filter(turns.get, turns):
        shown = overflow(shown, side, turns[side])
    shown.sort(key=lambda each: importance([each]), reverse=True)
    first = ctx.position("cursor") or 0
    return ctx.render(
        "access",
        observed=observed,
        has_grants=has_grants,
        report=report,
        view=view,
        group_by=group_by,
        turns=turns,
        counts={name: sum(map(wanted, accesses.values())) for name, wanted in VIEWS.items()},
        graph=draw(shown),
        rows=shown[first : first + PAGE_SIZE],
        cursor=first + PAGE_SIZE if first + PAGE_SIZE < len(shown) else None,
    )


def _marked(report: DriftReport, *, has_grants: bool) -> dict[tuple[str, ...], MarkedEdge]:
    """Until some grants are imported nothing is permitted, and marking every edge would say nothing."""
    found = [MarkedEdge(edge, None, is_undetermined=True) for edge in report.undetermined]
    found += [MarkedEdge(edge, "not permitted") for edge in report.observed_not_permitted if has_grants]
    found += [MarkedEdge(each.observed, "declared read-only") for each in report.contradicted_declarations]
    return {_identity(access.edge): access for access in found}


def _identity(edge: Edge) -> tuple[str, ...]:
    return edge.origin_kind, edge.origin, edge.resource_kind, edge.resource, edge.mode
