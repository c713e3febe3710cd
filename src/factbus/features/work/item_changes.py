"""Changing a work item: its events, its lease and its owner, and who may do so. Callers check permissions."""

from datetime import timedelta
from typing import Any

from factbus.access.principal import Principal
from factbus.errors import ConflictError, ForbiddenError
from factbus.events.payloads.work import WorkEventFact
from factbus.features.work.api.lifecycles import ITEM, MAX_EXPIRIES
from factbus.features.work.api.model import Lease, Party, WorkItem
from factbus.features.work.parties import is_editor, party_of, speaks_for
from factbus.features.work.tables import ITEMS, SOURCE
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.hashes import text_hash
from factbus.operations.timers import by_the_clock, clear_timer, set_timer

CommandResult = tuple[str, str]
"""The kind and the id of what a command made or changed."""
LEASE_TIMER = "lease.expire"

_END_STATES = {
    "holder_released": "released",
    "lease_expired": "expired",
    "admin_revoked": "revoked",
    "owner_session_died": "revoked",
}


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
    change: Change, item: WorkItem, command: str, result: CommandResult | None = None, *, type: str = "", **lease: Any
) -> CommandResult:
    """Save the item, and record the command's event as `ITEM` names it, or else an event of this `type`."""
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


class StaleFenceError(ConflictError):
    code = "stale_fence"
    hint = "Stop working on it. To go on, take a new lease."


class LeaseHeldError(ConflictError):
    code = "lease_held"
    hint = "Wait for the lease to end, or ask an admin to revoke it."

    def __init__(self, hint: str | None = None) -> None:
        super().__init__("The work item is under a live lease.", hint=hint)


def open_item(change: Change, id: str) -> WorkItem:
    """Read the item for a change. A lease that has lapsed is ended first, even if its timer has not fired."""
    item = ITEMS.find(change.tx, change.tenant, id)
    if (lease := item.live_lease) and lease.expires_at and lease.expires_at <= change.now:
        item.status = ITEM.after(item.status, "lease.expire")
        if item.expiries_in_a_row + 1 >= MAX_EXPIRIES:
            item.status, item.reason = "blocked", f"Its lease expired {MAX_EXPIRIES} times in a row."
        end_lease(by_the_clock(change), item, "lease.expire", "lease_expired")
    return item


def grant_lease(
    change: Change,
    item: WorkItem,
    command: str,
    *,
    holder: Party,
    holder_sid: str,
    holder_run_ref: str | None = None,
    token_id: str | None = None,
    ttl_seconds: int | None = None,
    reason: str | None = None,
    **forced: Any,
) -> Lease:
    """Make the item active under a new fence. Without a token and a TTL, the holder is synthetic and never lapses."""
    item.status, item.reason = ITEM.after(item.status, command), reason
    item.fence += 1
    item.lease = lease = Lease(
        lease_id=item.lease.lease_id if item.lease else new_id(),
        state="active",
        holder=holder,
        holder_sid=holder_sid,
        holder_run_ref=holder_run_ref,
        token_id=token_id,
        ttl_seconds=ttl_seconds,
        acquired_at=change.now,
        expires_at=None,
    )
    extend_lease(change, item, lease, command, **forced)
    return lease


def extend_lease(change: Change, item: WorkItem, lease: Lease, command: str, **forced: Any) -> None:
    if lease.ttl_seconds:
        lease.expires_at = change.now + timedelta(seconds=lease.ttl_seconds)
        set_timer(change, LEASE_TIMER, item.id, lease.expires_at)
    _announce_lease(change, item, lease, command, "work.lease.acquired", **forced)


def end_lease(change: Change, item: WorkItem, command: str, code: str, reason: str | None = None) -> None:
    """End the live lease, if there is one. The caller has already given the item its next status."""
    if lease := item.live_lease:
        lease.state, lease.end_reason_code, lease.expires_at = _END_STATES[code], code, None
        item.fence += 1
        item.expiries_in_a_row = item.expiries_in_a_row + 1 if code == "lease_expired" else 0
        clear_timer(change, LEASE_TIMER, item.id)
        ending = {"end_reason_code": code, "end_reason_hash": text_hash(reason or code)}
        _announce_lease(change, item, lease, command, "work.lease.ended", **ending)


def change_owner(change: Change, item: WorkItem, owner: Party | None, command: str) -> None:
    """The caller then ends the lease, which was the old owner's."""
    item.owner = owner
    item.owner_epoch += 1
    if item.status == "active":
        item.status = "ready"
    announce(change, item, command, type="work.owner.changed")


def holds(principal: Principal, item: WorkItem) -> bool:
    return item.live_lease is not None and item.live_lease.token_id == principal.id


def require_fence(principal: Principal, item: WorkItem, fence: int, holder_sid: str | None) -> Lease:
    lease = item.live_lease
    if not lease or fence != item.fence or holder_sid not in {None, lease.holder_sid}:
        raise StaleFenceError(
            f"Fence {fence} does not hold this work item for this session. It is {item.status}, at fence {item.fence}.",
            field="fence",
        )
    if lease.token_id != principal.id:
        raise ForbiddenError("A lease belongs to the token that took it.", code="not_holder", hint="Use that token.")
    return lease


def require_involved(change: Change, principal: Principal, item: WorkItem) -> None:
    """An editor may change any item. Others may not change one that someone else holds or owns."""
    if holds(principal, item) or is_editor(principal):
        return
    if item.live_lease:
        raise LeaseHeldError
    me = party_of(principal)
    if item.status == "review" and me not in {item.submitted_by, item.created_by}:
        involved = speaks_for(change.tx, principal, item.owner)
    else:
        involved = not item.owner or me == item.created_by or speaks_for(change.tx, principal, item.owner)
    if not involved:
        raise ForbiddenError("This work item is someone else's.", code="not_owner", hint="Ask its owner or an editor.")


def require_owner(change: Change, principal: Principal, item: WorkItem) -> None:
    """While an item has no owner, its creator and its holder count as owners."""
    if item.owner:
        owns = speaks_for(change.tx, principal, item.owner)
    else:
        owns = holds(principal, item) or party_of(principal) == item.created_by
    if not (owns or principal.may("sessions:work:admin")):
        raise ForbiddenError("Only the work item's owner or an admin may do this.", code="not_owner")


def _announce_lease(change: Change, item: WorkItem, lease: Lease, command: str, type: str, **details: Any) -> None:
    announce(
        change,
        item,
        command,
        ("sessions.work_lease", lease.lease_id),
        type=type,
        lease_id=lease.lease_id,
        lease_state=lease.state,
        holder_sid=lease.holder_sid,
        holder_run_ref=lease.holder_run_ref,
        holder_agent_ref=lease.holder.ref if lease.holder.kind == "agent" else None,
        fence=item.fence,
        expires_at=lease.expires_at,
        **details,
    )
