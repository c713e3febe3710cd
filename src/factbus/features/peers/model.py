"""Peers and bindings as the API shows them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from factbus.features.work.api.model import Party

Protocol = Literal["a2a", "mcp"]
AuthType = Literal["none", "bearer", "basic", "header"]
Verdict = Literal["CLEAN", "BROKEN", "UNKNOWN"]
Outcome = Literal["succeeded", "failed", "canceled"]
PeerState = Literal["working", "waiting", "succeeded", "failed", "canceled"]

IN_PROGRESS = ("reserved", "working", "canceling")
"""The states that end without a person's help."""


class BindingSpec(Struct, kw_only=True):
    """One generation of a peer's registration. Nothing in it ever changes but `retired_at`."""

    id: str
    name: str
    generation: int
    protocol: Protocol
    origin: str | None  # the URL without its path, which may be a secret
    tool: str | None
    text_argument: str | None
    auth_type: AuthType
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
    protocol: Protocol
    direction: Literal["outbound", "inbound"]
    state: str = "reserved"
    verdict: Verdict = "UNKNOWN"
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
