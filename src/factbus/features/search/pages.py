"""The results of the search box, each leading to the page that tells most about it."""

from typing import get_args
from urllib.parse import quote, urlencode

from factbus.features.search import api
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import Pages

pages = Pages("/console/search")


@pages.show()
async def show_results(ctx: PageContext) -> Html:
    text, kind, page = ctx.query.get("q"), ctx.choice("kind", get_args(api.HitKind), None), None
    if text:
        query = api.SearchQuery(q=text, kind=kind, limit=ctx.page.limit, cursor=ctx.page.cursor)
        page = await ctx.services.call(api.SEARCH, ctx.principal, query)
    rows = [(hit, _links(ctx, hit)) for hit in page.items] if page else []
    return ctx.render("search", text=text, kind=kind, kinds=get_args(api.HitKind), page=page, rows=rows)


def _links(ctx: PageContext, hit: api.SearchHit) -> list[tuple[str, str]]:
    """Labels and addresses that the reader may open, the best first."""
    may = ctx.principal.may
    links: list[tuple[str, str, bool]] = []
    match hit.kind:
        case "effect" if hit.execution_id:
            links = [("Run", _address("executions/run", id=hit.execution_id), True)]
        case "run":
            links = [
                ("Run", _address("executions/run", id=hit.id), True),
                ("Events", _address("events", execution=hit.id), True),
            ]
        case "session":
            links = [
                ("Events", _address("events", session=hit.id), True),
                ("Access map", _address("access", origin=hit.id), may("accessgraph:read")),
            ]
        case "agent":
            links = [
                ("Events", _address("events", actor=hit.id), True),
                ("Runs", _address("executions", actor=hit.id), may("audit:read")),
                ("Access map", _address("access", origin=hit.id), may("accessgraph:read")),
            ]
        case "approval":
            links = [("Approval", f"/console/approvals/{quote(hit.id)}", True)]
        case "resource":
            links = [("Access map", _address("access", resource=hit.id), may("accessgraph:read"))]
    allowed = [(label, address) for label, address, is_allowed in links if is_allowed]
    return [*allowed, (f"Record {hit.seq:,}", f"/console/events/{hit.seq}")]


def _address(page: str, **query: str) -> str:
    return f"/console/{page}?{urlencode(query)}"
