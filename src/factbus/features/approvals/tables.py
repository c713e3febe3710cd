"""Approvals, each with its votes."""

from sqlalchemy import Index, Table

from factbus.features.approvals.api.approvals import ApproverQuorum, Requester, Vote
from factbus.store.columns import Document, Flag, Instant, Number, Text, key, metadata, optional, required

approvals = Table(
    "approvals",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("status", Text),
    required("version", Number),
    required("action", Text),
    required("subject_kind", Text),
    required("subject_ref", Text),
    optional("reason", Text),
    optional("preview", Text),
    optional("input_digest", Text),
    optional("execution_id", Text),
    optional("operation_id", Text),
    required("risk_tier", Text),
    required("required_approvals", Number),
    required("approve_count", Number),
    required("reject_count", Number),
    optional("policy_ref", Text),
    required("matched_policies", Document(list[str])),
    required("token_id", Text),
    required("requested_by", Document(Requester)),
    required("by_agent", Flag),
    # People are compared by pseudonym, so that erasing a name does not give its bearer a second vote.
    optional("requester", Text),
    required("voters", Document(list[str])),
    required("voter_groups", Document(dict[str, list[str]])),
    required("quorums", Document(list[ApproverQuorum])),
    required("independent", Flag),
    optional("agent", Text),
    required("decisions", Document(list[Vote])),
    required("created_at", Instant),
    optional("expires_at", Instant),
    optional("escalate_at", Instant),
    optional("escalated_at", Instant),
    optional("decided_at", Instant),
    optional("consumed_at", Instant),
    Index("approvals_by_status", "tenant_id", "status", "id"),
    Index("approvals_by_token", "token_id", "id"),
)
