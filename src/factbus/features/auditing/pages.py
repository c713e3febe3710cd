"""The ledger's checkpoint and key, and exports."""

from factbus.api.queries import read_time
from factbus.features.auditing.routes import zip_answer
from factbus.features.auditing.service import Auditing
from factbus.ledger.append import LogHaltedError
from factbus.ledger.damage import LedgerDamagedError
from factbus.proofs.manifest import Selection
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages

pages = Pages("/console/ledger", MenuEntry(80, "Ledger", "ledger", "audit:read"))


@pages.show()
async def show_ledger(ctx: PageContext) -> Html:
    auditing, principal = ctx.services[Auditing], ctx.principal
    try:
        checkpoint = await auditing.checkpoint(principal)
    except (LogHaltedError, LedgerDamagedError):
        checkpoint = None  # and the status says why
    return ctx.render(
        "ledger", checkpoint=checkpoint, ledger=await auditing.status(principal), key=await auditing.key(principal)
    )


@pages.act("/export", on=show_ledger)
async def export(ctx: PageContext) -> Html:
    """A form rather than a link, since each export is recorded in the log."""
    selection = ctx.read(
        Selection,
        from_seq=ctx.position("from_seq") or None,
        to_seq=ctx.position("to_seq"),
        since=read_time(ctx.form.get("since"), "since"),
        until=read_time(ctx.form.get("until"), "until"),
    )
    return zip_answer(await ctx.services[Auditing].export(ctx.principal, selection, None))
