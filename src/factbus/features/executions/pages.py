"""Runs, and each one as a timeline."""

from collections import defaultdict

from factbus.features.executions import api
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages

STEPS_SHOWN = 200

pages = Pages("/console/executions", MenuEntry(20, "Executions", "executions", "audit:read"))


@pages.show()
async def show_executions(ctx: PageContext) -> Html:
    query = api.ExecutionQuery(ctx.page.limit, ctx.page.cursor, ctx.query.get("actor"))
    return ctx.render("executions", page=await ctx.services.call(api.LIST, ctx.principal, query))


@pages.show("/run")
async def show_execution(ctx: PageContext) -> Html:
    """The id is in the query, since a producer's ids may hold anything that a path would lose."""
    run = await ctx.services.call(api.GET, ctx.principal, ctx.query.get("id", ""))
    steps = sorted(run.steps, key=lambda step: (step.time, step.seq))
    place = {step.seq: index for index, step in enumerate(steps)}
    gaps_after: defaultdict[int, list[api.Gap]] = defaultdict(list)
    for gap in run.gaps:
        gaps_after[max(gap.seqs, key=lambda seq: place.get(seq, -1))].append(gap)
    first = ctx.position("cursor") or 0
    shown = steps[first : first + STEPS_SHOWN]
    seqs = {step.seq for step in shown}
    return ctx.render(
        "execution",
        run=run,
        steps=shown,
        gaps_after=gaps_after,
        operations=[operation for operation in run.operations if not seqs.isdisjoint(operation.seqs)],
        cursor=first + STEPS_SHOWN if first + STEPS_SHOWN < len(steps) else None,
    )
