"""Passing an item to another owner, who must agree. The offer's deadline is that of the message that carries it."""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.payloads.work import HandoffEventV1
from factbus.features.work import delivery
from factbus.features.work.api import messages as api
from factbus.features.work.api.lifecycles import HANDOFF, ITEM, OPEN
from factbus.features.work.api.model import Handoff, WorkItem
from factbus.features.work.item_changes import (
    change_owner,
    end_lease,
    open_item,
    require_fence,
    require_involved,
    require_owner,
)
from factbus.features.work.items import item_named_in
from factbus.features.work.parties import party_of, read_party, require_may_lease
from factbus.features.work.tables import HANDOFFS, MESSAGES, SOURCE, row_topic
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads
from factbus.operations.hashes import plan_hash
from factbus.operations.timers import by_the_clock
from factbus.store.transaction import Transaction

_COMMANDS = {"offer": "offer", "accept": "respond", "reject": "respond", "withdraw": "cancel", "expire": "expire"}


class StaleOfferError(ConflictError):
    code = "stale_offer"
    hint = "Ask the owner for a new offer."


@reads(api.GET_HANDOFF, topic=row_topic)
def get_handoff(tx: Transaction, principal: Principal, id: str) -> Handoff:
    """One handoff. `wait` long-polls for its outcome."""
    return _as_seen_by(principal, HANDOFFS.find(tx, principal.tenant, id))


@reads(api.LIST_HANDOFFS)
def list_handoffs(tx: Transaction, principal: Principal, wanted: api.StateQuery) -> Page[Handoff]:
    """Handoffs, newest first."""
    HANDOFF.check_state(wanted.state)
    query, me = (
        HANDOFFS.select(principal.tenant, state=wanted.state, work_item_id=wanted.work_item_id),
        party_of(principal),
    )
    if not principal.may("sessions:handoff:read"):
        principal.require("sessions:handoff:write")
        query = query.where(sa.or_(HANDOFFS.c.offered_by == me, HANDOFFS.c.reader == me))
    found = HANDOFFS.page(tx, query, wanted)
    found.items = [_as_seen_by(principal, handoff) for handoff in found.items]
    return found


@changes(api.OFFER, current=item_named_in)
def offer_handoff(change: Change, principal: Principal, wanted: api.NewHandoff) -> Handoff:
    """Offer a work item to another owner."""
    item = open_item(change, wanted.work_item_id)
    if wanted.fence is not None:
        require_fence(principal, item, wanted.fence, wanted.holder_sid)
    ITEM.after(item.status, "item.assign")
    require_owner(change, principal, item)
    require_involved(change, principal, item)
    target = read_party(change.tx, change.tenant, wanted.target, "target")
    if target == item.owner:
        raise InvalidError("The target owns this work item already.", field="target")
    withdraw_stale_offer(change, item)
    note, seconds = wanted.note or f"Will you take over work item {item.id}?", wanted.expires_in_seconds
    carrier = delivery.draft(change, party_of(principal), target, note, ack_required=True, expires_in_seconds=seconds)
    carrier.handoff_id = new_id()
    delivery.publish_carrier(change, item, "handoff-carrier", carrier)
    handoff = Handoff(
        id=carrier.handoff_id,
        work_item_id=item.id,
        message_id=carrier.id,
        delivery_id=carrier.delivery_id,
        offered_by=carrier.sender,
        target=target,
        reader=carrier.reader,
        owner_epoch=item.owner_epoch,
        lease_fence=item.fence,
        state="offered",
        created_at=change.now,
        expires_at=change.now + timedelta(seconds=seconds),
    )
    return _announce(change, handoff, "offer")


@changes(api.ACCEPT, current=get_handoff)
def accept_handoff(change: Change, principal: Principal, id: str) -> Handoff:
    """Become the item's owner. Its lease ends, so the old holder is fenced out."""
    require_may_lease(change.tx, principal)
    handoff = _open_for_target(change, principal, id)
    item = open_item(change, handoff.work_item_id)
    if handoff.state in {"offered", "withdrawn"} and _is_stale(handoff, item):  # the server withdraws stale offers
        raise StaleOfferError("The work item has changed hands, been leased or ended since the offer.")
    HANDOFF.after(handoff.state, "accept")
    change_owner(change, item, handoff.target, "handoff.respond")
    end_lease(change, item, "handoff.respond", "holder_released")
    delivery.answer_carrier(change, handoff.message_id, is_last=True)
    return _close(change, handoff, "accept", owner_epoch=item.owner_epoch, lease_fence=item.fence)


@changes(api.REJECT, current=get_handoff)
def reject_handoff(change: Change, principal: Principal, id: str, wanted: api.HandoffRefusal) -> Handoff:
    """Turn an offer down."""
    handoff = _open_for_target(change, principal, id)
    handoff.reason = wanted.reason
    _close(change, handoff, "reject")
    delivery.answer_carrier(change, handoff.message_id, is_last=True)
    return handoff


@changes(api.WITHDRAW, current=get_handoff)
def withdraw_handoff(change: Change, principal: Principal, id: str, wanted: api.HandoffRefusal) -> Handoff:
    """Take an offer back."""
    handoff = _expire_if_due(change, HANDOFFS.find(change.tx, change.tenant, id))
    if handoff.offered_by != party_of(principal):
        require_owner(change, principal, open_item(change, handoff.work_item_id))
    handoff.reason = wanted.reason
    return _close_with_carrier(change, handoff, "withdraw")


def withdraw_stale_offer(change: Change, item: WorkItem) -> None:
    """Withdraw the item's open offer if it can no longer be accepted. Raises if it still can be."""
    earlier = HANDOFFS.first(change.tx, HANDOFFS.select(change.tenant, work_item_id=item.id, state="offered"))
    if earlier and _expire_if_due(change, earlier).state == "offered":
        if not _is_stale(earlier, item):
            raise ConflictError(
                f"The work item is on offer already, as {earlier.id}.", code="handoff_open", hint="Withdraw that first."
            )
        _close_with_carrier(change, earlier, "withdraw")


def end_with_carrier(change: Change, id: str, *, expired: bool) -> None:
    handoff = HANDOFFS.find(change.tx, change.tenant, id)
    if handoff.state == "offered":
        _close(change, handoff, "expire" if expired else "withdraw")


def _as_seen_by(principal: Principal, handoff: Handoff) -> Handoff:
    is_party = party_of(principal) in {handoff.offered_by, handoff.reader}
    if not principal.may("sessions:handoff:read"):
        principal.require("sessions:handoff:write")
        if not is_party:
            raise HANDOFFS.missing()
    return handoff if is_party or principal.may("sessions:message:admin") else replace(handoff, reason=None)


def _open_for_target(change: Change, principal: Principal, id: str) -> Handoff:
    handoff = _expire_if_due(change, HANDOFFS.find(change.tx, change.tenant, id))
    if handoff.reader != party_of(principal):
        raise ForbiddenError("Only its target answers a handoff.", code="not_recipient")
    return handoff


def _expire_if_due(change: Change, handoff: Handoff) -> Handoff:
    if handoff.state == "offered" and handoff.expires_at <= change.now:
        _close_with_carrier(by_the_clock(change), handoff, "expire")
    return handoff


def _is_stale(handoff: Handoff, item: WorkItem) -> bool:
    return (item.owner_epoch, item.fence) != (handoff.owner_epoch, handoff.lease_fence) or item.status not in OPEN


def _close_with_carrier(change: Change, handoff: Handoff, command: str) -> Handoff:
    HANDOFF.after(handoff.state, command)
    carrier = MESSAGES.find(change.tx, change.tenant, handoff.message_id)
    delivery.close_delivery(change, carrier, "expire" if command == "expire" else "retract")
    return _close(change, handoff, command)


def _close(change: Change, handoff: Handoff, command: str, **resulting: int) -> Handoff:
    handoff.state = HANDOFF.after(handoff.state, command)
    handoff.version += 1
    return _announce(change, handoff, command, **resulting)


def _announce(change: Change, handoff: Handoff, command: str, **resulting: int) -> Handoff:
    HANDOFFS.save(change, handoff)
    fields: dict[str, Any] = {
        "command": f"handoff.{_COMMANDS[command]}",
        "transition": None if command == "offer" else command,
        "state": handoff.state,
        "owner_epoch": handoff.owner_epoch,
        "lease_fence": handoff.lease_fence,
        **resulting,
    }
    event = HandoffEventV1(
        schema_version=1,
        handoff_id=handoff.id,
        message_id=handoff.message_id,
        delivery_id=handoff.delivery_id,
        work_item_id=handoff.work_item_id,
        plan_hash=plan_hash(change, fields["command"], handoff=handoff),
        **fields,
    )
    change.record(HANDOFF.moves[command].event, event, source=SOURCE)
    return handoff
