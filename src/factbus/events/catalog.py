"""Every built-in event type. Validation, permissions, schemas and the reference page all derive from this table."""

from typing import Literal

from msgspec import Struct

from factbus.events import payloads as p

Transport = Literal["typed", "json", "durable"]
Stability = Literal["stable", "beta"]
Senders = Literal["producer", "admin", "built_in"]

CUSTOM_PREFIX = "custom."
AUDIT_PERMISSION = "audit:read"


class EventType(Struct, frozen=True):
    """`typed` and `json` types also travel on the bus; `durable` ones are only ever read from the log."""

    name: str
    payloads: tuple[type[p.Payload], ...]
    description: str
    permission: str
    transport: Transport
    stability: Stability
    senders: Senders
    has_context: bool = False  # whether a webhook's body adds the actor and the execution


def _observation(
    name: str, payload: type[p.Payload], permission: str, description: str, stability: Stability = "stable"
) -> EventType:
    return EventType(name, (payload,), description, permission, "typed", stability, "producer")


def _live(
    name: str, payload: type[p.Payload], permission: str, description: str, senders: Senders = "built_in"
) -> EventType:
    return EventType(name, (payload,), description, permission, "json", "beta", senders)


def _work(subject: str, *payloads: type[p.Payload], types: dict[str, str]) -> list[EventType]:
    return [
        EventType(f"work.{name}", payloads, description, f"sessions:{subject}:read", "durable", "beta", "admin")
        for name, description in types.items()
    ]


def _audited(name: str, payload: type[p.Payload], description: str, senders: Senders = "producer") -> EventType:
    return EventType(name, (payload,), description, AUDIT_PERMISSION, "durable", "beta", senders, has_context=True)


_LIVE = [
    _observation("edge.observed", p.EdgeObservation, "accessgraph:read", "Something read or wrote a resource."),
    _observation("cost.sampled", p.CostSample, "finops:spend:read", "A model was used, at this cost."),
    _observation("finding.reported", p.FindingReport, "security:finding:read", "A check found something."),
    _observation("metric.sampled", p.MetricSample, "adoption:developer:read", "Usage was measured.", "beta"),
    _live("guardrail.observed", p.ObservedText, "security:observed:read", "An agent's text was sampled.", "producer"),
    _live("approval.requested", p.ApprovalRequest, "governance:approval:read", "An action awaits approval."),
    _live("approval.resolved", p.ApprovalResolution, "governance:approval:read", "A request for approval ended."),
    _live("policy.changed", p.PolicyChange, "governance:policy:read", "A policy was written or deleted."),
    _live("workflow.signal", p.WorkflowSignal, "orchestration:workflow:read", "A workflow reached a signal step."),
]

_WORK = [
    *_work("work", p.WorkEventFact, types={
        "item.created": "A work item was created.",
        "item.transitioned": "A work item was edited, moved to another state, or archived.",
        "owner.changed": "A work item has a new owner.",
        "dependency.changed": "A work item gained or lost a dependency.",
        "acceptance.changed": "An acceptance criterion was written or judged.",
    }),
    *_work("lease", p.WorkEventFact, types={
        "lease.acquired": "A lease was taken, taken over or renewed.",
        "lease.ended": "A lease ended, and its holder is fenced out.",
    }),
    *_work("decision", p.WorkEventFact, types={"decision.recorded": "A decision about a work item was recorded."}),
    *_work("decision-request", p.DecisionRequestEvent, types={
        "decision.request.responded": "A person answered a request for a decision.",
        "decision.request.expired": "Nobody answered a request for a decision in time.",
    }),
    *_work("message", p.DirectNoticeAvailableV1, p.WorkflowMessageCarrierV1, types={
        "message.available": "A notice or a task can be read.",
    }),
    *_work("message", p.DirectNoticeAcknowledgedV1, types={"message.acknowledged": "A message was acknowledged."}),
    *_work("message", p.MessageLifecycleV1, types={
        "message.retracted": "A message was taken back.",
        "message.expired": "A message expired.",
        "message.overdue": "A message was not acknowledged in time.",
    }),
    *_work("message", p.MessageDerivedV1, types={
        "message.rerouted": "A message was sent again, to another recipient.",
        "message.escalated": "An overdue message went to the next recipient.",
    }),
    *_work("message", p.WorkflowMessageCarrierV1, types={
        "protocol.reply.available": "A remote peer's reply can be read.",
        "protocol.message.received": "A remote peer sent a message in.",
        "handoff.carrier.available": "The message that carries a handoff can be read.",
    }),
    *_work("handoff", p.HandoffEventV1, types={
        "handoff.offered": "An owner offered a work item to another.",
        "handoff.accepted": "A handoff was accepted.",
        "handoff.rejected": "A handoff was turned down.",
        "handoff.withdrawn": "The owner took an offer back.",
        "handoff.expired": "Nobody answered an offer in time.",
    }),
    *_work("work", p.ProtocolBindingEvent, types={
        "binding.reserved": "A work item is about to go to a remote peer.",
        "binding.observed": "A remote peer reported on its work.",
        "binding.ambiguous": "What a remote peer did is unknown.",
        "binding.cancel_requested": "A remote peer is about to be asked to stop.",
    }),
]  # fmt: skip

_EVIDENCE = [
    _audited("request.accepted", p.RequestAccepted, "An agent took on a request."),
    _audited("policy.decided", p.PolicyDecided, "A rule decided on an operation."),
    _audited("model.called", p.ModelCalled, "An agent called a model."),
    _audited("tool.proposed", p.ToolProposed, "An agent wants to use a tool."),
    _audited("approval.recorded", p.ApprovalRecorded, "A person decided on an operation."),
    _audited("tool.attempted", p.ToolAttempted, "An attempt to use a tool began."),
    _audited("effect.confirmed", p.EffectConfirmed, "Another system confirmed an effect."),
    _audited("tool.completed", p.ToolCompleted, "An attempt ran to its end."),
    _audited("tool.rejected", p.ToolRejected, "A tool was refused before it ran."),
    _audited("tool.failed", p.ToolFailed, "An attempt failed."),
    _audited("tool.outcome_unknown", p.ToolOutcomeUnknown, "An attempt's end was not seen."),
    _audited("gap.reported", p.GapReported, "Part of a run was not recorded."),
]

_LEDGER = [
    EventType(
        "audit.recorded",
        (p.AuditRecord,),
        "Each record's signed header, for a subscription that names this type.",
        AUDIT_PERMISSION,
        "durable",
        "stable",
        "built_in",
    ),
    _audited("admin.recorded", p.AdminRecorded, "Someone changed a setting or made an export.", "built_in"),
    _audited("ledger.checkpointed", p.LedgerCheckpointed, "The log was signed at this size.", "built_in"),
    _audited("ledger.redacted", p.LedgerRedacted, "Payloads expired or were erased.", "built_in"),
]

CATALOG: dict[str, EventType] = {entry.name: entry for entry in (*_LIVE, *_WORK, *_EVIDENCE, *_LEDGER)}
LIVE_TYPES = frozenset(entry.name for entry in _LIVE)
EVIDENCE_TYPES = frozenset(entry.name for entry in _EVIDENCE)
TYPE_OF_PAYLOAD = {entry.payloads[0]: entry.name for entry in (*_LIVE, *_EVIDENCE, *_LEDGER)}


def read_permission(type: str) -> str:
    """What it takes to read events of this type, a tenant's own types included."""
    entry = CATALOG.get(type)
    return entry.permission if entry else AUDIT_PERMISSION
