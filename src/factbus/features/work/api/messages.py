"""The operations on messages, and on the decision requests and handoffs that messages carry.

A read declares no permission, since either of two will do: `read` shows everyone's, and `write` the caller's own.
"""

from typing import Annotated, Literal

from msgspec import Meta

from factbus.api.bodies import Body, Name
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Page, PageRequest, Wait
from factbus.features.work.api.fields import Deadline, Fence, LongText, LowerUuid, NoteText, ShortKey, Title, Who
from factbus.features.work.api.lifecycles import UNDECIDED
from factbus.features.work.api.model import DecisionRequest, Handoff, Message

MAX_ESCALATIONS = 5

RequestTransition = Literal["resolve", "accept", "block", "reject", "cancel"]


class NewMessage(Body, frozen=True, kw_only=True):
    recipient: Who
    content: Annotated[LongText, Meta(min_length=1)]
    work_item_id: LowerUuid | None = None
    ack_required: bool = False
    ack_within_seconds: Deadline | None = None
    expires_in_seconds: Deadline | None = None
    escalate_to: Annotated[tuple[Who, ...], Meta(max_length=MAX_ESCALATIONS)] = ()


class Reroute(Body, frozen=True, kw_only=True):
    recipient: Who


class NewDecisionRequest(Body, frozen=True, kw_only=True):
    work_item_id: LowerUuid
    key: ShortKey
    question: NoteText
    decider: Who
    options: Annotated[tuple[Title, ...], Meta(max_length=20)] = ()
    expires_in_seconds: Deadline = 86_400
    fence: Fence | None = None
    holder_sid: Name | None = None


class DecisionResponse(Body, frozen=True, kw_only=True):
    transition: RequestTransition
    choice: NoteText | None = None
    note: NoteText | None = None


class NewHandoff(Body, frozen=True, kw_only=True):
    work_item_id: LowerUuid
    target: Who
    note: NoteText | None = None
    expires_in_seconds: Deadline = 3600
    fence: Fence | None = None
    holder_sid: Name | None = None


class HandoffRefusal(Body, frozen=True, kw_only=True):
    reason: NoteText | None = None


class StateQuery(PageRequest, frozen=True):
    state: str | None = None
    work_item_id: str | None = None


class InboxQuery(PageRequest, frozen=True):
    wait: Wait = 0


_MESSAGES, _WRITE = "/v1/m/sessions/messages", "sessions:message:write"
_MESSAGE = f"{_MESSAGES}/{{id}}"

SEND = Versioned("POST", _MESSAGES, NewMessage, Message, permission=_WRITE, status=201)
LIST = Versioned("GET", _MESSAGES, StateQuery, Page[Message], permission=None)
INBOX = Versioned("GET", "/v1/m/sessions/inbox", InboxQuery, Page[Message], permission=None, until=lambda it: it.items)
GET = Versioned("GET", _MESSAGE, LongPoll, Message, permission=None, until=lambda it: it.delivery_state != "available")
ACK = Versioned("POST", f"{_MESSAGE}/ack", None, Message, permission=_WRITE)
RETRACT = Versioned("POST", f"{_MESSAGE}/retract", None, Message, permission=_WRITE)
REROUTE = Versioned("POST", f"{_MESSAGE}/reroute", Reroute, Message, permission="sessions:message:admin", status=201)

_REQUESTS, _ASK = "/v1/m/sessions/decision-requests", "sessions:decision-request:write"
_REQUEST = f"{_REQUESTS}/{{id}}"

ASK = Versioned("POST", _REQUESTS, NewDecisionRequest, DecisionRequest, permission=_ASK, status=201)
LIST_REQUESTS = Versioned("GET", _REQUESTS, StateQuery, Page[DecisionRequest], permission=None)
GET_REQUEST = Versioned(
    "GET", _REQUEST, LongPoll, DecisionRequest, permission=None, until=lambda it: it.state not in UNDECIDED
)
RESPOND = Versioned("POST", f"{_REQUEST}/responses", DecisionResponse, DecisionRequest, permission=_ASK)

_HANDOFFS, _HAND_OFF = "/v1/m/sessions/handoffs", "sessions:handoff:write"
_HANDOFF = f"{_HANDOFFS}/{{id}}"

OFFER = Versioned("POST", _HANDOFFS, NewHandoff, Handoff, permission=_HAND_OFF, status=201)
LIST_HANDOFFS = Versioned("GET", _HANDOFFS, StateQuery, Page[Handoff], permission=None)
GET_HANDOFF = Versioned("GET", _HANDOFF, LongPoll, Handoff, permission=None, until=lambda it: it.state != "offered")
ACCEPT = Versioned("POST", f"{_HANDOFF}/accept", None, Handoff, permission=_HAND_OFF)
REJECT = Versioned("POST", f"{_HANDOFF}/reject", HandoffRefusal, Handoff, permission=_HAND_OFF)
WITHDRAW = Versioned("POST", f"{_HANDOFF}/withdraw", HandoffRefusal, Handoff, permission=_HAND_OFF)
