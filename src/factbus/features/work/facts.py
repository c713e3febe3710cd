"""Saving a work item together with the event that tells of it."""

from typing import Any

from factbus.events.payloads.work import WorkEventFact
from factbus.features.work.api.lifecycles import ITEM
from factbus.features.work.api.model import WorkItem
from factbus.features.work.rows import ITEMS, SOURCE
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant

Result = tuple[str, str]
"""The kind and the id of what a command made or changed."""


def ready_topic(tenant: Tenant) -> str:
    return f"work/ready/{tenant.id}"


def count_event(change: Change, item: WorkItem, *, changed: bool = True) -> int:
    """Save the item, and return the `event_seq` of the one event that the caller must now record.

    Renewals and messages leave the version alone, or If-Match could never hold against a busy item.
    """
    item.event_seq += 1
    if changed:
        item.version += 1
        item.updated_at = change.now
    ITEMS.save(change, item)
    if changed and item.status == "ready":
        change.tx.signal(ready_topic(change.tenant))
    return item.event_seq


def announce(
    change: Change, item: WorkItem, command: str, result: Result | None = None, *, type: str = "", **lease: Any
) -> Result:
    """Record the event of the command's row in the table, or else one of this type that the command caused."""
    kind, id = result = result or ("sessions.work_item", item.id)
    fact = WorkEventFact(
        command=command,
        result_kind=kind,
        result_id=id,
        workspace_id=item.workspace_id,
        work_item_id=item.id,
        status=item.status,
        owner_epoch=item.owner_epoch,
        event_seq=count_event(change, item, changed=command != "lease.renew"),
        **lease,
    )
    change.record(type or ITEM.moves[command].event, fact, source=SOURCE)
    return result
