"""`factbus bus`."""

from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, LimitOption, new_app
from factbus.cli.output import Columns, show, show_table
from factbus.features.modules import api
from factbus.text import counted

app = new_app("bus")

_COLUMNS: Columns = {
    "Module": "module",
    "Seq": "seq",
    "Event": "event_id",
    "Type": "event_type",
    "Error": "error",
    "Failed": "failed_at",
}


@app.command
def dead_letters(*, module: str | None = None, limit: LimitOption = 100, json: Json = False, csv: Csv = False) -> None:
    """List the events that an installed module gave up on.

    Args:
        module: Only this module's.
    """
    found = items(api.LIST, limit=limit, module=module)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No dead letters.")


@app.command
def redeliver(module: str | None = None, *, event: str | None = None, json: Json = False) -> int:
    """Feed dead letters to their modules again. Exits 1 if some could not be fed.

    Args:
        module: Only this module's.
        event: Only the event with this id.
    """
    answer = call(api.REDELIVER, module=module, event_id=event, timeout=600)
    sentences = [f"Queued {counted(answer.queued, 'event')}. Each leaves the dead letters once it is handled."]
    if answer.redacted:
        sentences.append(f"Dropped {answer.redacted:,} whose payloads have expired or been erased.")
    if answer.skipped:
        sentences.append(f"Left {answer.skipped:,}: the server has no such module, or the record is damaged.")
    show(answer, *sentences, json=json)
    return 1 if answer.skipped else 0
