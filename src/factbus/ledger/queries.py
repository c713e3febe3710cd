"""Reading records back from the database and the archive. Damaged ones are left out, and reported."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from factbus.events.record import Record
from factbus.ledger.archived.rows import select_archived
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.archived.summaries import select_kinds
from factbus.ledger.checking import sound_records
from factbus.ledger.damage import report_left_out
from factbus.ledger.id_index import find_sealed
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.rows import ROWS, stored_rows
from factbus.ledger.selection import EVERYTHING, conditions_of
from factbus.ledger.selection import Selection as Selection
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.store.fetching import skip_if_away
from factbus.store.transaction import Transaction

MAX_BATCH_BYTES = 8 * 2**20
MAX_SCAN = 100_000


class Scan(NamedTuple):
    """What was found, and the last position that was looked at."""

    records: list[Record]
    reached: int


def scan(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    *,
    limit: int,
    selection: Selection = EVERYTHING,
    among: Collection[int] | None = None,
) -> Scan:
    """Read from `first` towards `last` (backwards if that is lower), for a bounded amount of work and memory.

    `among` is for a caller that has already selected the positions, from the index.
    """
    return scan_with_damage(tx, tenant, first, last, limit=limit, selection=selection, among=among)[0]


def scan_with_damage(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    *,
    limit: int,
    selection: Selection = EVERYTHING,
    among: Collection[int] | None = None,
) -> tuple[Scan, list[int]]:
    """Like `scan`, with the positions of the damaged records that it passed."""
    backwards, tree = last < first, ProvenTree(tx, tenant)
    if not selection.is_one_type:  # which the index finds at any distance
        last = max(last, first - MAX_SCAN) if backwards else min(last, first + MAX_SCAN)
    low, high, archived = max(min(first, last), 1), min(max(first, last), tree.size), archived_through(tx, tenant)
    parts = [(_old_rows, low, min(high, archived)), (_recent_rows, max(low, archived + 1), high)]
    turns_to_archive = backwards and low <= archived < high
    rows: list[Any] = []
    for read, low, high in reversed(parts) if backwards else parts:
        if low <= high:
            start, end = (high, low) if backwards else (low, high)
            found, reached = read(tx, tenant, start, end, limit - len(rows), selection, among)
            rows += found
            # Recent records may be all that the caller needs, and the archive may be away.
            if reached != end or len(rows) == limit or (turns_to_archive and rows and end > archived):
                last = reached
                break
    sound = sound_records(tx, tenant, tree, rows)
    passed = range(max(min(first, last), 1), min(max(first, last), tree.size) + 1)
    reads_all = selection == EVERYTHING and among is None
    damaged = [seq for seq in (passed if reads_all else (row[0] for row in rows)) if seq not in sound]
    report_left_out(tx, tenant, damaged)
    return Scan(list(sound.values()), last), damaged


def count(tx: Transaction, tenant: Tenant, first: int, last: int, selection: Selection) -> tuple[int, int | None]:
    """How many records of that range have the selected types and sources, and where the first of them is."""
    archived, selection = archived_through(tx, tenant), Selection(types=selection.types, sources=selection.sources)
    recent = records.c.tenant_id == tenant.id, records.c.seq.between(max(first, archived + 1), last)
    query = sa.select(sa.func.count(), sa.func.min(records.c.seq)).where(*recent, *conditions_of(selection))
    found, earliest = tx.rows(query)[0]
    for kinds in select_kinds(tx, tenant, first, last, selection) if first <= min(archived, last) else ():
        if seqs := [seq for kind in kinds for seq in kind.seqs() if first <= seq <= last]:
            found, earliest = found + len(seqs), min(earliest or last, *seqs)
    return found, earliest


def records_at(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, Record]:
    """Those that are sound, so look them up with `get`."""
    if not seqs:
        return {}
    tree, wanted = ProvenTree(tx, tenant), sorted(set(seqs))
    sound = sound_records(tx, tenant, tree, stored_rows(tx, tenant, wanted))
    report_left_out(tx, tenant, [seq for seq in wanted if seq not in sound and 1 <= seq <= tree.size])
    return sound


def records_in_reach(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> tuple[dict[int, Record], int]:
    """As `records_at`, but if the archive is away it leaves out all up to the position that it also returns."""
    with skip_if_away(tx):
        return records_at(tx, tenant, seqs), 0
    archived = archived_through(tx, tenant)
    return records_at(tx, tenant, [seq for seq in seqs if seq > archived]), archived


def find_record(tx: Transaction, tenant: Tenant, event_id: str) -> Record | None:
    sealed = find_sealed(tx, tenant, [event_id]).get(event_id)
    return records_at(tx, tenant, [sealed.seq]).get(sealed.seq) if sealed else None


def arrival_time(tx: Transaction, tenant: Tenant, seq: int) -> datetime | None:
    """When this record arrived or, if it is damaged, the next sound one. None if there is none."""
    size, limit = read_head(tx, tenant).size, 1
    while seq <= size:
        found, reached = scan(tx, tenant, seq, size, limit=limit)
        if found:
            return found[0].header.observed_at
        seq, limit = reached + 1, min(2 * limit, 1000)
    return None


def archived_before(tx: Transaction, tenant: Tenant, times: Sequence[datetime]) -> list[int]:
    """For each time, a position up to which records arrived before it. A search that starts there needs no archive."""
    last = archived_through(tx, tenant)
    arrived = last and arrival_time(tx, tenant, last)  # whose row stays in the database
    return [last if arrived and arrived < time else 0 for time in times]


def weight(record: Record) -> int:
    """Roughly the bytes that the record takes in memory."""
    return _weight(record.header_bytes, record.payload, record.extensions)


def _weight(header: bytes, payload: bytes | None, extensions: bytes | None) -> int:
    return 3 * len(header) + len(payload or b"") + len(extensions or b"")


def _recent_rows(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    limit: int,
    selection: Selection,
    among: Collection[int] | None,
) -> tuple[list[Any], int]:
    """The selected rows from `first` towards `last`, and the last position that was looked at."""
    low, high = sorted((first, last))
    if among is None:
        chosen = [records.c.seq.between(low, high), *conditions_of(selection)]
    else:
        chosen = [records.c.seq.in_([seq for seq in among if low <= seq <= high])]
    query = ROWS.where(records.c.tenant_id == tenant.id, *chosen)
    rows, size = [], 0
    with tx.execute(query.order_by(records.c.seq.desc() if last < first else records.c.seq).limit(limit)) as found:
        for row in found:
            rows.append(row)
            size += _weight(row[1], row[3], row[4])
            if len(rows) == limit or size >= MAX_BATCH_BYTES:
                return rows, row[0]
    return rows, last


def _old_rows(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    limit: int,
    selection: Selection,
    among: Collection[int] | None,
) -> tuple[list[Any], int]:
    """As `_recent_rows`, for a range that is archived."""
    seqs, reached = select_archived(tx, tenant, first, last, limit=limit, selection=selection, among=among)
    rows, size = [], 0
    for row in stored_rows(tx, tenant, seqs):
        if row.event_time is None or selection.has_time(row.event_time):
            rows.append(row)
            size += _weight(row.header, row.payload, row.extensions)
            if len(rows) == limit or size >= MAX_BATCH_BYTES:
                return rows, row.seq
    return rows, reached
