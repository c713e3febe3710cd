"""Rows read and written whole, as Structs. The tenant's head lock is what makes that safe."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from factbus.api.queries import Page, PageRequest
from factbus.errors import NotFoundError
from factbus.features.work import tables
from factbus.features.work.api.model import Decision, DecisionRequest, Dependency, Handoff, Message, WorkItem
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T", bound=Struct)
Query = sa.Select[*tuple[Any, ...]]

SOURCE = "factbus.work"


def topic_of(id: str) -> str:
    """The signal that is rung whenever the item, message, request or handoff with this id is saved."""
    return f"work/{id}"


@dataclass(frozen=True, slots=True)
class Rows(Generic[T]):
    table: sa.Table
    shape: type[T]
    noun: str
    listed_by: str

    def select(self, tenant: Tenant, **equal: object) -> Query:
        """The tenant's rows that have these values. A value of None asks nothing."""
        given = {column: value for column, value in equal.items() if value is not None}
        return sa.select(self.table).filter_by(tenant_id=tenant.id, **given)

    def first(self, tx: Transaction, query: Query) -> T | None:
        row = tx.row(query.limit(1))
        return None if row is None else self._build(row)

    def all(self, tx: Transaction, query: Query) -> list[T]:
        return [self._build(row) for row in tx.rows(query)]

    def page(self, tx: Transaction, query: Query, page: PageRequest, *, newest_first: bool = True) -> Page[T]:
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


ITEMS = Rows(tables.items, WorkItem, "work item", "work list")
DEPENDENCIES = Rows(tables.dependencies, Dependency, "dependency", "work show")
DECISIONS = Rows(tables.decisions, Decision, "decision", "work show")
MESSAGES = Rows(tables.messages, Message, "message", "messages list")
REQUESTS = Rows(tables.decision_requests, DecisionRequest, "decision request", "work requests")
HANDOFFS = Rows(tables.handoffs, Handoff, "handoff", "handoffs list")
