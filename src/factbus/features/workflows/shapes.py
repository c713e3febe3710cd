"""Workflows and their runs, as the server and the SDK both see them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from factbus.api.bodies import Body, Name, shaped

MAX_STEPS = 50
MAX_BYTES = 256 * 1024

Ref = Annotated[str, shaped(r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, dashes and underscores")]
Text = Annotated[str, shaped(r"[^\x00]*", "text without NUL", max_length=4000)]
RunStatus = Literal["running", "succeeded", "failed", "canceled"]
Output = dict[str, str]


class Step(Body, frozen=True, kw_only=True):
    ref: Ref
    kind: Name
    config: dict[str, Any] = field(default_factory=dict)
    depends_on: Annotated[tuple[Ref, ...], Meta(max_length=MAX_STEPS)] = ()


class NewWorkflow(Body, frozen=True, kw_only=True):
    name: Name
    description: Text | None = None
    steps: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=MAX_STEPS)]


class NewRun(Body, frozen=True, kw_only=True):
    inputs: Annotated[dict[Ref, Text], Meta(max_length=50)] = field(default_factory=dict)


class Draft(NewRun, frozen=True, kw_only=True):
    """A workflow that has not been saved, to try."""

    workflow: NewWorkflow


class Workflow(Struct, kw_only=True):
    id: str
    name: str
    description: str | None
    steps: list[Step]
    inputs: list[str]
    version: int
    created_at: datetime
    updated_at: datetime


class Problem(Struct, frozen=True):
    code: str
    message: str


class Progress(Struct, kw_only=True):
    """How far a run has got with one step."""

    ref: str
    kind: str
    depends_on: list[str]
    status: str = "pending"
    output: Output = {}
    error: Problem | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


class WorkflowRun(Struct, kw_only=True):
    id: str
    workflow_id: str
    workflow_version: int
    status: RunStatus
    version: int
    steps: list[Progress]
    started_by: str  # a token's id
    started_at: datetime
    ended_at: datetime | None


class Forecast(Struct, kw_only=True):
    """What a dry run made of one step. It is `unknown` if it comes after a step that waits."""

    ref: str
    kind: str
    depends_on: list[str]
    outcome: Literal["succeeds", "waits", "unknown", "fails", "skipped"]
    error: Problem | None = None


class DryRun(Struct, kw_only=True):
    ok: bool
    steps: list[Forecast]
