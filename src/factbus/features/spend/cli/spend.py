"""`factbus spend`."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from cyclopts import Parameter
from msgspec.structs import asdict

from factbus.cli import UsageError
from factbus.cli.operator import call
from factbus.cli.options import Csv, Json, new_app, read_moment
from factbus.cli.output import Columns, print_json, say, show_table
from factbus.cli.views import warn_if_incomplete
from factbus.features.spend import api
from factbus.features.spend.periods import CALENDAR_UNITS, read_zone
from factbus.text import counted, dollars

MAX_TOKENS_SHOWN = 20

LocalTimeOption = Annotated[str | None, Parameter(metavar="TIME")]

app = new_app("spend")

_AMOUNTS: Columns = {
    "Calls": "calls",
    "Input": "input_tokens",
    "Output": "output_tokens",
    "Cache read": "cache_read_tokens",
    "Cache write": "cache_write_tokens",
    "Cost": lambda row: dollars(row["cost_micro_usd"]),
    "Unpriced": "unpriced_calls",
    "No usage": "calls_without_usage",
}


@app.default
def spend(
    *,
    group_by: Annotated[tuple[str, ...], Parameter(name=("--group-by", "--by"))] = ("model",),
    since: LocalTimeOption = None,
    until: LocalTimeOption = None,
    timezone: str = "UTC",
    provenance: api.Provenance = "estimated",
    as_of_seq: int | None = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Report what model calls cost, and when each token was last heard from.

    Args:
        group_by: model, provider, agent, actor, session, day, week, month or label:NAME. Give several with commas.
        since: From this time: an age such as 2h, a day or month, or RFC 3339.
        until: Before this time.
        timezone: Where days, weeks and months begin: an IANA name, such as America/Denver.
        provenance: Estimates and bills are never added together.
        as_of_seq: Leave out what was recorded after this position in the log, to reproduce an earlier report.
    """
    names = list(dict.fromkeys(name.strip() for each in group_by for name in each.split(",") if name.strip()))
    zone = read_zone(timezone, field="--timezone")
    within = {"since": _moment(since, zone, "--since"), "until": _moment(until, zone, "--until"), "timezone": zone.key}
    query: dict[str, Any] = {**within, "provenance": provenance, "as_of_seq": as_of_seq}
    read = partial(call, api.GET_SPEND, group_by=",".join(names), limit=api.MAX_GROUPS, **query)
    report = read()
    while report.has_more:
        page = read(cursor=report.cursor)
        report.groups += page.groups
        report.cursor, report.has_more = page.cursor, page.has_more
    if json:
        print_json(report)
    elif csv:
        rows = [asdict(group) | group.key for group in report.groups] if names else [asdict(report.totals)]
        show_table(rows, {name: name for name in (*names, *asdict(report.totals))}, csv=True)
        _warn_of_uncounted(report, err=True)
    else:
        _show_costs(report, names)
        _warn_of_uncounted(report, err=False)
        _show_tokens(report.tokens)
    warn_if_incomplete(report)


def _moment(text: str | None, zone: ZoneInfo, option: str) -> datetime | None:
    try:
        return None if text is None else read_moment(text.strip(), zone)
    except ValueError as error:
        raise UsageError(f"{option} is not a time.", field=option, hint=str(error)) from None


def _heading(name: str, timezone: str) -> str:
    if name in CALENDAR_UNITS:
        return f"{name.capitalize()} ({timezone})"
    return name.removeprefix("label:").capitalize() + " label" * (":" in name)


def _warn_of_uncounted(report: api.SpendReport, *, err: bool) -> None:
    if report.uncounted:
        say(("Spend may be missing, since some telemetry was refused or not read:", "yellow"), err=err)
    for each in report.uncounted:
        say(f"  {each.description} ({counted(each.count, 'time')}, last on {each.last_seen.date()})", err=err)


def _show_costs(report: api.SpendReport, names: list[str]) -> None:
    totals = report.totals
    if not (any(asdict(totals).values()) or report.groups):
        say(f"No {report.provenance} spend was recorded in this range.")
        return
    rows = [asdict(group) | {name: value or "(none)" for name, value in group.key.items()} for group in report.groups]
    headings = {_heading(name, report.timezone): name for name in names}
    show_table([*rows, asdict(totals) | dict.fromkeys(names[:1], "Total")], {**headings, **_AMOUNTS})
    say("")
    say(f"Costs are {report.provenance}, as of record {report.as_of_seq}.")
    if unknown := totals.unpriced_calls + totals.calls_without_usage:
        say((f"The total leaves out {counted(unknown, 'call')} with no known price or usage.", "yellow"))


def _show_tokens(tokens: list[api.Reporter]) -> None:
    say("")
    columns: Columns = {"Token": "name", "User": "user", "Last seen": lambda token: token.last_seen_at or "never"}
    show_table(tokens[:MAX_TOKENS_SHOWN], columns, empty="No token may publish.")
    if len(tokens) > MAX_TOKENS_SHOWN:
        say(f"These are the quietest of {len(tokens):,} tokens. --json lists them all.")
