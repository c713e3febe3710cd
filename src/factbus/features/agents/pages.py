"""The console's Agents page."""

from factbus.features.agents import api
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages

pages = Pages("/console/agents", MenuEntry(22, "Agents", "agents", api.READ))


@pages.show()
async def show_agents(ctx: PageContext) -> Html:
    return ctx.render("agents", page=await ctx.services.call(api.LIST, ctx.principal, ctx.page), days=api.SPEND_DAYS)


@pages.act("/suspend", on=show_agents)
async def suspend(ctx: PageContext) -> Html:
    name = ctx.form.pop("agent", "")
    await ctx.services.call(api.SUSPEND, ctx.principal, name, ctx.read(api.SuspensionChange))
    return redirect(ctx.url(cursor=ctx.query.get("cursor")))


@pages.act("/resume", on=show_agents)
async def resume(ctx: PageContext) -> Html:
    await ctx.services.call(api.RESUME, ctx.principal, ctx.form.get("agent", ""), api.SuspensionChange())
    return redirect(ctx.url(cursor=ctx.query.get("cursor")))
