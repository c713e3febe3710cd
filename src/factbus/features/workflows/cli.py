"""`factbus workflows`."""

import math
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from msgspec.structs import asdict

from factbus.cli import UsageError
from factbus.cli.operator import call, sdk
from factbus.cli.options import Csv, Json, LimitOption, new_app
from factbus.cli.output import Columns, note, print_json, say, show, show_fields, show_table
from factbus.cli.picking import pick
from factbus.client.modes import Sync
from factbus.errors import InvalidError
from factbus.features.workflows.api import DRY_RUN_DRAFT, MAX_BYTES, DryRun, RunStatus, StepProgress, Workflow
from factbus.features.workflows.client import Workflows
from factbus.features.workflows.text import parse
from factbus.text import counted

app = new_app("workflows")

WorkflowFileArgument = Annotated[
    str, Parameter(allow_leading_hyphen=True, help="The workflow, as YAML or JSON. `-` is stdin.")
]
WorkflowArgument = Annotated[str, Parameter(help="The workflow's id, or its name if no other has it.")]
RunArgument = Annotated[str, Parameter(help="The run's id.")]
InputsOption = Annotated[list[str] | None, Parameter(name="--input", help="An input, as NAME=VALUE. Repeatable.")]
WaitForRunOption = Annotated[bool, Parameter(help="Wait for the run to end. Exit 0 only if it succeeds.")]

_STEP: Columns = {"Step": "ref", "Kind": "kind", "After": "depends_on"}
_RUN: Columns = {
    "ID": "id",
    "Workflow": "workflow_id",
    "Status": "status",
    "Started": "started_at",
    "Ended": "ended_at",
}


@app.command
def create(file: WorkflowFileArgument, *, json: Json = False) -> None:
    """Check a workflow and save it. If it has no name, it takes the file's."""
    saved = sdk(Workflows[Sync]).create(_read(file, Path(file).stem))
    show(saved, f"Created {_named(saved)}, with {counted(len(saved.steps), 'step')}.", json=json)


@app.command
def check(file: WorkflowFileArgument, *, inputs: InputsOption = None, json: Json = False) -> int:
    """Say what a workflow would do, without saving or changing anything."""
    return _show_dry_run(call(DRY_RUN_DRAFT, workflow=_read(file, Path(file).stem), inputs=_pairs(inputs)), json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the workflows."""
    columns: Columns = {"ID": "id", "Name": "name", "Steps": lambda it: len(it.steps), "Updated": "updated_at"}
    show_table(sdk(Workflows[Sync]).list(), columns, json=json, csv=csv, empty="There are no workflows.")


@app.command(name="show")
def show_(workflow: WorkflowArgument, *, json: Json = False) -> None:
    """Show a workflow and its steps."""
    found = _find(workflow)
    show_fields(found if json else asdict(found) | {"steps": None}, json=json)
    if not json:
        say("")
        show_table(found.steps, {**_STEP, "Config": "config"})


@app.command
def update(workflow: WorkflowArgument, file: WorkflowFileArgument, *, json: Json = False) -> None:
    """Replace a workflow. Runs under way keep the steps that they started with."""
    found = _find(workflow)
    saved = sdk(Workflows[Sync]).replace(found.id, _read(file, found.name))
    show(saved, f"Updated {_named(saved)} to version {saved.version}.", json=json)


@app.command
def delete(workflow: WorkflowArgument, *, json: Json = False) -> None:
    """Delete a workflow. Its runs stay, and go on."""
    found = _find(workflow)
    sdk(Workflows[Sync]).delete(found.id)
    show({"id": found.id, "deleted": True}, f"Deleted {_named(found)}.", json=json)


@app.command
def run(
    workflow: WorkflowArgument,
    *,
    inputs: InputsOption = None,
    dry_run: bool = False,
    wait: WaitForRunOption = False,
    json: Json = False,
) -> int:
    """Start a run, whose steps act as your token.

    Args:
        dry_run: Say what it would do, and change nothing.
    """
    found, given = _find(workflow), _pairs(inputs)
    if dry_run:
        return _show_dry_run(sdk(Workflows[Sync]).dry_run(found.id, given), json=json)
    started = sdk(Workflows[Sync]).run(found.id, given)
    if wait:
        note(f"Started run {started.id}.")
        return status(started.id, wait=True, json=json)
    show(started, f"Started a run of {found.name}. Follow it: factbus workflows status {started.id}", json=json)
    return 0


@app.command
def runs(
    workflow: Annotated[str | None, Parameter(help="Only this workflow's.")] = None,
    *,
    status: RunStatus | None = None,
    limit: LimitOption = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List runs, newest first.

    Args:
        status: Only those with this status.
    """
    found = sdk(Workflows[Sync]).runs(workflow_id=workflow and _find(workflow).id, status=status, limit=limit)
    show_table(found, _RUN, json=json, csv=csv, empty="There are no such runs.")


@app.command
def status(run: RunArgument, *, wait: WaitForRunOption = False, json: Json = False) -> int:
    """Show a run, step by step."""
    found = sdk(Workflows[Sync]).get_run(run, wait=math.inf if wait else 0)
    show(found, f"Run {found.id}: {found.status}.", json=json)
    if not json:
        show_table(found.steps, {**_STEP, "Status": "status", "Detail": _detail})
    return int(wait and found.status != "succeeded")


@app.command
def cancel(run: RunArgument, *, json: Json = False) -> None:
    """Stop a run. What its steps have done stays done."""
    canceled = sdk(Workflows[Sync]).cancel_run(run)
    show(canceled, f"Canceled run {canceled.id}.", json=json)


def _read(file: str, name: str) -> dict[str, Any]:
    if file == "-":
        document = parse(sys.stdin.buffer.read(MAX_BYTES + 1))
    else:
        with Path(file).open("rb") as source:
            document = parse(source.read(MAX_BYTES + 1))
    if not isinstance(document, dict):
        raise InvalidError(f"{file} is not a workflow.", hint="Write a mapping with `name` and `steps`.")
    return document if name == "-" else {"name": name} | document


def _pairs(inputs: list[str] | None) -> dict[str, str]:
    if not all("=" in text for text in inputs or ()):
        raise UsageError("An input has no value.", hint="Write --input NAME=VALUE.")
    return dict(text.split("=", 1) for text in inputs or ())


def _find(workflow: str) -> Workflow:
    return pick(sdk(Workflows[Sync]).list(), workflow, noun="workflow", command="workflows")


def _named(workflow: Workflow) -> str:
    return f"workflow {workflow.name} ({workflow.id})"


def _detail(step: StepProgress) -> str:
    if step.error:
        return step.error.message
    return next((f"{name} {value}" for name, value in step.output.items()), "")


def _show_dry_run(tried: DryRun, *, json: bool) -> int:
    if json:
        print_json(tried)
    else:
        show_table(tried.steps, {**_STEP, "Outcome": "outcome", "Problem": lambda it: it.error and it.error.message})
        say("No problem was found." if tried.ok else "A run would fail.", " Nothing was changed.")
    return int(not tried.ok)
