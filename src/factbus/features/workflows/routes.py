"""Saving workflows, trying them and running them."""

import asyncio
from typing import Annotated, Any

from litestar import delete, get, post, put
from litestar.params import FromPath, JSONBody, QueryParameter

from factbus.api.queries import Page, PageRequest
from factbus.features.workflows import queries
from factbus.features.workflows.definitions import Definitions
from factbus.features.workflows.runner import Runner
from factbus.features.workflows.shapes import Draft, DryRun, NewRun, NewWorkflow, RunStatus, Workflow, WorkflowRun
from factbus.features.workflows.text import parse
from factbus.operations.running import Commands
from factbus.server.http.commands import CommandCall, Conditional, command_router, run_on
from factbus.server.http.parameters import Cursor, Limit, Wait
from factbus.server.http.request import Request

_NO_INPUTS = NewRun()


class YamlCall(CommandCall):
    """A request whose body may also be YAML."""

    async def decoded(self) -> Any:
        if self.content_type[0].endswith("yaml"):
            return await asyncio.to_thread(parse, await self.body())
        return await super().decoded()


@post(request_class=YamlCall)
async def create_workflow(request: Request, data: JSONBody[NewWorkflow], conditions: Conditional) -> Workflow:
    """Check a workflow and save it. Send JSON, or YAML as `application/yaml`."""
    command = request.services[Definitions].create_workflow
    return await request.services[Commands].run(request.principal, command, data, conditions=conditions)


@get()
async def list_workflows(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Workflow]:
    """The tenant's workflows."""
    return await request.services[Commands].read(request.principal, queries.list_workflows, PageRequest(limit, cursor))


@get("/{id:str}")
async def get_workflow(request: Request, id: FromPath[str]) -> Workflow:
    """One workflow."""
    return await request.services[Commands].read(request.principal, queries.get_workflow, id)


@put("/{id:str}", request_class=YamlCall)
async def replace_workflow(
    request: Request, id: FromPath[str], data: JSONBody[NewWorkflow], conditions: Conditional
) -> Workflow:
    """Replace a workflow. Runs under way keep their snapshot."""
    return await run_on(
        request, conditions, queries.get_workflow, request.services[Definitions].replace_workflow, id, data
    )


@delete("/{id:str}")
async def delete_workflow(request: Request, id: FromPath[str], conditions: Conditional) -> None:
    """Delete a workflow. Its runs stay, and go on."""
    await run_on(request, conditions, queries.get_workflow, request.services[Definitions].delete_workflow, id)


@post("/dry-run", status_code=200, request_class=YamlCall)
async def dry_run_draft(request: Request, data: JSONBody[Draft]) -> DryRun:
    """Say what a workflow that is not saved would do. Nothing is changed."""
    return await request.services[Commands].run(request.principal, request.services[Definitions].try_draft, data)


@post("/{id:str}/dry-run", status_code=200)
async def dry_run_workflow(request: Request, id: FromPath[str], data: JSONBody[NewRun] = _NO_INPUTS) -> DryRun:
    """Say what a run would do. Nothing is changed."""
    return await request.services[Commands].run(request.principal, request.services[Definitions].try_workflow, id, data)


@post("/{id:str}/runs")
async def start_workflow_run(
    request: Request, id: FromPath[str], conditions: Conditional, data: JSONBody[NewRun] = _NO_INPUTS
) -> WorkflowRun:
    """Start a run, whose steps act as this token. `If-Match` pins the workflow's version."""
    return await run_on(request, conditions, queries.get_workflow, request.services[Runner].start_run, id, data)


@get("/runs")
async def list_workflow_runs(
    request: Request,
    workflow_id: Annotated[str | None, QueryParameter(description="Only this workflow's.")] = None,
    status: Annotated[RunStatus | None, QueryParameter(description="Only those with this status.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[WorkflowRun]:
    """Runs, newest first."""
    page = PageRequest(limit, cursor)
    return await request.services[Commands].read(request.principal, queries.list_runs, workflow_id, status, page)


@get("/runs/{id:str}")
async def get_workflow_run(request: Request, id: FromPath[str], wait: Wait = 0) -> WorkflowRun:
    """One run, step by step. With `wait`, the answer is held back while it is running."""
    return await request.services[Commands].poll(
        request.principal,
        queries.get_run,
        id,
        until=lambda run: run.status != "running",
        topic=queries.run_topic(id),
        seconds=wait,
    )


@post("/runs/{id:str}/cancel", status_code=200)
async def cancel_workflow_run(request: Request, id: FromPath[str], conditions: Conditional) -> WorkflowRun:
    """Stop a run. What its steps have done stays done."""
    return await run_on(request, conditions, queries.get_run, request.services[Runner].cancel_run, id)


ROUTES = [
    command_router(
        "/v1/m/orchestration/workflows",
        "workflows",
        [
            create_workflow,
            list_workflows,
            get_workflow,
            replace_workflow,
            delete_workflow,
            dry_run_draft,
            dry_run_workflow,
            start_workflow_run,
            list_workflow_runs,
            get_workflow_run,
            cancel_workflow_run,
        ],
    )
]
