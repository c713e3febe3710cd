"""The tables of shared work, and how their rows are read and saved."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import NotFoundError
from factbus.events.payloads.messages import Fulfillment
from factbus.features.work.api.model import (
    Criterion,
    DecisionRequest,
    Dependency,
    Handoff,
    Lease,
    Message,
    Party,
    WorkDecision,
    WorkItem,
)
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Document, Flag, Instant, Number, Text, key, metadata, optional, required
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T", bound=Struct)
RowQuery = sa.Select[*tuple[Any, ...]]

SOURCE = "factbus.work"

items = sa.Table(
    "work_items",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("workspace_id", Text),
    required("title", Text),
    optional("brief_md", Text),
    required("priority", Number),
    required("status", Text),
    optional("reason", Text),
    optional("owner", Document(Party)),
    required("owner_epoch", Number),
    required("fence", Number),
    optional("lease", Document(Lease)),
    required("expiries_in_a_row", Number),
    required("acceptance", Document(list[Criterion])),
    required("version", Number),
    required("event_seq", Number),
    required("created_by", Document(Party)),
    optional("submitted_by", Document(Party)),
    required("created_at", Instant),
    required("updated_at", Instant),
    optional("archived_at", Instant),
    sa.Index("work_items_by_status", "tenant_id", "status", "priority", "id"),
)

dependencies = sa.Table(
    "work_dependencies",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("depends_on", Text),
    optional("removed_at", Instant),
    sa.Index("work_dependencies_by_item", "tenant_id", "work_item_id", "depends_on", unique=True),
)

decisions = sa.Table(
    "work_decisions",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("key", Text),
    required("operation", Text),
    optional("statement", Text),
    optional("rationale", Text),
    required("effective", Flag),
    required("decided_by", Document(Party)),
    required("decided_at", Instant),
    sa.Index("work_decisions_by_item", "tenant_id", "work_item_id", "key"),
)

sessions = sa.Table(
    "work_sessions", metadata, key("tenant_id", Number), key("sid", Text), required("party", Document(Party))
)

messages = sa.Table(
    "work_messages",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("delivery_id", Text),
    required("kind", Text),
    optional("work_item_id", Text),
    required("sender", Document(Party)),
    required("recipient", Document(Party)),
    required("reader", Document(Party)),
    optional("content", Text),
    required("state", Text),
    required("delivery_state", Text),
    required("fulfillment", Document(Fulfillment)),
    optional("ack_due_at", Instant),
    optional("expires_at", Instant),
    optional("acknowledged_at", Instant),
    required("escalate_to", Document(list[Party])),
    required("automation_depth", Number),
    optional("source_message_id", Text),
    optional("escalated_as", Text),
    optional("rerouted_as", Text),
    optional("decision_request_id", Text),
    optional("handoff_id", Text),
    required("version", Number),
    required("delivery_version", Number),
    required("event_seq", Number),
    required("created_at", Instant),
    sa.Index("work_messages_by_reader", "tenant_id", "reader", "state", "acknowledged_at", "id"),
    sa.Index("work_messages_by_item", "tenant_id", "work_item_id", "id"),
)

decision_requests = sa.Table(
    "work_decision_requests",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("message_id", Text),
    required("key", Text),
    required("question", Text),
    required("options", Document(list[str])),
    required("requester", Document(Party)),
    required("decider", Document(Party)),
    required("state", Text),
    optional("note", Text),
    optional("choice", Text),
    optional("decision_id", Text),
    required("version", Number),
    required("created_at", Instant),
    required("expires_at", Instant),
    sa.Index("work_decision_requests_by_item", "tenant_id", "work_item_id", "key"),
)

handoffs = sa.Table(
    "work_handoffs",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("message_id", Text),
    required("delivery_id", Text),
    required("offered_by", Document(Party)),
    required("target", Document(Party)),
    required("reader", Document(Party)),
    required("owner_epoch", Number),
    required("lease_fence", Number),
    required("state", Text),
    optional("reason", Text),
    required("version", Number),
    required("created_at", Instant),
    required("expires_at", Instant),
    sa.Index("work_handoffs_by_item", "tenant_id", "work_item_id", "state"),
)


def topic_of(id: str) -> str:
    """The signal that is sent whenever the row with this id is saved."""
    return f"work/{id}"


def row_topic(_principal: Principal, id: str) -> str:
    """The `topic` of a long poll on one row."""
    return topic_of(id)


@dataclass(frozen=True, slots=True)
class Rows(Generic[T]):
    """Rows that are read and written whole, as Structs. That is safe because a change holds the tenant's head lock."""

    table: sa.Table
    shape: type[T]
    noun: str
    listed_by: str

    def select(self, tenant: Tenant, **equal: object) -> RowQuery:
        """The tenant's rows that have these values. A value of None matches any row."""
        given = {column: value for column, value in equal.items() if value is not None}
        return sa.select(self.table).filter_by(tenant_id=tenant.id, **given)

    def first(self, tx: Transaction, query: RowQuery) -> T | None:
        row = tx.row(query.limit(1))
        return None if row is None else self._build(row)

    def all(self, tx: Transaction, query: RowQuery) -> list[T]:
        return [self._build(row) for row in tx.rows(query)]

    def page(self, tx: Transaction, query: RowQuery, page: PageRequest, *, newest_first: bool = True) -> Page[T]:
        return read_page(tx, query, page, by=self.table.c.id, build=self._build, newest_first=newest_first)

    def find(self, tx: Transaction, tenant: Tenant, id: str, *, field: str | None = None) -> T:
        found = self.first(tx, self.select(tenant, id=id))
        if found is None:
            raise self.missing(field)
        return found

    def missing(self, field: str | None = None) -> NotFoundError:
        return NotFoundError(f"There is no such {self.noun}.", field=field, hint=f"See `factbus {self.listed_by}`.")

    def save(self, change: Change, thing: T) -> None:
        values = asdict(thing)
        if not change.tx.execute(self._update(), values | {"tenant": change.tenant.id, "row": values["id"]}).rowcount:
            change.tx.execute(sa.insert(self.table), values | {"tenant_id": change.tenant.id})
        change.tx.signal(topic_of(values["id"]))

    def _update(self) -> sa.Update:
        return sa.update(self.table).filter_by(tenant_id=sa.bindparam("tenant"), id=sa.bindparam("row"))

    def _build(self, row: Row) -> T:
        return self.shape(**{name: getattr(row, name) for name in self.shape.__struct_fields__})


ITEMS = Rows(items, WorkItem, "work item", "work list")
DEPENDENCIES = Rows(dependencies, Dependency, "dependency", "work show")
DECISIONS = Rows(decisions, WorkDecision, "decision", "work show")
MESSAGES = Rows(messages, Message, "message", "messages list")
REQUESTS = Rows(decision_requests, DecisionRequest, "decision request", "work requests")
HANDOFFS = Rows(handoffs, Handoff, "handoff", "handoffs list")
