"""Asking a person to choose. The request's deadline is that of the message that carries it."""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import ConflictError, ForbiddenError, InvalidError
from factbus.events.payloads.work import DecisionRequestEvent
from factbus.features.work import decisions, delivery
from factbus.features.work.api import messages as api
from factbus.features.work.api.items import SetDecision, SupersedeDecision
from factbus.features.work.api.lifecycles import DECISION_REQUEST, ITEM, UNDECIDED
from factbus.features.work.api.model import DecisionRequest, WorkItem
from factbus.features.work.item_changes import open_item, require_fence
from factbus.features.work.items import item_named_in
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.tables import MESSAGES, REQUESTS, SOURCE, RowQuery, row_topic
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads
from factbus.operations.hashes import digest
from factbus.operations.timers import by_the_clock
from factbus.store.transaction import Transaction


@reads(api.GET_REQUEST, topic=row_topic)
def get_decision_request(tx: Transaction, principal: Principal, id: str) -> DecisionRequest:
    """One request. `wait` long-polls for its outcome."""
    request = REQUESTS.first(tx, _visible_to(principal).where(REQUESTS.c.id == id))
    if request is None:
        raise REQUESTS.missing()
    return request


@reads(api.LIST_REQUESTS)
def list_decision_requests(tx: Transaction, principal: Principal, wanted: api.StateQuery) -> Page[DecisionRequest]:
    """Requests for a decision, newest first."""
    DECISION_REQUEST.check_state(wanted.state)
    return REQUESTS.page(tx, _visible_to(principal, state=wanted.state, work_item_id=wanted.work_item_id), wanted)


@changes(api.ASK, current=item_named_in)
def ask_for_decision(change: Change, principal: Principal, wanted: api.NewDecisionRequest) -> DecisionRequest:
    """Ask a person to choose, by a deadline."""
    item = open_item(change, wanted.work_item_id)
    if wanted.fence is not None:
        require_fence(principal, item, wanted.fence, wanted.holder_sid)
    ITEM.after(item.status, "decision.set")
    decider = read_party(change.tx, change.tenant, wanted.decider, "decider")
    if decider.kind != "user":
        raise InvalidError("A decision is asked of a person.", field="decider", hint="Write user:NAME.")
    earlier = REQUESTS.first(change.tx, _undecided(change, item).filter_by(key=wanted.key))
    if earlier and _expire_if_due(change, earlier).state in UNDECIDED:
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


@changes(api.RESPOND, current=get_decision_request)
def respond_to_decision_request(
    change: Change, principal: Principal, id: str, wanted: api.DecisionResponse
) -> DecisionRequest:
    """Answer a request, or cancel one's own."""
    request, me = _expire_if_due(change, get_decision_request(change.tx, principal, id)), party_of(principal)
    if wanted.choice and wanted.transition != "resolve":
        raise InvalidError("Only resolve takes a choice.", field="choice", hint="Send resolve, or leave it out.")
    request.note = wanted.note
    if wanted.transition == "cancel":
        if me != request.requester and not principal.may("sessions:work:admin"):
            raise ForbiddenError("Only its requester or an admin cancels a request.", code="not_sender")
        return _close_with_carrier(change, request, "cancel")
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
        if _expire_if_due(change, request).state in UNDECIDED:
            _close_with_carrier(change, request, "cancel")


def _visible_to(principal: Principal, **equal: str | None) -> RowQuery:
    query, me = REQUESTS.select(principal.tenant, **equal), party_of(principal)
    if principal.may("sessions:decision-request:read"):
        return query
    principal.require("sessions:decision-request:write")
    return query.where(sa.or_(REQUESTS.c.requester == me, REQUESTS.c.decider == me))


def _undecided(change: Change, item: WorkItem) -> RowQuery:
    on_item = REQUESTS.select(change.tenant, work_item_id=item.id)
    return on_item.where(REQUESTS.c.state.in_(UNDECIDED)).order_by(REQUESTS.c.id)


def _resolve(change: Change, principal: Principal, request: DecisionRequest, choice: str | None) -> None:
    if not choice or (request.options and choice not in request.options):
        expected = "one of the request's options" if request.options else "a choice"
        raise InvalidError(f"resolve needs {expected}.", field="choice", hint="`factbus work requests` shows them.")
    item = open_item(change, request.work_item_id)
    command = SupersedeDecision if decisions.decision_for(change, item, request.key) else SetDecision
    decision = command(key=request.key, statement=choice, rationale=request.note)
    ITEM.after(item.status, decision.name)
    _, request.decision_id = decisions.record_decision(change, principal, item, decision)
    request.choice = choice
    REQUESTS.save(change, request)


def _expire_if_due(change: Change, request: DecisionRequest) -> DecisionRequest:
    if request.state in UNDECIDED and request.expires_at <= change.now:
        _close_with_carrier(by_the_clock(change), request, "expire")
    return request


def _close_with_carrier(change: Change, request: DecisionRequest, command: str) -> DecisionRequest:
    DECISION_REQUEST.after(request.state, command)
    carrier = MESSAGES.find(change.tx, change.tenant, request.message_id)
    delivery.close_delivery(change, carrier, "expire" if command == "expire" else "retract")
    _move(change, request, command)
    return request


def _move(change: Change, request: DecisionRequest, command: str) -> None:
    request.state = DECISION_REQUEST.after(request.state, command)
    request.version += 1
    REQUESTS.save(change, request)
    if command == "resolve":  # the decision's own event records it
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
