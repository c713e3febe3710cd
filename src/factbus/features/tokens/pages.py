"""Tokens and policies."""

import msgspec

from factbus.errors import InvalidError
from factbus.features.policies.service import NewPolicy, Policies, Policy, PolicyKind
from factbus.features.tokens.service import IssuedToken, NewToken, Tokens
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.wording import indented

_POLICIES = "/console/settings/policies"
_EXAMPLES: dict[PolicyKind, str] = {
    "abac": 'forbid (principal, action == Action::"finops:spend:read", resource)\nwhen { principal.role == "viewer" };',
    "approval": indented({"match": {"action": "Bash", "input": "git push*--force*"}, "risk_tier": "high"}),
}

pages = Pages("/console/settings", MenuEntry(90, "Settings", "settings", "governance:policy:read"))


@pages.show()
async def show_settings(ctx: PageContext) -> Html:
    return redirect("/console/settings/tokens" if ctx.principal.may("tokens:admin") else _POLICIES)


@pages.show("/tokens")
async def show_tokens(ctx: PageContext, issued: IssuedToken | None = None) -> Html:
    await ctx.services.authenticator.save_last_seen()
    return ctx.render(
        "tokens",
        page=await ctx.services[Tokens].list(ctx.principal, ctx.page),
        issued=issued,
    )


@pages.act("/tokens/create", on=show_tokens)
async def create_token(ctx: PageContext) -> Html:
    return await show_tokens(ctx, await ctx.services[Tokens].create(ctx.principal, ctx.read(NewToken)))


@pages.act("/tokens/revoke", on=show_tokens)
async def revoke_token(ctx: PageContext) -> Html:
    await ctx.services[Tokens].revoke_as(ctx.principal, ctx.form.get("id", ""))
    return redirect(ctx.url(done="revoked"))


@pages.show("/policies")
async def show_policies(ctx: PageContext) -> Html:
    return ctx.render("policies", page=await ctx.services[Policies].list(ctx.principal, ctx.page))


@pages.show("/policies/new")
async def show_new_policy(ctx: PageContext) -> Html:
    return _form(ctx, None, ctx.choice("kind", _EXAMPLES, "abac"))


@pages.act("/policies/new/save", on=show_new_policy)
async def create_policy(ctx: PageContext) -> Html:
    await ctx.services[Policies].create(ctx.principal, _wanted(ctx))
    return redirect(f"{_POLICIES}?done=saved")


@pages.show("/policies/{id:str}")
async def show_policy(ctx: PageContext, id: str) -> Html:
    policy = await ctx.services[Policies].get(ctx.principal, id)
    return _form(ctx, policy, policy.kind)


@pages.act("/policies/{id:str}/save", on=show_policy)
async def replace_policy(ctx: PageContext, id: str) -> Html:
    await ctx.services[Policies].replace(ctx.principal, id, _wanted(ctx))
    return redirect(f"{_POLICIES}?done=saved")


@pages.act("/policies/{id:str}/delete", on=show_policy)
async def delete_policy(ctx: PageContext, id: str) -> Html:
    await ctx.services[Policies].delete(ctx.principal, id)
    return redirect(f"{_POLICIES}?done=deleted")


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
