"""`factbus schemas`."""

import json as json_format
from pathlib import Path
from typing import Any

from factbus.cli import UsageError
from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import print_json, progress, say, show, show_table
from factbus.errors import InvalidError
from factbus.features.schemas import api
from factbus.proofs.archive import open_archive
from factbus.text import counted, decode_text

app = new_app("schemas")


@app.command
def add(type: str, file: Path, *, version: str = "1.0.0", json: Json = False) -> None:
    """Register a version of one of your own event types.

    Args:
        type: Its name, which starts with `custom.`.
        file: The payload's JSON Schema.
        version: Higher than the last. A change that breaks compatibility needs a new major version.
    """
    added = call(api.REGISTER, type=type, version=version, schema=_read(file))
    classes = (f"  {field} is {privacy}" for field, privacy in added.protected_fields.items())
    show(added, f"Registered {added.type} {added.version}.", *classes, json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List every version of your own types."""
    columns = {"Type": "type", "Version": "version", "Registered": "created_at"}
    empty = "No types are registered. Add one with `factbus schemas add`."
    show_table(items(api.LIST), columns, json=json, csv=csv, empty=empty)


@app.command(name="show")
def show_(type: str, *, version: str | None = None, json: Json = False) -> None:
    """Print the JSON Schema of one of your types, or of a built-in one.

    Args:
        type: The event type.
        version: By default, the newest.
    """
    found = call(api.GET, type, version=version)
    print_json(found if json else found.schema)


@app.command
def check(type: str, file: Path, export: Path, *, json: Json = False) -> int:
    """Try a candidate schema on the events in an export, with no server. Exits 1 if any would be refused.

    Args:
        type: The event type whose payloads to try.
        file: The candidate JSON Schema.
        export: An export's zip, or its unpacked folder.
    """
    # Imported here, so that the other commands work without the schema validator installed.
    from factbus.features.schemas.trial import try_schema
    from factbus.intake.tenant_schema import TenantSchema

    candidate = TenantSchema(_read(file))
    with open_archive(export) as archive, progress("Checking"):
        trial = try_schema(candidate, type, archive.record_lines())
    verdict = f"{trial.failed:,} would be refused" if trial.failed else "all fit"
    removed = f" {trial.without_payload:,} more have no payload in this export." if trial.without_payload else ""
    failures = (f"  record {failure.seq:,}: {failure.message}" for failure in trial.first_failures)
    show(trial, f"Checked {counted(trial.checked, 'event')} of {type}: {verdict}.{removed}", *failures, json=json)
    return int(trial.failed > 0)


@app.command
def quarantine(id: str | None = None, *, json: Json = False, csv: Csv = False) -> None:
    """List the events that wait for their version to be supported, or print one.

    Args:
        id: The event to print.
    """
    if id is not None:
        held = call(api.GET_HELD, id=id)
        print_json(held if json else held.event)
        return
    columns = {"ID": "id", "Type": "type", "Field": "version_field", "Version": "version", "Received": "received_at"}
    show_table(items(api.LIST_HELD), columns, json=json, csv=csv, empty="The quarantine is empty.")


@app.command
def release(*ids: str, type: str | None = None, as_version: str | None = None, json: Json = False) -> int:
    """Check quarantined events again, and append those that now pass. Exits 1 if any stays.

    Args:
        ids: The events. By default, all of them.
        type: Only those of this type.
        as_version: Read them as this version, whichever they claim.
    """
    answer = call(api.RELEASE, ids=ids or None, type=type, as_version=as_version)
    show(answer, f"Released {counted(answer.released, 'event')}.", json=json)
    for result in answer.results:
        if result.error and not json:
            say(f"{result.id} stays: {result.error.message} {result.error.hint or ''}", err=True)
    return int(answer.rejected > 0)


@app.command
def discard(*ids: str, type: str | None = None, json: Json = False) -> None:
    """Delete quarantined events.

    Args:
        ids: The events.
        type: All those of this type.
    """
    if not ids and not type:
        raise UsageError("Say which events to discard.", hint="Give their ids, or --type.")
    answer = call(api.DISCARD, ids=ids or None, type=type)
    show(answer, f"Discarded {counted(answer.discarded, 'event')}.", json=json)


def _read(file: Path) -> Any:
    try:
        return json_format.loads(decode_text(file.read_bytes(), file))
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{file} is not JSON: {error}.", hint="Give a JSON Schema.") from None
