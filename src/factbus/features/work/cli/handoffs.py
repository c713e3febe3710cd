"""`factbus handoffs`."""

from typing import Annotated, Any

from cyclopts import Parameter

from factbus.cli.operator import connect
from factbus.cli.options import Csv, Duration, Json, Limit, new_app, seconds
from factbus.cli.output import Columns, show, show_fields, show_table
from factbus.client.http import segment
from factbus.features.work.cli.sessions import ANY, Conditions, Fence, ItemId, Wait, get, name_of, post, with_names
from factbus.features.work.client.sessions import ROOT

app = new_app("handoffs")

HandoffId = Annotated[str, Parameter(help="The handoff's id.")]
Reason = Annotated[str | None, Parameter(help="Why, for the other party.")]

_COLUMNS: Columns = {
    "Id": "id",
    "State": "state",
    "Work item": "work_item_id",
    "From": lambda handoff: name_of(handoff["offered_by"]),
    "To": lambda handoff: name_of(handoff["target"]),
    "Due": "expires_at",
}


@app.command
def offer(
    item: ItemId,
    target: str,
    *,
    note: str | None = None,
    expires_in: Duration = None,
    fence: Fence = None,
    conditions: Conditions = ANY,
    json: Json = False,
) -> None:
    """Offer a work item to another owner. If you hold it, keep the lease until they answer.

    Args:
        target: agent:NAME, user:NAME or session:SID.
        note: What they need to know. It goes to their inbox.
        expires_in: The deadline, by default an hour.
    """
    fields = {"target": target, "note": note, "expires_in_seconds": seconds(expires_in), "fence": fence}
    _show_state(post("/handoffs", conditions, work_item_id=item, **fields), json)


@app.command(name="list")
def list_(
    *, state: str | None = None, item: str | None = None, limit: Limit = 100, json: Json = False, csv: Csv = False
) -> None:
    """List handoffs, newest first.

    Args:
        state: Only those in this state, such as offered.
        item: Only those of this work item.
    """
    found = connect().items(f"{ROOT}/handoffs", state=state, work_item_id=item, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No handoffs.")


@app.command(name="show")
def show_(id: HandoffId, *, wait: Wait = None, json: Json = False) -> None:
    """Show a handoff."""
    handoff = get(_path(id), wait, lambda it: it["state"] != "offered")
    show_fields(handoff if json else with_names(handoff), json=json)


@app.command
def accept(id: HandoffId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Become the owner of the item that you were offered."""
    handoff = post(f"{_path(id)}/accept", conditions)
    show(handoff, f"Work item {handoff['work_item_id']} is yours.", json=json)


@app.command
def reject(id: HandoffId, *, reason: Reason = None, conditions: Conditions = ANY, json: Json = False) -> None:
    """Turn an offer down."""
    _show_state(post(f"{_path(id)}/reject", conditions, reason=reason), json)


@app.command
def withdraw(id: HandoffId, *, reason: Reason = None, conditions: Conditions = ANY, json: Json = False) -> None:
    """Take your offer back."""
    _show_state(post(f"{_path(id)}/withdraw", conditions, reason=reason), json)


def _path(id: str) -> str:
    return f"/handoffs/{segment(id)}"


def _show_state(handoff: dict[str, Any], json: bool) -> None:
    show(handoff, f"Handoff {handoff['id']} to {name_of(handoff['target'])} is {handoff['state']}.", json=json)
