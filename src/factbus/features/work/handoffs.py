"""Passing an item to another owner, who must agree. The offer's deadline is that of the message that carries it."""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.payloads.work import HandoffEventV1
from factbus.features.work import delivery
from factbus.features.work.api.fields import Deadline, Fence, Id, Note, Who
from factbus.features.work.api.lifecycles import HANDOFF, ITEM, OPEN
from factbus.features.work.api.model import Handoff, WorkItem
from factbus.features.work.holding import (
    change_owner,
    end_lease,
    open_item,
    require_a_say,
    require_fence,
    require_owner,
)
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.rows import HANDOFFS, MESSAGES, SOURCE
from factbus.features.work.tables import handoffs
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.hashes import plan_hash
from factbus.operations.timers import by_the_clock
from factbus.store.transaction import Transaction

_COMMANDS = {"offer": "offer", "accept": "respond", "reject": "respond", "withdraw": "cancel", "expire": "expire"}


class NewHandoff(Body, frozen=True, kw_only=True):
    work_item_id: Id
    target: Who
    note: Note | None = None
    expires_in_seconds: Deadline = 3600
    fence: Fence | None = None
    holder_sid: Name | None = None


class Refusal(Body, frozen=True, kw_only=True):
    reason: Note | None = None


class StaleOfferError(ConflictError):
    code = "stale_offer"
    hint = "Ask the owner for a new offer."


def offer(change: Change, principal: Principal, wanted: NewHandoff) -> Handoff:
    principal.require("sessions:handoff:write")
    item = open_item(change, wanted.work_item_id)
    if wanted.fence is not None:
        require_fence(principal, item, wanted.fence, wanted.holder_sid)
    ITEM.after(item.status, "item.assign")
    require_owner(change, principal, item)
    require_a_say(change, principal, item)
    target = read_party(change.tx, change.tenant, wanted.target, "target")
    if target == item.owner:
        raise InvalidError("The target owns this work item already.", field="target")
    make_way(change, item)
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


def accept(change: Change, principal: Principal, id: str) -> Handoff:
    handoff = _open_for_target(change, principal, id)
    item = open_item(change, handoff.work_item_id)
    if handoff.state in {"offered", "withdrawn"} and _is_stale(handoff, item):  # the server withdraws stale offers
        raise StaleOfferError("The work item has changed hands, been leased or ended since the offer.")
    HANDOFF.after(handoff.state, "accept")
    change_owner(change, item, handoff.target, "handoff.respond")
    end_lease(change, item, "handoff.respond", "holder_released")
    delivery.answer_carrier(change, handoff.message_id, is_last=True)
    return _close(change, handoff, "accept", owner_epoch=item.owner_epoch, lease_fence=item.fence)


def reject(change: Change, principal: Principal, id: str, wanted: Refusal) -> Handoff:
    handoff = _open_for_target(change, principal, id)
    handoff.reason = wanted.reason
    _close(change, handoff, "reject")
    delivery.answer_carrier(change, handoff.message_id, is_last=True)
    return handoff


def withdraw(change: Change, principal: Principal, id: str, wanted: Refusal) -> Handoff:
    handoff = _open(change, principal, id)
    if handoff.offered_by != party_of(principal):
        require_owner(change, principal, open_item(change, handoff.work_item_id))
    handoff.reason = wanted.reason
    return _call_off(change, handoff, "withdraw")


def make_way(change: Change, item: WorkItem) -> None:
    """An earlier offer that nobody could accept any more is withdrawn, so that it blocks no new one."""
    earlier = HANDOFFS.first(change.tx, HANDOFFS.select(change.tenant, work_item_id=item.id, state="offered"))
    if earlier and _caught_up(change, earlier).state == "offered":
        if not _is_stale(earlier, item):
            raise ConflictError(
                f"The work item is on offer already, as {earlier.id}.", code="handoff_open", hint="Withdraw that first."
            )
        _call_off(change, earlier, "withdraw")


def end_with_carrier(change: Change, id: str, *, expired: bool) -> None:
    handoff = HANDOFFS.find(change.tx, change.tenant, id)
    if handoff.state == "offered":
        _close(change, handoff, "expire" if expired else "withdraw")


def get_handoff(tx: Transaction, principal: Principal, id: str) -> Handoff:
    return _as_seen_by(principal, HANDOFFS.find(tx, principal.tenant, id))


def list_handoffs(
    tx: Transaction, principal: Principal, state: str | None, work_item_id: str | None, page: PageRequest
) -> Page[Handoff]:
    HANDOFF.check_state(state)
    query, me = HANDOFFS.select(principal.tenant, state=state, work_item_id=work_item_id), party_of(principal)
    if not principal.may("sessions:handoff:read"):
        principal.require("sessions:handoff:write")
        query = query.where(sa.or_(handoffs.c.offered_by == me, handoffs.c.reader == me))
    found = HANDOFFS.page(tx, query, page)
    found.items = [_as_seen_by(principal, handoff) for handoff in found.items]
    return found


def _as_seen_by(principal: Principal, handoff: Handoff) -> Handoff:
    is_party = party_of(principal) in {handoff.offered_by, handoff.reader}
    if not principal.may("sessions:handoff:read"):
        principal.require("sessions:handoff:write")
        if not is_party:
            raise HANDOFFS.missing()
    return handoff if is_party or principal.may("sessions:message:admin") else replace(handoff, reason=None)


def _open(change: Change, principal: Principal, id: str) -> Handoff:
    principal.require("sessions:handoff:write")
    return _caught_up(change, HANDOFFS.find(change.tx, change.tenant, id))


def _open_for_target(change: Change, principal: Principal, id: str) -> Handoff:
    handoff = _open(change, principal, id)
    if handoff.reader != party_of(principal):
        raise ForbiddenError("Only its target answers a handoff.", code="not_recipient")
    return handoff


def _caught_up(change: Change, handoff: Handoff) -> Handoff:
    if handoff.state == "offered" and handoff.expires_at <= change.now:
        _call_off(by_the_clock(change), handoff, "expire")
    return handoff


def _is_stale(handoff: Handoff, item: WorkItem) -> bool:
    return (item.owner_epoch, item.fence) != (handoff.owner_epoch, handoff.lease_fence) or item.status not in OPEN


def _call_off(change: Change, handoff: Handoff, command: str) -> Handoff:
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
