"""Asking a person to choose. The request's deadline is that of the message that carries it."""

from datetime import timedelta
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from msgspec import Meta

from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.payloads.work import DecisionRequestEvent
from factbus.features.work import decisions, delivery
from factbus.features.work.api.fields import Deadline, Fence, Id, Key, Note, Title, Who
from factbus.features.work.api.lifecycles import DECISION_REQUEST, ITEM, UNDECIDED
from factbus.features.work.api.model import DecisionRequest, WorkItem
from factbus.features.work.api.transitions import SetDecision, SupersedeDecision
from factbus.features.work.holding import open_item, require_fence
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.rows import MESSAGES, REQUESTS, SOURCE, Query
from factbus.features.work.tables import decision_requests
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.hashes import digest
from factbus.operations.timers import by_the_clock
from factbus.store.transaction import Transaction


class NewRequest(Body, frozen=True, kw_only=True):
    work_item_id: Id
    key: Key
    question: Note
    decider: Who
    options: Annotated[tuple[Title, ...], Meta(max_length=20)] = ()
    expires_in_seconds: Deadline = 86_400
    fence: Fence | None = None
    holder_sid: Name | None = None


class Response(Body, frozen=True, kw_only=True):
    transition: Literal["accept", "block", "reject", "resolve", "cancel"]
    choice: Note | None = None
    note: Note | None = None


def ask(change: Change, principal: Principal, wanted: NewRequest) -> DecisionRequest:
    principal.require("sessions:decision-request:write")
    item = open_item(change, wanted.work_item_id)
    if wanted.fence is not None:
        require_fence(principal, item, wanted.fence, wanted.holder_sid)
    ITEM.after(item.status, "decision.set")
    decider = read_party(change.tx, change.tenant, wanted.decider, "decider")
    if decider.kind != "user":
        raise InvalidError("A decision is asked of a person.", field="decider", hint="Write user:NAME.")
    earlier = REQUESTS.first(change.tx, _undecided(change, item).filter_by(key=wanted.key))
    if earlier and _caught_up(change, earlier).state in UNDECIDED:
        raise ConflictError(
            f"This key is being asked already, as {earlier.id}.",
            code="request_open",
            field="key",
            hint="Wait for that.",
        )
    me, seconds = party_of(principal), wanted.expires_in_seconds
    carrier = delivery.draft(change, me, decider, wanted.question, ack_required=True, expires_in_seconds=seconds)
    carrier.decision_request_id = new_id()
    delivery.publish_carrier(change, item, "work-task", carrier)
    request = DecisionRequest(
        id=carrier.decision_request_id,
        work_item_id=item.id,
        message_id=carrier.id,
        key=wanted.key,
        question=wanted.question,
        options=list(wanted.options),
        requester=me,
        decider=decider,
        state="pending",
        created_at=change.now,
        expires_at=change.now + timedelta(seconds=seconds),
    )
    REQUESTS.save(change, request)
    return request


def respond(change: Change, principal: Principal, id: str, wanted: Response) -> DecisionRequest:
    principal.require("sessions:decision-request:write")
    request, me = _caught_up(change, get_request(change.tx, principal, id)), party_of(principal)
    if wanted.choice and wanted.transition != "resolve":
        raise InvalidError("Only resolve takes a choice.", field="choice", hint="Send resolve, or leave it out.")
    request.note = wanted.note
    if wanted.transition == "cancel":
        if me != request.requester and not principal.may("sessions:work:admin"):
            raise ForbiddenError("Only its requester or an admin cancels a request.", code="not_sender")
        return _call_off(change, request, "cancel")
    if me != request.decider:
        raise ForbiddenError("Only the person who was asked answers a request.", code="not_recipient")
    _move(change, request, wanted.transition)
    if wanted.transition == "resolve":
        _resolve(change, principal, request, wanted.choice)
    delivery.answer_carrier(change, request.message_id, is_last=request.state not in UNDECIDED)
    return request


def end_with_carrier(change: Change, id: str, *, expired: bool) -> None:
    request = REQUESTS.find(change.tx, change.tenant, id)
    if request.state in UNDECIDED:
        _move(change, request, "expire" if expired else "cancel")


def end_with_item(change: Change, item: WorkItem) -> None:
    for request in REQUESTS.all(change.tx, _undecided(change, item)):
        if _caught_up(change, request).state in UNDECIDED:
            _call_off(change, request, "cancel")


def get_request(tx: Transaction, principal: Principal, id: str) -> DecisionRequest:
    request = REQUESTS.first(tx, _visible_to(principal).where(decision_requests.c.id == id))
    if request is None:
        raise REQUESTS.missing()
    return request


def list_requests(
    tx: Transaction, principal: Principal, state: str | None, work_item_id: str | None, page: PageRequest
) -> Page[DecisionRequest]:
    DECISION_REQUEST.check_state(state)
    return REQUESTS.page(tx, _visible_to(principal, state=state, work_item_id=work_item_id), page)


def _visible_to(principal: Principal, **equal: str | None) -> Query:
    query, me = REQUESTS.select(principal.tenant, **equal), party_of(principal)
    if principal.may("sessions:decision-request:read"):
        return query
    principal.require("sessions:decision-request:write")
    return query.where(sa.or_(decision_requests.c.requester == me, decision_requests.c.decider == me))


def _undecided(change: Change, item: WorkItem) -> Query:
    on_item = REQUESTS.select(change.tenant, work_item_id=item.id)
    return on_item.where(decision_requests.c.state.in_(UNDECIDED)).order_by(decision_requests.c.id)


def _resolve(change: Change, principal: Principal, request: DecisionRequest, choice: str | None) -> None:
    if not choice or (request.options and choice not in request.options):
        expected = "one of the request's options" if request.options else "a choice"
        raise InvalidError(f"resolve needs {expected}.", field="choice", hint="`factbus work requests` shows them.")
    item = open_item(change, request.work_item_id)
    command = SupersedeDecision if decisions.head(change, item, request.key) else SetDecision
    decision = command(key=request.key, statement=choice, rationale=request.note)
    ITEM.after(item.status, decision.name)
    _, request.decision_id = decisions.record_decision(change, principal, item, decision)
    request.choice = choice
    REQUESTS.save(change, request)


def _caught_up(change: Change, request: DecisionRequest) -> DecisionRequest:
    if request.state in UNDECIDED and request.expires_at <= change.now:
        _call_off(by_the_clock(change), request, "expire")
    return request


def _call_off(change: Change, request: DecisionRequest, command: str) -> DecisionRequest:
    DECISION_REQUEST.after(request.state, command)
    carrier = MESSAGES.find(change.tx, change.tenant, request.message_id)
    delivery.close_delivery(change, carrier, "expire" if command == "expire" else "retract")
    _move(change, request, command)
    return request


def _move(change: Change, request: DecisionRequest, command: str) -> None:
    request.state = DECISION_REQUEST.after(request.state, command)
    request.version += 1
    REQUESTS.save(change, request)
    if command == "resolve":  # the decision's own event tells of it
        return
    response: dict[str, Any] = {
        "command": "decision.request.expire" if command == "expire" else "decision.request.respond",
        "transition": command,
        "request_id": request.id,
        "response_id": new_id(),
        "work_item_id": request.work_item_id,
        "state": request.state,
    }
    event = DecisionRequestEvent(**response, response_digest=digest(response | {"note": request.note}))
    change.record(DECISION_REQUEST.moves[command].event, event, source=SOURCE)
