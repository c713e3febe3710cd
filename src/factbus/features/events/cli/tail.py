"""`factbus tail`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from factbus.cli.event_summaries import summary
from factbus.cli.operator import operator_target
from factbus.cli.options import Json, new_app
from factbus.cli.output import cell, note, print_json, say
from factbus.client.connection import BlockingConnection
from factbus.client.following import Reader
from factbus.client.modes import Sync
from factbus.features.events.cli.events import (
    ActorFilterOption,
    ExecutionFilterOption,
    SessionFilterOption,
    SourceFilterOption,
    TypeFilterOption,
)

app = new_app("tail")


@app.default
def tail(
    *,
    types: TypeFilterOption = None,
    sources: SourceFilterOption = None,
    actor: ActorFilterOption = None,
    execution: ExecutionFilterOption = None,
    session: SessionFilterOption = None,
    last: Annotated[int, Parameter(alias="-n", validator=validators.Number(gte=0))] = 10,
    from_seq: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    cursor: Path | None = None,
    json: Json = False,
) -> None:
    """Print events as they arrive, through outages, until Ctrl-C. With `--json` each is a line of JSON.

    Args:
        last: Begin with this many earlier events.
        from_seq: Begin at this position instead.
        cursor: A file that remembers the position, so that the next run goes on from there.
    """
    reader = Reader(BlockingConnection(operator_target()), Sync)
    filters = {"type": types, "source": sources, "actor": actor, "execution": execution, "session": session}
    # Asked even when not needed, so that a wrong URL or filter is an error now, and not an outage to wait out.
    latest = [event["Seq"] for event in reader.read(None, last + 1, filters | {"order": "desc"})]
    if from_seq is None:
        from_seq = latest[last] + 1 if len(latest) > last else 1
    note("Following the log. Ctrl-C stops.")
    for event in reader.follow(from_seq, cursor, filters):
        if json:
            print_json(event, line=True)
        else:
            place = f"{event['Seq']:>6}  {cell(event['Time'])}  "
            say((place, "dim"), (f"{event['Type']:<20}  ", "bold"), summary(event))
