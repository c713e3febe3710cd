"""The ledger's checkpoint and key, and exports."""

from factbus.api.queries import read_query, read_time
from factbus.clock import parse_duration
from factbus.features.auditing import api
from factbus.features.auditing.exports import Exports
from factbus.features.auditing.reports.service import download_report
from factbus.features.witnessing.api import WITNESSES
from factbus.ledger.append import LogHaltedError
from factbus.ledger.damage import LedgerDamagedError
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages
from factbus.server.console.time_range import field_time

pages = Pages("/console/ledger", MenuEntry(80, "Ledger", "ledger", "audit:read"))


@pages.show()
async def show_ledger(ctx: PageContext) -> Html:
    services, principal = ctx.services, ctx.principal
    try:
        checkpoint = await services.call(api.CHECKPOINT, principal, api.CheckpointQuery())
    except (LogHaltedError, LedgerDamagedError):
        checkpoint = None  # and the status says why
    ledger, key = await services.call(api.STATUS, principal), await services.call(api.KEY, principal)
    witnesses = (await services.call(WITNESSES, principal)).witnesses
    return ctx.render("ledger", checkpoint=checkpoint, ledger=ledger, key=key, witnesses=witnesses)


@pages.act("/export", on=show_ledger)
async def export(ctx: PageContext) -> Html:
    """A form rather than a link, since each export is recorded in the log."""
    query = ctx.read(
        api.ExportQuery,
        from_seq=ctx.position("from_seq") or None,
        to_seq=ctx.position("to_seq"),
        since=read_time(ctx.form.get("since"), "since"),
        until=read_time(ctx.form.get("until"), "until"),
    )
    return await ctx.services[Exports].download(ctx.principal, query)


@pages.act("/report", on=show_ledger)
async def report(ctx: PageContext) -> Html:
    """A run's page names the run. The form here gives what the report is `about`, and its `subject`."""
    form = ctx.form
    subject = {form.get("about", "execution"): form.get("subject") or form.get("execution", "")}
    around = parse_duration(form.get("around", "1h"), field="around")
    period = {
        name: moment.isoformat()
        for name, label in (("since", "From"), ("until", "Before"))
        if (moment := field_time(form.get(f"report_{name}"), f"report_{name}", label))
    }
    query = read_query(
        api.ReportQuery, {**subject, **period, "around_seconds": f"{around.total_seconds():.0f}"}.items()
    )
    return await download_report(ctx.services, ctx.principal, query)
