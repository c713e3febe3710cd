"""The inbox of approvals."""

from typing import get_args

from factbus.approvals.deciding import decide_approval
from factbus.approvals.queries import get_approval, list_approvals
from factbus.approvals.shapes import NewVote, Status
from factbus.commands.running import Commands
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import Pages
from factbus.server.console.visit import Visit

pages = Pages("/console/approvals")


@pages.show()
async def show_inbox(visit: Visit) -> Html:
    status: Status = visit.choice("status", get_args(Status), "pending")
    page = await visit.hub[Commands].read(visit.principal, list_approvals, status, None, visit.page)
    return visit.render("approvals", page=page, status=status, statuses=get_args(Status))


@pages.show("/{id:str}")
async def show_approval(visit: Visit, id: str) -> Html:
    return visit.render("approval", approval=await visit.hub[Commands].read(visit.principal, get_approval, id))


@pages.act("/{id:str}/decide", on=show_approval)
async def decide(visit: Visit, id: str) -> Html:
    approval = await visit.hub[Commands].run(visit.principal, decide_approval, id, visit.read(NewVote))
    # Not to the inbox, where the next request's Approve would be under the pointer, and a second click would press it.
    done = "voted" if approval.status == "pending" else approval.status
    return redirect(f"/console/approvals/{approval.id}?done={done}")
