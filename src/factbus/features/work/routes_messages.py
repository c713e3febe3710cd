"""Messages, and the decision requests and handoffs that ride on them."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from factbus.access.principal import Principal
from factbus.api.operation import Conditions
from factbus.api.queries import Page, PageRequest
from factbus.features.work import decision_requests, handoffs, messages
from factbus.features.work.api.lifecycles import UNDECIDED
from factbus.features.work.api.model import DecisionRequest, Handoff, Message
from factbus.features.work.delivery import inbox_topic
from factbus.features.work.items import get_item
from factbus.features.work.parties import party_of
from factbus.features.work.rows import topic_of
from factbus.ledger.change import Change
from factbus.operations.running import Commands
from factbus.server.http.commands import Conditional, command_router, run_on
from factbus.server.http.parameters import Cursor, Limit, Wait
from factbus.server.http.request import Request
from factbus.store.transaction import Transaction

T = TypeVar("T")
OnItem = TypeVar("OnItem", decision_requests.NewRequest, handoffs.NewHandoff)

Filter = FromQuery[str | None]
State = Annotated[str | None, QueryParameter(name="state")]  # Litestar keeps the plain name for itself
Getter = Callable[[Transaction, Principal, str], T]


async def _begin_on_item(
    request: Request, conditions: Conditions, command: Callable[[Change, Principal, OnItem], T], data: OnItem
) -> T:
    """What does not exist yet has no version, so If-Match is about its work item."""
    principal = request.principal
    return await request.services[Commands].run(
        principal, command, data, conditions=conditions, current=lambda tx: get_item(tx, principal, data.work_item_id)
    )


async def _poll(request: Request, getter: Getter[T], id: str, wait: float, until: Callable[[T], bool]) -> T:
    commands = request.services[Commands]
    return await commands.poll(request.principal, getter, id, until=until, topic=topic_of(id), seconds=wait)


@post("/messages")
async def send_message(request: Request, data: JSONBody[messages.NewMessage], conditions: Conditional) -> Message:
    """Send a notice, or with `work_item_id` a task on that item."""
    return await request.services[Commands].run(request.principal, messages.send, data, conditions=conditions)


@get("/messages")
async def list_messages(
    request: Request, in_state: State = None, work_item_id: Filter = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Message]:
    """Messages, newest first. Only their sender, their recipient and admins see the content."""
    page = PageRequest(limit, cursor)
    return await request.services[Commands].read(
        request.principal, messages.list_messages, in_state, work_item_id, page
    )


@get("/inbox")
async def read_inbox(request: Request, wait: Wait = 0, limit: Limit = 100, cursor: Cursor = None) -> Page[Message]:
    """The caller's messages that it has not acknowledged, oldest first. `wait` long-polls until there is one."""
    return await request.services[Commands].poll(
        request.principal,
        messages.inbox,
        PageRequest(limit, cursor),
        until=lambda page: page.items,
        topic=inbox_topic(request.principal.tenant, party_of(request.principal)),
        seconds=wait,
    )


@get("/messages/{id:str}")
async def get_message(request: Request, id: FromPath[str], wait: Wait = 0) -> Message:
    """One message. `wait` long-polls until it is acknowledged, or can no longer be in time."""
    return await _poll(request, messages.get_message, id, wait, lambda it: it.delivery_state != "available")


@post("/messages/{id:str}/ack", status_code=200)
async def ack_message(request: Request, id: FromPath[str], conditions: Conditional) -> Message:
    """Acknowledge a message, which takes it out of the inbox."""
    return await run_on(request, conditions, messages.get_message, messages.ack, id)


@post("/messages/{id:str}/retract", status_code=200)
async def retract_message(request: Request, id: FromPath[str], conditions: Conditional) -> Message:
    """Take a message back, and with it any request or offer that it carries."""
    return await run_on(request, conditions, messages.get_message, messages.retract, id)


@post("/messages/{id:str}/reroute")
async def reroute_message(
    request: Request, id: FromPath[str], data: JSONBody[messages.Reroute], conditions: Conditional
) -> Message:
    """Send a retracted or expired message on to someone else, as a new one."""
    return await run_on(request, conditions, messages.get_message, messages.reroute, id, data)


@post()
async def ask_for_decision(
    request: Request, data: JSONBody[decision_requests.NewRequest], conditions: Conditional
) -> DecisionRequest:
    """Ask a person to choose, by a deadline."""
    return await _begin_on_item(request, conditions, decision_requests.ask, data)


@get()
async def list_decision_requests(
    request: Request, in_state: State = None, work_item_id: Filter = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[DecisionRequest]:
    """Requests for a decision, newest first."""
    query, page = decision_requests.list_requests, PageRequest(limit, cursor)
    return await request.services[Commands].read(request.principal, query, in_state, work_item_id, page)


@get("/{id:str}")
async def get_decision_request(request: Request, id: FromPath[str], wait: Wait = 0) -> DecisionRequest:
    """One request. `wait` long-polls for its outcome."""
    return await _poll(request, decision_requests.get_request, id, wait, lambda it: it.state not in UNDECIDED)


@post("/{id:str}/responses", status_code=200)
async def respond_to_decision_request(
    request: Request, id: FromPath[str], data: JSONBody[decision_requests.Response], conditions: Conditional
) -> DecisionRequest:
    """Answer a request, or cancel one's own."""
    return await run_on(request, conditions, decision_requests.get_request, decision_requests.respond, id, data)


@post()
async def offer_handoff(request: Request, data: JSONBody[handoffs.NewHandoff], conditions: Conditional) -> Handoff:
    """Offer a work item to another owner."""
    return await _begin_on_item(request, conditions, handoffs.offer, data)


@get()
async def list_handoffs(
    request: Request, in_state: State = None, work_item_id: Filter = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Handoff]:
    """Handoffs, newest first."""
    page = PageRequest(limit, cursor)
    return await request.services[Commands].read(
        request.principal, handoffs.list_handoffs, in_state, work_item_id, page
    )


@get("/{id:str}")
async def get_handoff(request: Request, id: FromPath[str], wait: Wait = 0) -> Handoff:
    """One handoff. `wait` long-polls for its outcome."""
    return await _poll(request, handoffs.get_handoff, id, wait, lambda it: it.state != "offered")


@post("/{id:str}/accept", status_code=200)
async def accept_handoff(request: Request, id: FromPath[str], conditions: Conditional) -> Handoff:
    """Become the item's owner. Its lease ends, so the old holder is fenced out."""
    return await run_on(request, conditions, handoffs.get_handoff, handoffs.accept, id)


@post("/{id:str}/reject", status_code=200)
async def reject_handoff(
    request: Request, id: FromPath[str], conditions: Conditional, data: JSONBody[handoffs.Refusal | None] = None
) -> Handoff:
    """Turn an offer down."""
    return await run_on(request, conditions, handoffs.get_handoff, handoffs.reject, id, data or handoffs.Refusal())


@post("/{id:str}/withdraw", status_code=200)
async def withdraw_handoff(
    request: Request, id: FromPath[str], conditions: Conditional, data: JSONBody[handoffs.Refusal | None] = None
) -> Handoff:
    """Take an offer back."""
    return await run_on(request, conditions, handoffs.get_handoff, handoffs.withdraw, id, data or handoffs.Refusal())


_MESSAGES = send_message, list_messages, read_inbox, get_message, ack_message, retract_message, reroute_message
_REQUESTS = ask_for_decision, list_decision_requests, get_decision_request, respond_to_decision_request
_HANDOFFS = offer_handoff, list_handoffs, get_handoff, accept_handoff, reject_handoff, withdraw_handoff

ROUTES = [
    command_router("/v1/m/sessions", "messages", _MESSAGES),
    command_router("/v1/m/sessions/decision-requests", "decision requests", _REQUESTS),
    command_router("/v1/m/sessions/handoffs", "handoffs", _HANDOFFS),
]
