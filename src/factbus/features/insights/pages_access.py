"""Who touches what, and where that differs from what they were granted."""

from collections.abc import Callable
from typing import get_args

from factbus.api.queries import PageRequest
from factbus.features.insights.access_map import AccessMap, DriftReport, EdgeFilter
from factbus.features.insights.edges import Edge
from factbus.features.insights.graph import Access, Side, draw, importance, others
from factbus.features.insights.session_owners import OwnerKind
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages

MAX_EDGES = 10_000

VIEWS: dict[str, Callable[[Access], bool]] = {
    "all": lambda access: True,
    "reads": lambda access: "read" in access.edge.mode,
    "writes": lambda access: "write" in access.edge.mode,
    "drift": lambda access: access.drift is not None,
}

pages = Pages("/console/access", MenuEntry(30, "Access map", "access", "accessgraph:read"))


@pages.show()
async def show_access_map(ctx: PageContext) -> Html:
    service, principal = ctx.services[AccessMap], ctx.principal
    group_by = ctx.choice("group_by", get_args(OwnerKind), None)
    only = EdgeFilter(origin=ctx.query.get("origin"), resource=ctx.query.get("resource"), group_by=group_by)
    observed = await service.edges(principal, "observed", only, PageRequest(MAX_EDGES))
    has_grants = bool((await service.edges(principal, "permitted", EdgeFilter(), PageRequest(1))).items)
    report = await service.drift(principal, only, MAX_EDGES)
    drifting = _drifting(report, has_grants=has_grants)
    # Drift is shown even where it lies beyond the edges that were read.
    accesses = {_identity(edge): Access(edge, None) for edge in observed.items} | drifting
    view = ctx.choice("show", VIEWS, "all")
    shown = list(filter(VIEWS[view], accesses.values()))
    turns = {side: ctx.position(f"more_{side}s") or 0 for side in get_args(Side)}
    for side in filter(turns.get, turns):
        shown = others(shown, side, turns[side])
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


def _drifting(report: DriftReport, *, has_grants: bool) -> dict[tuple[str, ...], Access]:
    """Until some grants are imported nothing is permitted, and marking every edge would say nothing."""
    found = [Access(edge, "not permitted") for edge in report.observed_not_permitted if has_grants]
    found += [Access(each.observed, "declared read-only") for each in report.contradicted_declarations]
    return {_identity(access.edge): access for access in found}


def _identity(edge: Edge) -> tuple[str, ...]:
    return edge.origin_kind, edge.origin, edge.resource_kind, edge.resource, edge.mode
