"""The ledger's checkpoint and key, and exports."""

from factbus.ledger.append import LogHaltedError
from factbus.ledger.damage import LedgerDamagedError
from factbus.proofs.manifest import Selection
from factbus.reading.auditing import Auditing
from factbus.server.console.rendering import Html
from factbus.server.console.routing import Pages
from factbus.server.console.visit import Visit
from factbus.server.http.ledger import zip_answer
from factbus.server.http.parameters import read_time

pages = Pages("/console/ledger")


@pages.show()
async def show_ledger(visit: Visit) -> Html:
    auditing, principal = visit.hub[Auditing], visit.principal
    try:
        checkpoint = await auditing.checkpoint(principal)
    except (LogHaltedError, LedgerDamagedError):
        checkpoint = None  # and the status says why
    return visit.render(
        "ledger", checkpoint=checkpoint, ledger=await auditing.status(principal), key=await auditing.key(principal)
    )


@pages.act("/export", on=show_ledger)
async def export(visit: Visit) -> Html:
    """A form rather than a link, since each export is recorded in the log."""
    selection = visit.read(
        Selection,
        from_seq=visit.position("from_seq") or None,
        to_seq=visit.position("to_seq"),
        since=read_time(visit.form.get("since"), "since"),
        until=read_time(visit.form.get("until"), "until"),
    )
    return zip_answer(await visit.hub[Auditing].export(visit.principal, selection, None))
