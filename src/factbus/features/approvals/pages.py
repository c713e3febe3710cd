"""The inbox of approvals."""

from typing import get_args

from factbus.api.queries import LongPoll
from factbus.features.approvals.api import approvals as api
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages

pages = Pages("/console/approvals", MenuEntry(60, "Approvals", "approvals", api.READ))


@pages.show()
async def show_inbox(ctx: PageContext) -> Html:
    statuses = get_args(api.ApprovalStatus)
    status: api.ApprovalStatus = ctx.choice("status", statuses, "pending")
    page = await ctx.services.call(api.LIST, ctx.principal, api.ApprovalQuery(ctx.page.limit, ctx.page.cursor, status))
    return ctx.render("approvals", page=page, status=status, statuses=statuses)


@pages.show("/{id:str}")
async def show_approval(ctx: PageContext, id: str) -> Html:
    return ctx.render("approval", approval=await ctx.services.call(api.GET, ctx.principal, id, LongPoll()))


@pages.act("/{id:str}/decide", on=show_approval)
async def decide(ctx: PageContext, id: str) -> Html:
    approval = await ctx.services.call(api.DECIDE, ctx.principal, id, ctx.read(api.NewVote))
    # Not to the inbox, where the next request's Approve would be under the pointer, and a second click would press it.
    done = "voted" if approval.status == "pending" else approval.status
    return redirect(f"/console/approvals/{approval.id}?done={done}")
