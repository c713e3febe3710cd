"""The steps of an agent's run, one event for each decision or effect, with digests in place of content."""

from typing import Annotated

from msgspec import Meta

from factbus.events.payloads.fields import Count, Ordinal, Payload, about, classed, usually

MAX_NAME = 512

# The reasons of the gaps that the server itself reports, each with what it says of the attempt.
BYPASSES = {
    "approval_missing": "ran without the approval that a policy requires",
    "approval_invalid": "ran under an approval that was not given for it",
    "approval_reused": "ran under an approval that had been used already",
    "policy_denied": "ran although a policy denies it",
    "agent_suspended": "ran while its agent was suspended",
}

EvidenceName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Digest = Annotated[str, Meta(pattern="^[a-z0-9-]{1,20}:[a-f0-9]{32,128}$"), classed("hashed")]
OperationId = Annotated[EvidenceName, about("Shared by every event about one use of a tool, retries included.")]
Outcome = Annotated[EvidenceName, usually("succeeded", "failed", "rejected", "unknown")]
ReasonCode = Annotated[EvidenceName, about("A short code, never free text.")]
ErrorType = Annotated[EvidenceName, about("The error's class, never its message.")]


class Evidence(Payload, frozen=True, kw_only=True):
    keeps_unknown_fields = True


class Tool(Evidence, frozen=True, kw_only=True):
    """A tool that an agent can call."""

    name: EvidenceName
    version: EvidenceName | None = None


class Model(Evidence, frozen=True, kw_only=True):
    """A model, and who serves it."""

    name: EvidenceName
    provider: EvidenceName | None = None


class Authorization(Evidence, frozen=True, kw_only=True):
    """What a rule said about an operation."""

    decision: Annotated[EvidenceName, usually("allow", "deny", "require_approval")]
    policy_id: EvidenceName | None = None


class ExternalReference(Evidence, frozen=True, kw_only=True):
    """The thing that an operation made or changed in another system."""

    system: EvidenceName
    type: EvidenceName | None = None
    id: EvidenceName


Reference = Annotated[ExternalReference, classed("external")]


class RequestAccepted(Evidence, frozen=True, kw_only=True):
    """An agent took on a request, which starts an execution."""

    request_id: EvidenceName | None = None
    name: Annotated[EvidenceName, about("What the run is called.")] | None = None
    input_digest: Digest | None = None


class ModelCalled(Evidence, frozen=True, kw_only=True):
    """A call to a model. Its cost is a separate `cost.sampled` with the same call reference."""

    model: Model
    operation_id: EvidenceName | None = None
    call_ref: EvidenceName | None = None
    input_digest: Digest | None = None
    result_digest: Digest | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    outcome: Outcome | None = None
    error_type: ErrorType | None = None
    duration_ms: Count | None = None


class GapReported(Evidence, frozen=True, kw_only=True):
    """Part of a run was not recorded, or the server found that an attempt should have been stopped."""

    reason_code: Annotated[ReasonCode, usually("hook_failed", "hook_timed_out", "model_calls_lost", *BYPASSES)]
    subject: Annotated[EvidenceName, about("The hook, the model or the tool.")] | None = None
    missing_tokens: Annotated[Count, about("Replaces the subject's earlier figure. 0 closes the gap.")] | None = None
    operation_id: OperationId | None = None
    attempt: Ordinal | None = None
    policy_id: EvidenceName | None = None


class Step(Evidence, frozen=True, kw_only=True):
    """What ties a step to its operation, its authority and its input."""

    attempt: Ordinal | None = None
    approval_id: EvidenceName | None = None
    idempotency_key: EvidenceName | None = None
    input_digest: Digest | None = None


class PolicyDecided(Step, frozen=True, kw_only=True):
    """A rule allowed an operation, denied it, or sent it to a person."""

    authorization: Authorization
    operation_id: OperationId | None = None
    tool: Tool | None = None
    reason_code: ReasonCode | None = None


class ApprovalRecorded(Step, frozen=True, kw_only=True):
    """One person's decision. The event's actor is that person."""

    decision: Annotated[EvidenceName, usually("approve", "reject")]
    operation_id: OperationId | None = None
    tool: Tool | None = None
    action: EvidenceName | None = None
    reason_code: ReasonCode | None = None


class EffectConfirmed(Step, frozen=True, kw_only=True):
    """Another system confirmed that an operation took effect."""

    operation_id: OperationId
    external_reference: Reference
    tool: Tool | None = None
    authorization: Authorization | None = None
    result_digest: Digest | None = None


class ToolStep(Step, frozen=True, kw_only=True):
    tool: Tool
    operation_id: OperationId
    authorization: Authorization | None = None


class ToolProposed(ToolStep, frozen=True, kw_only=True):
    """An agent wants to use a tool. Nothing has happened yet."""


class ToolAttempted(ToolStep, frozen=True, kw_only=True):
    """A tool is about to run, so from here on an effect is possible."""


class ToolOutcome(ToolStep, frozen=True, kw_only=True):
    outcome: Outcome | None = None
    duration_ms: Count | None = None


class ToolCompleted(ToolOutcome, frozen=True, kw_only=True):
    """An attempt ran to its end."""

    external_reference: Reference | None = None
    result_digest: Digest | None = None


class ToolRejected(ToolOutcome, frozen=True, kw_only=True):
    """A rule or a person refused the tool, so it never ran."""

    reason_code: ReasonCode | None = None


class ToolFailed(ToolOutcome, frozen=True, kw_only=True):
    """An attempt is known to have failed."""

    error_type: ErrorType | None = None


class ToolOutcomeUnknown(ToolOutcome, frozen=True, kw_only=True):
    """An attempt began and its end was not seen, so it may or may not have had its effect."""

    error_type: ErrorType | None = None
    reason_code: ReasonCode | None = None
