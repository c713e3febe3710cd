"""The console's pages for subscriptions, their deliveries and their dead letters."""

from typing import Any, get_args

from msgspec.structs import asdict

from factbus.events.catalog import CATALOG
from factbus.features.webhooks import api
from factbus.features.webhooks.subscriptions import SubscriptionOutOfReachError, may_change, update_subscription
from factbus.server.console.context import PageContext
from factbus.server.console.editing import FormValues, edited_fields
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages

DELIVERIES_SHOWN = 12  # few, so that the forms below them stay in reach

_NO_RETRIES = "none"
# `enabled` has a button of its own.
_FIELDS = (
    "endpoint",
    "oauth_token_url",
    *(name for name in api.SubscriptionOptions.__struct_fields__ if name != "enabled"),
)

pages = Pages("/console/webhooks", MenuEntry(50, "Webhooks", "webhooks", api.READ))


@pages.show()
async def show_subscriptions(ctx: PageContext) -> Html:
    return ctx.render("webhooks", page=await ctx.services.call(api.LIST, ctx.principal, ctx.page))


@pages.show("/new")
async def show_new(ctx: PageContext) -> Html:
    return _form(ctx, None)


@pages.act("/new/save", on=show_new, once=True)
async def create(ctx: PageContext) -> Html:
    made = await ctx.services.call(api.CREATE, ctx.principal, _wanted(ctx))
    ctx.path = f"/console/webhooks/{made.id}"
    return await show_subscription(ctx, made.id, secret=made.secret)


@pages.show("/{id:str}")
async def show_subscription(ctx: PageContext, id: str, **outcome: Any) -> Html:
    status = ctx.choice("status", list(api.DeliveryStatus), None)
    query = api.DeliveryQuery(DELIVERIES_SHOWN, ctx.page.cursor, subscription=id, status=status)
    return ctx.render(
        "webhook",
        subscription=await ctx.services.call(api.GET, ctx.principal, id),
        deliveries=await ctx.services.call(api.LIST_DELIVERIES, ctx.principal, query),
        status=status,
        may_change=await may_change(ctx.services, ctx.principal, id),
        **outcome,
    )


@pages.show("/{id:str}/edit")
async def show_edit(ctx: PageContext, id: str) -> Html:
    return _form(ctx, await _editable(ctx, id))


@pages.act("/{id:str}/edit/save", on=show_edit)
async def update(ctx: PageContext, id: str) -> Html:
    before = await _editable(ctx, id)
    edited = edited_fields(ctx, _form_values(before)) | (ctx.form.keys() & {"auth_value"})
    if not edited:
        return redirect(f"/console/webhooks/{id}?done=unchanged")
    wanted = asdict(_wanted(ctx))
    changes = {name: wanted[name] for name in edited}
    after = await update_subscription(ctx.services, ctx.principal, id, changes, as_of=before.updated_at)
    lost_credential = after.auth_type == "none" != wanted["auth_type"]
    return redirect(f"/console/webhooks/{id}?done={'saved-without-credential' if lost_credential else 'saved'}")


@pages.act("/{id:str}/test", on=show_subscription)
async def send_test(ctx: PageContext, id: str) -> Html:
    return await show_subscription(ctx, id, test=await ctx.services.call(api.TEST, ctx.principal, id))


@pages.act("/{id:str}/switch", on=show_subscription)
async def switch(ctx: PageContext, id: str) -> Html:
    enabled = "enabled" in ctx.form
    await ctx.services.call(api.UPDATE, ctx.principal, id, {"enabled": enabled})
    return redirect(ctx.url(done="resumed" if enabled else "paused"))


@pages.act("/{id:str}/rotate", on=show_subscription, once=True)
async def rotate_secret(ctx: PageContext, id: str) -> Html:
    rotated = await ctx.services.call(api.ROTATE_SECRET, ctx.principal, id, ctx.read(api.SecretRotation))
    return await show_subscription(ctx, id, secret=rotated.secret)


@pages.act("/{id:str}/replay", on=show_subscription, once=True)
async def replay(ctx: PageContext, id: str) -> Html:
    wanted = api.NewReplay(ctx.position("from_seq") or 1, ctx.position("to_seq"))
    await ctx.services.call(api.REPLAY, ctx.principal, id, wanted)
    return redirect(ctx.url(done="replaying"))


@pages.act("/{id:str}/redeliver", on=show_subscription)
async def redeliver_dead_letters(ctx: PageContext, id: str) -> Html:
    await ctx.services.call(api.REDELIVER_DEAD, ctx.principal, id)
    return redirect(ctx.url(done="queued"))


@pages.act("/{id:str}/delete", on=show_subscription)
async def delete(ctx: PageContext, id: str) -> Html:
    await ctx.services.call(api.DELETE, ctx.principal, id)
    return redirect("/console/webhooks?done=deleted")


@pages.show("/deliveries/{id:str}")
async def show_delivery(ctx: PageContext, id: str) -> Html:
    delivery = await ctx.services.call(api.GET_DELIVERY, ctx.principal, id)
    subscription = await ctx.services.call(api.GET, ctx.principal, delivery.subscription)
    may_resend = ctx.principal.may(api.ADMIN) and await may_change(ctx.services, ctx.principal, subscription.id)
    return ctx.render("delivery", delivery=delivery, subscription=subscription, may_resend=may_resend)


@pages.act("/deliveries/{id:str}/redeliver", on=show_delivery)
async def redeliver(ctx: PageContext, id: str) -> Html:
    await ctx.services.call(api.REDELIVER, ctx.principal, id)
    return redirect(ctx.url(done="queued"))


async def _editable(ctx: PageContext, id: str) -> api.WebhookSubscription:
    ctx.principal.require(api.WRITE)
    if not await may_change(ctx.services, ctx.principal, id):
        raise SubscriptionOutOfReachError
    return await ctx.services.call(api.GET, ctx.principal, id)


def _form(ctx: PageContext, subscription: api.WebhookSubscription | None) -> Html:
    ctx.principal.require(api.WRITE)
    return ctx.render(
        "webhook_form",
        subscription=subscription,
        values=_form_values(subscription or api.NewSubscription(name="", endpoint="", event_types=("*",))),
        catalog=CATALOG.values(),
        formats=get_args(api.FormatName),
        auth_types=get_args(api.EndpointAuth),
        client_auths=get_args(api.OAuthClientAuth),
    )


def _form_values(subscription: api.WebhookSubscription | api.NewSubscription) -> FormValues:
    values = {name: _as_text(getattr(subscription, name)) for name in _FIELDS}
    values["match_sources"] = "\n".join(subscription.match_sources)  # a source may have a comma in it
    if isinstance(delays := subscription.retry_delays, tuple):
        spelt = (delay if isinstance(delay, str) else f"{_as_text(delay)}s" for delay in delays)
        values["retry_delays"] = ", ".join(spelt) or _NO_RETRIES
    return values


def _as_text(value: object) -> str:
    match value:
        case None | False:
            return ""
        case True:
            return "true"
        case tuple():
            return ", ".join(map(str, value))
        case float():
            return str(value).removesuffix(".0")
    return str(value)


def _wanted(ctx: PageContext) -> api.NewSubscription:
    delays = ctx.form.get("retry_delays")
    return ctx.read(
        api.NewSubscription,
        event_types=api.split_commas([ctx.form.get("event_types", "")]),
        match_sources=[line.strip() for line in ctx.form.get("match_sources", "").split("\n") if line.strip()],
        retry_delays=() if delays == _NO_RETRIES else delays and api.split_commas([delays]),
    )
