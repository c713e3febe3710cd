"""What is kept about shared work. Each Struct is both a row and the API's answer."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from factbus.api.bodies import Body, Name
from factbus.events.payloads.messages import Fulfillment


class Party(Body, frozen=True, kw_only=True):
    """A person, an agent, or one session of either."""

    kind: Literal["user", "agent", "session"]
    ref: Name

    def __str__(self) -> str:
        return f"{self.kind}:{self.ref}"


class Criterion(Struct, kw_only=True):
    id: str
    key: str
    statement: str
    required: bool
    state: str = "pending"
    evidence_ref: str | None = None
    evidence_hash: str | None = None
    decision_id: str | None = None
    evaluated_by: Party | None = None


class Lease(Struct, kw_only=True):
    lease_id: str
    state: str
    holder: Party
    holder_sid: str
    holder_run_ref: str | None
    token_id: str | None  # None for a synthetic holder, which no token can speak for
    ttl_seconds: int | None
    acquired_at: datetime
    expires_at: datetime | None
    end_reason_code: str | None = None


class WorkItem(Struct, kw_only=True):
    id: str
    workspace_id: str
    title: str
    brief_md: str | None
    priority: int
    status: str
    reason: str | None = None  # why it has this status, if someone said
    owner: Party | None
    owner_epoch: int = 1
    fence: int = 0
    lease: Lease | None = None  # the latest, which is live while the item is active
    expiries_in_a_row: int = 0
    acceptance: list[Criterion]
    version: int = 0
    event_seq: int = 0
    created_by: Party
    submitted_by: Party | None = None
    created_at: datetime
    updated_at: datetime
    archived_at: datetime | None = None

    @property
    def live_lease(self) -> Lease | None:
        return self.lease if self.lease and self.lease.state == "active" else None


class Transitioned(WorkItem, kw_only=True):
    """The item as the command left it, and the criterion, dependency or decision that it was about."""

    result_kind: str
    result_id: str

    def as_item(self) -> WorkItem:
        return WorkItem(**{name: getattr(self, name) for name in WorkItem.__struct_fields__})


class Leased(Struct, kw_only=True):
    """A lease as a command left it, with its item."""

    work_item_id: str
    lease_id: str
    state: str
    holder_sid: str
    fence: int
    expires_at: datetime | None
    status: str
    version: int
    item: WorkItem


class Dependency(Struct, kw_only=True):
    id: str
    work_item_id: str
    depends_on: str
    removed_at: datetime | None = None


class WorkDecision(Struct, kw_only=True):
    id: str
    work_item_id: str
    key: str
    operation: str
    statement: str | None
    rationale: str | None
    effective: bool
    decided_by: Party
    decided_at: datetime


class Message(Struct, kw_only=True):
    id: str
    delivery_id: str
    kind: str
    work_item_id: str | None = None
    sender: Party
    recipient: Party
    reader: Party  # the recipient, or whose session it is
    content: str | None
    state: str = "published"
    delivery_state: str = "available"
    fulfillment: Fulfillment
    ack_due_at: datetime | None
    expires_at: datetime | None
    acknowledged_at: datetime | None = None
    escalate_to: list[Party]
    automation_depth: int = 0
    source_message_id: str | None = None
    escalated_as: str | None = None
    rerouted_as: str | None = None
    decision_request_id: str | None = None
    handoff_id: str | None = None
    version: int = 2  # the first is a draft, which nobody sees
    delivery_version: int = 1
    event_seq: int = 1
    created_at: datetime


class DecisionRequest(Struct, kw_only=True):
    id: str
    work_item_id: str
    message_id: str
    key: str
    question: str
    options: list[str]
    requester: Party
    decider: Party
    state: str
    note: str | None = None
    choice: str | None = None
    decision_id: str | None = None
    version: int = 1
    created_at: datetime
    expires_at: datetime


class Handoff(Struct, kw_only=True):
    id: str
    work_item_id: str
    message_id: str
    delivery_id: str
    offered_by: Party
    target: Party
    reader: Party  # the target, or whose session it is
    owner_epoch: int
    lease_fence: int
    state: str
    reason: str | None = None
    version: int = 1
    created_at: datetime
    expires_at: datetime
