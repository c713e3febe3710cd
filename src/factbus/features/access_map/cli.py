"""`factbus access`."""

from typing import Annotated

from cyclopts import Parameter
from msgspec import to_builtins

from factbus.cli.operator import call
from factbus.cli.options import Csv, Json, SinceOption, UntilOption, new_app
from factbus.cli.output import Columns, note, print_json, say, show_table
from factbus.cli.views import view_items, warn_if_incomplete
from factbus.features.access_map import api

app = new_app("access")

OriginOption = Annotated[
    str | None, Parameter(help="Only this agent, identity or session. A final `*` matches any ending.")
]
ResourceOption = Annotated[str | None, Parameter(help="Only this resource. A final `*` matches any ending.")]
SessionGroupingOption = Annotated[
    api.OwnerKind | None,
    Parameter(name=("--group-by", "--by"), help="Show each session as its person or its agent, where that is known."),
]

_NAMES: Columns = {"Origin": "origin", "Mode": "mode", "Resource": "resource", "Kind": "resource_kind"}
_SIGHTINGS: Columns = {"Count": "count", "Last seen": "last_seen", "Sources": "sources"}
_CSV: Columns = {name: name for name in api.Edge.__struct_fields__}
_DRIFTS: dict[str, tuple[str, Columns]] = {
    "observed_not_permitted": ("Observed, but not permitted", {**_NAMES, **_SIGHTINGS}),
    "undetermined": (
        "Observed in an unknown mode, with only reading or only writing permitted",
        {**_NAMES, **_SIGHTINGS},
    ),
    "permitted_not_used": ("Permitted, but never observed", _NAMES),
    "contradicted_declarations": (
        "Declared read-only, but observed writing",
        {
            "Declared": "resource",
            "Writer": lambda row: row.observed.origin,
            "Written": lambda row: row.observed.resource,
            "Last seen": lambda row: row.observed.last_seen,
        },
    ),
}


@app.default
@app.command(alias="list")
def edges(
    *,
    basis: api.Basis = "observed",
    origin: OriginOption = None,
    resource: ResourceOption = None,
    group_by: SessionGroupingOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Show who touched what.

    Args:
        basis: What was seen, what MCP tools say of themselves, or what has been granted.
    """
    found = view_items(
        api.LIST_EDGES, basis=basis, origin=origin, resource=resource, group_by=group_by, since=since, until=until
    )
    columns = {**_NAMES, **_SIGHTINGS, "Confidence": "confidence"} if basis == "observed" else _NAMES
    empty = f"No access was {basis} in that period." if since or until else f"No access has been {basis}."
    show_table(found, _CSV if csv else columns, json=json, csv=csv, empty=empty)


@app.command
def drift(
    *,
    origin: OriginOption = None,
    resource: ResourceOption = None,
    group_by: SessionGroupingOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Show where what was observed differs from what is permitted or declared."""
    report = call(api.GET_DRIFT, origin=origin, resource=resource, group_by=group_by, since=since, until=until)
    if json:
        print_json(report)
    elif csv:
        rows = (to_builtins(edge) | {"drift": name} for name in _DRIFTS for edge in getattr(report, name))
        show_table(rows, {"drift": "drift", **_CSV}, csv=True)
    else:
        _show_drift(report)
    if any(count > len(getattr(report, name)) for name, count in report.counts.items()):
        note("Only the start of a long list is shown. Narrow it with --origin or --resource.")
    warn_if_incomplete(report)


def _show_drift(report: api.DriftReport) -> None:
    drifts = [name for name in _DRIFTS if getattr(report, name)]
    if not drifts:
        say("No drift: all that was observed is permitted, and all that is permitted was used.")
    for name in drifts:
        title, columns = _DRIFTS[name]
        if name != drifts[0]:
            say("")
        say((f"{title} ({report.counts[name]:,})", "yellow"))
        show_table(getattr(report, name), columns)
