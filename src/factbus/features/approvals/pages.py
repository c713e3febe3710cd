"""The inbox of approvals."""

from typing import get_args

from factbus.features.approvals.deciding import decide_approval
from factbus.features.approvals.queries import get_approval, list_approvals
from factbus.features.approvals.shapes import NewVote, Status
from factbus.operations.running import Commands
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages

pages = Pages("/console/approvals", MenuEntry(60, "Approvals", "approvals", "governance:approval:read"))


@pages.show()
async def show_inbox(ctx: PageContext) -> Html:
    status: Status = ctx.choice("status", get_args(Status), "pending")
    page = await ctx.services[Commands].read(ctx.principal, list_approvals, status, None, ctx.page)
    return ctx.render("approvals", page=page, status=status, statuses=get_args(Status))


@pages.show("/{id:str}")
async def show_approval(ctx: PageContext, id: str) -> Html:
    return ctx.render("approval", approval=await ctx.services[Commands].read(ctx.principal, get_approval, id))


@pages.act("/{id:str}/decide", on=show_approval)
async def decide(ctx: PageContext, id: str) -> Html:
    approval = await ctx.services[Commands].run(ctx.principal, decide_approval, id, ctx.read(NewVote))
    # Not to the inbox, where the next request's Approve would be under the pointer, and a second click would press it.
    done = "voted" if approval.status == "pending" else approval.status
    return redirect(f"/console/approvals/{approval.id}?done={done}")
