"""The inbox of approvals."""

from collections.abc import Sequence
from typing import get_args

from factbus.api.queries import LongPoll
from factbus.errors import FactbusError
from factbus.features.approvals.api import approvals as api
from factbus.features.approvals.service import check_voter
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html, redirect
from factbus.server.console.routing import MenuEntry, Pages
from factbus.store.transaction import Transaction

pages = Pages("/console/approvals", MenuEntry(60, "Approvals", "approvals", api.READ))


@pages.show()
async def show_inbox(ctx: PageContext) -> Html:
    statuses = get_args(api.ApprovalStatus)
    status: api.ApprovalStatus = ctx.choice("status", statuses, "pending")
    page = await ctx.services.call(api.LIST, ctx.principal, api.ApprovalQuery(ctx.page.limit, ctx.page.cursor, status))
    barred = await _why_barred(ctx, page.items)
    return ctx.render("approvals", page=page, status=status, statuses=statuses, barred=barred)


@pages.show("/{id:str}")
async def show_approval(ctx: PageContext, id: str) -> Html:
    approval = await ctx.services.call(api.GET, ctx.principal, id, LongPoll())
    return ctx.render("approval", approval=approval, barred=await _why_barred(ctx, [approval]))


@pages.act("/{id:str}/decide", on=show_approval)
async def decide(ctx: PageContext, id: str) -> Html:
    approval = await ctx.services.call(api.DECIDE, ctx.principal, id, ctx.read(api.NewVote))
    # Not to the inbox, where the next request's Approve would be under the pointer, and a second click would press it.
    done = "voted" if approval.status == "pending" else approval.status
    return redirect(f"/console/approvals/{approval.id}?done={done}")


async def _why_barred(ctx: PageContext, approvals: Sequence[api.Approval]) -> dict[str, FactbusError]:
    """For each pending request on which the server would refuse this person's vote, the refusal."""

    def check(tx: Transaction) -> dict[str, FactbusError]:
        refusals = {}
        for approval in approvals:
            try:
                if approval.status == "pending":
                    check_voter(tx, ctx.principal, approval.id)
            except FactbusError as refusal:
                refusals[approval.id] = refusal
        return refusals

    return await ctx.services.store.read(check) if ctx.principal.may(api.ADMIN) else {}
