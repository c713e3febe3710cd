"""The console's pages for policies."""

import re
from typing import Any

import msgspec

from factbus.api.operation import Conditions
from factbus.errors import ConflictError, InvalidError, PreconditionFailedError
from factbus.features.policies import api
from factbus.features.policies.api import NewPolicy, Policy, PolicyKind
from factbus.server.console.context import PageContext
from factbus.server.console.editing import FormValues, edited_fields
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import Pages
from factbus.server.console.wording import indented

_ADMIN = "governance:policy:admin"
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


@pages.act("/new/save", on=show_new_policy, once=True)
async def create_policy(ctx: PageContext) -> Html:
    spec = _typed_spec(ctx, ctx.form.get("kind", "abac"))
    await ctx.services.call(api.CREATE, ctx.principal, ctx.read(NewPolicy, spec=spec, enabled="enabled" in ctx.form))
    return redirect(f"{pages.prefix}?done=saved")


@pages.show("/{id:str}")
async def show_policy(ctx: PageContext, id: str) -> Html:
    policy = await ctx.services.call(api.GET, ctx.principal, id)
    return _form(ctx, policy, policy.kind)


@pages.act("/{id:str}/save", on=show_policy)
async def replace_policy(ctx: PageContext, id: str) -> Html:
    ctx.principal.require(_ADMIN)
    policy = await ctx.services.call(api.GET, ctx.principal, id)
    if not (edited := edited_fields(ctx, _form_values(policy))):
        return redirect(f"{pages.prefix}?done=unchanged")
    wanted = ctx.read(
        NewPolicy,
        **({} if "name" in edited else {"name": policy.name}),
        kind=policy.kind,
        spec=_typed_spec(ctx, policy.kind) if "spec" in edited else policy.spec,
        enabled="enabled" in ctx.form,
    )
    await ctx.services.call(api.REPLACE, ctx.principal, id, wanted, conditions=Conditions(if_match=policy.version))
    return redirect(f"{pages.prefix}?done=saved")


@pages.act("/{id:str}/delete")
async def delete_policy(ctx: PageContext, id: str) -> Html:
    try:
        await ctx.services.call(api.DELETE, ctx.principal, id, conditions=Conditions(if_match=ctx.position("version")))
    except PreconditionFailedError:
        message = "Someone changed this policy after you opened it, so it was not deleted."
        raise ConflictError(message, hint="Read it again, then decide.") from None
    return redirect(f"{pages.prefix}?done=deleted")


def _form(ctx: PageContext, policy: Policy | None, kind: PolicyKind) -> Html:
    ctx.principal.require(_ADMIN)
    values = _form_values(policy) if policy else {"name": "", "spec": _EXAMPLES[kind], "enabled": "true"}
    return ctx.render("policy_form", policy=policy, kind=kind, values=values)


def _form_values(policy: Policy) -> FormValues:
    text = policy.spec["cedar"] if policy.kind == "abac" else indented(policy.spec)
    return {"name": policy.name, "spec": text, "enabled": "true" if policy.enabled else ""}


def _typed_spec(ctx: PageContext, kind: str) -> Any:
    text = ctx.form.get("spec", "")
    try:
        return {"cedar": text} if kind == "abac" else msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        position = re.search(r"\(byte (\d+)\)", str(error))
        line = text.encode()[: int(position[1]) if position else None].count(b"\n") + 1
        hint = "Look for a missing quote, comma or bracket, or a comma too many."
        raise InvalidError(f"This is not valid JSON, at line {line}.", field="spec", hint=hint) from None
