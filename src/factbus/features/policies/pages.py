"""The console's pages for policies."""

import msgspec

from factbus.errors import InvalidError
from factbus.features.policies import api
from factbus.features.policies.api import NewPolicy, Policy, PolicyKind
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import Pages
from factbus.server.console.wording import indented

_EXAMPLES: dict[PolicyKind, str] = {
    "abac": 'forbid (principal, action == Action::"finops:spend:read", resource)\nwhen { principal.role == "viewer" };',
    "approval": indented({"match": {"action": "Bash", "input": "git push*--force*"}, "risk_tier": "high"}),
}

pages = Pages("/console/settings/policies")


@pages.show()
async def show_policies(ctx: PageContext) -> Html:
    return ctx.render("policies", page=await ctx.services.call(api.LIST, ctx.principal, ctx.page))


@pages.show("/new")
async def show_new_policy(ctx: PageContext) -> Html:
    return _form(ctx, None, ctx.choice("kind", _EXAMPLES, "abac"))


@pages.act("/new/save", on=show_new_policy)
async def create_policy(ctx: PageContext) -> Html:
    await ctx.services.call(api.CREATE, ctx.principal, _wanted(ctx))
    return redirect(f"{pages.prefix}?done=saved")


@pages.show("/{id:str}")
async def show_policy(ctx: PageContext, id: str) -> Html:
    policy = await ctx.services.call(api.GET, ctx.principal, id)
    return _form(ctx, policy, policy.kind)


@pages.act("/{id:str}/save", on=show_policy)
async def replace_policy(ctx: PageContext, id: str) -> Html:
    await ctx.services.call(api.REPLACE, ctx.principal, id, _wanted(ctx))
    return redirect(f"{pages.prefix}?done=saved")


@pages.act("/{id:str}/delete", on=show_policy)
async def delete_policy(ctx: PageContext, id: str) -> Html:
    await ctx.services.call(api.DELETE, ctx.principal, id)
    return redirect(f"{pages.prefix}?done=deleted")


def _form(ctx: PageContext, policy: Policy | None, kind: PolicyKind) -> Html:
    ctx.principal.require("governance:policy:admin")
    text = _EXAMPLES[kind] if policy is None else policy.spec["cedar"] if kind == "abac" else indented(policy.spec)
    return ctx.render("policy_form", policy=policy, kind=kind, text=text)


def _wanted(ctx: PageContext) -> NewPolicy:
    text = ctx.form.get("spec", "").replace("\r\n", "\n")
    try:
        spec = {"cedar": text} if ctx.form.get("kind") == "abac" else msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidError(f"{error}.", field="spec") from None
    return ctx.read(NewPolicy, spec=spec, enabled="enabled" in ctx.form)
