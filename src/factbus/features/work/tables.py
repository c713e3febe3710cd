"""The tables of shared work. Each has a column for every field of its Struct, so a new field needs a migration."""

from datetime import datetime
from types import NoneType, UnionType
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, fields

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import NotFoundError
from factbus.features.work.api.model import DecisionRequest, Dependency, Handoff, Message, Party, WorkDecision, WorkItem
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Bytes, Document, Flag, Instant, Number, Text, key, metadata, optional, required
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T", bound=Struct)
RowQuery = sa.Select[*tuple[Any, ...]]

SOURCE = "factbus.work"

_COLUMN_TYPES: dict[Any, Any] = {str: Text, int: Number, bool: Flag, bytes: Bytes, datetime: Instant}


def _topic_of(id: str) -> str:
    """The signal that is sent whenever the row with this id is saved."""
    return f"work/{id}"


def row_topic(_principal: Principal, id: str) -> str:
    """The `topic` of a long poll on one row."""
    return _topic_of(id)


class Rows(Generic[T]):
    """Rows that are read and written whole, as Structs. That is safe because a change holds the tenant's head lock."""

    def __init__(self, table: str, shape: type[T], *indexes: sa.Index, noun: str, listed_by: str) -> None:
        columns = (_column(field.name, field.type) for field in fields(shape) if field.name != "id")
        self.table = sa.Table(table, metadata, key("tenant_id", Number), key("id", Text), *columns, *indexes)
        self.c = self.table.c
        self._shape = shape
        self._noun = noun
        self._listed_by = listed_by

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
        return read_page(tx, query, page, by=self.c.id, build=self._build, newest_first=newest_first)

    def find(self, tx: Transaction, tenant: Tenant, id: str, *, field: str | None = None) -> T:
        found = self.first(tx, self.select(tenant, id=id))
        if found is None:
            raise self.missing(field)
        return found

    def missing(self, field: str | None = None) -> NotFoundError:
        return NotFoundError(f"There is no such {self._noun}.", field=field, hint=f"See `factbus {self._listed_by}`.")

    def save(self, change: Change, thing: T) -> None:
        values = asdict(thing)
        if not change.tx.execute(self._update(), values | {"tenant": change.tenant.id, "row": values["id"]}).rowcount:
            change.tx.execute(sa.insert(self.table), values | {"tenant_id": change.tenant.id})
        change.tx.signal(_topic_of(values["id"]))

    def _update(self) -> sa.Update:
        return sa.update(self.table).filter_by(tenant_id=sa.bindparam("tenant"), id=sa.bindparam("row"))

    def _build(self, row: Row) -> T:
        return self._shape(**{name: getattr(row, name) for name in self._shape.__struct_fields__})


def _column(name: str, annotation: Any) -> sa.Column[Any]:
    """Anything but a plain value is stored as JSON."""
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    [shape] = [option for option in options if option is not NoneType]
    stored = Text if get_origin(shape) is Literal else _COLUMN_TYPES.get(shape, Document(shape))
    return optional(name, stored) if NoneType in options else required(name, stored)


ITEMS = Rows(
    "work_items",
    WorkItem,
    sa.Index("work_items_by_status", "tenant_id", "status", "priority", "id"),
    noun="work item",
    listed_by="work list",
)
DEPENDENCIES = Rows(
    "work_dependencies",
    Dependency,
    sa.Index("work_dependencies_by_item", "tenant_id", "work_item_id", "depends_on", unique=True),
    noun="dependency",
    listed_by="work show",
)
DECISIONS = Rows(
    "work_decisions",
    WorkDecision,
    sa.Index("work_decisions_by_item", "tenant_id", "work_item_id", "key"),
    noun="decision",
    listed_by="work show",
)
MESSAGES = Rows(
    "work_messages",
    Message,
    sa.Index("work_messages_by_reader", "tenant_id", "reader", "state", "acknowledged_at", "id"),
    sa.Index("work_messages_by_item", "tenant_id", "work_item_id", "id"),
    noun="message",
    listed_by="messages list",
)
REQUESTS = Rows(
    "work_decision_requests",
    DecisionRequest,
    sa.Index("work_decision_requests_by_item", "tenant_id", "work_item_id", "key"),
    noun="decision request",
    listed_by="work requests",
)
HANDOFFS = Rows(
    "work_handoffs",
    Handoff,
    sa.Index("work_handoffs_by_item", "tenant_id", "work_item_id", "state"),
    noun="handoff",
    listed_by="handoffs list",
)

sessions = sa.Table(
    "work_sessions", metadata, key("tenant_id", Number), key("sid", Text), required("party", Document(Party))
)
