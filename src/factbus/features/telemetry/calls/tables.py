"""What merging stores and reads: reports, running totals, spans' places in their traces, and reversals."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from factbus.access.tables import tokens
from factbus.events.record import Draft
from factbus.features.telemetry.calls.reports import CallReport
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Document, Instant, Number, Text, key, metadata, optional, required, to_micros
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")

KEPT_FOR = timedelta(days=7)
# A running total that is forgotten while its laptop sleeps would be counted all over again.
TOTALS_KEPT_FOR = timedelta(days=90)

_KEYS_PER_QUERY = 1000

call_reports = sa.Table(
    "call_reports",
    metadata,
    key("tenant_id", Number),
    key("key", Text),
    optional("parent", Text),
    optional("ref", Text),
    optional("look", Text),  # its match key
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


span_links = sa.Table(
    "span_links",
    metadata,
    key("tenant_id", Number),
    key("key", Text),
    key("token", Text),
    optional("parent", Text),
    optional("agent", Text),
    required("forget_at", Instant),
    sa.Index("span_links_by_parent", "tenant_id", "parent"),
    sa.Index("span_links_by_expiry", "forget_at"),
)

waiting_edges = sa.Table(
    "waiting_edges",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("span", Text),
    required("draft", Document(Draft)),
    required("due_at", Instant),
    sa.Index("waiting_edges_by_span", "tenant_id", "span"),
    sa.Index("waiting_edges_by_due", "due_at"),
)

# Every sample that has been reversed, for as long as the log lasts. `replaced_by` is set by repricing.
reversed_samples = sa.Table(
    "reversed_samples",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    optional("replaced_by", Text),
)


def rows_with(tx: Transaction, tenant: Tenant, column: sa.Column[str], values: Iterable[str | None]) -> Iterator[Row]:
    """The tenant's rows of the column's table that have any of these values in it."""
    wanted = list(set(values) - {None})
    for start in range(0, len(wanted), _KEYS_PER_QUERY):
        some = wanted[start : start + _KEYS_PER_QUERY]
        parameters = {"tenant": tenant.id, "wanted": some if tx.is_postgres else _text(some)}
        yield from tx.rows(_lookup(column, tx.is_postgres), parameters)


@cache
def _lookup(column: sa.Column[str], is_postgres: bool) -> sa.Executable:
    """One statement whatever the number of values, so that it is compiled and prepared once."""
    if is_postgres:
        matches = column == sa.any_(sa.bindparam("wanted", type_=ARRAY(column.type)))
    else:
        matches = column.in_(sa.select(sa.func.json_each(sa.bindparam("wanted")).table_valued("value")))
    return sa.select(column.table).where(column.table.c.tenant_id == sa.bindparam("tenant"), matches)


def find_reversed(tx: Transaction, tenant: Tenant, ids: Iterable[str]) -> dict[str, str | None]:
    """Those of the samples that have been reversed, each with the sample that repricing put in its place."""
    return {row.id: row.replaced_by for row in rows_with(tx, tenant, reversed_samples.c.id, ids)}


def save_reversed(tx: Transaction, tenant: Tenant, replacements: Mapping[str, str | None]) -> None:
    rows = [(tenant.id, id, replaced_by) for id, replaced_by in replacements.items()]
    tx.insert_rows(reversed_samples, rows, on_conflict="DO NOTHING")


def find_related(
    tx: Transaction, tenant: Tenant, reports: Collection[CallReport]
) -> list[tuple[CallReport, str | None]]:
    """Every stored report that is linked to these, each with the id of the sample that stands for its call."""
    found: dict[str, tuple[CallReport, str | None]] = {}
    asked: defaultdict[str, set[str | None]] = defaultdict(set)
    while reports:
        wanted: dict[str, set[str | None]] = {
            "key": {link for report in reports for link in (report.key, report.parent)},
            "parent": {report.key for report in reports},
            "ref": {report.ref for report in reports},
            "look": {look for report in reports for look in report.matching_keys()},
        }
        new: dict[str, tuple[CallReport, str | None]] = {}
        for column, links in wanted.items():
            rows = rows_with(tx, tenant, call_reports.c[column], links - asked[column])
            new |= {row.key: (row.twin, row.sample_id) for row in rows if row.key not in found}
            asked[column].update(links)
        found |= new
        reports = [report for report, _ in new.values()]
    return list(found.values())


def save_reports(tx: Transaction, tenant: Tenant, kept: Iterable[tuple[CallReport, str | None]]) -> None:
    until = to_micros(tx.now + KEPT_FOR)
    rows = [
        (
            tenant.id,
            report.key,
            report.parent,
            report.ref,
            report.match_key and str(report.match_key),
            _text(report),
            id,
            until,
        )
        for report, id in kept
    ]
    update = "(tenant_id, key) DO UPDATE SET " + ", ".join(
        f"{it} = excluded.{it}" for it in ("twin", "sample_id", "forget_at")
    )
    tx.insert_rows(call_reports, rows, on_conflict=update)


class RunningTotals(dict[str, T], Generic[T]):
    """Running totals of one shape. Those that were never saved are absent."""

    def __init__(self, tx: Transaction, tenant: Tenant, shape: type[T], keys: Iterable[str]) -> None:
        self._tx, self._tenant = tx, tenant
        rows = rows_with(tx, tenant, call_tallies.c.key, keys)
        self.update((row.key, msgspec.json.decode(row.tally, type=shape)) for row in rows)

    def save(self, *, memory: timedelta) -> None:
        """Unchanged ones too: a counter that is idle but still exported must not be forgotten and counted again."""
        until = to_micros(self._tx.now + memory)
        rows = [(self._tenant.id, key, _text(tally), until) for key, tally in self.items()]
        update = "(tenant_id, key) DO UPDATE SET tally = excluded.tally, forget_at = excluded.forget_at"
        self._tx.insert_rows(call_tallies, rows, on_conflict=update)


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


class ReportingToken(NamedTuple):
    role: str = ""
    user: str | None = None
    agent: str | None = None


class ReportingTokens(dict[str, ReportingToken]):
    """By id, read when first asked for. Reports that were stored without a token have the id ""."""

    def __init__(self, tx: Transaction, tenant: Tenant) -> None:
        self._tx, self._tenant = tx, tenant

    def __missing__(self, id: str) -> ReportingToken:
        query = sa.select(tokens.c.role, tokens.c.user, tokens.c.agent).filter_by(tenant_id=self._tenant.id, id=id)
        self[id] = ReportingToken(*(self._tx.row(query) or ()))
        return self[id]
