"""What is remembered in order to count once."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from itertools import islice
from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sa

from factbus.connectors.calls.reports import CallReport
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Document, Instant, Number, Text, key, metadata, optional, required, to_micros
from factbus.store.transaction import Transaction

T = TypeVar("T")

MEMORY = timedelta(days=7)
# A running total that is forgotten while its laptop sleeps would be counted all over again.
MEMORY_OF_TOTALS = timedelta(days=90)

_KEYS_PER_QUERY = 1000

call_reports = sa.Table(
    "call_reports",
    metadata,
    key("tenant_id", Number),
    key("key", Text),
    optional("parent", Text),
    optional("ref", Text),
    optional("look", Text),
    required("twin", Document(CallReport)),
    optional("sample_id", Text),
    required("forget_at", Instant),
    sa.Index("call_reports_by_parent", "tenant_id", "parent"),
    sa.Index("call_reports_by_ref", "tenant_id", "ref"),
    sa.Index("call_reports_by_look", "tenant_id", "look"),
    sa.Index("call_reports_by_expiry", "forget_at"),
)

call_tallies = sa.Table(
    "call_tallies",
    metadata,
    key("tenant_id", Number),
    key("key", Text),
    required("tally", Text),
    required("forget_at", Instant),
    sa.Index("call_tallies_by_expiry", "forget_at"),
)


def find_relatives(
    tx: Transaction, tenant: Tenant, twins: Collection[CallReport]
) -> list[tuple[CallReport, str | None]]:
    """Every stored report that is linked to these, each with the id of the sample that stands for its call."""
    found: dict[str, tuple[CallReport, str | None]] = {}
    asked: defaultdict[str, set[str | None]] = defaultdict(lambda: {None})
    while twins:
        wanted: dict[str, set[str | None]] = {
            "key": {link for twin in twins for link in (twin.key, twin.parent)},
            "parent": {twin.key for twin in twins},
            "ref": {twin.ref for twin in twins},
            "look": {str(look) for twin in twins if twin.look for look in twin.look.from_elsewhere()},
        }
        new: dict[str, tuple[CallReport, str | None]] = {}
        for column, links in wanted.items():
            for some in _chunks(links - asked[column]):
                query = sa.select(call_reports.c.twin, call_reports.c.sample_id)
                rows = tx.rows(query.where(call_reports.c.tenant_id == tenant.id, call_reports.c[column].in_(some)))
                new |= {twin.key: (twin, sample_id) for twin, sample_id in rows if twin.key not in found}
            asked[column].update(links)
        found |= new
        twins = [twin for twin, _ in new.values()]
    return list(found.values())


def save_reports(tx: Transaction, tenant: Tenant, reports: Iterable[tuple[CallReport, str | None]]) -> None:
    until = to_micros(tx.now + MEMORY)
    rows = [
        (tenant.id, twin.key, twin.parent, twin.ref, twin.look and str(twin.look), _text(twin), id, until)
        for twin, id in reports
    ]
    update = "(tenant_id, key) DO UPDATE SET sample_id = excluded.sample_id, forget_at = excluded.forget_at"
    tx.insert_rows(call_reports, rows, on_conflict=update)


class Tallies(dict[str, T], Generic[T]):
    """Running totals of one shape. Those that were never saved are absent."""

    def __init__(self, tx: Transaction, tenant: Tenant, shape: type[T], keys: Iterable[str]) -> None:
        self._tx, self._tenant = tx, tenant
        for some in _chunks(set(keys)):
            query = sa.select(call_tallies.c.key, call_tallies.c.tally)
            rows = tx.rows(query.where(call_tallies.c.tenant_id == tenant.id, call_tallies.c.key.in_(some)))
            self.update((key, msgspec.json.decode(tally, type=shape)) for key, tally in rows)

    def save(self, *, memory: timedelta) -> None:
        """Unchanged ones too: a counter that is idle but still exported must not be forgotten and counted again."""
        until = to_micros(self._tx.now + memory)
        rows = [(self._tenant.id, key, _text(tally), until) for key, tally in self.items()]
        update = "(tenant_id, key) DO UPDATE SET tally = excluded.tally, forget_at = excluded.forget_at"
        self._tx.insert_rows(call_tallies, rows, on_conflict=update)


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _chunks(keys: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(keys)
    while some := list(islice(remaining, _KEYS_PER_QUERY)):
        yield some
