"""The list of findings, and the way from each to its cause."""

from factbus.api.queries import MAX_SEQ
from factbus.api.views import ViewPage
from factbus.errors import InvalidError, NotFoundError
from factbus.features.findings import api
from factbus.features.findings.causes import Cause, causes_of
from factbus.server.console.context import PAGE_SIZE, PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.time_range import chosen_times

pages = Pages("/console/findings", MenuEntry(45, "Findings", "findings", "security:finding:read"))


@pages.show()
async def show_findings(ctx: PageContext) -> Html:
    severity = ctx.choice("severity", api.SEVERITIES, "info")
    try:
        since, until = chosen_times(ctx)
        query = api.FindingQuery(
            PAGE_SIZE, ctx.query.get("cursor"), ctx.query.get("kind"), severity, ctx.query.get("subject"), since, until
        )
        page = await ctx.services.call(api.LIST, ctx.principal, query)
    except InvalidError as error:
        ctx.error, page = error, ViewPage([], None, False)
    rows = [(finding, _allowed_causes(ctx, finding)) for finding in page.items]
    return ctx.render("findings", page=page, rows=rows, severity=severity)


@pages.show("/{seq:str}")
async def open_cause(ctx: PageContext, seq: str) -> Html:
    """The address by which other pages link to a finding's cause."""
    position = int(seq) if seq.isdecimal() and len(seq) < len(str(MAX_SEQ)) else 0
    page = await ctx.services.call(api.LIST, ctx.principal, api.FindingQuery(1, cursor=str(position + 1)))
    if not page.items or page.items[0].seq != position:
        raise NotFoundError("There is no such finding.", hint="It may have expired, or been erased.")
    return redirect(_allowed_causes(ctx, page.items[0])[0].address)


def _allowed_causes(ctx: PageContext, finding: api.Finding) -> list[Cause]:
    return [cause for cause in causes_of(finding) if ctx.principal.may(cause.permission)]
