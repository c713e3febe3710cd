"""Publishing, acknowledging and closing a message, each with its event. Callers check permissions."""

import hmac
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from factbus.api.lifecycle import IllegalTransitionError
from factbus.events.payloads import messages as payloads
from factbus.events.payloads.messages import Fulfillment
from factbus.features.work.api.fields import within_limit
from factbus.features.work.api.lifecycles import DELIVERY, MESSAGE
from factbus.features.work.api.model import Message, Party, WorkItem
from factbus.features.work.item_changes import count_event
from factbus.features.work.items import default_id
from factbus.features.work.parties import party_behind
from factbus.features.work.tables import MESSAGES, SOURCE
from factbus.ids import new_id
from factbus.ledger.append import AppendedEvent
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.hashes import plan_hash, text_hash
from factbus.operations.timers import clear_timer, set_timer

MESSAGE_TIMER = "message.deadline"

Purpose = Literal["work-task", "handoff-carrier", "protocol-reply", "protocol-inbound"]

_CARRIERS: dict[Purpose, tuple[str, str]] = {
    "work-task": ("request", "work.message.available"),
    "handoff-carrier": ("handoff_offer", "work.handoff.carrier.available"),
    "protocol-reply": ("notice", "work.protocol.reply.available"),
    "protocol-inbound": ("notice", "work.protocol.message.received"),
}


def inbox_topic(tenant: Tenant, reader: Party) -> str:
    return f"work/inbox/{tenant.id}/{text_hash(str(reader))}"


def fulfillment(ack_required: bool, delivery_state: str) -> Fulfillment:
    if not ack_required:
        return Fulfillment(state="not_required", required=0, acknowledged=0, viable=0, unmet=0, quorum=0)
    if delivery_state == "available":
        return Fulfillment(state="pending", required=1, acknowledged=0, viable=1, unmet=0, quorum=1)
    if delivery_state == "acknowledged":
        return Fulfillment(state="met", required=1, acknowledged=1, viable=0, unmet=0, quorum=1)
    return Fulfillment(state="unmet_terminal", required=1, acknowledged=0, viable=0, unmet=1, quorum=1)


def draft(
    change: Change,
    sender: Party,
    recipient: Party,
    content: str | None,
    *,
    ack_required: bool = False,
    ack_within_seconds: float | None = None,
    expires_in_seconds: float | None = None,
) -> Message:
    """A message that is yet to be published, as a notice or on an item."""
    return Message(
        id=new_id(),
        delivery_id=new_id(),
        kind="notice",
        sender=sender,
        recipient=recipient,
        reader=party_behind(change.tx, change.tenant, recipient),
        content=within_limit(content, "content"),
        fulfillment=fulfillment(ack_required or ack_within_seconds is not None, "available"),
        ack_due_at=_after(change, ack_within_seconds),
        expires_at=_after(change, expires_in_seconds),
        escalate_to=[],
        created_at=change.now,
    )


def publish_notice(change: Change, message: Message) -> Message:
    save(change, message)
    record(
        change,
        MESSAGE.moves["publish"].event,
        payloads.DirectNoticeAvailableV1,
        "message.publish.direct",
        message,
        result_kind="sessions.message",
        result_id=message.id,
        channel_id=default_id(change, "channel"),
        message_kind=message.kind,
        state=message.state,
        version=message.version,
        event_sequence=message.event_seq,
        delivery_count=1,
        required_count=message.fulfillment.required,
        ack_quorum=message.fulfillment.required,
        fulfillment=msgspec.to_builtins(message.fulfillment),
        # Keyed, because a plain hash of a name is soon guessed.
        audience_hash=hmac.digest(change.tenant.key, f"audience/{message.recipient}".encode(), "sha256").hex(),
        payload_digest=text_hash(message.content or ""),
    )
    return message


def publish_carrier(change: Change, item: WorkItem, purpose: Purpose, message: Message) -> Message:
    """Publish a message on an item, where it takes the item's next `event_seq`."""
    message.work_item_id = item.id
    message.kind, type = _CARRIERS[purpose]
    save(change, message)
    record(
        change,
        type,
        payloads.WorkflowMessageCarrierV1,
        f"workflow.message.{purpose}",
        message,
        work_item_id=item.id,
        delivery_id=message.delivery_id,
        message_kind=message.kind,
        state=message.state,
        version=message.version,
        event_seq=count_event(change, item, changed=False),
    )
    return message


def acknowledge(change: Change, message: Message) -> None:
    late = DELIVERY.allows(message.delivery_state, "late ack")
    if late and message.acknowledged_at:
        raise IllegalTransitionError(f"The delivery is {message.delivery_state}, and has had its one late ack.")
    _move_delivery(message, "late ack" if late else "ack")
    message.acknowledged_at, ack_id = change.now, new_id()
    _save_next_version(change, message)
    record(
        change,
        DELIVERY.moves["ack"].event,
        payloads.DirectNoticeAcknowledgedV1,
        "message.delivery.ack",
        message,
        result_kind="sessions.message_ack",
        result_id=ack_id,
        ack_id=ack_id,
        delivery_id=message.delivery_id,
        event_sequence=message.event_seq,
        delivery_version=message.delivery_version,
        delivery_state=message.delivery_state,
        late=late,
        fulfillment=message.fulfillment,
    )


def close_delivery(change: Change, message: Message, command: Literal["retract", "expire", "overdue"]) -> AppendedEvent:
    message.state = MESSAGE.after(message.state, command)
    if was_open := DELIVERY.allows(message.delivery_state, command):
        _move_delivery(message, command)
    _save_next_version(change, message)
    return record(
        change,
        MESSAGE.moves[command].event,
        payloads.MessageLifecycleV1,
        command,
        message,
        work_item_id=message.work_item_id,
        state=message.state,
        version=message.version,
        delivery_count=int(was_open),
        decision_request_id=message.decision_request_id,
        handoff_id=message.handoff_id,
        fulfillment=message.fulfillment,
    )


def answer_carrier(change: Change, id: str, *, is_last: bool) -> None:
    """An answer acknowledges the message that carried the question. The last one also clears its expiry."""
    message = MESSAGES.find(change.tx, change.tenant, id)
    if is_last:
        message.expires_at = None
    if message.acknowledged_at:
        save(change, message)
    else:
        acknowledge(change, message)


def save(change: Change, message: Message) -> None:
    """Save the message, with a timer for its next deadline."""
    MESSAGES.save(change, message)
    change.tx.signal(inbox_topic(change.tenant, message.reader))
    deadlines = [message.expires_at, message.ack_due_at if message.delivery_state == "available" else None]
    if message.state == "published" and any(deadlines):
        set_timer(change, MESSAGE_TIMER, message.id, min(filter(None, deadlines)))
    else:
        clear_timer(change, MESSAGE_TIMER, message.id)


def record(change: Change, type: str, shape: Any, command: str, message: Message, **fields: object) -> AppendedEvent:
    plan = plan_hash(change, command, message=message)
    payload = shape(schema_version=1, command=command, message_id=message.id, plan_hash=plan, **fields)
    return change.record(type, payload, source=SOURCE)


def _move_delivery(message: Message, command: str) -> None:
    message.delivery_state = DELIVERY.after(message.delivery_state, command)
    message.delivery_version += 1
    message.fulfillment = fulfillment(bool(message.fulfillment.required), message.delivery_state)


def _save_next_version(change: Change, message: Message) -> None:
    message.version += 1
    message.event_seq += 1
    save(change, message)


def _after(change: Change, seconds: float | None) -> datetime | None:
    return None if seconds is None else change.now + timedelta(seconds=seconds)
