"""Items that must be completed before another is ready."""

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, NotFoundError
from factbus.features.work.api.model import Dependency, WorkItem
from factbus.features.work.api.transitions import AddDependency, RemoveDependency
from factbus.features.work.facts import Result, announce
from factbus.features.work.items import as_seen_by
from factbus.features.work.rows import DEPENDENCIES, ITEMS, Query
from factbus.features.work.tables import dependencies, items
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

MAX_DEPENDENCIES = 200

_KIND = "sessions.work_dependency"


def add_dependency(change: Change, _principal: Principal, item: WorkItem, wanted: AddDependency) -> Result:
    needed = ITEMS.find(change.tx, change.tenant, wanted.depends_on, field="depends_on")
    dependency = _between(change, item, needed.id)
    if dependency and not dependency.removed_at:
        raise ConflictError("The work item depends on that one already.", code="dependency_exists", field="depends_on")
    if needed.id == item.id or _leads_to(change, needed.id, item.id):
        raise ConflictError(
            "That would make the work item wait for itself.",
            code="dependency_cycle",
            field="depends_on",
            hint="Remove a dependency that runs the other way first.",
        )
    if len(change.tx.scalars(_needed_by(change.tenant, item.id))) >= MAX_DEPENDENCIES:
        raise ConflictError(f"A work item may depend on {MAX_DEPENDENCIES} others.", hint="Group some under one item.")
    id = dependency.id if dependency else new_id()
    DEPENDENCIES.save(change, Dependency(id=id, work_item_id=item.id, depends_on=needed.id))
    if item.status == "ready" and needed.status != "completed":
        item.status, item.reason = "blocked", f"It waits for {needed.id}."
    return announce(change, item, wanted.name, (_KIND, id))


def remove_dependency(change: Change, _principal: Principal, item: WorkItem, wanted: RemoveDependency) -> Result:
    dependency = _between(change, item, wanted.depends_on)
    if not dependency or dependency.removed_at:
        raise NotFoundError("The work item does not depend on that one.", field="depends_on")
    dependency.removed_at = change.now
    DEPENDENCIES.save(change, dependency)
    return announce(change, item, wanted.name, (_KIND, dependency.id))


def require_dependencies_met(change: Change, item: WorkItem) -> None:
    query = _items_needed_by(change.tenant, item.id).where(items.c.status != "completed").order_by(items.c.id)
    if unmet := ITEMS.first(change.tx, query):
        raise ConflictError(
            f"The work item depends on {unmet.id}, which is {unmet.status}.",
            code="dependencies_unmet",
            hint="Complete that one first, or use dependency.remove.",
        )


def list_dependencies(tx: Transaction, principal: Principal, id: str, page: PageRequest) -> Page[WorkItem]:
    principal.require("sessions:work:read")
    item = ITEMS.find(tx, principal.tenant, id)
    found = ITEMS.page(tx, _items_needed_by(principal.tenant, item.id), page, newest_first=False)
    found.items = [as_seen_by(principal, needed) for needed in found.items]
    return found


def _between(change: Change, item: WorkItem, other_id: str) -> Dependency | None:
    return DEPENDENCIES.first(change.tx, DEPENDENCIES.select(change.tenant, work_item_id=item.id, depends_on=other_id))


def _needed_by(tenant: Tenant, id: str | sa.ColumnElement[str]) -> Query:
    live = dependencies.c.tenant_id == tenant.id, dependencies.c.removed_at.is_(None)
    return sa.select(dependencies.c.depends_on).where(dependencies.c.work_item_id == id, *live)


def _items_needed_by(tenant: Tenant, id: str) -> Query:
    return ITEMS.select(tenant).where(items.c.id.in_(_needed_by(tenant, id)))


def _leads_to(change: Change, start: str, goal: str) -> bool:
    reached = _needed_by(change.tenant, start).cte("reached", recursive=True)
    reached = reached.union(_needed_by(change.tenant, reached.c.depends_on))
    return change.tx.row(sa.select(reached).where(reached.c.depends_on == goal).limit(1)) is not None
