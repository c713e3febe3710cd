"""`factbus messages`."""

from typing import Annotated

from cyclopts import Parameter

from factbus.cli.operator import items, sdk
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
from factbus.cli.output import Columns, print_json, say, show, show_fields, show_table
from factbus.client.modes import Sync
from factbus.features.work.api import messages as api
from factbus.features.work.api.model import Message
from factbus.features.work.cli.shared import say_lines, with_names
from factbus.features.work.client.messages import Messages

app = new_app("messages")

MessageArgument = Annotated[str, Parameter(help="The message's id.")]
RecipientArgument = Annotated[str, Parameter(help="agent:NAME, user:NAME or session:SID.")]

_COLUMNS: Columns = {
    "Id": "id",
    "Sent": "created_at",
    "From": lambda message: str(message.sender),
    "To": lambda message: str(message.recipient),
    "Delivery": "delivery_state",
    "Content": lambda message: _opening(message.content or ""),
}


@app.command
def send(
    recipient: RecipientArgument,
    content: str,
    *,
    item: str | None = None,
    ack: bool = False,
    ack_within: Duration = None,
    expires_in: Duration = None,
    escalate_to: list[str] | None = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Send a message.

    Args:
        content: The text, of at most 64 KiB.
        item: The work item that it is a task on.
        ack: Require an acknowledgement.
        ack_within: Require one by then, such as 10m.
        expires_in: When it leaves the inbox unread.
        escalate_to: Who gets it next if the acknowledgement is overdue. Repeatable, five times at most.
    """
    message = sdk(Messages[Sync], conditions).send(
        recipient,
        content,
        work_item_id=item,
        ack_required=ack,
        ack_within_seconds=seconds(ack_within),
        expires_in_seconds=seconds(expires_in),
        escalate_to=escalate_to or (),
    )
    _show_sent(message, json)


@app.command
def inbox(*, wait: Duration = None, limit: LimitOption = 100, json: Json = False) -> None:
    """Read the messages that you have not acknowledged, oldest first.

    Args:
        wait: Wait up to this long for there to be one.
    """
    if wait:
        sdk(Messages[Sync]).inbox(wait=wait.total_seconds(), limit=1)
    waiting = list(items(api.INBOX, limit=limit))
    if json or not waiting:
        show(waiting, "Your inbox is empty.", json=json)
        return
    for message in waiting:
        say((message.id, "bold"), f"  from {message.sender}", (f"  {_next_step(message)}", "dim"))
        say_lines(message.content or "", indent="  ")


@app.command(name="list")
def list_(
    *, state: str | None = None, item: str | None = None, limit: LimitOption = 100, json: Json = False, csv: Csv = False
) -> None:
    """List messages, newest first.

    Args:
        state: Only those that are published, retracted or expired.
        item: Only those on this work item.
    """
    found = sdk(Messages[Sync]).list(state=state, work_item_id=item, limit=limit)
    columns = {**_COLUMNS, "Content": "content"} if csv else _COLUMNS
    show_table(found, columns, json=json, csv=csv, empty="No messages.")


@app.command(name="show")
def show_(id: MessageArgument, *, wait: WaitOption = None, json: Json = False) -> None:
    """Show a message, and whether it was acknowledged."""
    message = sdk(Messages[Sync]).get(id, wait=seconds(wait) or 0)
    if json:
        print_json(message)
        return
    inner = "content", "reader", "delivery_id", "delivery_version", "event_seq", "automation_depth"
    fields = {name: value for name, value in with_names(message).items() if name not in inner}
    show_fields(fields | {"fulfillment": message.fulfillment.state})
    say("")
    say_lines(message.content or "Only its sender, its recipient and admins can read the content.")


@app.command
def ack(id: MessageArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Acknowledge a message, which takes it out of your inbox."""
    message = sdk(Messages[Sync], conditions).ack(id)
    in_time = message.delivery_state == "acknowledged"
    show(message, "Acknowledged." if in_time else "Recorded as late, so it does not count.", json=json)


@app.command
def retract(id: MessageArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Take a message back, and with it any request or offer that it carries."""
    message = sdk(Messages[Sync], conditions).retract(id)
    show(message, f"Message {message.id} is retracted.", json=json)


@app.command
def reroute(
    id: MessageArgument,
    recipient: RecipientArgument,
    *,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Send a retracted or expired message on to someone else."""
    _show_sent(sdk(Messages[Sync], conditions).reroute(id, recipient), json)


def _opening(content: str) -> str:
    return content if len(content) <= 60 else f"{content[:59]}…"


def _next_step(message: Message) -> str:
    if message.handoff_id:
        return f"offers handoff {message.handoff_id}"
    if message.decision_request_id:
        return f"asks for decision {message.decision_request_id}"
    return f"on work item {message.work_item_id}" if message.work_item_id else ""


def _show_sent(message: Message, json: bool) -> None:
    show(message, f"Sent message {message.id} to {message.recipient}.", json=json)
