"""The operations on peers, and on the bindings of work items to them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from factbus.api.bodies import Body, Name, shaped
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Page, PageRequest
from factbus.features.work.api.fields import Deadline, LongText, LowerUuid, NoteText, Title, Who
from factbus.features.work.api.items import READ, WRITE
from factbus.features.work.api.messages import StateQuery
from factbus.features.work.api.model import Party

PeerProtocol = Literal["a2a", "mcp"]
PeerAuthType = Literal["none", "bearer", "basic", "header"]
BindingVerdict = Literal["CLEAN", "BROKEN", "UNKNOWN"]
BindingOutcome = Literal["succeeded", "failed", "canceled"]
PeerState = Literal["working", "waiting", "succeeded", "failed", "canceled"]
PeerText = Annotated[LongText, Meta(min_length=1)]
SpecName = Annotated[str, shaped(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", "up to 100 letters, digits, dots and dashes")]
HeaderValue = Annotated[
    str, shaped(r"[!-~]([ -~]*[!-~])?", "printable ASCII with no space at its ends", max_length=4096)
]

IN_PROGRESS = ("reserved", "working", "canceling")
"""The states that end without a person's help."""


class BindingSpec(Struct, kw_only=True):
    """One generation of a peer's registration. Nothing in it ever changes but `retired_at`."""

    id: str
    name: str
    generation: int
    protocol: PeerProtocol
    origin: str | None  # the URL without its path, which may be a secret
    tool: str | None
    text_argument: str | None
    auth_type: PeerAuthType
    timeout_seconds: int
    send_context_id: bool
    token_id: str | None
    silence_seconds: int
    inbox: Party
    created_at: datetime
    retired_at: datetime | None = None


class Binding(Struct, kw_only=True):
    id: str
    work_item_id: str
    generation: int  # counts the item's bindings
    spec_id: str
    spec_name: str
    spec_generation: int
    protocol: PeerProtocol
    direction: Literal["outbound", "inbound"]
    state: str = "reserved"
    verdict: BindingVerdict = "UNKNOWN"
    code: str = ""
    detail: str = ""  # the code in our own words
    terminal: bool = False
    work_status: str = "active"  # as the binding last left the item
    lease_fence: int = 0
    external_id: str | None = None
    message_id: str | None = None  # the latest that came from the peer
    started_by: Party
    reply_to: Party
    resolved_by: Party | None = None
    reason: str | None = None
    version: int = 0
    created_at: datetime
    updated_at: datetime
    sent_at: datetime | None = None
    heard_at: datetime | None = None
    cancel_requested_at: datetime | None = None


class NewSpec(Body, frozen=True, kw_only=True):
    name: SpecName
    protocol: PeerProtocol
    url: str | None = None
    tool: Name | None = None
    text_argument: Name | None = None
    auth_type: PeerAuthType = "none"
    auth_value: HeaderValue | None = None
    auth_header_name: SpecName | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=3600)] = 60
    send_context_id: bool = True
    token_id: LowerUuid | None = None
    silence_seconds: Deadline = 3600
    inbox: Who | None = None


class NewBinding(Body, frozen=True, kw_only=True):
    work_item_id: LowerUuid
    spec: SpecName
    text: PeerText | None = None
    arguments: dict[str, Any] | None = None
    reply_to: Who | None = None


class PeerInput(Body, frozen=True, kw_only=True):
    text: PeerText


class NewInbound(Body, frozen=True, kw_only=True):
    """A ready item that the peer takes on, or the title of one that it brings."""

    spec: SpecName
    work_item_id: LowerUuid | None = None
    title: Title | None = None
    brief_md: LongText | None = None
    external_id: Name | None = None


class PeerMessage(Body, frozen=True, kw_only=True):
    content: PeerText
    state: PeerState | None = None


class BindingCancellation(Body, frozen=True, kw_only=True):
    reason: NoteText | None = None


class BindingResolution(Body, frozen=True, kw_only=True):
    outcome: BindingOutcome
    reason: NoteText


class SpecQuery(PageRequest, frozen=True):
    retired: bool = False


_SPECS, _BINDINGS = "/v1/m/sessions/binding-specs", "/v1/m/sessions/bindings"
_ONE = f"{_BINDINGS}/{{id}}"
_ADMIN, _CHANGE, _LEASE = "sessions:work:admin", (WRITE, READ), (WRITE, READ, "sessions:lease:write")

REGISTER = Versioned("POST", _SPECS, NewSpec, BindingSpec, permission=_ADMIN, status=201)
LIST_SPECS = Versioned("GET", _SPECS, SpecQuery, Page[BindingSpec], permission=READ)
GET_SPEC = Versioned("GET", f"{_SPECS}/{{id}}", None, BindingSpec, permission=READ)
RETIRE = Versioned("DELETE", f"{_SPECS}/{{id}}", None, BindingSpec, permission=_ADMIN)

START = Versioned("POST", _BINDINGS, NewBinding, Binding, permission=_LEASE, status=201)
OPEN = Versioned("POST", f"{_BINDINGS}/inbound", NewInbound, Binding, permission=_LEASE, status=201)
LIST = Versioned("GET", _BINDINGS, StateQuery, Page[Binding], permission=READ)
GET = Versioned("GET", _ONE, LongPoll, Binding, permission=READ, until=lambda it: it.state not in IN_PROGRESS)
REPORT = Versioned(
    "POST", f"{_ONE}/messages", PeerMessage, Binding, permission=(WRITE, "sessions:message:write"), status=201
)
ANSWER = Versioned("POST", f"{_ONE}/answer", PeerInput, Binding, permission=_LEASE)
CANCEL = Versioned("POST", f"{_ONE}/cancel", BindingCancellation, Binding, permission=_CHANGE)
RECONCILE = Versioned("POST", f"{_ONE}/reconcile", None, Binding, permission=_CHANGE)
RESOLVE = Versioned(
    "POST", f"{_ONE}/resolve", BindingResolution, Binding, permission=("sessions:review:write", *_CHANGE)
)
