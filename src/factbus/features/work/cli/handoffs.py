"""`factbus handoffs`."""

from typing import Annotated

from cyclopts import Parameter

from factbus.cli.operator import sdk
from factbus.cli.options import (
    UNCONDITIONAL,
    ConditionOptions,
    Csv,
    Duration,
    Json,
    LimitOption,
    WaitOption,
    new_app,
    seconds,
)
from factbus.cli.output import Columns, show, show_fields, show_table
from factbus.client.modes import Sync
from factbus.features.work.api.model import Handoff
from factbus.features.work.cli.shared import FenceOption, ItemArgument, with_names
from factbus.features.work.client.messages import Handoffs

app = new_app("handoffs")

HandoffArgument = Annotated[str, Parameter(help="The handoff's id.")]
HandoffReasonOption = Annotated[str | None, Parameter(help="Why, for the other party.")]

_COLUMNS: Columns = {
    "Id": "id",
    "State": "state",
    "Work item": "work_item_id",
    "From": lambda handoff: str(handoff.offered_by),
    "To": lambda handoff: str(handoff.target),
    "Due": "expires_at",
}


@app.command
def offer(
    item: ItemArgument,
    target: str,
    *,
    note: str | None = None,
    expires_in: Duration = None,
    fence: FenceOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Offer a work item to another owner. If you hold it, keep the lease until they answer.

    Args:
        target: agent:NAME, user:NAME or session:SID.
        note: What they need to know. It goes to their inbox.
        expires_in: The deadline, by default an hour.
    """
    handoffs = sdk(Handoffs[Sync], conditions)
    _show_state(handoffs.offer(item, target, note=note, expires_in_seconds=seconds(expires_in), fence=fence), json)


@app.command(name="list")
def list_(
    *, state: str | None = None, item: str | None = None, limit: LimitOption = 100, json: Json = False, csv: Csv = False
) -> None:
    """List handoffs, newest first.

    Args:
        state: Only those in this state, such as offered.
        item: Only those of this work item.
    """
    found = sdk(Handoffs[Sync]).list(state=state, work_item_id=item, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No handoffs.")


@app.command(name="show")
def show_(id: HandoffArgument, *, wait: WaitOption = None, json: Json = False) -> None:
    """Show a handoff."""
    handoff = sdk(Handoffs[Sync]).get(id, wait=seconds(wait) or 0)
    show_fields(handoff if json else with_names(handoff), json=json)


@app.command
def accept(id: HandoffArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Become the owner of the item that you were offered."""
    handoff = sdk(Handoffs[Sync], conditions).accept(id)
    show(handoff, f"Work item {handoff.work_item_id} is yours.", json=json)


@app.command
def reject(
    id: HandoffArgument,
    *,
    reason: HandoffReasonOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Turn an offer down."""
    _show_state(sdk(Handoffs[Sync], conditions).reject(id, reason=reason), json)


@app.command
def withdraw(
    id: HandoffArgument,
    *,
    reason: HandoffReasonOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Take your offer back."""
    _show_state(sdk(Handoffs[Sync], conditions).withdraw(id, reason=reason), json)


def _show_state(handoff: Handoff, json: bool) -> None:
    show(handoff, f"Handoff {handoff.id} to {handoff.target} is {handoff.state}.", json=json)
