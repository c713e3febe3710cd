"""An agent's run as a timeline, and the operations that read runs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import PageRequest, Since, Until
from factbus.api.views import FoldedPage
from factbus.events.payloads import ExternalReference, Tool
from factbus.events.record import Actor

GOVERNANCE_SOURCE = "factbus.governance"

GapKind = Literal[
    "attempt_without_outcome",
    "outcome_unknown",
    "effect_without_authorization",
    "duplicate_effect",
    "late_arrival",
    "unreadable_step",
    "damaged_records",
    "unrecorded_steps",
    "bypass",
]


class TimelineStep(Struct, omit_defaults=True, kw_only=True):
    """`description` says what the actor did, in words that follow the actor's name."""

    seq: int
    event_id: str
    type: str
    time: datetime
    observed_at: datetime
    source: str
    execution_id: str | None = None
    actor: Actor | None = None
    payload: Any
    description: str | None = None


class PolicyRuling(Struct, kw_only=True):
    """What a policy said. `seq` is the `policy.decided` record, or else the step that mentions the decision."""

    decision: str
    policy_id: str | None
    seq: int


class RecordedVote(Struct, kw_only=True):
    decision: str
    actor: Actor | None
    time: datetime
    seq: int


class OperationApproval(Struct, kw_only=True):
    """`claimed` means that only the producer says so: this server recorded no such approval for this operation."""

    id: str | None
    status: str
    claimed: bool
    decisions: list[RecordedVote]


class ToolAttempt(Struct, kw_only=True):
    attempt: int
    started_at: datetime
    outcome: str | None
    input_digest: str | None
    result_digest: str | None
    effects: list[ExternalReference]
    policy_decision: PolicyRuling | None
    approval: OperationApproval | None
    authorized: bool
    seqs: list[int]


class ToolOperation(Struct, kw_only=True):
    operation_id: str
    tool: Tool | None
    idempotency_key: str | None
    input_digest: str | None
    outcome: str | None
    approvals: list[OperationApproval]
    attempts: list[ToolAttempt]
    seqs: list[int]


class Gap(Struct, omit_defaults=True, kw_only=True):
    kind: GapKind
    message: str
    operation_id: str | None = None
    seqs: list[int]


class RunAccess(Struct, kw_only=True):
    """A file, command, host or table that the run touched. `step_seq` is the step that did, where that is known."""

    seq: int
    time: datetime
    origin: str
    resource_kind: str
    resource: str
    mode: str
    tool: str | None
    step_seq: int | None


class RunCost(Struct, kw_only=True):
    """What one agent's calls to one model cost, after corrections. A bill repeats the estimates: do not add them."""

    agent: str | None
    model: str
    billed: bool
    cost_micro_usd: int
    input_tokens: int
    output_tokens: int
    unpriced_calls: int
    seqs: list[int]


class Execution(Struct, kw_only=True):
    id: str
    name: str | None
    actor_id: str | None
    parent_execution_id: str | None
    started_at: datetime
    last_step_at: datetime
    step_count: int


class Timeline(Execution, kw_only=True):
    """`missing_steps` were withheld, expired, erased or past the limit, and may be what a gap lacks.

    `damaged` is the whole log's damage, since a record that was lost before it was indexed may be of any run.
    `missing_accesses` cannot be shown, and `missing_costs` counts the calls whose cost cannot be, or was never sent.
    """

    steps: list[TimelineStep]
    operations: list[ToolOperation]
    children: list[Execution]
    gaps: list[Gap]
    missing_steps: int
    stale: bool
    damaged: list[tuple[int, int]]
    accesses: list[RunAccess] = []
    costs: list[RunCost] = []
    missing_accesses: int = 0
    missing_costs: int = 0

    @property
    def is_whole(self) -> bool:
        """Only then may anything say "No gaps"."""
        return not (self.gaps or self.missing_steps or self.stale or self.damaged)


class Effect(ToolAttempt, kw_only=True):
    """The attempt behind an external reference."""

    external_reference: ExternalReference
    execution_id: str | None
    actor: Actor | None
    operation_id: str
    tool: Tool | None
    idempotency_key: str | None
    gaps: list[Gap]


class ExecutionQuery(PageRequest, frozen=True):
    actor: Annotated[str | None, Meta(description="Only this actor's runs.")] = None
    since: Since = None
    until: Until = None


class EffectQuery(PageRequest, frozen=True, kw_only=True):
    system: Annotated[str, Meta(description="The other system, such as `erp`.")]
    id: Annotated[str, Meta(description="What that system calls the thing.")]


_READ = PerEvent("audit:read")

LIST = Operation("GET", "/v1/executions", ExecutionQuery, FoldedPage[Execution], permission=_READ)
GET = Operation("GET", "/v1/executions/{id:path}", None, Timeline, permission=_READ)  # a run's id may hold slashes
FIND_EFFECTS = Operation("GET", "/v1/effects", EffectQuery, FoldedPage[Effect], permission=_READ)
