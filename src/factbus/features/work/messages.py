"""Sending, acknowledging and reading messages, and what their deadlines do."""

from datetime import datetime
from typing import Annotated, Literal

import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.api.bodies import Body
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.payloads.messages import MessageDerivedV1, Recipient
from factbus.features.work import decision_requests, delivery, handoffs
from factbus.features.work.api.fields import Deadline, Id, LongText, Who
from factbus.features.work.api.lifecycles import MESSAGE
from factbus.features.work.api.model import Message, Party
from factbus.features.work.holding import open_item
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.rows import MESSAGES
from factbus.features.work.tables import messages
from factbus.ledger.change import Change
from factbus.operations.timers import by_the_clock
from factbus.store.transaction import Transaction

MAX_ESCALATIONS = 5


class NewMessage(Body, frozen=True, kw_only=True):
    recipient: Who
    content: Annotated[LongText, Meta(min_length=1)]
    work_item_id: Id | None = None
    ack_required: bool = False
    ack_within_seconds: Deadline | None = None
    expires_in_seconds: Deadline | None = None
    escalate_to: Annotated[tuple[Who, ...], Meta(max_length=MAX_ESCALATIONS)] = ()


class Reroute(Body, frozen=True, kw_only=True):
    recipient: Who


def send(change: Change, principal: Principal, wanted: NewMessage) -> Message:
    principal.require("sessions:message:write")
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


def ack(change: Change, principal: Principal, id: str) -> Message:
    principal.require("sessions:message:write")
    message = _as_seen_by(principal, open_message(change, id))
    if message.reader != party_of(principal):
        raise ForbiddenError("Only its recipient acknowledges a message.", code="not_recipient")
    delivery.acknowledge(change, message)
    return message


def retract(change: Change, principal: Principal, id: str) -> Message:
    principal.require("sessions:message:write")
    message = _as_seen_by(principal, open_message(change, id))
    if message.sender != party_of(principal) and not principal.may("sessions:message:admin"):
        raise ForbiddenError("Only its sender or an admin retracts a message.", code="not_sender")
    _end(change, message, "retract")
    return message


def reroute(change: Change, principal: Principal, id: str, wanted: Reroute) -> Message:
    principal.require("sessions:message:admin")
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
    """The message as it stands at this instant: deadlines that have passed take effect first."""
    message, clock = MESSAGES.find(change.tx, change.tenant, id), by_the_clock(change)
    if message.delivery_state == "available" and _has_passed(change, message.ack_due_at):
        overdue = delivery.close_delivery(clock, message, "overdue")
        if message.escalate_to:
            _escalate(clock, message, overdue.id)
    if message.state == "published" and _has_passed(change, message.expires_at):
        _end(clock, message, "expire")
    return message


def get_message(tx: Transaction, principal: Principal, id: str) -> Message:
    _require_reader(principal)
    return _as_seen_by(principal, MESSAGES.find(tx, principal.tenant, id))


def list_messages(
    tx: Transaction, principal: Principal, state: str | None, work_item_id: str | None, page: PageRequest
) -> Page[Message]:
    _require_reader(principal)
    MESSAGE.check_state(state)
    query, me = MESSAGES.select(principal.tenant, state=state, work_item_id=work_item_id), party_of(principal)
    if not principal.may("sessions:message:read"):
        query = query.where(sa.or_(messages.c.sender == me, messages.c.reader == me))
    found = MESSAGES.page(tx, query, page)
    found.items = [_as_seen_by(principal, message) for message in found.items]
    return found


def inbox(tx: Transaction, principal: Principal, page: PageRequest) -> Page[Message]:
    """What waits for the principal's ack, oldest first. An overdue message stays, since it was still meant."""
    _require_reader(principal)
    mine = MESSAGES.select(principal.tenant, reader=party_of(principal), state="published")
    return MESSAGES.page(tx, mine.where(messages.c.acknowledged_at.is_(None)), page, newest_first=False)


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
    """The same words for someone else, who gets as long to answer as the first had."""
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
