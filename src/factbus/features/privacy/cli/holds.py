"""`factbus holds`."""

from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, SinceOption, UntilOption, new_app
from factbus.cli.output import note, show, show_table
from factbus.errors import NotFoundError
from factbus.features.executions import api as executions
from factbus.features.privacy import api

app = new_app("holds")

_COLUMNS = {"ID": "id", "Name": "name", "Run": "execution", "Actor": "actor", "Since": "since", "Until": "until"}


@app.command
def create(
    name: str,
    *,
    execution: str | None = None,
    actor: str | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    json: Json = False,
) -> None:
    """Keep the records that meet all of these conditions, and their inputs, including those that arrive later.

    Args:
        name: What to call the hold, such as the number of a case.
        execution: A run or a session, with the runs beneath it.
        actor: An agent or a person, with their runs.
    """
    hold = call(api.PLACE_HOLD, name=name, execution=execution, actor=actor, since=since, until=until)
    what = "the records that it covers" if hold.execution or hold.actor or hold.since or hold.until else "every record"
    show(hold, f"Placed the hold {hold.name} ({hold.id}). Erasure and retention leave {what} alone.", json=json)
    if hold.execution:
        try:
            call(executions.GET, hold.execution)
        except NotFoundError:
            note("No run has this id so far. If it is mistyped, release the hold and place another.")


@app.default
@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the holds in force."""
    show_table(items(api.LIST_HOLDS), _COLUMNS, json=json, csv=csv, empty="There are no holds.")


@app.command(alias="delete")
def release(hold: str, *, json: Json = False) -> None:
    """End a hold. What is past its retention then expires, unless another hold keeps it.

    Args:
        hold: Its id or name.
    """
    released = call(api.RELEASE_HOLD, hold)
    sentences = [f"Released the hold {released.name}. Anything that is past its retention expires at the next sweep."]
    if released.erasures_to_repeat:
        sentences.append("It kept records or inputs back from an erasure. To finish, run:")
        sentences += (f"  factbus erase {pseudonym}" for pseudonym in released.erasures_to_repeat)
    show(released, *sentences, json=json)
