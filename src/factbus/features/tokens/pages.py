"""The console's Settings section, and its page for tokens."""

from factbus.features.tokens import api
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages

pages = Pages("/console/settings", MenuEntry(90, "Settings", "settings", "governance:policy:read"))


@pages.show()
async def show_settings(ctx: PageContext) -> Html:
    return redirect("/console/settings/tokens" if ctx.principal.may("tokens:admin") else "/console/settings/policies")


@pages.show("/tokens")
async def show_tokens(ctx: PageContext, issued: api.IssuedToken | None = None) -> Html:
    return ctx.render("tokens", page=await ctx.services.call(api.LIST, ctx.principal, ctx.page), issued=issued)


@pages.act("/tokens/create", on=show_tokens, once=True)
async def create_token(ctx: PageContext) -> Html:
    groups = [group.strip() for group in ctx.form.get("groups", "").split(",") if group.strip()]
    issued = await ctx.services.call(api.CREATE, ctx.principal, ctx.read(api.NewToken, groups=groups))
    return await show_tokens(ctx, issued)


@pages.act("/tokens/revoke", on=show_tokens)
async def revoke_token(ctx: PageContext) -> Html:
    await ctx.services.call(api.REVOKE, ctx.principal, ctx.form.get("id", ""), api.RevokeQuery())
    return redirect(ctx.url(done="revoked"))
