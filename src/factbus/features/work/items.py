"""Making and reading work items."""

from hashlib import sha256
from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta

from factbus.access.principal import Principal
from factbus.api.bodies import Body
from factbus.api.queries import Page, PageRequest
from factbus.features.work.acceptance import MAX_CRITERIA, append_criterion
from factbus.features.work.api.fields import Id, LongText, Note, Priority, Title, Who, rank, within_limit
from factbus.features.work.api.lifecycles import ITEM
from factbus.features.work.api.model import WorkItem
from factbus.features.work.api.transitions import NewCriterion
from factbus.features.work.facts import announce
from factbus.features.work.parties import party_of, read_party
from factbus.features.work.rows import ITEMS
from factbus.features.work.tables import items
from factbus.ids import derived_id, new_id
from factbus.ledger.change import Change
from factbus.ledger.tables import tenants
from factbus.store.transaction import Transaction


class NewItem(Body, frozen=True, kw_only=True):
    title: Title
    brief_md: LongText | None = None
    priority: Priority = 0
    owner: Who | None = None
    acceptance: Annotated[tuple[NewCriterion | Note, ...], Meta(max_length=MAX_CRITERIA)] = ()
    workspace_id: Id | None = None


class ItemFilter(Body, frozen=True, kw_only=True):
    statuses: tuple[str, ...] = ()
    owner: str | None = None
    workspace_id: str | None = None
    archived: bool = False


def default_id(change: Change, of: str) -> str:
    """The id of the tenant's default workspace or channel, which needs no row to stay the same."""
    created_at = change.tx.scalar(sa.select(tenants.c.created_at).filter_by(id=change.tenant.id))
    return derived_id(created_at, sha256(f"{change.tenant.name}/{of}".encode()).digest())


def create_item(change: Change, principal: Principal, wanted: NewItem) -> WorkItem:
    principal.require("sessions:work:write")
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
        append_criterion(item, NewCriterion(statement=criterion) if isinstance(criterion, str) else criterion)
    announce(change, item, "item.create")
    return item


def get_item(tx: Transaction, principal: Principal, id: str) -> WorkItem:
    principal.require("sessions:work:read")
    return as_seen_by(principal, ITEMS.find(tx, principal.tenant, id))


def list_items(tx: Transaction, principal: Principal, wanted: ItemFilter, page: PageRequest) -> Page[WorkItem]:
    principal.require("sessions:work:read")
    for status in wanted.statuses:
        ITEM.check_state(status, field="status")
    owner = read_party(tx, principal.tenant, wanted.owner, "owner") if wanted.owner else None
    query = ITEMS.select(principal.tenant, owner=owner, workspace_id=wanted.workspace_id)
    query = query.where(items.c.archived_at.is_not(None) if wanted.archived else items.c.archived_at.is_(None))
    found = ITEMS.page(tx, query.where(items.c.status.in_(wanted.statuses)) if wanted.statuses else query, page)
    found.items = [as_seen_by(principal, item) for item in found.items]
    return found


def as_seen_by(principal: Principal, item: WorkItem) -> WorkItem:
    if not principal.may("sessions:lease:read"):
        item.lease = None
    return item
