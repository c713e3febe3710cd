"""`factbus findings`."""

from factbus.cli.options import Csv, Json, LimitOption, SinceOption, UntilOption, new_app
from factbus.cli.output import show_table
from factbus.cli.views import view_items
from factbus.features.findings import api

app = new_app("findings")

_COLUMNS = {"Time": "occurred_at", "Severity": "severity", "Kind": "kind", "Subject": "subject", "Title": "title"}


@app.default
def findings(
    *,
    kind: str | None = None,
    severity: api.Severity = "info",
    subject: str | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: LimitOption = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List findings, the most recently recorded first.

    Args:
        kind: Only this kind, such as guardrail, access_denied or budget.
        severity: This severity and those above it.
        subject: Only findings about this agent, identity or budget.
    """
    found = view_items(api.LIST, kind=kind, severity=severity, subject=subject, since=since, until=until, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No findings.")
