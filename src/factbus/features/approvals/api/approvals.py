"""An approval, its lifecycle, and the operations on it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from factbus.api.bodies import ONE_LINE, Body, Name, Seconds, shaped
from factbus.api.lifecycle import Lifecycle, Move
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Page, PageRequest

MAX_APPROVERS = 10
MAX_PREVIEW_INPUT = 65_536

ApprovalTier = Literal["low", "medium", "high", "critical"]
ApprovalStatus = Literal["pending", "approved", "rejected", "canceled", "expired"]
VoteDecision = Literal["approve", "reject"]
Approvers = Annotated[int, Meta(ge=1, le=MAX_APPROVERS)]
ReferenceText = Annotated[str, shaped(*ONE_LINE, max_length=512)]
Remark = Annotated[str, Meta(max_length=4000)]

_PENDING = ("pending",)

LIFECYCLE = Lifecycle(
    "approval",
    {
        "request": Move((), "pending", "approval.requested"),
        "approve": Move(_PENDING, None, "approval.recorded", "One vote for each person"),
        "grant": Move(_PENDING, "approved", "approval.resolved", "With the last vote needed", automatic=True),
        "reject": Move(_PENDING, "rejected", "approval.resolved", "One is enough. Also `approval.recorded`"),
        "cancel": Move(_PENDING, "canceled", "approval.resolved", "The requester or an admin"),
        "escalate": Move(_PENDING, None, "finding.reported", "Once, at `escalate_at`", automatic=True),
        "expire": Move(_PENDING, "expired", "approval.resolved", "At `expires_at`", automatic=True),
        "consume": Move(
            ("approved",), "consumed", "admin.recorded", "`status` stays `approved`, and `consumed_at` is set"
        ),
    },
)


class NewApproval(Body, frozen=True, kw_only=True):
    action: Name
    subject_kind: Name
    subject_ref: ReferenceText
    reason: Remark | None = None
    preview: str | dict[str, Any] | None = None
    input_digest: ReferenceText | None = None
    execution_id: ReferenceText | None = None
    operation_id: ReferenceText | None = None
    risk_tier: ApprovalTier | None = None
    required_approvals: Approvers | None = None
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None
    matched_policies: Annotated[
        tuple[Name, ...], Meta(max_length=500, description="The policies that matched the input on your side.")
    ] = ()
    # Unset rather than null, which would change the fingerprints that are stored with idempotency keys.
    rules_version: (
        Annotated[Name | None, Meta(description="The rulebook by which you judged the input.")] | UnsetType
    ) = UNSET


class NewVote(Body, frozen=True, kw_only=True):
    decision: VoteDecision
    note: Remark | None = None


class ApprovalUse(Body, frozen=True, kw_only=True):
    """What is about to be done. It must be what was approved."""

    action: str | None = None
    subject_kind: str | None = None
    subject_ref: str | None = None
    input_digest: str | None = None


class Requester(Struct, frozen=True, kw_only=True):
    token_id: str
    name: str
    user: str | None
    agent: str | None


class Vote(Struct, frozen=True, kw_only=True):
    decision: VoteDecision
    user: str
    note: str | None
    decided_at: datetime


class ApproverQuorum(Struct, frozen=True):
    """So many of the approvals must come from these people."""

    approvers: tuple[str, ...]
    required: int


class Approval(Struct, kw_only=True):
    """A request for approval. Only those who may decide it are shown its `preview`, and only while it is pending."""

    id: str
    status: ApprovalStatus
    version: int
    action: str
    subject_kind: str
    subject_ref: str
    reason: str | None
    preview: str | None
    input_digest: str | None
    execution_id: str | None
    operation_id: str | None
    risk_tier: ApprovalTier
    required_approvals: int
    approve_count: int
    reject_count: int
    policy_ref: str | None
    quorums: list[ApproverQuorum] = []
    independent: bool = False
    requested_by: Requester
    decisions: list[Vote]
    created_at: datetime
    expires_at: datetime | None
    escalate_at: datetime | None
    escalated_at: datetime | None
    decided_at: datetime | None
    consumed_at: datetime | None


class ApprovalQuery(PageRequest, frozen=True):
    status: Annotated[ApprovalStatus | None, Meta(description="Only those with this status.")] = None
    execution_id: Annotated[str | None, Meta(description="Only those of this execution.")] = None


READ = "governance:approval:read"
ASK = "governance:approval:write"
ADMIN = "governance:approval:admin"

_ALL = "/v1/m/governance/approvals"
_ONE = f"{_ALL}/{{id}}"

REQUEST = Versioned("POST", _ALL, NewApproval, Approval, permission=ASK, status=201)
DECIDE = Versioned("POST", f"{_ONE}/decisions", NewVote, Approval, permission=ADMIN)
# The permission for these depends on whose request it is.
LIST = Versioned("GET", _ALL, ApprovalQuery, Page[Approval], permission=None)
GET = Versioned("GET", _ONE, LongPoll, Approval, permission=None, until=lambda approval: approval.status != "pending")
CANCEL = Versioned("POST", f"{_ONE}/cancel", None, Approval, permission=None)
CONSUME = Versioned("POST", f"{_ONE}/consume", ApprovalUse, Approval, permission=None)
