"""The operations on workflows and their runs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from factbus.api.bodies import Body, Name, shaped
from factbus.api.lifecycle import Lifecycle, Move
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Page, PageRequest

MAX_STEPS = 50
MAX_BYTES = 256 * 1024

Ref = Annotated[str, shaped(r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, dashes and underscores")]
WorkflowText = Annotated[str, shaped(r"[^\x00]*", "text without NUL", max_length=4000)]
RunStatus = Literal["running", "succeeded", "failed", "canceled"]
Output = dict[str, str]

_RUNNING = ("running",)
_RECORDED = "admin.recorded"

LIFECYCLE = Lifecycle(
    "run",
    {
        "start": Move((), "running", _RECORDED, "Takes a snapshot of the workflow"),
        "succeed": Move(_RUNNING, "succeeded", _RECORDED, "When every step has succeeded", automatic=True),
        "fail": Move(_RUNNING, "failed", _RECORDED, "When a step has failed and the rest have ended", automatic=True),
        "cancel": Move(_RUNNING, "canceled", _RECORDED, "Withdraws open approvals and handoffs; undoes nothing"),
    },
)


class WorkflowStep(Body, frozen=True, kw_only=True):
    ref: Ref
    kind: Name
    config: dict[str, Any] = field(default_factory=dict)
    depends_on: Annotated[tuple[Ref, ...], Meta(max_length=MAX_STEPS)] = ()


class NewWorkflow(Body, frozen=True, kw_only=True):
    name: Name
    description: WorkflowText | None = None
    steps: Annotated[tuple[WorkflowStep, ...], Meta(min_length=1, max_length=MAX_STEPS)]


class NewRun(Body, frozen=True, kw_only=True):
    inputs: Annotated[dict[Ref, WorkflowText], Meta(max_length=50)] = field(default_factory=dict)


class UnsavedWorkflow(NewRun, frozen=True, kw_only=True):
    """A workflow that has not been saved, to try."""

    workflow: NewWorkflow


class Workflow(Struct, kw_only=True):
    id: str
    name: str
    description: str | None
    steps: list[WorkflowStep]
    inputs: list[str]
    version: int
    created_at: datetime
    updated_at: datetime


class StepProblem(Struct, frozen=True):
    code: str
    message: str


class StepProgress(Struct, kw_only=True):
    """How far a run has got with one step."""

    ref: str
    kind: str
    depends_on: list[str]
    status: str = "pending"
    output: Output = {}
    error: StepProblem | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


class WorkflowRun(Struct, kw_only=True):
    id: str
    workflow_id: str
    workflow_version: int
    status: RunStatus
    version: int
    steps: list[StepProgress]
    started_by: str  # a token's id
    started_at: datetime
    ended_at: datetime | None


class Forecast(Struct, kw_only=True):
    """What a dry run made of one step. It is `unknown` if it comes after a step that waits."""

    ref: str
    kind: str
    depends_on: list[str]
    outcome: Literal["succeeds", "waits", "unknown", "fails", "skipped"]
    error: StepProblem | None = None


class DryRun(Struct, kw_only=True):
    ok: bool
    steps: list[Forecast]


class RunQuery(PageRequest, frozen=True):
    workflow_id: Annotated[str | None, Meta(description="Only this workflow's.")] = None
    status: Annotated[RunStatus | None, Meta(description="Only those with this status.")] = None


_ALL = "/v1/m/orchestration/workflows"
_ONE, _RUN = f"{_ALL}/{{id}}", f"{_ALL}/runs/{{id}}"
READ, WRITE = "orchestration:workflow:read", "orchestration:workflow:write"

CREATE = Versioned("POST", _ALL, NewWorkflow, Workflow, permission=WRITE, status=201)
LIST = Versioned("GET", _ALL, PageRequest, Page[Workflow], permission=READ)
GET = Versioned("GET", _ONE, None, Workflow, permission=READ)
REPLACE = Versioned("PUT", _ONE, NewWorkflow, Workflow, permission=WRITE)
DELETE = Versioned("DELETE", _ONE, None, None, permission=WRITE)
DRY_RUN_DRAFT = Versioned("POST", f"{_ALL}/dry-run", UnsavedWorkflow, DryRun, permission=WRITE, is_idempotent=True)
DRY_RUN = Versioned("POST", f"{_ONE}/dry-run", NewRun, DryRun, permission=(READ, WRITE), is_idempotent=True)
START_RUN = Versioned("POST", f"{_ONE}/runs", NewRun, WorkflowRun, permission=WRITE, status=201)
LIST_RUNS = Versioned("GET", f"{_ALL}/runs", RunQuery, Page[WorkflowRun], permission=READ)
GET_RUN = Versioned("GET", _RUN, LongPoll, WorkflowRun, permission=READ, until=lambda run: run.status != "running")
CANCEL_RUN = Versioned("POST", f"{_RUN}/cancel", None, WorkflowRun, permission=WRITE)
