"""A log's records as they are stored, in the database or the archive. Nothing here checks them."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from factbus.ledger.archived.rows import archived_headers, archived_rows
from factbus.ledger.archived.summaries import describe, remove_archived_payloads
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Number, as_stored
from factbus.store.transaction import Transaction

KEYS_PER_QUERY = 10_000

ROWS = sa.select(
    records.c.seq,
    *(as_stored(column).label(column.name) for column in records.c["header", "salt", "payload", "extensions"]),
    records.c.type,
    records.c.source,
    sa.type_coerce(records.c.event_time, Number),
)

_OURS = records.c.tenant_id == sa.bindparam("tenant")
_AMONG = records.c.seq.in_(sa.bindparam("seqs", expanding=True))
_BETWEEN = records.c.seq.between(sa.bindparam("first"), sa.bindparam("last"))
_ROWS = ROWS.where(_OURS, _AMONG), ROWS.where(_OURS, _BETWEEN)
_HEADERS = tuple(query.with_only_columns(records.c.seq, as_stored(records.c.header)) for query in _ROWS)


class StoredRow(NamedTuple):
    """A row of `ROWS`. `event_time` is in microseconds, and None if an archived header does not give it."""

    seq: int
    header: bytes
    salt: bytes | None
    payload: bytes | None
    extensions: bytes | None
    type: str
    source: str
    event_time: int | None


def stored_rows(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> list[StoredRow]:
    """Those that exist, in the order given."""
    found: dict[int, Any] = {row[0]: row for row in _select(tx, tenant, _ROWS, seqs)}
    if len(found) < len(seqs):
        found |= archived_rows(tx, tenant, [seq for seq in seqs if seq not in found])
    return [StoredRow._make(found[seq]) for seq in seqs if seq in found]


def stored_headers(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, bytes]:
    found: dict[int, bytes] = dict(_select(tx, tenant, _HEADERS, seqs))
    if len(found) < len(seqs):
        found |= archived_headers(tx, tenant, [seq for seq in seqs if seq not in found])
    return found


def with_payloads(tx: Transaction, tenant: Tenant, seqs: Collection[int], *, but: Collection[str]) -> set[int]:
    """Those of the records that still have a payload, and are not of these types. It needs no archive."""
    rows = sa.select(records.c.seq).where(*_removable(tenant, seqs, but))
    return {*tx.scalars(rows), *_archived_with_payloads(tx, tenant, seqs, but)}


def clear_payloads(tx: Transaction, tenant: Tenant, seqs: Collection[int], *, but: Collection[str]) -> set[int]:
    """Remove what `with_payloads` finds, and return that. Call under the head's lock, and record it."""
    archived = _archived_with_payloads(tx, tenant, seqs, but)
    remove_archived_payloads(tx, tenant, archived)
    rows = sa.update(records).where(*_removable(tenant, seqs, but)).values(salt=None, payload=None, extensions=None)
    return {*tx.scalars(rows.returning(records.c.seq)), *archived}


def _removable(tenant: Tenant, seqs: Collection[int], but: Collection[str]) -> list[sa.ColumnElement[bool]]:
    record = records.c
    return [record.tenant_id == tenant.id, record.seq.in_(seqs), record.payload.is_not(None), record.type.not_in(but)]


def _archived_with_payloads(tx: Transaction, tenant: Tenant, seqs: Collection[int], but: Collection[str]) -> list[int]:
    return [seq for seq, each in describe(tx, tenant, seqs).items() if each.has_payload and each.type not in but]


def _select(tx: Transaction, tenant: Tenant, queries: tuple[Any, ...], seqs: Collection[int]) -> Iterator[Any]:
    among, between = queries
    if isinstance(seqs, range) and seqs:
        yield from tx.rows(between, {"tenant": tenant.id, "first": seqs[0], "last": seqs[-1]})
        return
    wanted = list(seqs)
    for start in range(0, len(wanted), KEYS_PER_QUERY):
        yield from tx.rows(among, {"tenant": tenant.id, "seqs": wanted[start : start + KEYS_PER_QUERY]})
