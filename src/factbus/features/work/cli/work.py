"""`factbus work`: the items themselves. Leases and decisions add their commands to the same group."""

from contextlib import suppress
from typing import Annotated, Any

from cyclopts import Group, Parameter

from factbus.cli.operator import connect
from factbus.cli.options import Csv, Json, Limit, new_app
from factbus.cli.output import Columns, print_json, say, show, show_fields, show_table
from factbus.errors import ForbiddenError
from factbus.features.work.api.lifecycles import FINAL
from factbus.features.work.cli import work_decisions, work_leases
from factbus.features.work.cli.sessions import (
    ANY,
    Conditions,
    Fence,
    HeldFence,
    ItemId,
    Wait,
    get,
    item_path,
    name_of,
    post,
    say_lines,
    send,
    transition,
    with_names,
)
from factbus.features.work.client.sessions import ROOT

app = new_app("work")
app.group_commands = Group("Items", sort_key=0)

Reason = Annotated[str, Parameter(help="Why. It stays with the item, and out of the log.")]

_COLUMNS: Columns = {
    "Id": "id",
    "Status": "status",
    "Priority": "priority",
    "Owner": lambda item: name_of(item["owner"]),
    "Holder": lambda item: _holder(item),
    "Title": "title",
}


@app.command
def create(
    title: str,
    *,
    brief: str | None = None,
    priority: int = 0,
    owner: str | None = None,
    criterion: list[str] | None = None,
    workspace: str | None = None,
    ready: bool = False,
    conditions: Conditions = ANY,
    json: Json = False,
) -> None:
    """Make a work item, as a draft unless `--ready`.

    Args:
        title: What is to be done, in a line.
        brief: The details, in Markdown.
        priority: From -1000 to 1000. Higher is claimed first.
        owner: Who alone may lease it: agent:NAME or user:NAME.
        criterion: Something that must be true before it is completed. Repeatable.
        workspace: A workspace's UUID, in place of the default.
        ready: Let it be claimed at once.
    """
    fields = {"brief_md": brief, "owner": owner, "acceptance": criterion, "workspace_id": workspace}
    item = post("/work-items", conditions, title=title, priority=priority, **fields)
    if ready:
        item = transition(item["id"], "item.ready", Conditions(idempotency_key=f"ready/{item['id']}"))
    _show_status(item, json)


@app.command(name="list")
def list_(
    *,
    status: list[str] | None = None,
    owner: str | None = None,
    workspace: str | None = None,
    archived: bool = False,
    limit: Limit = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List work items, newest first.

    Args:
        status: Only those with this status. Repeatable.
        owner: Only this owner's.
        workspace: Only this workspace's.
        archived: The archived ones instead.
    """
    query = {"status": status, "owner": owner, "workspace_id": workspace, "archived": archived}
    found = connect().items(f"{ROOT}/work-items", limit=limit, **query)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No work items.")


@app.command(name="show")
def show_(id: ItemId, *, wait: Wait = None, json: Json = False) -> None:
    """Show a work item with its criteria, dependencies and decisions."""
    item = get(item_path(id), wait, lambda item: item["status"] in FINAL)
    http, path = connect(), ROOT + item_path(id)
    item["dependencies"], item["decisions"] = list(http.items(f"{path}/dependencies")), []
    with suppress(ForbiddenError):  # an agent may read the item, but not its decisions
        item["decisions"] = list(http.items(f"{path}/decisions"))
    if json:
        print_json(item)
        return
    lease = item["lease"] if _holder(item) else {}
    shown = "id", "title", "status", "reason", "priority", "owner", "owner_epoch", "fence", "version", "created_by"
    holding = {"holder": _holder(item), "session": lease.get("holder_sid"), "lease_ends": lease.get("expires_at")}
    show_fields(with_names({field: item[field] for field in (*shown, "created_at", "archived_at")} | holding))
    if item["brief_md"]:
        say("")
        say_lines(item["brief_md"])
    criteria = {"Criterion": "key", "Required": "required", "State": "state", "Statement": "statement"}
    decisions = {"Decision": "id", "Key": "key", "Effective": "effective", "Statement": "statement"}
    needs = {"Depends on": "id", "Status": "status", "Title": "title"}
    for rows, columns in (item["acceptance"], criteria), (item["dependencies"], needs), (item["decisions"], decisions):
        if rows:
            say("")
            show_table(rows, columns)


@app.command
def update(
    id: ItemId,
    *,
    title: str | None = None,
    brief: str | None = None,
    priority: int | None = None,
    conditions: Conditions = ANY,
    json: Json = False,
) -> None:
    """Change an item that nobody has started. It becomes a draft again.

    Args:
        title: The new title.
        brief: The new details.
        priority: The new priority.
    """
    _show_status(transition(id, "item.update", conditions, title=title, brief_md=brief, priority=priority), json)


@app.command
def ready(id: ItemId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Let a draft be claimed."""
    _show_status(transition(id, "item.ready", conditions), json)


@app.command
def block(id: ItemId, *, reason: Reason, fence: Fence = None, conditions: Conditions = ANY, json: Json = False) -> None:
    """Stop work on an item until it is unblocked."""
    _show_status(transition(id, "item.block", conditions, reason=reason, fence=fence), json)


@app.command
def unblock(id: ItemId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Let a blocked item be claimed again."""
    _show_status(transition(id, "item.unblock", conditions), json)


@app.command
def submit(id: ItemId, *, fence: HeldFence, conditions: Conditions = ANY, json: Json = False) -> None:
    """Send an item that you hold to review."""
    _show_status(transition(id, "item.submit", conditions, fence=fence), json)


@app.command
def complete(id: ItemId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Accept an item that is in review."""
    _show_status(transition(id, "item.complete", conditions), json)


@app.command
def fail(id: ItemId, *, reason: Reason, fence: Fence = None, conditions: Conditions = ANY, json: Json = False) -> None:
    """End an item as failed."""
    _show_status(transition(id, "item.fail", conditions, reason=reason, fence=fence), json)


@app.command
def cancel(id: ItemId, *, reason: Reason, conditions: Conditions = ANY, json: Json = False) -> None:
    """End an item as no longer wanted."""
    _show_status(transition(id, "item.cancel", conditions, reason=reason), json)


@app.command
def archive(id: ItemId, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Take an item that has ended out of the lists."""
    item = transition(id, "item.archive", conditions)
    show(item, f"Work item {item['id']} is archived.", json=json)


@app.command
def assign(id: ItemId, owner: str, *, conditions: Conditions = ANY, json: Json = False) -> None:
    """Give an item another owner. This ends its lease.

    Args:
        owner: agent:NAME or user:NAME, or `nobody` to let anyone claim it.
    """
    body = {"command": "item.assign", "owner": None if owner == "nobody" else owner}
    item = send(f"{item_path(id)}/transitions", body, conditions)
    show(
        item,
        f"Work item {item['id']} is {item['status']}, and owned by {name_of(item['owner']) or 'nobody'}.",
        json=json,
    )


@app.command
def depend(id: ItemId, on: str, *, remove: bool = False, conditions: Conditions = ANY, json: Json = False) -> None:
    """Make an item wait until another is completed.

    Args:
        on: The id of the item that comes first.
        remove: Stop waiting for it.
    """
    _show_status(transition(id, "dependency.remove" if remove else "dependency.add", conditions, depends_on=on), json)


def _holder(item: dict[str, Any]) -> str | None:
    return name_of(item["lease"]["holder"]) if item["lease"] and item["status"] == "active" else None


def _show_status(item: dict[str, Any], json: bool) -> None:
    show(item, f"Work item {item['id']} is {'in review' if item['status'] == 'review' else item['status']}.", json=json)


for order, (title, commands) in enumerate([("Leases", work_leases), ("Criteria and decisions", work_decisions)], 1):
    group = Group(title, sort_key=order)
    for command in commands.COMMANDS:
        app.command(command, group=group)
