"""`factbus events`."""

from typing import Annotated

from cyclopts import Parameter, validators

from factbus.cli.event_summaries import summary
from factbus.cli.operator import operator_target
from factbus.cli.options import Csv, Json, LimitOption, SinceOption, UntilOption, new_app
from factbus.cli.output import Columns, note, show_table
from factbus.client.connection import BlockingConnection
from factbus.client.following import Reader
from factbus.client.modes import Sync

app = new_app("events")

TypeFilterOption = Annotated[
    list[str] | None, Parameter(name="--type", help="A type, or a prefix such as `work.*`. Repeatable.")
]
SourceFilterOption = Annotated[
    list[str] | None, Parameter(name="--source", help="Only events from this source. Repeatable.")
]
ActorFilterOption = Annotated[
    str | None, Parameter(help="Only events whose envelope or payload names this agent or person.")
]
ExecutionFilterOption = Annotated[str | None, Parameter(help="Only the events of this run.")]
SessionFilterOption = Annotated[str | None, Parameter(help="Only the events of this session.")]

_COLUMNS: Columns = {"Seq": "Seq", "Time": "Time", "Type": "Type", "Source": "Source"}


@app.default
def events(
    *,
    types: TypeFilterOption = None,
    sources: SourceFilterOption = None,
    actor: ActorFilterOption = None,
    execution: ExecutionFilterOption = None,
    session: SessionFilterOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    from_seq: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    limit: LimitOption = 100,
    all_: Annotated[bool, Parameter(name="--all", show_default=False)] = False,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Show the latest events that match, oldest first.

    Args:
        from_seq: Show the first events from this position on, instead of the latest.
        all_: Show every event that matches.
    """
    reader = Reader(BlockingConnection(operator_target()), Sync)
    filters: dict[str, object] = {"type": types, "source": sources, "since": since, "until": until}
    filters |= {"actor": actor, "execution": execution, "session": session}
    columns = {**_COLUMNS, "ID": "ID", "Payload": "Payload"} if csv else {**_COLUMNS, "Summary": summary}
    if all_:
        show_table(reader.read(from_seq, None, filters), columns, json=json, csv=csv, empty="No events match.")
        return
    order = "desc" if from_seq is None else "asc"
    found = list(reader.read(from_seq, limit + 1, filters | {"order": order}))
    shown = sorted(found[:limit], key=lambda event: event["Seq"])
    show_table(shown, columns, json=json, csv=csv, empty="No events match.")
    if len(found) > limit:
        note(f"These are the {'latest' if from_seq is None else 'first'} {limit:,}. Raise --limit, or pass --all.")
