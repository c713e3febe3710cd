"""`factbus findings`."""

from typing import Literal

from factbus.cli.options import Csv, Json, Limit, Since, Until, new_app
from factbus.cli.output import show_table
from factbus.cli.views import view_items

app = new_app("findings")

_COLUMNS = {"Time": "occurred_at", "Severity": "severity", "Kind": "kind", "Subject": "subject", "Title": "title"}


@app.default
def findings(
    *,
    kind: str | None = None,
    severity: Literal["info", "low", "medium", "high", "critical"] = "info",
    subject: str | None = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List findings, the most recently recorded first.

    Args:
        kind: Only this kind, such as guardrail, access_denied or budget.
        severity: This severity and those above it.
        subject: Only findings about this agent, identity or budget.
    """
    query = {"kind": kind, "severity": severity, "subject": subject, "since": since, "until": until}
    found = view_items("/v1/m/security/findings", limit=limit, **query)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No findings.")
