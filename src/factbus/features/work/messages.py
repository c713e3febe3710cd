"""Sending, acknowledging and reading messages, and what their deadlines do."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.payloads.messages import MessageDerivedV1, Recipient
from factbus.features.work import decision_requests, delivery, handoffs
from factbus.features.work.api import messages as api
from factbus.features.work.api.lifecycles import MESSAGE
from factbus.features.work.api.model import Message, Party
from factbus.features.work.item_changes import open_item
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.tables import MESSAGES, row_topic
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads
from factbus.operations.timers import by_the_clock
from factbus.store.transaction import Transaction


@reads(api.GET, topic=row_topic)
def get_message(tx: Transaction, principal: Principal, id: str) -> Message:
    """One message. `wait` long-polls until it is acknowledged, or can no longer be in time."""
    _require_reader(principal)
    return _as_seen_by(principal, MESSAGES.find(tx, principal.tenant, id))


@reads(api.LIST)
def list_messages(tx: Transaction, principal: Principal, wanted: api.StateQuery) -> Page[Message]:
    """Messages, newest first. Only their sender, their recipient and admins see the content."""
    _require_reader(principal)
    MESSAGE.check_state(wanted.state)
    query, me = (
        MESSAGES.select(principal.tenant, state=wanted.state, work_item_id=wanted.work_item_id),
        party_of(principal),
    )
    if not principal.may("sessions:message:read"):
        query = query.where(sa.or_(MESSAGES.c.sender == me, MESSAGES.c.reader == me))
    found = MESSAGES.page(tx, query, wanted)
    found.items = [_as_seen_by(principal, message) for message in found.items]
    return found


@reads(api.INBOX, topic=lambda principal: delivery.inbox_topic(principal.tenant, party_of(principal)))
def read_inbox(tx: Transaction, principal: Principal, page: api.InboxQuery) -> Page[Message]:
    """The caller's unacknowledged messages, even overdue ones, oldest first. `wait` long-polls until there is one."""
    _require_reader(principal)
    mine = MESSAGES.select(principal.tenant, reader=party_of(principal), state="published")
    return MESSAGES.page(tx, mine.where(MESSAGES.c.acknowledged_at.is_(None)), page, newest_first=False)


@changes(api.SEND)
def send_message(change: Change, principal: Principal, wanted: api.NewMessage) -> Message:
    """Send a notice, or with `work_item_id` a task on that item."""
    if wanted.escalate_to and not wanted.ack_within_seconds:
        raise InvalidError(
            "A message escalates when it is overdue.", field="ack_within_seconds", hint="Say when that is."
        )
    if wanted.expires_in_seconds and (wanted.ack_within_seconds or 0) > wanted.expires_in_seconds:
        raise InvalidError(
            "The message would expire before its ack is due.", field="expires_in_seconds", hint="Make it longer."
        )
    message = delivery.draft(
        change,
        party_of(principal),
        read_party(change.tx, change.tenant, wanted.recipient, "recipient"),
        wanted.content,
        ack_required=wanted.ack_required,
        ack_within_seconds=wanted.ack_within_seconds,
        expires_in_seconds=wanted.expires_in_seconds,
    )
    message.escalate_to = [read_party(change.tx, change.tenant, who, "escalate_to") for who in wanted.escalate_to]
    if wanted.work_item_id:
        principal.require("sessions:work:read")
        return delivery.publish_carrier(change, open_item(change, wanted.work_item_id), "work-task", message)
    return delivery.publish_notice(change, message)


@changes(api.ACK, current=get_message)
def ack_message(change: Change, principal: Principal, id: str) -> Message:
    """Acknowledge a message, which takes it out of the inbox."""
    message = _as_seen_by(principal, open_message(change, id))
    if message.reader != party_of(principal):
        raise ForbiddenError("Only its recipient acknowledges a message.", code="not_recipient")
    delivery.acknowledge(change, message)
    return message


@changes(api.RETRACT, current=get_message)
def retract_message(change: Change, principal: Principal, id: str) -> Message:
    """Take a message back, and with it any request or offer that it carries."""
    message = _as_seen_by(principal, open_message(change, id))
    if message.sender != party_of(principal) and not principal.may("sessions:message:admin"):
        raise ForbiddenError("Only its sender or an admin retracts a message.", code="not_sender")
    _end(change, message, "retract")
    return message


@changes(api.REROUTE, current=get_message)
def reroute_message(change: Change, principal: Principal, id: str, wanted: api.Reroute) -> Message:
    """Send a retracted or expired message on to someone else, as a new one."""
    source = open_message(change, id)
    MESSAGE.after(source.state, "reroute")
    if source.handoff_id or source.decision_request_id:
        raise ConflictError("The offer or request that this message carried has ended.", hint="Make a new one.")
    if source.rerouted_as:
        raise ConflictError(
            f"The message has been rerouted already, as {source.rerouted_as}.",
            code="already_rerouted",
            hint="Retract and reroute that one.",
        )
    message = _copy(change, source, read_party(change.tx, change.tenant, wanted.recipient, "recipient"))
    source.rerouted_as = message.id
    return _derive(change, source, message, "reroute")


def open_message(change: Change, id: str) -> Message:
    """Read the message for a change. Deadlines that have passed take effect first."""
    message, clock = MESSAGES.find(change.tx, change.tenant, id), by_the_clock(change)
    if message.delivery_state == "available" and _has_passed(change, message.ack_due_at):
        overdue = delivery.close_delivery(clock, message, "overdue")
        if message.escalate_to:
            _escalate(clock, message, overdue.id)
    if message.state == "published" and _has_passed(change, message.expires_at):
        _end(clock, message, "expire")
    return message


def _require_reader(principal: Principal) -> None:
    if not principal.may("sessions:message:write"):
        principal.require("sessions:message:read")


def _as_seen_by(principal: Principal, message: Message) -> Message:
    if party_of(principal) in {message.sender, message.reader} or principal.may("sessions:message:admin"):
        return message
    if not principal.may("sessions:message:read"):
        raise MESSAGES.missing()
    return replace(message, content=None)


def _has_passed(change: Change, deadline: datetime | None) -> bool:
    return deadline is not None and deadline <= change.now


def _end(change: Change, message: Message, command: Literal["retract", "expire"]) -> None:
    delivery.close_delivery(change, message, command)
    if message.handoff_id:
        handoffs.end_with_carrier(change, message.handoff_id, expired=command == "expire")
    if message.decision_request_id:
        decision_requests.end_with_carrier(change, message.decision_request_id, expired=command == "expire")


def _escalate(change: Change, source: Message, overdue_event_id: str) -> None:
    message = _copy(change, source, source.escalate_to[0])
    message.escalate_to = source.escalate_to[1:]
    message.automation_depth += 1
    source.escalated_as = message.id
    _derive(
        change, source, message, "escalate_overdue", origin_event_id=overdue_event_id, step=message.automation_depth
    )


def _copy(change: Change, source: Message, recipient: Party) -> Message:
    """A copy for another recipient, who gets as long to answer as the first had."""
    ack_within, expires_in = (
        (deadline - source.created_at).total_seconds() if deadline else None
        for deadline in (source.ack_due_at, source.expires_at)
    )
    message = delivery.draft(
        change,
        source.sender,
        recipient,
        source.content,
        ack_required=bool(source.fulfillment.required),
        ack_within_seconds=ack_within,
        expires_in_seconds=expires_in,
    )
    message.kind, message.work_item_id, message.source_message_id = source.kind, source.work_item_id, source.id
    message.escalate_to, message.automation_depth = source.escalate_to, source.automation_depth
    return message


def _derive(change: Change, source: Message, message: Message, command: str, **escalation: object) -> Message:
    source.version += 1
    delivery.save(change, source)
    delivery.save(change, message)
    delivery.record(
        change,
        MESSAGE.moves[command].event,
        MessageDerivedV1,
        command,
        message,
        source_message_id=source.id,
        work_item_id=message.work_item_id,
        recipient=Recipient(kind=message.recipient.kind, ref=message.recipient.ref),
        automation_depth=message.automation_depth,
        state=message.state,
        version=message.version,
        **escalation,
    )
    return message
