"""`factbus metrics`."""

from factbus.cli.options import Csv, Json, SinceOption, UntilOption, new_app
from factbus.cli.output import Columns, show_table
from factbus.cli.views import view_items
from factbus.features.adoption import api

app = new_app("metrics")

_COLUMNS: Columns = {
    "Metric": "name",
    "Kind": "subject_kind",
    "Subject": lambda metric: "(all)" if metric.subject is None else metric.subject,
    "Dimensions": lambda metric: [f"{name}={value}" for name, value in metric.dimensions.items()],
    "Value": "value",
    "Unit": "unit",
    "Of": lambda metric: "sum" if metric.additive else "latest",
    "Last seen": "last_seen",
}


@app.default
def metrics(
    *,
    name: str | None = None,
    subject: str | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Report adoption metrics. People are summed together unless your role may see them apart.

    Args:
        name: Only this metric.
        subject: Only this person, team or agent.
    """
    found = view_items(api.LIST, name=name, subject=subject, since=since, until=until)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No metrics were found.")
