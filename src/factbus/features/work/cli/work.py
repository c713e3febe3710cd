"""`factbus work`: the items themselves. Leases and decisions add their commands to the same group."""

from contextlib import suppress
from typing import Annotated, Any

from cyclopts import Group, Parameter
from msgspec.structs import asdict

from factbus.cli.operator import call, items, sdk
from factbus.cli.options import UNCONDITIONAL, ConditionOptions, Csv, Json, LimitOption, WaitOption, new_app, seconds
from factbus.cli.output import Columns, print_json, say, show, show_fields, show_table
from factbus.client.modes import Sync
from factbus.errors import ForbiddenError
from factbus.features.work.api import items as api
from factbus.features.work.api.model import WorkItem
from factbus.features.work.cli import work_decisions, work_leases
from factbus.features.work.cli.shared import (
    FenceOption,
    HeldFenceOption,
    ItemArgument,
    say_lines,
    transition,
    with_names,
)
from factbus.features.work.client.work import Work

app = new_app("work")
app.group_commands = Group("Items", sort_key=0)

ItemReasonOption = Annotated[str, Parameter(help="Why. It stays with the item, and out of the log.")]

_COLUMNS: Columns = {
    "Id": "id",
    "Status": "status",
    "Priority": "priority",
    "Owner": lambda item: item.owner and str(item.owner),
    "Holder": lambda item: item.live_lease and str(item.live_lease.holder),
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
    conditions: ConditionOptions = UNCONDITIONAL,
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
    fields: dict[str, Any] = {"brief_md": brief, "owner": owner, "acceptance": criterion, "workspace_id": workspace}
    item = call(api.CREATE, conditions=conditions, title=title, priority=priority, **fields)
    if ready:
        item = transition(item.id, "item.ready", ConditionOptions(idempotency_key=f"ready/{item.id}"))
    _show_status(item, json)


@app.command(name="list")
def list_(
    *,
    status: list[str] | None = None,
    owner: str | None = None,
    workspace: str | None = None,
    archived: bool = False,
    limit: LimitOption = 100,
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
    found = sdk(Work[Sync]).list(*status or (), owner=owner, workspace_id=workspace, archived=archived, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No work items.")


@app.command(name="show")
def show_(id: ItemArgument, *, wait: WaitOption = None, json: Json = False) -> None:
    """Show a work item with its criteria, dependencies and decisions."""
    item = sdk(Work[Sync]).get(id, wait=seconds(wait) or 0)
    needed, decided = list(items(api.DEPENDENCIES, id)), []
    with suppress(ForbiddenError):  # an agent may read the item, but not its decisions
        decided = list(items(api.DECISIONS, id))
    if json:
        print_json(asdict(item) | {"dependencies": needed, "decisions": decided})
        return
    fields, lease = with_names(item), item.live_lease
    shown = "id", "title", "status", "reason", "priority", "owner", "owner_epoch", "fence", "version", "created_by"
    holding = (
        {"holder": str(lease.holder), "session": lease.holder_sid, "lease_ends": lease.expires_at} if lease else {}
    )
    show_fields({field: fields[field] for field in (*shown, "created_at", "archived_at")} | holding)
    if item.brief_md:
        say("")
        say_lines(item.brief_md)
    criteria = {"Criterion": "key", "Required": "required", "State": "state", "Statement": "statement"}
    decisions = {"Decision": "id", "Key": "key", "Effective": "effective", "Statement": "statement"}
    needs = {"Depends on": "id", "Status": "status", "Title": "title"}
    for rows, columns in (item.acceptance, criteria), (needed, needs), (decided, decisions):
        if rows:
            say("")
            show_table(rows, columns)


@app.command
def update(
    id: ItemArgument,
    *,
    title: str | None = None,
    brief: str | None = None,
    priority: int | None = None,
    conditions: ConditionOptions = UNCONDITIONAL,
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
def ready(id: ItemArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Let a draft be claimed."""
    _show_status(transition(id, "item.ready", conditions), json)


@app.command
def block(
    id: ItemArgument,
    *,
    reason: ItemReasonOption,
    fence: FenceOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Stop work on an item until it is unblocked."""
    _show_status(transition(id, "item.block", conditions, reason=reason, fence=fence), json)


@app.command
def unblock(id: ItemArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Let a blocked item be claimed again."""
    _show_status(transition(id, "item.unblock", conditions), json)


@app.command
def submit(
    id: ItemArgument, *, fence: HeldFenceOption, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False
) -> None:
    """Send an item that you hold to review."""
    _show_status(transition(id, "item.submit", conditions, fence=fence), json)


@app.command
def complete(id: ItemArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Accept an item that is in review."""
    _show_status(transition(id, "item.complete", conditions), json)


@app.command
def fail(
    id: ItemArgument,
    *,
    reason: ItemReasonOption,
    fence: FenceOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """End an item as failed."""
    _show_status(transition(id, "item.fail", conditions, reason=reason, fence=fence), json)


@app.command
def cancel(
    id: ItemArgument, *, reason: ItemReasonOption, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False
) -> None:
    """End an item as no longer wanted."""
    _show_status(transition(id, "item.cancel", conditions, reason=reason), json)


@app.command
def archive(id: ItemArgument, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Take an item that has ended out of the lists."""
    item = transition(id, "item.archive", conditions)
    show(item, f"Work item {item.id} is archived.", json=json)


@app.command
def assign(id: ItemArgument, owner: str, *, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """Give an item another owner. This ends its lease.

    Args:
        owner: agent:NAME or user:NAME, or `nobody` to let anyone claim it.
    """
    item = sdk(Work[Sync], conditions).transition(id, "item.assign", owner=None if owner == "nobody" else owner)
    show(item, f"Work item {item.id} is {item.status}, and owned by {item.owner or 'nobody'}.", json=json)


@app.command
def depend(
    id: ItemArgument, on: str, *, remove: bool = False, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False
) -> None:
    """Make an item wait until another is completed.

    Args:
        on: The id of the item that comes first.
        remove: Stop waiting for it.
    """
    _show_status(transition(id, "dependency.remove" if remove else "dependency.add", conditions, depends_on=on), json)


def _show_status(item: WorkItem, json: bool) -> None:
    show(item, f"Work item {item.id} is {'in review' if item.status == 'review' else item.status}.", json=json)


for order, (title, commands) in enumerate([("Leases", work_leases), ("Criteria and decisions", work_decisions)], 1):
    group = Group(title, sort_key=order)
    for command in commands.COMMANDS:
        app.command(command, group=group)
