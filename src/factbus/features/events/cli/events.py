"""`factbus events`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from factbus.cli import UsageError
from factbus.cli.event_summaries import summary
from factbus.cli.operator import operator_target
from factbus.cli.options import Csv, Json, SinceOption, UntilOption, new_app
from factbus.cli.output import Columns, note, say, show_table
from factbus.client.connection import BlockingConnection
from factbus.client.following import Reader
from factbus.client.modes import Sync
from factbus.text import counted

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

_USUAL_LIMIT = 100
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
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    all_: Annotated[bool, Parameter(name="--all", show_default=False)] = False,
    parquet: Path | None = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Show the latest events that match, oldest first.

    Args:
        from_seq: Show the first events from this position on, instead of the latest.
        limit: Show at most this many. The default is 100, or all of them with --parquet.
        all_: Show every event that matches.
        parquet: Write them to this file instead, with the columns of the archive.
    """
    filters: dict[str, object] = {"type": types, "source": sources, "since": since, "until": until}
    filters |= {"actor": actor, "execution": execution, "session": session}
    if parquet:
        if json or csv:
            raise UsageError("--parquet cannot be combined with --json or --csv.", field="parquet", hint="Choose one.")
        _write_parquet(parquet, from_seq, None if all_ else limit, filters)
        return
    reader, limit = Reader(BlockingConnection(operator_target()), Sync), limit or _USUAL_LIMIT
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


def _write_parquet(path: Path, from_seq: int | None, limit: int | None, filters: dict[str, object]) -> None:
    from factbus.features.events.cli.parquet_file import write_parquet  # It needs the `archive` extra.

    connection = BlockingConnection(operator_target())
    if limit and from_seq is None:
        latest = Reader(connection, Sync).read(None, limit, filters | {"order": "desc"})
        from_seq = min((event["Seq"] for event in latest), default=None)
    count = write_parquet(connection, path, from_seq, limit, filters)
    say(f"Wrote {counted(count, 'event')} to {path}.")
