"""An approval and the requests about it, as the server and the SDK both see them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from factbus.api.bodies import ONE_LINE, Body, Name, Seconds, shaped

MAX_APPROVERS = 10
MAX_PREVIEW_INPUT = 65_536

RiskTier = Literal["low", "medium", "high", "critical"]
Status = Literal["pending", "approved", "rejected", "canceled", "expired"]
Verdict = Literal["approve", "reject"]
Approvers = Annotated[int, Meta(ge=1, le=MAX_APPROVERS)]
Reference = Annotated[str, shaped(*ONE_LINE, max_length=512)]
Remark = Annotated[str, Meta(max_length=4000)]


class NewApproval(Body, frozen=True, kw_only=True):
    action: Name
    subject_kind: Name
    subject_ref: Reference
    reason: Remark | None = None
    preview: str | dict[str, Any] | None = None
    input_digest: Reference | None = None
    execution_id: Reference | None = None
    operation_id: Reference | None = None
    risk_tier: RiskTier | None = None
    required_approvals: Approvers | None = None
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None
    matched_policies: Annotated[
        tuple[Name, ...], Meta(max_length=500, description="The policies whose `input` glob matched on your side.")
    ] = ()


class NewVote(Body, frozen=True, kw_only=True):
    decision: Verdict
    note: Remark | None = None


class Use(Body, frozen=True, kw_only=True):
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
    decision: Verdict
    user: str
    note: str | None
    decided_at: datetime


class Approval(Struct, kw_only=True):
    """A request for approval. Only those who may decide it are shown its `preview`, and only while it is pending."""

    id: str
    status: Status
    version: int
    action: str
    subject_kind: str
    subject_ref: str
    reason: str | None
    preview: str | None
    input_digest: str | None
    execution_id: str | None
    operation_id: str | None
    risk_tier: RiskTier
    required_approvals: int
    approve_count: int
    reject_count: int
    policy_ref: str | None
    requested_by: Requester
    decisions: list[Vote]
    created_at: datetime
    expires_at: datetime | None
    escalate_at: datetime | None
    escalated_at: datetime | None
    decided_at: datetime | None
    consumed_at: datetime | None
