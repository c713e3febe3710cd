"""Subscriptions, their deliveries and their dead letters."""

from typing import Any, get_args

from msgspec.structs import asdict

from factbus.api.queries import PageRequest
from factbus.events.catalog import CATALOG
from factbus.features.webhooks.authority import WRITE
from factbus.features.webhooks.deliveries import Status
from factbus.features.webhooks.formats import FormatName
from factbus.features.webhooks.history import History
from factbus.features.webhooks.options import AuthType, NewSubscription
from factbus.features.webhooks.resending import NewReplay, Resending
from factbus.features.webhooks.subscriptions import Rotation, Subscription, Subscriptions
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.http.parameters import read_names

DELIVERIES_SHOWN = 12  # few, so that the forms below them stay in reach

_NO_RETRIES = "none"

pages = Pages("/console/webhooks", MenuEntry(50, "Webhooks", "webhooks", "eventing:subscription:read"))


@pages.show()
async def show_subscriptions(ctx: PageContext) -> Html:
    return ctx.render("webhooks", page=await ctx.services[Subscriptions].list(ctx.principal, ctx.page))


@pages.show("/new")
async def show_new(ctx: PageContext) -> Html:
    return _form(ctx, None)


@pages.act("/new/save", on=show_new)
async def create(ctx: PageContext) -> Html:
    made = await ctx.services[Subscriptions].create(ctx.principal, _wanted(ctx))
    ctx.path = f"/console/webhooks/{made.id}"
    return await show_subscription(ctx, made.id, secret=made.secret)


@pages.show("/{id:str}")
async def show_subscription(ctx: PageContext, id: str, **outcome: Any) -> Html:
    status = ctx.choice("status", list(Status), None)
    page = PageRequest(DELIVERIES_SHOWN, ctx.page.cursor)
    return ctx.render(
        "webhook",
        subscription=await ctx.services[Subscriptions].get(ctx.principal, id),
        deliveries=await ctx.services[History].list(ctx.principal, page, subscription=id, status=status),
        status=status,
        **outcome,
    )


@pages.show("/{id:str}/edit")
async def show_edit(ctx: PageContext, id: str) -> Html:
    return _form(ctx, await ctx.services[Subscriptions].get(ctx.principal, id))


@pages.act("/{id:str}/edit/save", on=show_edit)
async def update(ctx: PageContext, id: str) -> Html:
    fields = asdict(_wanted(ctx))
    del fields["enabled"]  # which has a button of its own
    await ctx.services[Subscriptions].update(ctx.principal, id, fields, whole=False)
    return redirect(f"/console/webhooks/{id}?done=saved")


@pages.act("/{id:str}/test", on=show_subscription)
async def send_test(ctx: PageContext, id: str) -> Html:
    return await show_subscription(ctx, id, test=await ctx.services[Subscriptions].test(ctx.principal, id))


@pages.act("/{id:str}/switch", on=show_subscription)
async def switch(ctx: PageContext, id: str) -> Html:
    enabled = "enabled" in ctx.form
    await ctx.services[Subscriptions].update(ctx.principal, id, {"enabled": enabled}, whole=False)
    return redirect(ctx.url(done="resumed" if enabled else "paused"))


@pages.act("/{id:str}/rotate", on=show_subscription)
async def rotate_secret(ctx: PageContext, id: str) -> Html:
    rotated = await ctx.services[Subscriptions].rotate_secret(ctx.principal, id, ctx.read(Rotation))
    return await show_subscription(ctx, id, secret=rotated.secret)


@pages.act("/{id:str}/replay", on=show_subscription)
async def replay(ctx: PageContext, id: str) -> Html:
    wanted = NewReplay(ctx.position("from_seq") or 1, ctx.position("to_seq"))
    await ctx.services[Resending].replay(ctx.principal, id, wanted)
    return redirect(ctx.url(done="replaying"))


@pages.act("/{id:str}/redeliver", on=show_subscription)
async def redeliver_dead_letters(ctx: PageContext, id: str) -> Html:
    await ctx.services[Resending].redeliver_dead_letters(ctx.principal, id)
    return redirect(ctx.url(done="queued"))


@pages.act("/{id:str}/delete", on=show_subscription)
async def delete(ctx: PageContext, id: str) -> Html:
    await ctx.services[Subscriptions].delete(ctx.principal, id)
    return redirect("/console/webhooks?done=deleted")


@pages.show("/deliveries/{id:str}")
async def show_delivery(ctx: PageContext, id: str) -> Html:
    delivery = await ctx.services[History].get(ctx.principal, id)
    subscription = await ctx.services[Subscriptions].get(ctx.principal, delivery.subscription)
    return ctx.render("delivery", delivery=delivery, subscription=subscription)


@pages.act("/deliveries/{id:str}/redeliver", on=show_delivery)
async def redeliver(ctx: PageContext, id: str) -> Html:
    await ctx.services[Resending].redeliver(ctx.principal, id)
    return redirect(ctx.url(done="queued"))


def _form(ctx: PageContext, subscription: Subscription | None) -> Html:
    ctx.principal.require(WRITE)
    values = asdict(subscription or NewSubscription(name="", endpoint="", event_types=("*",)))
    values |= {name: ", ".join(values[name]) for name in ("event_types", "match_sources")}
    if isinstance(delays := values["retry_delays"], tuple):
        spelt = (delay if isinstance(delay, str) else f"{delay:g}s" for delay in delays)
        values["retry_delays"] = ", ".join(spelt) or _NO_RETRIES
    return ctx.render(
        "webhook_form",
        subscription=subscription,
        values=values,
        catalog=CATALOG.values(),
        formats=get_args(FormatName),
        auth_types=get_args(AuthType),
    )


def _wanted(ctx: PageContext) -> NewSubscription:
    lists = {name: read_names([ctx.form[name]]) for name in ("event_types", "match_sources") if name in ctx.form}
    delays = ctx.form.get("retry_delays")
    return ctx.read(
        NewSubscription, **lists, retry_delays=() if delays == _NO_RETRIES else delays and read_names([delays])
    )
