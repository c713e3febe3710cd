"""Workflows, their runs, and what each run is waiting for."""

from sqlalchemy import Index, Table

from factbus.features.workflows.api import StepProgress, WorkflowStep
from factbus.store.columns import Document, Instant, Number, Text, key, metadata, optional, required

workflows = Table(
    "workflows",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("name", Text),
    optional("description", Text),
    required("steps", Document(list[WorkflowStep])),
    required("inputs", Document(list[str])),
    required("version", Number),
    required("created_at", Instant),
    required("updated_at", Instant),
)

runs = Table(
    "workflow_runs",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("workflow_id", Text),
    required("workflow_version", Number),
    required("status", Text),
    required("version", Number),
    required("steps", Document(list[StepProgress])),
    # These two hold people's words, so they are emptied when the run ends.
    required("snapshot", Document(list[WorkflowStep])),
    required("inputs", Document(dict[str, str])),
    required("started_by", Text),
    required("started_at", Instant),
    optional("ended_at", Instant),
    Index("workflow_runs_by_workflow", "workflow_id", "id"),
)

waits = Table(
    "workflow_waits",
    metadata,
    key("tenant_id", Number),
    key("awaited_id", Text),
    key("run_id", Text),
    Index("workflow_waits_by_run", "run_id"),
)
