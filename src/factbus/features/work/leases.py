"""Taking, renewing and ending leases."""

from typing import Any

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import ForbiddenError, InvalidError, NotFoundError
from factbus.features.work.api import leases as api
from factbus.features.work.api.lifecycles import ITEM
from factbus.features.work.api.model import Lease, Leased, Party, WorkItem
from factbus.features.work.decisions import effective_decision
from factbus.features.work.item_changes import (
    LeaseHeldError,
    StaleFenceError,
    end_lease,
    extend_lease,
    grant_lease,
    open_item,
    ready_topic,
    require_fence,
)
from factbus.features.work.items import get_work_item, require_dependencies_met
from factbus.features.work.parties import open_session, party_of, require_may_lease, speaks_for
from factbus.features.work.tables import ITEMS
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads
from factbus.operations.hashes import text_hash
from factbus.server.services import Services
from factbus.store.transaction import Transaction


@changes(api.ACQUIRE, current=get_work_item)
def acquire_lease(change: Change, principal: Principal, id: str, wanted: api.LeaseAcquisition) -> Leased:
    """Lease a ready item."""
    require_may_lease(change.tx, principal)
    item = open_item(change, id)
    if item.owner and item.owner not in _owners_served(change.tx, principal, wanted.holder_sid):
        raise ForbiddenError(
            "A work item that has an owner is leased only by that owner.",
            code="not_owner",
            hint="Ask the owner for a handoff, or an editor to assign it.",
        )
    if item.live_lease:
        raise LeaseHeldError
    return _grant(change, principal, item, "lease.acquire", wanted)


async def _expire_leases(services: Services, principal: Principal, _: api.LeaseClaim) -> None:
    await services.timers.settle(principal.tenant)


@changes(api.CLAIM, before=_expire_leases)
def claim_work_item(change: Change, principal: Principal, wanted: api.LeaseClaim) -> Leased | None:
    """Lease the most urgent ready item that the caller may take, and of equals the oldest. With none, it is 204."""
    query = api.ClaimableQuery(holder_sid=wanted.holder_sid, workspace_id=wanted.workspace_id)
    found = find_claimable_work_item(change.tx, principal, query).items
    return _grant(change, principal, found[0], "lease.acquire", wanted) if found else None


@reads(api.CLAIMABLE, topic=lambda principal: ready_topic(principal.tenant))
def find_claimable_work_item(tx: Transaction, principal: Principal, query: api.ClaimableQuery) -> Page[WorkItem]:
    """The item that a claim would take. Workers wait here, since a claim that waited could outlive its caller."""
    require_may_lease(tx, principal)
    mine = sa.or_(ITEMS.c.owner.is_(None), ITEMS.c.owner.in_(_owners_served(tx, principal, query.holder_sid)))
    ready = ITEMS.select(principal.tenant, status="ready", workspace_id=query.workspace_id).where(mine)
    # In two steps, since ordering by both at once would sort a whole queue of equals at every claim.
    highest = tx.scalar(ready.with_only_columns(ITEMS.c.priority).order_by(ITEMS.c.priority.desc()).limit(1))
    item = None if highest is None else ITEMS.first(tx, ready.where(ITEMS.c.priority == highest).order_by(ITEMS.c.id))
    return Page([item] if item else [], None, False)


@changes(api.RENEW, current=get_work_item)
def renew_lease(change: Change, principal: Principal, id: str, wanted: api.LeaseRenewal) -> Leased:
    """Extend a live lease. Its fence stays the same."""
    require_may_lease(change.tx, principal)
    item = open_item(change, id)
    lease = require_fence(principal, item, wanted.fence, wanted.holder_sid)
    lease.ttl_seconds = wanted.ttl_seconds or lease.ttl_seconds
    extend_lease(change, item, lease, "lease.renew")
    return _leased(item, lease)


@changes(api.RELEASE, current=get_work_item)
def release_lease(change: Change, principal: Principal, id: str, wanted: api.LeaseRelease) -> Leased:
    """Give the item back, for another to claim."""
    item = open_item(change, id)
    require_fence(principal, item, wanted.fence, wanted.holder_sid)
    return _end(change, item, "lease.release", "holder_released", wanted.reason)


@changes(api.TAKE_OVER, current=get_work_item)
def take_over_lease(change: Change, principal: Principal, id: str, wanted: api.LeaseTakeover) -> Leased:
    """Lease an item as an admin. Over a live lease this needs `force`, a reason and an effective decision."""
    require_may_lease(change.tx, principal)
    item = open_item(change, id)
    ITEM.after(item.status, "lease.takeover")
    _require_unmoved(item, wanted.fence)
    require_dependencies_met(change, item)
    if not item.live_lease:
        return _grant(change, principal, item, "lease.takeover", wanted)
    if not wanted.force:
        raise LeaseHeldError("To take it anyway, give force, a reason and the decision_id of an effective decision.")
    if not wanted.reason:
        raise InvalidError("A forced takeover needs a reason.", field="reason", hint="Say why it cannot wait.")
    decision = effective_decision(change, item, wanted.decision_id)
    forced = {"severity": "high", "decision_id": decision.id, "takeover_reason_hash": text_hash(wanted.reason)}
    return _grant(change, principal, item, "lease.takeover", wanted, forced=True, reason=wanted.reason, **forced)


@changes(api.REVOKE, current=get_work_item)
def revoke_lease(change: Change, principal: Principal, id: str, wanted: api.LeaseRevocation) -> Leased:
    """End a live lease as an admin, and block the item."""
    item = open_item(change, id)
    ITEM.after(item.status, "lease.revoke")
    _require_unmoved(item, wanted.fence, wanted.holder_sid)
    return _end(change, item, "lease.revoke", "admin_revoked", wanted.reason)


@changes(api.END_HOLDER)
def end_holder(change: Change, principal: Principal, wanted: api.HolderSession) -> api.EndedSession:
    """Say that a session has died, so that its items are ready at once. Only an admin can end another token's."""
    any_token = principal.may("sessions:lease:admin")
    return api.EndedSession(
        _end_leases_of(change, holder_sid=wanted.holder_sid, token_id=None if any_token else principal.id)
    )


def end_leases_of_token(change: Change, token_id: str) -> None:
    _end_leases_of(change, token_id=token_id)


@reads(api.GET)
def get_lease(tx: Transaction, principal: Principal, id: str) -> Leased:
    """The item's live lease, or else its last."""
    item = ITEMS.find(tx, principal.tenant, id)
    if not item.lease:
        raise NotFoundError("The work item has never been leased.")
    return _leased(item, item.lease)


def _owners_served(tx: Transaction, principal: Principal, holder_sid: str | None) -> list[Party]:
    session = Party(kind="session", ref=holder_sid) if holder_sid else None
    return [party_of(principal), session] if session and speaks_for(tx, principal, session) else [party_of(principal)]


def _require_unmoved(item: WorkItem, fence: int | None, holder_sid: str | None = None) -> None:
    if fence not in {None, item.fence} or (item.lease and holder_sid not in {None, item.lease.holder_sid}):
        message = f"That is not the work item's lease. It is {item.status}, at fence {item.fence}."
        raise StaleFenceError(message, field="fence", hint="Read it again, or leave out fence and holder_sid.")


def _grant(
    change: Change, principal: Principal, item: WorkItem, command: str, wanted: api.NewLease, **why: Any
) -> Leased:
    holder, holder_sid = party_of(principal), wanted.holder_sid or principal.id
    open_session(change, holder_sid, holder)
    lease = grant_lease(
        change,
        item,
        command,
        holder=holder,
        holder_sid=holder_sid,
        holder_run_ref=wanted.holder_run_ref,
        token_id=principal.id,
        ttl_seconds=wanted.ttl_seconds,
        **why,
    )
    return _leased(item, lease)


def _end(change: Change, item: WorkItem, command: str, code: str, reason: str | None = None) -> Leased:
    item.status, item.reason = ITEM.after(item.status, command), reason
    assert item.lease  # the table allows these commands only while the item is active
    end_lease(change, item, command, code, reason)
    return _leased(item, item.lease)


def _end_leases_of(change: Change, *, holder_sid: str | None = None, token_id: str | None = None) -> list[str]:
    ended = []
    active = sa.select(ITEMS.c.id, ITEMS.c.lease).filter_by(tenant_id=change.tenant.id, status="active")
    for id, lease in change.tx.rows(active.order_by(ITEMS.c.id)):
        is_dead = lease.token_id and token_id in {None, lease.token_id} and holder_sid in {None, lease.holder_sid}
        if is_dead and (item := open_item(change, id)).live_lease:
            ended.append(_end(change, item, "lease.owner_died", "owner_session_died").work_item_id)
    return ended


def _leased(item: WorkItem, lease: Lease) -> Leased:
    return Leased(
        work_item_id=item.id,
        lease_id=lease.lease_id,
        state=lease.state,
        holder_sid=lease.holder_sid,
        fence=item.fence,
        expires_at=lease.expires_at,
        status=item.status,
        version=item.version,
        item=item,
    )
