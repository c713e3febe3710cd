"""Saving workflows, and trying them without effect."""

from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import FactbusError, NotFoundError, UnavailableError
from factbus.features.peers.caller import PeerCaller
from factbus.features.workflows import api
from factbus.features.workflows.api import Forecast, NewWorkflow, Output, StepProblem, Workflow, WorkflowStep
from factbus.features.workflows.graph import INPUT, check, in_order, read_config
from factbus.features.workflows.steps import KINDS, StepContext
from factbus.features.workflows.tables import workflows
from factbus.features.workflows.text import parse
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads, serves
from factbus.server.services import Services
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction


class _DryRunOverError(FactbusError):
    """Rolls a dry run back."""


@reads(api.GET)
def get_workflow(tx: Transaction, principal: Principal, id: str) -> Workflow:
    """One workflow."""
    row = tx.row(sa.select(workflows).filter_by(tenant_id=principal.tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such workflow.", hint="See `factbus workflows list` for the ids.")
    return from_row(Workflow, row)


@reads(api.LIST)
def list_workflows(tx: Transaction, principal: Principal, page: PageRequest) -> Page[Workflow]:
    """The tenant's workflows."""
    query = sa.select(workflows).filter_by(tenant_id=principal.tenant.id)
    return read_page(tx, query, page, by=workflows.c.id, build=partial(from_row, Workflow))


@changes(api.CREATE, read_yaml=parse)
def create_workflow(change: Change, principal: Principal, wanted: NewWorkflow) -> Workflow:
    """Check a workflow and save it. Send JSON, or YAML as `application/yaml`."""
    values, id = _checked(change, wanted), new_id()
    insert = sa.insert(workflows).values(tenant_id=change.tenant.id, id=id, version=1, created_at=change.now)
    change.tx.execute(insert.values(values))
    change.record_admin("workflow.created", id)
    return get_workflow(change.tx, principal, id)


@changes(api.REPLACE, current=get_workflow, read_yaml=parse)
def replace_workflow(change: Change, principal: Principal, id: str, wanted: NewWorkflow) -> Workflow:
    """Replace a workflow. Runs under way keep their snapshot."""
    values = _checked(change, wanted)
    version = get_workflow(change.tx, principal, id).version + 1
    update = sa.update(workflows).filter_by(tenant_id=change.tenant.id, id=id)
    change.tx.execute(update.values(version=version, **values))
    change.record_admin("workflow.updated", id, version=version)
    return get_workflow(change.tx, principal, id)


@changes(api.DELETE, current=get_workflow)
def delete_workflow(change: Change, principal: Principal, id: str) -> None:
    """Delete a workflow. Its runs stay, and go on."""
    get_workflow(change.tx, principal, id)
    change.tx.execute(sa.delete(workflows).filter_by(tenant_id=change.tenant.id, id=id))
    change.record_admin("workflow.deleted", id)


@serves(api.DRY_RUN)
async def dry_run_workflow(services: Services, principal: Principal, id: str, wanted: api.NewRun) -> api.DryRun:
    """Say what a run would do. Nothing is changed."""
    saved = await services.call(api.GET, principal, id)
    workflow = NewWorkflow(name=saved.name, steps=tuple(saved.steps))
    return await dry_run_draft(services, principal, api.UnsavedWorkflow(workflow=workflow, inputs=wanted.inputs))


@serves(api.DRY_RUN_DRAFT, read_yaml=parse)
async def dry_run_draft(services: Services, principal: Principal, draft: api.UnsavedWorkflow) -> api.DryRun:
    """Say what a workflow that is not saved would do. Nothing is changed."""
    work = partial(_dry_run, principal, services[PeerCaller], draft)
    return await services.ledger.change(principal.tenant, work, by=principal.id)


def _dry_run(principal: Principal, peers: PeerCaller, draft: api.UnsavedWorkflow, change: Change) -> api.DryRun:
    """Run each step that does not come after a wait, so that it meets its real checks, and then roll back."""
    check(draft.workflow.steps, draft.inputs)
    known, forecasts = {INPUT: draft.inputs}, dict[str, Forecast]()
    with suppress(_DryRunOverError), change.tx.savepoint():
        for step in in_order(draft.workflow.steps):
            context = StepContext(change, principal, peers, new_id(), new_id(), step.ref)
            forecasts[step.ref] = _try_step(context, step, known, forecasts)
        raise _DryRunOverError("")
    return api.DryRun(ok=not any(step.error for step in forecasts.values()), steps=list(forecasts.values()))


def _try_step(
    context: StepContext, step: WorkflowStep, known: dict[str, Output], earlier: dict[str, Forecast]
) -> Forecast:
    kind, before = KINDS[step.kind], {earlier[ref].outcome for ref in step.depends_on}
    forecast = Forecast(ref=step.ref, kind=step.kind, depends_on=list(step.depends_on), outcome="unknown")
    if before & {"fails", "skipped"}:
        forecast.outcome = "skipped"
        return forecast
    try:
        context.principal.require(kind.permission)
        if before <= {"succeeds"}:
            with context.change.tx.savepoint():
                known[step.ref] = output = kind.start(context, read_config(step, known))
                forecast.outcome = "waits" if kind.awaits and kind.awaits(context, output) else "succeeds"
    except UnavailableError:
        raise
    except FactbusError as refusal:
        forecast.outcome, forecast.error = "fails", StepProblem(refusal.code, str(refusal))
    return forecast


def _checked(change: Change, wanted: NewWorkflow) -> dict[str, object]:
    return {
        "name": wanted.name,
        "description": wanted.description,
        "steps": wanted.steps,
        "inputs": check(wanted.steps),
        "updated_at": change.now,
    }
