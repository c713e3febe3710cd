"""Reading workflows and runs."""

from functools import partial

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import NotFoundError
from factbus.features.workflows.shapes import RunStatus, Workflow, WorkflowRun
from factbus.features.workflows.tables import runs, workflows
from factbus.ledger.tenants import Tenant
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction

READ = "orchestration:workflow:read"


def run_topic(id: str) -> str:
    """The signal that is rung when this run ends."""
    return f"workflow/{id}"


def get_workflow(tx: Transaction, principal: Principal, id: str) -> Workflow:
    principal.require(READ)
    row = tx.row(sa.select(workflows).filter_by(tenant_id=principal.tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such workflow.", hint="See `factbus workflows list` for the ids.")
    return from_row(Workflow, row)


def list_workflows(tx: Transaction, principal: Principal, page: PageRequest) -> Page[Workflow]:
    principal.require(READ)
    query = sa.select(workflows).filter_by(tenant_id=principal.tenant.id)
    return read_page(tx, query, page, by=workflows.c.id, build=partial(from_row, Workflow))


def get_run(tx: Transaction, principal: Principal, id: str) -> WorkflowRun:
    principal.require(READ)
    return from_row(WorkflowRun, find_run(tx, principal.tenant, id))


def list_runs(
    tx: Transaction, principal: Principal, workflow_id: str | None, status: RunStatus | None, page: PageRequest
) -> Page[WorkflowRun]:
    """Newest first."""
    principal.require(READ)
    wanted = {name: value for name, value in {"workflow_id": workflow_id, "status": status}.items() if value}
    query = sa.select(*runs.c[WorkflowRun.__struct_fields__]).filter_by(tenant_id=principal.tenant.id, **wanted)
    return read_page(tx, query, page, by=runs.c.id, build=partial(from_row, WorkflowRun), newest_first=True)


def find_run(tx: Transaction, tenant: Tenant, id: str) -> Row:
    row = tx.row(sa.select(runs).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such run.", hint="See `factbus workflows runs` for the ids.")
    return row
