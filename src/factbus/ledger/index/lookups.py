"""Finding records through the index. Those that it has not reached yet are scanned, so an answer is never stale."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from factbus.events.record import Record
from factbus.events.subjects import SubjectKind
from factbus.ledger.archived.rows import fetch_ahead, select_archived
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.archived.summaries import describe, select_kinds
from factbus.ledger.cursors import read_cursor
from factbus.ledger.damage import SeqRange
from factbus.ledger.index.tables import (
    BLOCK_SIZE,
    DAY_MICROS,
    SEGMENT_SIZE,
    VIEW_NAME,
    block_times,
    subject_hash,
    subject_records,
)
from factbus.ledger.queries import MAX_BATCH_BYTES, Scan, scan, weight
from factbus.ledger.selection import Selection, conditions_of
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.proofs.ranges import Ranges
from factbus.store.columns import to_micros
from factbus.store.transaction import Transaction

SubjectIds = Collection[tuple[SubjectKind, str]]

_MAX_FETCHED_AHEAD = 100_000
_ROWS_AT_ONCE = 10_000
_MAX_RANGES = 64  # in one read, so that the caller can keep its deadline

_row = subject_records.c


def indexed_through(tx: Transaction, tenant: Tenant) -> int:
    return read_cursor(tx, tenant, f"view/{VIEW_NAME}")


def scan_indexed(
    tx: Transaction, tenant: Tenant, first: int, last: int, *, limit: int, selection: Selection, about: SubjectIds = ()
) -> Scan:
    """Like `scan`, but it may pass over records that have no payload, or are about none of these subjects.

    It may also return records about other subjects, so the caller checks each.
    """
    if not (about or selection.since or selection.until):
        return scan(tx, tenant, first, last, limit=limit, selection=selection)
    indexed, backwards = indexed_through(tx, tenant), last < first
    if first > indexed:
        return scan(tx, tenant, first, max(last, indexed + 1), limit=limit, selection=selection)
    last = min(last, indexed)
    low, high = sorted((first, last))
    ranges = _ranges_in_period(tx, tenant, selection, low, high)
    present = _subjects_by_segment(tx, tenant, about, low, high) if about else {}
    if about:
        ranges = list(_cut_to_segments(ranges, present))

    found: list[Record] = []
    for turn, (start, end) in enumerate([each[::-1] for each in reversed(ranges)] if backwards else ranges, 1):
        room = limit - len(found)
        seqs = _seqs_about(tx, tenant, present[start // SEGMENT_SIZE], start, end, selection, room) if about else None
        stop = seqs[-1] if seqs and len(seqs) == room else end
        part = scan(tx, tenant, start, stop, limit=room, selection=selection, among=seqs)
        found += part.records
        if (
            part.reached != end
            or len(found) == limit
            or turn == _MAX_RANGES
            or sum(map(weight, found)) >= MAX_BATCH_BYTES
        ):
            return Scan(found, part.reached)
    return Scan(found, last)


def fetch_about(tx: Transaction, tenant: Tenant, about: SubjectIds, selection: Selection) -> None:
    """Call before a loop of `scan_indexed` in one transaction, so that its archived records are fetched together."""
    if not (about and (last := archived_through(tx, tenant))):
        return
    wanted: list[int] = []
    present = _subjects_by_segment(tx, tenant, about, 1, last)
    for start, end in _cut_to_segments(_ranges_in_period(tx, tenant, selection, 1, last), present):
        seqs = _seqs_about(tx, tenant, present[start // SEGMENT_SIZE], start, end, selection, SEGMENT_SIZE)
        while start <= end and len(wanted) < _MAX_FETCHED_AHEAD:
            found, reached = select_archived(
                tx, tenant, start, end, limit=SEGMENT_SIZE, selection=selection, among=seqs
            )
            wanted, start = wanted + found, reached + 1
        if start <= end:
            break
    fetch_ahead(tx, tenant, wanted)


def rows_about(tenant: Tenant, about: SubjectIds, through_seq: int) -> sa.Select[Any]:
    """The `seq` of each indexed record about these subjects, in no order."""
    return _rows_of(tenant, {subject_hash(tenant, *each) for each in about}, through_seq)


def latest_of_each_sort(tx: Transaction, tenant: Tenant, hashes: Iterable[int]) -> set[int]:
    """For each subject, type and source, the position of the latest record that still has its payload."""
    record = records.c
    sort = sa.select(record.type + " " + record.source).where(record.tenant_id == tenant.id, record.seq == _row.seq)
    rows = _rows_of(tenant, hashes, read_head(tx, tenant).size)
    sorts = rows.add_columns(_row.subject, sort.where(record.payload.is_not(None)).scalar_subquery().label("sort"))
    found = sorts.subquery().c
    latest = sa.select(found.subject, found.sort, sa.func.max(found.seq)).where(found.sort.is_not(None))
    seqs = {(subject, sort): seq for subject, sort, seq in tx.rows(latest.group_by(found.subject, found.sort))}
    archived = archived_through(tx, tenant)
    with tx.execute(rows.add_columns(_row.subject).where(_row.seq <= archived)) as old:
        for part in old.partitions(_ROWS_AT_ONCE):
            described = describe(tx, tenant, (seq for seq, _ in part))
            for seq, subject in part:
                if (each := described.get(seq)) and each.has_payload:
                    key = subject, f"{each.type} {each.source}"
                    seqs[key] = max(seq, seqs.get(key, 0))
    return set(seqs.values())


def _rows_of(tenant: Tenant, hashes: Iterable[int], through_seq: int) -> sa.Select[Any]:
    in_any_segment = _row.segment.in_(range(through_seq // SEGMENT_SIZE + 1))
    return sa.select(_row.seq).where(_row.tenant_id == tenant.id, in_any_segment, _row.subject.in_(hashes))


def _ranges_in_period(tx: Transaction, tenant: Tenant, selection: Selection, low: int, high: int) -> list[SeqRange]:
    if not (selection.since or selection.until):
        return [(low, high)]
    time = block_times.c
    within = [time.tenant_id == tenant.id, time.block.between(low // BLOCK_SIZE, high // BLOCK_SIZE)]
    if selection.since:
        within += time.day >= to_micros(selection.since) // DAY_MICROS, time.latest >= selection.since
    if selection.until:
        within += time.day <= to_micros(selection.until) // DAY_MICROS, time.earliest < selection.until
    # Consecutive blocks differ from their ranks by the same amount, so the database can join them up.
    ranked = sa.select(time.block, (time.block - sa.func.dense_rank().over(order_by=time.block)).label("run"))
    blocks = ranked.where(*within).subquery().c
    runs = tx.rows(sa.select(sa.func.min(blocks.block), sa.func.max(blocks.block)).group_by(blocks.run))
    return list(Ranges((max(a * BLOCK_SIZE, low), min((z + 1) * BLOCK_SIZE - 1, high)) for a, z in sorted(runs)))


def _subjects_by_segment(
    tx: Transaction, tenant: Tenant, about: SubjectIds, low: int, high: int
) -> dict[int, list[int]]:
    """Which of the subjects each segment has. Written to probe by the whole key: given `IN`, PostgreSQL may not."""
    segment = _column_of(tx, list(range(low // SEGMENT_SIZE, high // SEGMENT_SIZE + 1)))
    subject = _column_of(tx, [subject_hash(tenant, *each) for each in about])
    one = sa.select(_row.seq).where(_row.tenant_id == tenant.id, _row.segment == segment, _row.subject == subject)
    pairs = sa.select(segment, subject).join_from(segment.table, subject.table, sa.true())
    present = defaultdict(list)
    for number, hash in tx.rows(pairs.where(one.limit(1).scalar_subquery().is_not(None))):
        present[number].append(hash)
    return present


def _column_of(tx: Transaction, numbers: list[int]) -> Any:
    if tx.is_postgres:
        return sa.func.unnest(sa.cast(numbers, sa.ARRAY(sa.BigInteger))).table_valued("value").render_derived().c.value
    return sa.func.json_each(str(numbers)).table_valued("value").c.value


def _cut_to_segments(ranges: list[SeqRange], segments: Collection[int]) -> Iterator[SeqRange]:
    for low, high in ranges:
        for segment in range(low // SEGMENT_SIZE, high // SEGMENT_SIZE + 1):
            if segment in segments:
                yield max(low, segment * SEGMENT_SIZE), min(high, (segment + 1) * SEGMENT_SIZE - 1)


def _seqs_about(
    tx: Transaction, tenant: Tenant, hashes: list[int], start: int, end: int, selection: Selection, limit: int
) -> list[int]:
    """From `start` towards `end`, which are in one segment. It leaves selecting among archived records to `scan`."""
    query = sa.select(_row.seq).filter_by(
        tenant_id=tenant.id, segment=start // SEGMENT_SIZE, subject=sa.bindparam("of")
    )
    query = query.where(_row.seq.between(min(start, end), max(start, end)))
    archived: set[int] = set()
    if conditions := conditions_of(selection):
        low, high, through = min(start, end), max(start, end), archived_through(tx, tenant)
        if low <= through and any(select_kinds(tx, tenant, low, high, selection)):
            archived = {seq for hash in hashes for seq in tx.scalars(query.where(_row.seq <= through), {"of": hash})}
        selected = sa.select(sa.and_(*conditions)).where(records.c.tenant_id == tenant.id, records.c.seq == _row.seq)
        query = query.where(_row.seq > through, selected.scalar_subquery())
    query = query.order_by(_row.seq.desc() if end < start else _row.seq).limit(limit)
    found = sorted({seq for hash in hashes for seq in tx.scalars(query, {"of": hash})}, reverse=end < start)[:limit]
    return sorted(archived.union(found), reverse=end < start)
