"""`factbus messages`."""

from typing import Annotated, Any

from cyclopts import Parameter

from factbus.cli.operator import connect
from factbus.cli.options import Csv, Duration, Json, Limit, new_app, seconds
from factbus.cli.output import Columns, print_json, say, show, show_fields, show_table
from factbus.client.http import segment
from factbus.features.work.cli.sessions import ANY, Conditions, Wait, get, name_of, post, say_lines, with_names
from factbus.features.work.client.sessions import ROOT

app = new_app("messages")

MessageId = Annotated[str, Parameter(help="The message's id.")]
Recipient = Annotated[str, Parameter(help="agent:NAME, user:NAME or session:SID.")]

_COLUMNS: Columns = {
    "Id": "id",
    "Sent": "created_at",
    "From": lambda message: name_of(message["sender"]),
    "To": lambda message: name_of(message["recipient"]),
    "Delivery": "delivery_state",
    "Content": lambda message: _opening(message["content"] or ""),
}


@app.command
def send(
    recipient: Recipient,
    content: str,
    *,
    item: str | None = None,
    ack: bool = False,
    ack_within: Duration = None,
    expires_in: Duration = None,
    escalate_to: list[str] | None = None,
    conditions: Conditions = ANY,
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
    deadlines = {"ack_within_seconds": seconds(ack_within), "expires_in_seconds": seconds(expires_in)}
    fields = {"content": content, "work_item_id": item, "ack_required": ack, "escalate_to": escalate_to}
    _show_sent(post("/messages", conditions, recipient=recipient, **fields, **deadlines), json)


@app.command
def inbox(*, wait: Duration = None, limit: Limit = 100, json: Json = False) -> None:
    """Read the messages that you have not acknowledged, oldest first.

    Args:
        wait: Wait up to this long for there to be one.
    """
    if wait:
        get("/inbox", wait, lambda page: page["items"], limit=1)
    waiting = list(connect().items(f"{ROOT}/inbox", limit=limit))
    if json or not waiting:
        show(waiting, "Your inbox is empty.", json=json)
        return
    for message in waiting:
        say((message["id"], "bold"), f"  from {name_of(message['sender'])}", (f"  {_next_step(message)}", "dim"))
        say_lines(message["content"], indent="  ")


@app.command(name="list")
def list_(
    *, state: str | None = None, item: str | None = None, limit: Limit = 100, json: Json = False, csv: Csv = False
) -> None:
    """List messages, newest first.

    Args:
        state: Only those that are published, retracted or expired.
        item: Only those on this work item.
    """
    found = connect().items(f"{ROOT}/messages", state=state, work_item_id=item, limit=limit)
    columns = {**_COLUMNS, "Content": "content"} if csv else _COLUMNS
    show_table(found, columns, json=json, csv=csv, empty="No messages.")


@app.command(name="show")
def show_(id: MessageId, *, wait: Wait = None, json: Json = False) -> None:
    """Show a message, and whether it was acknowledged."""
    message = get(_path(id), wait, lambda it: it["delivery_state"] != "available")
    if json:
        print_json(message)
        return
    inner = "content", "reader", "delivery_id", "delivery_version", "event_seq", "automation_depth"
    fields = {name: value for name, value in with_names(message).items() if name not in inner}
    show_fields(fields | {"fulfillment": message["fulfillment"]["state"]})
    say("")
    say_lines(message["content"] or "Only its sender, its recipient and admins can read the content.")


@app.command
def ack(id: MessageId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Acknowledge a message, which takes it out of your inbox."""
    message = post(f"{_path(id)}/ack", conditions)
    in_time = message["delivery_state"] == "acknowledged"
    show(message, "Acknowledged." if in_time else "Recorded as late, so it does not count.", json=json)


@app.command
def retract(id: MessageId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Take a message back, and with it any request or offer that it carries."""
    message = post(f"{_path(id)}/retract", conditions)
    show(message, f"Message {message['id']} is retracted.", json=json)


@app.command
def reroute(id: MessageId, recipient: Recipient, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Send a retracted or expired message on to someone else."""
    _show_sent(post(f"{_path(id)}/reroute", conditions, recipient=recipient), json)


def _path(id: str) -> str:
    return f"/messages/{segment(id)}"


def _opening(content: str) -> str:
    return content if len(content) <= 60 else f"{content[:59]}…"


def _next_step(message: dict[str, Any]) -> str:
    if message["handoff_id"]:
        return f"offers handoff {message['handoff_id']}"
    if message["decision_request_id"]:
        return f"asks for decision {message['decision_request_id']}"
    return f"on work item {message['work_item_id']}" if message["work_item_id"] else ""


def _show_sent(message: dict[str, Any], json: bool) -> None:
    show(message, f"Sent message {message['id']} to {name_of(message['recipient'])}.", json=json)
