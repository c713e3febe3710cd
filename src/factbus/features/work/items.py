"""Making and reading work items, and the dependencies between them."""

from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, NotFoundError
from factbus.features.work.acceptance import append_criterion
from factbus.features.work.api import items as api
from factbus.features.work.api.fields import rank, within_limit
from factbus.features.work.api.lifecycles import ITEM
from factbus.features.work.api.model import Dependency, WorkItem
from factbus.features.work.item_changes import CommandResult, announce
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.tables import DEPENDENCIES, ITEMS, RowQuery, row_topic
from factbus.ids import derived_id, new_id
from factbus.ledger.change import Change
from factbus.ledger.tables import tenants
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads
from factbus.store.transaction import Transaction

MAX_DEPENDENCIES = 200

_DEPENDENCY = "sessions.work_dependency"


def default_id(change: Change, of: str) -> str:
    """The id of the tenant's default workspace or channel. It is derived, so it needs no row."""
    created_at = change.tx.scalar(sa.select(tenants.c.created_at).filter_by(id=change.tenant.id))
    return derived_id(created_at, sha256(f"{change.tenant.name}/{of}".encode()).digest())


@changes(api.CREATE)
def create_work_item(change: Change, principal: Principal, wanted: api.NewItem) -> WorkItem:
    """Make a work item, as a draft."""
    item = WorkItem(
        id=new_id(),
        workspace_id=wanted.workspace_id or default_id(change, "workspace"),
        title=wanted.title,
        brief_md=within_limit(wanted.brief_md, "brief_md"),
        priority=rank(wanted.priority),
        status="draft",
        owner=None if wanted.owner is None else read_party(change.tx, change.tenant, wanted.owner, "owner"),
        acceptance=[],
        created_by=party_of(principal),
        created_at=change.now,
        updated_at=change.now,
    )
    for criterion in wanted.acceptance:
        append_criterion(item, api.NewCriterion(statement=criterion) if isinstance(criterion, str) else criterion)
    announce(change, item, "item.create")
    return item


@reads(api.GET, topic=row_topic)
def get_work_item(tx: Transaction, principal: Principal, id: str) -> WorkItem:
    """One work item. `wait` long-polls until it is completed, failed or canceled."""
    return _as_seen_by(principal, ITEMS.find(tx, principal.tenant, id))


def item_named_in(tx: Transaction, principal: Principal, body: Any) -> WorkItem:
    """A new request or handoff has no version yet, so its If-Match is about its work item."""
    return get_work_item(tx, principal, body.work_item_id)


@reads(api.LIST)
def list_work_items(tx: Transaction, principal: Principal, wanted: api.ItemQuery) -> Page[WorkItem]:
    """Work items, newest first."""
    for status in wanted.status:
        ITEM.check_state(status, field="status")
    owner = read_party(tx, principal.tenant, wanted.owner, "owner") if wanted.owner else None
    query = ITEMS.select(principal.tenant, owner=owner, workspace_id=wanted.workspace_id)
    query = query.where(ITEMS.c.archived_at.is_not(None) if wanted.archived else ITEMS.c.archived_at.is_(None))
    found = ITEMS.page(tx, query.where(ITEMS.c.status.in_(wanted.status)) if wanted.status else query, wanted)
    found.items = [_as_seen_by(principal, item) for item in found.items]
    return found


def _as_seen_by(principal: Principal, item: WorkItem) -> WorkItem:
    if not principal.may("sessions:lease:read"):
        item.lease = None
    return item


def add_dependency(change: Change, _principal: Principal, item: WorkItem, wanted: api.AddDependency) -> CommandResult:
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
    return announce(change, item, wanted.name, (_DEPENDENCY, id))


def remove_dependency(
    change: Change, _principal: Principal, item: WorkItem, wanted: api.RemoveDependency
) -> CommandResult:
    dependency = _between(change, item, wanted.depends_on)
    if not dependency or dependency.removed_at:
        raise NotFoundError("The work item does not depend on that one.", field="depends_on")
    dependency.removed_at = change.now
    DEPENDENCIES.save(change, dependency)
    return announce(change, item, wanted.name, (_DEPENDENCY, dependency.id))


def require_dependencies_met(change: Change, item: WorkItem) -> None:
    query = _items_needed_by(change.tenant, item.id).where(ITEMS.c.status != "completed").order_by(ITEMS.c.id)
    if unmet := ITEMS.first(change.tx, query):
        raise ConflictError(
            f"The work item depends on {unmet.id}, which is {unmet.status}.",
            code="dependencies_unmet",
            hint="Complete that one first, or use dependency.remove.",
        )


@reads(api.DEPENDENCIES)
def list_dependencies(tx: Transaction, principal: Principal, id: str, page: PageRequest) -> Page[WorkItem]:
    """The items that this one depends on."""
    item = ITEMS.find(tx, principal.tenant, id)
    found = ITEMS.page(tx, _items_needed_by(principal.tenant, item.id), page, newest_first=False)
    found.items = [_as_seen_by(principal, needed) for needed in found.items]
    return found


def _between(change: Change, item: WorkItem, other_id: str) -> Dependency | None:
    return DEPENDENCIES.first(change.tx, DEPENDENCIES.select(change.tenant, work_item_id=item.id, depends_on=other_id))


def _needed_by(tenant: Tenant, id: str | sa.ColumnElement[str]) -> RowQuery:
    live = DEPENDENCIES.c.tenant_id == tenant.id, DEPENDENCIES.c.removed_at.is_(None)
    return sa.select(DEPENDENCIES.c.depends_on).where(DEPENDENCIES.c.work_item_id == id, *live)


def _items_needed_by(tenant: Tenant, id: str) -> RowQuery:
    return ITEMS.select(tenant).where(ITEMS.c.id.in_(_needed_by(tenant, id)))


def _leads_to(change: Change, start: str, goal: str) -> bool:
    reached = _needed_by(change.tenant, start).cte("reached", recursive=True)
    reached = reached.union(_needed_by(change.tenant, reached.c.depends_on))
    return change.tx.row(sa.select(reached).where(reached.c.depends_on == goal).limit(1)) is not None
